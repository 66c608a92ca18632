//! Reading a set of fields in the light of a schema, and removing its members from an object.

use skeg_object::Value;

use super::{FieldSet, step};
use crate::shape::{Parts, Shape};

/// Makes a member of each declared field that has members below it, so that it lives and dies with
/// them.
pub(crate) fn with_parents(mut set: FieldSet, shape: Shape<'_>) -> FieldSet {
    set.edit_children(|step, child| {
        if !child.is_empty() {
            child.member |= step::field_name(step)
                .and_then(|name| shape.declared(name))
                .is_some();
            *child = with_parents(std::mem::take(child), below(shape, step));
        }
    });
    set
}

/// Whoever owned a part of a field that the schema has since made atomic owns the whole.
pub(crate) fn collapse_atomic(set: &mut FieldSet, shape: Shape<'_>) {
    for (step, child) in set
        .children
        .iter_mut()
        .filter(|(_, child)| !child.is_empty())
    {
        match below(shape, step) {
            shape if shape.is_atomic() => *child = FieldSet::leaf(true),
            shape => collapse_atomic(child, shape),
        }
    }
}

fn below<'s>(shape: Shape<'s>, step: &str) -> Shape<'s> {
    step::field_name(step).map_or_else(|| shape.item(), |name| shape.field(name))
}

/// Removes the members of `doomed`, with all below them. A list or map that loses its last part
/// becomes null.
pub(crate) fn remove(value: &mut Value, doomed: &FieldSet, shape: Shape<'_>) -> Result<(), String> {
    let parts = shape.parts(value);
    if doomed.is_empty() || parts.is_empty() {
        return Ok(());
    }
    let mut steps = if let Parts::Items(items) = parts {
        step::items(items, shape)?
    } else {
        Vec::new()
    }
    .into_iter();
    let mut outcome = Ok(());
    let mut survives = |step: &str, part: &mut Value| {
        let Some(doomed) = doomed.child(step) else {
            return true;
        };
        if !doomed.member && outcome.is_ok() {
            outcome = remove(part, doomed, below(shape, step));
        }
        !doomed.member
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
