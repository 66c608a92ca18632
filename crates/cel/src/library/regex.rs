//! Regular expressions.

use std::collections::HashMap;
use std::rc::Rc;

use skeg_object::{Pattern, PatternSize};

use super::strings::limit;
use super::{Invocation, Library};
use crate::Budget;
use crate::cost::Cost;
use crate::error::{Outcome, fail, quoted};
use crate::value::Val;

/// Each takes a pattern as its second argument.
pub(crate) const FUNCTIONS: [&str; 3] = ["matches", "find", "findAll"];

/// The work of compiling any pattern, and that for each byte of its source and each of its states.
const WORK_PER_PATTERN: u64 = 2000;
const WORK_PER_BYTE: u64 = 200;
const WORK_PER_STATE: u64 = 20;
/// So many steps of the slowest way to match make a unit of work.
const STEPS_PER_WORK: u64 = 8;

pub(super) fn declare(library: &mut Library) {
    library.add(".matches(string, string) bool", Cost::Search, search);
    library.add("matches(string, string) bool", Cost::BareSearch, search);
    library.add(".find(string, string) string", Cost::Search, search);
    library.add_each(
        &["", "int"],
        ".findAll(string, string, $) list<string>",
        Cost::Search,
        search,
    );
}

/// The patterns that were not constants, by their source.
#[derive(Default)]
pub(crate) struct Recent(HashMap<String, Rc<(Pattern, PatternSize)>>);

impl Recent {
    fn get(&mut self, source: &str, budget: &mut Budget) -> Outcome<Rc<(Pattern, PatternSize)>> {
        if let Some(known) = self.0.get(source) {
            return Ok(known.clone());
        }
        budget.work(WORK_PER_PATTERN + WORK_PER_BYTE * source.len() as u64)?;
        let size = Pattern::measure(source).or_else(|why| unusable(source, &why))?;
        budget.work(WORK_PER_STATE * size.states)?;
        Ok(self
            .0
            .entry(source.to_owned())
            .or_insert(Rc::new((Pattern::new(source), size)))
            .clone())
    }
}

fn unusable<T>(source: &str, why: &str) -> Outcome<T> {
    fail(format!(
        "invalid regular expression {}: {why}",
        quoted(source)
    ))
}

fn search<'a>(call: &mut Invocation<'_, 'a>) -> Outcome<Val<'a>> {
    let computed;
    let text = call.text(0);
    let (pattern, size) = match &call.call.pattern {
        Some(constant) => constant,
        None => {
            computed = call.patterns.get(call.text(1), call.budget)?;
            &*computed
        }
    };
    call.budget
        .work(size.positions.saturating_mul(text.len() as u64) / STEPS_PER_WORK)?;
    let regex = pattern
        .regex()
        .or_else(|why| unusable(pattern.source(), why))?;
    match call.name() {
        "matches" => Ok(regex.is_match(text).into()),
        "find" => call.string(regex.find(text).map_or("", |found| found.as_str())),
        _ => {
            // Finding each match may take a look at all the text after it.
            let matches = regex.find_iter(text).take(limit(call, 2));
            let paid = matches.map(|found| {
                call.budget
                    .read(text.len() - found.start())
                    .map(|()| found.as_str())
            });
            let found: Vec<_> = paid.collect::<Outcome<_>>()?;
            call.strings(found)
        }
    }
}
