//! The functions that take a regular expression: `matches`, `find` and `findAll`.

use std::collections::HashMap;
use std::rc::Rc;

use skeg_object::{Pattern, PatternError, PatternSize};

use super::strings::limit;
use super::{Invocation, Library};
use crate::Budget;
use crate::cost::Cost;
use crate::error::{EvalResult, fail, quoted};
use crate::value::Val;

/// The functions whose second argument is a regular expression.
pub(crate) const FUNCTIONS: [&str; 3] = ["matches", "find", "findAll"];

/// The work of compiling a pattern: a fixed part, and a part for each byte of its source and each
/// of its states.
const WORK_PER_PATTERN: u64 = 2000;
const WORK_PER_BYTE: u64 = 200;
const WORK_PER_STATE: u64 = 20;
/// This many steps of the slowest matching algorithm make one unit of work.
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

/// The patterns that were computed at run time, by their source. A constant one is kept in its
/// call.
#[derive(Default)]
pub(crate) struct PatternCache(HashMap<String, Rc<(Pattern, PatternSize)>>);

impl PatternCache {
    fn get(&mut self, source: &str, budget: &mut Budget) -> EvalResult<Rc<(Pattern, PatternSize)>> {
        if let Some(cached) = self.0.get(source) {
            return Ok(cached.clone());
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

fn unusable<T>(source: &str, why: &PatternError) -> EvalResult<T> {
    fail(format!("error parsing regexp: {why}: {}", quoted(source)))
}

fn search<'a>(call: &mut Invocation<'_, 'a>) -> EvalResult<Val<'a>> {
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
            // Finding each match may scan all the text after it.
            let matches = regex.find_iter(text).take(limit(call, 2));
            let paid = matches.map(|found| {
                call.budget
                    .read(text.len() - found.start())
                    .map(|()| found.as_str())
            });
            let found: Vec<_> = paid.collect::<EvalResult<_>>()?;
            call.strings(found)
        }
    }
}
