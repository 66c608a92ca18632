//! Type inference by unification. `dyn` unifies with every type.

use std::mem::discriminant;

use super::Checked;
use crate::Type;
use crate::error::issue;

/// The most steps in one walk over a type. Nested macros can double a type's size again and again.
const MAX_STEPS: usize = 400;

/// The types that have been inferred for each [`Type::Unknown`].
#[derive(Default)]
pub(super) struct Inference {
    bindings: Vec<Option<Type>>,
    /// The bindings that the current unification has replaced, so that it can be undone if it
    /// fails.
    undo: Vec<(usize, Option<Type>)>,
    steps: usize,
}

fn is_nullable(ty: &Type) -> bool {
    matches!(
        ty,
        Type::Null
            | Type::Optional(_)
            | Type::Object(_)
            | Type::Constructed(_)
            | Type::Opaque(_)
            | Type::Duration
            | Type::Timestamp
    )
}

/// Whether `a` is at least as general as `b`.
fn is_looser(a: &Type, b: &Type) -> bool {
    match (a, b) {
        (Type::Dyn | Type::Unknown(_), _) | (Type::Of(_), Type::Of(_)) => true,
        _ if a.parameters().is_empty() => a == b,
        _ => {
            discriminant(a) == discriminant(b)
                && a.parameters()
                    .iter()
                    .zip(b.parameters())
                    .all(|(a, b)| is_looser(a, b))
        }
    }
}

fn looser(a: &Type, b: &Type) -> Type {
    if is_looser(a, b) {
        a.clone()
    } else {
        b.clone()
    }
}

/// Replaces each part of `ty` that was never inferred by `dyn`.
pub(super) fn erase(ty: &Type) -> Type {
    if let Type::Unknown(_) = ty {
        Type::Dyn
    } else {
        ty.map_parameters(erase)
    }
}

impl Inference {
    pub(super) fn fresh(&mut self) -> Type {
        self.bindings.push(None);
        Type::Unknown(self.bindings.len() - 1)
    }

    /// Replaces each unknown in `ty` by what has been inferred for it.
    pub(super) fn resolve(&mut self, ty: &Type, at: usize) -> Checked {
        self.steps = 0;
        let resolved = self.substitute(ty);
        if self.step() {
            Ok(resolved)
        } else {
            issue(at, "the type of this expression is too complex")
        }
    }

    pub(super) fn unify(&mut self, a: &Type, b: &Type) -> bool {
        self.unify_all(std::slice::from_ref(a), std::slice::from_ref(b))
    }

    /// Unifies the types pairwise. If any pair does not fit, nothing is inferred from the others.
    pub(super) fn unify_all(&mut self, these: &[Type], those: &[Type]) -> bool {
        self.steps = 0;
        let fits = these.iter().zip(those).all(|(a, b)| self.fit(a, b));
        while let Some((index, before)) = self.undo.pop() {
            if !fits {
                self.bindings[index] = before;
            }
        }
        fits
    }

    /// The element type of a list or map whose members have these types.
    pub(super) fn join(&mut self, types: Vec<Type>) -> Type {
        let joined = types.into_iter().reduce(|a, b| {
            if self.unify(&a, &b) {
                looser(&a, &b)
            } else {
                Type::Dyn
            }
        });
        joined.unwrap_or_else(|| self.fresh())
    }

    fn step(&mut self) -> bool {
        self.steps += 1;
        self.steps <= MAX_STEPS
    }

    fn binding(&self, ty: &Type) -> Option<Type> {
        if let Type::Unknown(index) = ty {
            self.bindings[*index].clone()
        } else {
            None
        }
    }

    fn substitute(&mut self, ty: &Type) -> Type {
        match self.binding(ty) {
            _ if !self.step() => Type::Dyn,
            Some(bound) => self.substitute(&bound),
            None => ty.map_parameters(|inner| self.substitute(inner)),
        }
    }

    fn mentions(&mut self, ty: &Type, index: usize) -> bool {
        !self.step()
            || *ty == Type::Unknown(index)
            || self
                .binding(ty)
                .iter()
                .chain(ty.parameters())
                .any(|inner| self.mentions(inner, index))
    }

    fn fit(&mut self, a: &Type, b: &Type) -> bool {
        match (a, b) {
            _ if !self.step() => false,
            _ if a == b => true,
            (Type::Unknown(index), Type::Unknown(other)) if self.bindings[*other].is_none() => {
                self.bind(*other, a) || self.bind(*index, b)
            }
            (other, Type::Unknown(index)) | (Type::Unknown(index), other) => {
                self.bind(*index, other)
            }
            (Type::Dyn, _) | (_, Type::Dyn) | (Type::Of(_), Type::Of(_)) => true,
            (Type::Null, other) | (other, Type::Null) => is_nullable(other),
            _ if a.parameters().is_empty() || discriminant(a) != discriminant(b) => false,
            _ => a
                .parameters()
                .iter()
                .zip(b.parameters())
                .all(|(a, b)| self.fit(a, b)),
        }
    }

    fn bind(&mut self, index: usize, ty: &Type) -> bool {
        let before = self.bindings[index].clone();
        let after = match &before {
            Some(bound) if !self.fit(ty, bound) => return false,
            Some(bound) => looser(ty, bound),
            None => ty.clone(),
        };
        if self.mentions(&after, index) {
            return before.is_some();
        }
        self.bindings[index] = Some(after);
        self.undo.push((index, before));
        true
    }
}
