//! Prunes a custom resource: removes the fields that its schema does not mention. This is the part
//! of [`Schema::conform`] that handles custom schemas.

use skeg_object::Value;

use crate::Schema;
use crate::conform::{Conform, Stage, normalize_numbers};
use crate::place::Place;

impl Conform<'_> {
    pub(crate) fn prune(&mut self, schema: &Schema, value: &mut Value, place: &Place<'_>) {
        if matches!(place, Place::Root(_)) && schema.embedded_resource && value.as_map().is_none() {
            self.mistyped(schema, value, place);
        }
        self.prune_below(Some(schema), false, value, place);
    }

    /// `preserve` says whether unknown fields are kept. It passes from a list to its items, but not
    /// from an object to its fields.
    fn prune_below(
        &mut self,
        schema: Option<&Schema>,
        preserve: bool,
        value: &mut Value,
        place: &Place<'_>,
    ) {
        let preserve = preserve || schema.is_some_and(|schema| schema.preserve_unknown_fields);
        match value {
            _ if preserve && schema.is_none() => normalize_numbers(value),
            Value::List(items) => {
                let schema = schema.and_then(|schema| schema.items.as_deref());
                for (index, item) in items.iter_mut().enumerate() {
                    self.prune_below(schema, preserve, item, &place.index(index));
                }
            }
            Value::Map(map) => map.retain(|key, value| {
                let place = place.field(key);
                match schema.and_then(|schema| schema.child(key)) {
                    Some(child) if value.is_null() => {
                        return child.nullable
                            || child.default.is_some()
                            || (self.stage == Stage::Validation && child.is_custom());
                    }
                    Some(child) if child.is_custom() => {
                        self.prune_below(Some(child), false, value, &place)
                    }
                    Some(child) => self.value(child, value, &Value::Null, &place),
                    None if preserve => normalize_numbers(value),
                    None => {
                        self.unknown(&place);
                        return false;
                    }
                }
                true
            }),
            _ => normalize_numbers(value),
        }
    }
}
