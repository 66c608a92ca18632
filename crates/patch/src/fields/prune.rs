//! Adjusts a set of fields to a schema, and removes its members from an object. Server-side apply
//! uses this to prune the fields that a manager no longer applies.

use skeg_object::Value;

use super::{FieldSet, step};
use crate::ManagedFieldsError;
use crate::shape::{Parts, Shape};

/// Adds to the set each declared field that has members below it, so that a parent is kept or
/// pruned together with its children. Upstream calls this `EnsureNamedFieldsAreMembers`.
pub(crate) fn with_parents(mut set: FieldSet, shape: Shape<'_>) -> FieldSet {
    set.edit_children(|step, child| {
        if !child.is_empty() {
            let declared = step::field_name(step).and_then(|name| shape.declared(name));
            if declared.is_some() {
                child.set_member(true);
            }
            *child = with_parents(std::mem::take(child), below(shape, step));
        }
    });
    set
}

/// Replaces the parts of each field that the schema has since made atomic by the field itself, so
/// that whoever owned a part now owns the whole.
pub(crate) fn collapse_atomic(set: &mut FieldSet, shape: Shape<'_>) {
    set.edit_children(|step, child| {
        if child.is_empty() {
            return;
        }
        match below(shape, step) {
            shape if shape.is_atomic() => *child = FieldSet::leaf(true),
            shape => collapse_atomic(child, shape),
        }
    });
}

fn below<'s>(shape: Shape<'s>, step: &str) -> Shape<'s> {
    step::field_name(step).map_or_else(|| shape.item(), |name| shape.field(name))
}

/// Removes the members of `unwanted` from `value`, with everything below them. A list or map that
/// loses its last part becomes null.
pub(crate) fn remove(
    value: &mut Value,
    unwanted: &FieldSet,
    shape: Shape<'_>,
) -> Result<(), ManagedFieldsError> {
    let parts = shape.parts(value);
    if unwanted.is_empty() || parts.is_empty() {
        return Ok(());
    }
    let steps = match parts {
        Parts::Items(items) => step::items(items, shape)?,
        _ => Vec::new(),
    };
    let mut steps = steps.into_iter();
    let mut outcome = Ok(());
    let mut survives = |step: &str, part: &mut Value| {
        let Some(unwanted) = unwanted.child(step) else {
            return true;
        };
        if !unwanted.is_member() && outcome.is_ok() {
            outcome = remove(part, &unwanted, below(shape, step));
        }
        !unwanted.is_member()
    };
    match value {
        Value::Map(map) => map.retain(|name, part| survives(&step::field(name), part)),
        Value::List(items) => {
            items.retain_mut(|part| steps.next().is_none_or(|step| survives(&step, part)))
        }
        _ => {}
    }
    if shape.parts(value).is_empty() {
        *value = Value::Null;
    }
    outcome
}
