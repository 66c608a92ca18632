//! The macros that bind variables.

use super::{Scope, decide};
use crate::cost::Cost;
use crate::error::{Outcome, fail};
use crate::library::lists::sort_by_keys;
use crate::syntax::{Fold, Loop};
use crate::value::{Entries, List, MapBuilder, Val};

/// The first variable of a step, and what its body gave.
type Step<'a> = (Val<'a>, Val<'a>);

impl<'a> Scope<'a> {
    pub(super) fn fold(&mut self, each: &'a Loop) -> Outcome<Val<'a>> {
        let range = self.eval(&each.range)?;
        self.budget.charge(1)?;
        let entries: Entries<'_, 'a> = match (&range, each.fold) {
            (Val::Optional(inner), Fold::OptMap | Fold::OptFlatMap) => {
                return self.map_optional(each, inner.as_deref());
            }
            (_, Fold::OptMap | Fold::OptFlatMap) => return unexpected("an optional", &range),
            (Val::List(list), _) => Box::new((0..).map(Val::Int).zip(list.iter())),
            (Val::Map(map), _) if each.names.len() == 1 => {
                Box::new(map.iter().map(|(key, _)| (Val::Null, Ok(key))))
            }
            (Val::Map(map), _) => map.iter(),
            _ => return unexpected("a list or a map", &range),
        };
        match each.fold {
            Fold::All | Fold::Exists => decide(
                each.fold == Fold::Exists,
                entries.map(|(key, value)| self.test(each, key, value?)),
            ),
            _ => self
                .steps(each, entries)
                .and_then(|steps| self.gather(each.fold, steps)),
        }
    }

    /// Runs the body, unless the filter refuses. A loop with one variable gives it `value`.
    fn step(&mut self, each: &'a Loop, key: Val<'a>, value: Val<'a>) -> Outcome<Option<Step<'a>>> {
        self.budget.read(value.decoded_size())?;
        let outer = self.locals.len();
        self.locals
            .extend([key, value].into_iter().skip(2 - each.names.len()));
        let result = match each
            .filter
            .as_ref()
            .map_or(Ok(true), |filter| self.condition(filter))
        {
            Ok(true) => self
                .budget
                .charge(each.fold.overhead().1)
                .and_then(|()| self.eval(&each.body))
                .map(Some),
            other => other.and_then(|_| self.budget.charge(1)).map(|()| None),
        };
        let first = self.locals.drain(outer..).next();
        Ok(first.zip(result?))
    }

    fn test(&mut self, each: &'a Loop, key: Val<'a>, value: Val<'a>) -> Outcome<bool> {
        truth(&self.step(each, key, value)?.unwrap_or_default().1)
    }

    fn steps(&mut self, each: &'a Loop, entries: Entries<'_, 'a>) -> Outcome<Vec<Step<'a>>> {
        let mut steps = Vec::new();
        for (key, value) in entries {
            steps.extend(self.step(each, key, value?)?);
        }
        Ok(steps)
    }

    fn map_optional(&mut self, each: &'a Loop, inner: Option<&Val<'a>>) -> Outcome<Val<'a>> {
        let step = inner
            .map(|inner| self.step(each, Val::Null, inner.clone()))
            .transpose()?
            .flatten();
        match step {
            Some((_, result)) if each.fold == Fold::OptFlatMap => Ok(result),
            step => Val::optional(step.map(|(_, result)| result)),
        }
    }

    fn gather(&mut self, fold: Fold, steps: Vec<Step<'a>>) -> Outcome<Val<'a>> {
        let budget = &mut self.budget;
        match fold {
            Fold::ExistsOne => {
                let count: Outcome<usize> = steps
                    .iter()
                    .map(|(_, result)| truth(result).map(usize::from))
                    .sum();
                Ok((count? == 1).into())
            }
            Fold::SortBy => {
                let (items, keys): (Vec<_>, Vec<_>) = steps.into_iter().unzip();
                Cost::Sort.charge(
                    &[List::build(keys.iter().cloned().map(Ok), budget)?],
                    false,
                    budget,
                )?;
                sort_by_keys(&items, &keys, budget)
            }
            Fold::TransformMap | Fold::TransformMapEntry => {
                let mut map = MapBuilder::default();
                for (key, result) in steps {
                    let entries: Entries<'_, 'a> = match &result {
                        _ if fold == Fold::TransformMap => {
                            Box::new([(key, Ok(result.clone()))].into_iter())
                        }
                        Val::Map(entries) => entries.iter(),
                        other => return unexpected("a map", other),
                    };
                    for (key, value) in entries {
                        if !map.insert(key, value?, budget)? {
                            return fail("two entries have the same key");
                        }
                    }
                }
                Ok(map.finish())
            }
            _ => List::build(steps.into_iter().map(|(_, result)| Ok(result)), budget),
        }
    }
}

fn truth(value: &Val<'_>) -> Outcome<bool> {
    if let Val::Bool(flag) = value {
        Ok(*flag)
    } else {
        unexpected("a bool", value)
    }
}

fn unexpected<T>(wanted: &str, found: &Val<'_>) -> Outcome<T> {
    fail(format!(
        "no such overload: expected {wanted}, found {}",
        found.type_name()
    ))
}
