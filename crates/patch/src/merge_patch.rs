//! JSON merge patch (RFC 7386): maps are merged, null removes a key, and any other value replaces
//! the old one.

use skeg_object::Value;

use crate::PatchError;
use crate::values::{drop_nulls, update_entries};

/// Applies a merge patch. As upstream does, it also drops null entries from the maps inside a new
/// list.
pub fn merge_patch(object: Value, patch: Value) -> Result<Value, PatchError> {
    match patch {
        Value::Map(_) => Ok(merge(Some(object), patch)),
        other => Err(PatchError::Malformed(format!(
            "a merge patch must be an object, not {}",
            other.type_name()
        ))),
    }
}

fn merge(old: Option<Value>, patch: Value) -> Value {
    match (old, patch) {
        (Some(Value::Map(mut map)), Value::Map(patch)) => {
            update_entries(&mut map, patch, |old, change| {
                (!change.is_null()).then(|| merge(old, change))
            });
            map.into()
        }
        (_, mut replacement) => {
            drop_nulls(&mut replacement);
            replacement
        }
    }
}
