//! Finds the fields in which two versions of an object differ, like upstream's
//! `TypedValue.Compare`.

use skeg_object::{Str, Value};

use super::{FieldSet, step};
use crate::ManagedFieldsError;
use crate::shape::{Parts, Shape};
use crate::values::{equivalent, join};

#[derive(Default)]
pub(crate) struct Diff {
    /// The fields that were added or given another value.
    pub(crate) changed: FieldSet,
    pub(crate) removed: FieldSet,
}

impl Diff {
    fn push(&mut self, step: impl Fn() -> Str, child: Self) {
        self.changed.push(&step, child.changed);
        self.removed.push(&step, child.removed);
    }
}

/// Compares two values. Fails if an item of a keyed list has no identity.
pub(crate) fn diff(old: &Value, new: &Value, shape: Shape<'_>) -> Result<Diff, ManagedFieldsError> {
    walk(Some(old), Some(new), shape)
}

fn walk(
    old: Option<&Value>,
    new: Option<&Value>,
    shape: Shape<'_>,
) -> Result<Diff, ManagedFieldsError> {
    let parts = |value| Option::map_or(value, Parts::None, |value| shape.parts(value));
    let old_parts = parts(old);
    let new_parts = parts(new);
    let is_changed = match old.zip(new) {
        None => old.is_none(),
        Some((old, new)) => {
            let whole = matches!(old_parts, Parts::Whole) || matches!(new_parts, Parts::Whole);
            (whole || old_parts.is_empty() && new_parts.is_empty()) && !equivalent(old, new)
        }
    };
    let mut diff = Diff {
        changed: FieldSet::leaf(is_changed),
        removed: FieldSet::leaf(new.is_none()),
    };

    for (name, old, new) in join(old_parts.entries(), new_parts.entries()) {
        // What is unchanged needs no look at the schema, and no keys written out. Maps are not
        // compared in depth here, as that would be done again at each level.
        let is_unchanged = match (old, new) {
            (Some(old @ Value::Map(_)), Some(new)) => old.is_shared_with(new),
            _ => old == new,
        };
        if !is_unchanged {
            diff.push(|| step::field(name), walk(old, new, shape.field(name))?);
        }
    }
    if !(old_parts.items().is_empty() && new_parts.items().is_empty()) {
        let old = by_step(old_parts.items(), shape)?;
        let new = by_step(new_parts.items(), shape)?;
        for (step, old, new) in join(groups(&old), groups(&new)) {
            diff.push(
                || step.clone(),
                same_key(
                    old.unwrap_or_default(),
                    new.unwrap_or_default(),
                    shape.item(),
                )?,
            );
        }
    }
    Ok(diff)
}

type Item<'a> = (Str, &'a Value);

fn by_step<'a>(items: &'a [Value], list: Shape<'_>) -> Result<Vec<Item<'a>>, ManagedFieldsError> {
    let mut items: Vec<_> = step::items(items, list)?.into_iter().zip(items).collect();
    items.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(items)
}

fn groups<'a>(items: &'a [Item<'a>]) -> impl Iterator<Item = (&'a Str, &'a [Item<'a>])> {
    items
        .chunk_by(|a, b| a.0 == b.0)
        .map(|group| (&group[0].0, group))
}

/// Compares the old and new items that share one key. Several items with the same key count
/// together as one field without parts.
fn same_key<'a>(
    old: &[Item<'a>],
    new: &[Item<'a>],
    shape: Shape<'_>,
) -> Result<Diff, ManagedFieldsError> {
    let only = |items: &[Item<'a>]| {
        if let [(_, item)] = items {
            Some(*item)
        } else {
            None
        }
    };
    let old_item = only(old);
    let new_item = only(new);
    let mut diff = if old_item.or(new_item).is_some() {
        walk(old_item, new_item, shape)?
    } else {
        Diff::default()
    };
    match (old.len() > 1, new.len() > 1) {
        (true, true) => {
            let differ =
                old.len() != new.len() || old.iter().zip(new).any(|(a, b)| !equivalent(a.1, b.1));
            diff.changed.set_member(differ);
        }
        (true, false) => diff.removed.set_member(true),
        (false, true) => diff.changed.set_member(true),
        (false, false) => {}
    }
    Ok(diff)
}
