//! Type-checks comprehensions: the macros that bind variables, such as `all` and `map`.

use skeg_release::Minor;

use super::{Checked, Checker};
use crate::Type;
use crate::error::issue;
use crate::syntax::{Comprehension, Macro};

impl Checker<'_> {
    pub(super) fn fold(&mut self, comprehension: &mut Comprehension, at: usize) -> Checked {
        let range = self.expr(&mut comprehension.range)?;
        let bound = self.variables(comprehension, &range)?;
        let first = bound[0].clone();
        let outer = self.locals.len();
        self.locals
            .extend(comprehension.names.iter().cloned().zip(bound));
        self.conditions(comprehension.filter.as_mut_slice())?;
        let body = self.expr(&mut comprehension.body)?;
        self.locals.truncate(outer);
        if comprehension.fold == Macro::SortBy {
            self.check_released("sortBy", Minor::V1_34, at)?;
        }
        self.folded(comprehension, first, body)
    }

    fn variables(&mut self, comprehension: &Comprehension, range: &Type) -> Checked<Vec<Type>> {
        let over_optional = matches!(comprehension.fold, Macro::OptMap | Macro::OptFlatMap);
        Ok(match range {
            Type::Dyn | Type::Unknown(_) if self.types.unify(&Type::Dyn, range) => {
                vec![Type::Dyn, Type::Dyn]
            }
            Type::Optional(inner) if over_optional => vec![(**inner).clone()],
            _ if over_optional => {
                return issue(
                    comprehension.range.at,
                    format!("expected an optional, found {range}"),
                );
            }
            Type::List(item) if comprehension.names.len() == 1 => vec![(**item).clone()],
            Type::List(item) => vec![Type::Int, (**item).clone()],
            Type::Map(pair) => pair.to_vec(),
            _ => {
                return issue(
                    comprehension.range.at,
                    format!("expected a list or a map, found {range}"),
                );
            }
        })
    }

    /// The type of the result, given those of the first variable and of the body.
    fn folded(&mut self, comprehension: &Comprehension, first: Type, body: Type) -> Checked {
        let wanted = match comprehension.fold {
            Macro::All | Macro::Exists | Macro::ExistsOne => Type::Bool,
            Macro::TransformMapEntry => Type::map(self.types.fresh(), self.types.fresh()),
            Macro::OptFlatMap => Type::optional(self.types.fresh()),
            Macro::Collect => return Ok(Type::list(body)),
            Macro::TransformMap => return Ok(Type::map(first, body)),
            Macro::SortBy => return Ok(Type::list(first)),
            Macro::OptMap => return Ok(Type::optional(body)),
        };
        if self.types.unify(&body, &wanted) {
            Ok(wanted)
        } else {
            issue(
                comprehension.body.at,
                format!("expected {wanted}, found {body}"),
            )
        }
    }
}
