//! Evaluates comprehensions: the macros that bind variables, such as `all` and `map`.

use super::{Scope, decide};
use crate::cost::Cost;
use crate::error::{EvalResult, fail};
use crate::library::lists::sort_by_keys;
use crate::syntax::{Comprehension, Macro};
use crate::value::{Entries, List, MapBuilder, Val};

/// One iteration: the value of the first variable, and the result of the body.
type Step<'a> = (Val<'a>, Val<'a>);

impl<'a> Scope<'a> {
    pub(super) fn fold(&mut self, comprehension: &'a Comprehension) -> EvalResult<Val<'a>> {
        let range = self.eval(&comprehension.range)?;
        self.budget.charge(1)?;
        let entries: Entries<'_, 'a> = match (&range, comprehension.fold) {
            (Val::Optional(inner), Macro::OptMap | Macro::OptFlatMap) => {
                return self.map_optional(comprehension, inner.as_deref());
            }
            (_, Macro::OptMap | Macro::OptFlatMap) => return unexpected("an optional", &range),
            (Val::List(list), _) => Box::new((0..).map(Val::Int).zip(list.iter())),
            (Val::Map(map), _) if comprehension.names.len() == 1 => {
                Box::new(map.iter().map(|(key, _)| (Val::Null, Ok(key))))
            }
            (Val::Map(map), _) => map.iter(),
            _ => return unexpected("a list or a map", &range),
        };
        match comprehension.fold {
            Macro::All | Macro::Exists => decide(
                comprehension.fold == Macro::Exists,
                entries.map(|(key, value)| self.test(comprehension, key, value?)),
            ),
            _ => self
                .steps(comprehension, entries)
                .and_then(|steps| self.gather(comprehension.fold, steps)),
        }
    }

    /// Runs the body on one entry, unless the filter rejects it. If there is only one variable, it
    /// is bound to `value`.
    fn step(
        &mut self,
        comprehension: &'a Comprehension,
        key: Val<'a>,
        value: Val<'a>,
    ) -> EvalResult<Option<Step<'a>>> {
        self.budget.read(value.decoded_size())?;
        let outer = self.locals.len();
        self.locals
            .extend([key, value].into_iter().skip(2 - comprehension.names.len()));
        let result = match comprehension
            .filter
            .as_ref()
            .map_or(Ok(true), |filter| self.condition(filter))
        {
            Ok(true) => self
                .budget
                .charge(comprehension.fold.overhead().1)
                .and_then(|()| self.eval(&comprehension.body))
                .map(Some),
            other => other.and_then(|_| self.budget.charge(1)).map(|()| None),
        };
        let first = self.locals.drain(outer..).next();
        Ok(first.zip(result?))
    }

    fn test(
        &mut self,
        comprehension: &'a Comprehension,
        key: Val<'a>,
        value: Val<'a>,
    ) -> EvalResult<bool> {
        truth(&self.step(comprehension, key, value)?.unwrap_or_default().1)
    }

    fn steps(
        &mut self,
        comprehension: &'a Comprehension,
        entries: Entries<'_, 'a>,
    ) -> EvalResult<Vec<Step<'a>>> {
        let mut steps = Vec::new();
        for (key, value) in entries {
            if let Some(step) = self.step(comprehension, key, value?)? {
                steps.push(step);
            }
        }
        Ok(steps)
    }

    fn map_optional(
        &mut self,
        comprehension: &'a Comprehension,
        inner: Option<&Val<'a>>,
    ) -> EvalResult<Val<'a>> {
        let step = inner
            .map(|inner| self.step(comprehension, Val::Null, inner.clone()))
            .transpose()?
            .flatten();
        match step {
            Some((_, result)) if comprehension.fold == Macro::OptFlatMap => Ok(result),
            step => Val::optional(step.map(|(_, result)| result)),
        }
    }

    fn gather(&mut self, fold: Macro, steps: Vec<Step<'a>>) -> EvalResult<Val<'a>> {
        let budget = &mut self.budget;
        match fold {
            Macro::ExistsOne => {
                let count: EvalResult<usize> = steps
                    .iter()
                    .map(|(_, result)| truth(result).map(usize::from))
                    .sum();
                Ok((count? == 1).into())
            }
            Macro::SortBy => {
                let (items, keys): (Vec<_>, Vec<_>) = steps.into_iter().unzip();
                Cost::Sort.charge(
                    &[List::build(keys.iter().cloned().map(Ok), budget)?],
                    false,
                    budget,
                )?;
                sort_by_keys(&items, &keys, budget)
            }
            Macro::TransformMap | Macro::TransformMapEntry => {
                let mut map = MapBuilder::default();
                for (key, result) in steps {
                    let entries: Entries<'_, 'a> = match &result {
                        _ if fold == Macro::TransformMap => {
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

fn truth(value: &Val<'_>) -> EvalResult<bool> {
    if let Val::Bool(flag) = value {
        Ok(*flag)
    } else {
        unexpected("a bool", value)
    }
}

fn unexpected<T>(wanted: &str, found: &Val<'_>) -> EvalResult<T> {
    fail(format!(
        "no such overload: expected {wanted}, found {}",
        found.type_name()
    ))
}
