//! Semantic equality, like upstream's `apiequality.Semantic.DeepEqual`. Update rules use it to tell
//! whether a field changed.

use skeg_object::{Quantity, Value};

use crate::conform::is_zero;
use crate::{Schema, Type};

impl Schema {
    /// Whether two values mean the same: null is absent, an absent list or map is empty, and `1Ki`
    /// is `1024`.
    pub fn same(&self, a: &Value, b: &Value) -> bool {
        if a == b {
            return true;
        }
        match (self.ty, self.items.as_deref(), self.values.as_deref()) {
            _ if self.is_custom() => false,
            (Type::Quantity, ..) => same_quantity(a, b),
            (_, Some(items), _) => same_items(a, b, |a, b| items.same(a, b)),
            (_, _, Some(values)) => same_entries(a, b, |a, b| values.same(a, b)),
            (Type::Object, ..) => self.fields.iter().all(|field| {
                let a = &a[field.name.as_str()];
                let b = &b[field.name.as_str()];
                if field.go.pointer && a.is_null() != b.is_null() {
                    false
                } else {
                    field.schema.same(a, b)
                }
            }),
            _ => [a, b].iter().all(|value| value.is_null() || is_zero(value)),
        }
    }
}

pub(crate) fn same_quantity(a: &Value, b: &Value) -> bool {
    let amount = |value: &Value| value.as_str().unwrap_or("0").parse::<Quantity>().ok();
    a == b || amount(a).is_some_and(|a| Some(a) == amount(b))
}

pub(crate) fn same_items(a: &Value, b: &Value, same: impl Fn(&Value, &Value) -> bool) -> bool {
    a.items().len() == b.items().len() && a.items().iter().zip(b.items()).all(|(a, b)| same(a, b))
}

pub(crate) fn same_entries(a: &Value, b: &Value, same: impl Fn(&Value, &Value) -> bool) -> bool {
    a.entries().count() == b.entries().count()
        && a.entries()
            .zip(b.entries())
            .all(|(a, b)| a.0 == b.0 && same(a.1, b.1))
}
