//! Evaluates field selection, indexing and a policy's `variables`.

use super::Scope;
use crate::error::{EvalResult, fail, quoted};
use crate::library::conversions::to_text;
use crate::shape::unescape;
use crate::syntax::{Expr, SelectMode};
use crate::value::{Text, Val};
use crate::{EvalError, VariableError};

impl<'a> Scope<'a> {
    pub(super) fn select(
        &mut self,
        operand: &'a Expr,
        field: &'a str,
        mode: SelectMode,
    ) -> EvalResult<Val<'a>> {
        let parent = self.eval(operand)?;
        self.member(&parent, &Val::Str(Text::Borrowed(field)), mode)
    }

    pub(super) fn index(
        &mut self,
        [operand, key]: &'a [Expr; 2],
        optional: bool,
    ) -> EvalResult<Val<'a>> {
        let parent = self.eval(operand)?;
        let key = self.eval(key)?;
        let mode = if optional {
            SelectMode::Optional
        } else {
            SelectMode::Plain
        };
        self.member(&parent, &key, mode)
    }

    fn member(&mut self, parent: &Val<'a>, key: &Val<'a>, mode: SelectMode) -> EvalResult<Val<'a>> {
        self.budget.charge((mode != SelectMode::Test).into())?;
        let found = self.find(parent, key)?;
        match (mode, found) {
            (SelectMode::Test, found) => Ok(found.is_some().into()),
            (_, found) if mode == SelectMode::Optional || matches!(parent, Val::Optional(_)) => {
                Val::optional(found)
            }
            (_, Some(found)) => Ok(found),
            (_, None) => {
                let key = to_text(key).unwrap_or_else(|_| key.type_name().into());
                let key = if key.len() > 256 { quoted(&key) } else { key };
                match parent {
                    Val::List(_) => fail(format!("index out of bounds: {key}")),
                    Val::Map(_) | Val::Variables => fail(format!("no such key: {key}")),
                    _ => fail(format!(
                        "no such key: {key} (in a value of type {})",
                        parent.type_name()
                    )),
                }
            }
        }
    }

    fn find(&mut self, parent: &Val<'a>, key: &Val<'a>) -> EvalResult<Option<Val<'a>>> {
        match parent {
            Val::Map(map) => Ok(map.get(key, &mut self.budget)?.or_else(|| map.fallback())),
            Val::List(list) => match key.whole() {
                Some(index) => usize::try_from(index)
                    .ok()
                    .and_then(|index| list.get(index))
                    .transpose(),
                None => fail(format!(
                    "the index of a list must be a whole number, not a {}",
                    key.type_name()
                )),
            },
            Val::Optional(Some(inner)) => self.find(inner, key),
            Val::Variables => self.variable(key.text()).transpose(),
            _ => Ok(None),
        }
    }

    fn variable(&mut self, name: &str) -> Option<EvalResult<Val<'a>>> {
        let (name, program) = self.env.variables.get_key_value(&*unescape(name)?)?;
        if let Some(cached) = self.variables.get(name.as_str()) {
            return Some(cached.clone());
        }
        // Cache an error first. The variable finds it if it refers to itself.
        self.variables.insert(name, fail("it depends on itself"));
        let result = match program.as_ref().map(|program| self.enter(&program.root)) {
            Err(why) => Err(VariableError::Compile(name.clone(), why.clone()).into()),
            Ok(result @ (Ok(_) | Err(EvalError::Variable(_) | EvalError::OutOfBudget))) => result,
            Ok(Err(why)) => Err(VariableError::Evaluate(name.clone(), why).into()),
        };
        self.variables.insert(name, result.clone());
        Some(result)
    }
}
