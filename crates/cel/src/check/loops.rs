//! The types of the macros that bind variables.

use super::{Checked, Checker};
use crate::Type;
use crate::error::flaw;
use crate::syntax::{Fold, Loop};

impl Checker<'_> {
    pub(super) fn fold(&mut self, each: &mut Loop, at: usize) -> Checked {
        let range = self.expr(&mut each.range)?;
        let bound = self.variables(each, &range)?;
        let first = bound[0].clone();
        let outer = self.locals.len();
        self.locals.extend(each.names.iter().cloned().zip(bound));
        self.conditions(each.filter.as_mut_slice())?;
        let body = self.expr(&mut each.body)?;
        self.locals.truncate(outer);
        if each.fold == Fold::SortBy {
            self.check_released("sortBy", at)?;
        }
        self.folded(each, first, body)
    }

    fn variables(&mut self, each: &Loop, range: &Type) -> Checked<Vec<Type>> {
        let over_optional = matches!(each.fold, Fold::OptMap | Fold::OptFlatMap);
        Ok(match range {
            Type::Dyn | Type::Unknown(_) if self.types.unify(&Type::Dyn, range) => {
                vec![Type::Dyn, Type::Dyn]
            }
            Type::Optional(inner) if over_optional => vec![(**inner).clone()],
            _ if over_optional => {
                return flaw(
                    each.range.at,
                    format!("expected an optional, found {range}"),
                );
            }
            Type::List(item) if each.names.len() == 1 => vec![(**item).clone()],
            Type::List(item) => vec![Type::Int, (**item).clone()],
            Type::Map(pair) => pair.to_vec(),
            _ => {
                return flaw(
                    each.range.at,
                    format!("expected a list or a map, found {range}"),
                );
            }
        })
    }

    /// The type of the result, given those of the first variable and of the body.
    fn folded(&mut self, each: &Loop, first: Type, body: Type) -> Checked {
        let wanted = match each.fold {
            Fold::All | Fold::Exists | Fold::ExistsOne => Type::Bool,
            Fold::TransformMapEntry => Type::map(self.types.fresh(), self.types.fresh()),
            Fold::OptFlatMap => Type::optional(self.types.fresh()),
            Fold::Collect => return Ok(Type::list(body)),
            Fold::TransformMap => return Ok(Type::map(first, body)),
            Fold::SortBy => return Ok(Type::list(first)),
            Fold::OptMap => return Ok(Type::optional(body)),
        };
        if self.types.unify(&body, &wanted) {
            Ok(wanted)
        } else {
            flaw(each.body.at, format!("expected {wanted}, found {body}"))
        }
    }
}
