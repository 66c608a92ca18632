//! Merges two lists in a strategic merge patch, and puts the result in the same order as upstream
//! does.

use std::collections::{HashMap, HashSet};
use std::mem::discriminant;

use itertools::Itertools;
use skeg_object::{Value, json};

use super::{DIRECTIVE, SET_ORDER, drop_directed, into_list, merge_map, unknown_directive};
use crate::PatchError;
use crate::shape::{Shape, Strategy};
use crate::values::Budget;

/// What tells an item from the others: its merge key, or else its whole value, as JSON.
type Identity = Vec<u8>;

/// Where in a list each identity first appears.
type Positions = HashMap<Identity, usize>;

fn identity(item: &Value, key: Option<&str>) -> Result<Identity, PatchError> {
    let Some(key) = key else {
        return Ok(json::to_vec(item));
    };
    let missing = || {
        let fields = item.entries().map(|(name, field)| match field.as_str() {
            Some(text) => format!("{name}:{text}"),
            None => format!("{name}:{field}"),
        });
        let fields = fields.collect::<Vec<_>>().join(" ");
        PatchError::Unmergeable(format!(
            "map: map[{fields}] does not contain declared merge key: {key}"
        ))
    };
    item.get(key).map(json::to_vec).ok_or_else(missing)
}

fn positions(items: &[Value], key: Option<&str>) -> Result<Positions, PatchError> {
    items
        .iter()
        .enumerate()
        .rev()
        .map(|(index, item)| Ok((identity(item, key)?, index)))
        .collect()
}

fn check_item_types(old: &[Value], patch: &[Value]) -> Result<(), PatchError> {
    if let Some(Value::List(_)) = old.first().or(patch.first()) {
        return Err(PatchError::Inapplicable(
            "lists of lists cannot be merged".into(),
        ));
    }
    if !old.iter().chain(patch).map(discriminant).all_equal() {
        return Err(PatchError::Unmergeable(
            "the items of a merged list must all have one type".into(),
        ));
    }
    Ok(())
}

pub(super) struct Merged {
    pub(super) items: Vec<Value>,
    /// The original positions that `$setElementOrder` works from: the items that were kept, and
    /// then a new item in the place of each deleted one. Upstream's result depends on those new
    /// items.
    former: Positions,
}

/// Merges `patch` into `items`. Items that the patch names come out in its order.
pub(super) fn merge(
    mut items: Vec<Value>,
    patch: Vec<Value>,
    key: Option<&str>,
    shape: Shape<'_>,
    budget: &mut Budget,
) -> Result<Merged, PatchError> {
    let length = items.len();
    budget.spend(length)?;
    check_item_types(&items, &patch)?;
    if key.is_none()
        && items
            .iter()
            .chain(&patch)
            .any(|item| item.as_map().is_some())
    {
        return Err(PatchError::Unmergeable(
            "a list of objects cannot be merged without a merge key".into(),
        ));
    }

    let (directives, patch): (Vec<_>, Vec<_>) = patch
        .into_iter()
        .partition(|item| item.get(DIRECTIVE).is_some());
    let mut deleted = HashSet::new();
    let mut replace = false;
    for item in &directives {
        match item[DIRECTIVE].text() {
            "delete" => {
                deleted.insert(identity(item, key)?);
            }
            "replace" => replace = true,
            _ => return Err(unknown_directive(&item[DIRECTIVE])),
        }
    }
    if replace {
        let former = positions(&patch, key)?;
        return Ok(Merged {
            items: arrange(patch, key, &Positions::new(), &former)?,
            former,
        });
    }
    if key.is_none() {
        items = items.into_iter().unique_by(json::to_vec).collect();
    } else if !deleted.is_empty() {
        items.retain(|item| !identity(item, key).is_ok_and(|id| deleted.contains(&id)));
    }

    let kept = positions(&items, key)?;
    let wanted = positions(&patch, key)?;
    let mut indexes = kept.clone();
    for item in patch {
        let index = *indexes.entry(identity(&item, key)?).or_insert(items.len());
        match (items.get_mut(index), item) {
            (Some(Value::Map(old)), Value::Map(item)) => merge_map(old, item, shape, budget)?,
            (Some(_), _) => {}
            (None, item) => items.push(item),
        }
    }
    indexes.retain(|_, index| *index < length);
    Ok(Merged {
        items: arrange(items, key, &wanted, &kept)?,
        former: indexes,
    })
}

/// Merges a list field for which the patch has a `$setElementOrder`.
pub(super) fn merge_in_order(
    old: Option<Value>,
    patch: Option<Value>,
    order: &[Value],
    shape: Shape<'_>,
    strategy: Strategy<'_>,
    budget: &mut Budget,
) -> Result<Option<Value>, PatchError> {
    let old = old.map(|value| into_list(value, SET_ORDER)).transpose()?;
    let patch = patch.map(|value| into_list(value, SET_ORDER)).transpose()?;
    let old_items = old.as_deref().unwrap_or_default();
    let patch_items = patch.as_deref().unwrap_or_default();
    let key = if let Strategy::Merge { key } = strategy {
        key
    } else {
        None
    };
    budget.spend(old_items.len())?;
    check_item_types(old_items, patch_items)?;
    check_order(patch_items, order, key)?;
    if old_items.is_empty() && patch_items.is_empty() && (old.is_some() || patch.is_some()) {
        return Err(PatchError::Unmergeable(format!(
            "{SET_ORDER} names a list without items"
        )));
    }
    let former = positions(old_items, key)?;
    let Merged { items, former } = match (old, patch, strategy) {
        (None, None, _) => return Ok(None),
        (Some(items), Some(patch), Strategy::Merge { .. }) => {
            merge(items, patch, key, shape.item(), budget)?
        }
        (Some(items), None, _) | (Some(_), Some(items), _) => Merged { items, former },
        (None, Some(mut items), _) => {
            items.retain_mut(drop_directed);
            Merged { items, former }
        }
    };
    Ok(Some(Value::List(arrange(
        items,
        key,
        &positions(order, key)?,
        &former,
    )?)))
}

/// Checks that the patch's items all appear in its `$setElementOrder`, in the same sequence.
fn check_order(patch: &[Value], order: &[Value], key: Option<&str>) -> Result<(), PatchError> {
    if order.is_empty() {
        return Ok(());
    }
    let mut remaining = order.iter();
    for item in patch.iter().filter(|item| item[DIRECTIVE] != "delete") {
        let found = if item.get(DIRECTIVE).is_some() {
            remaining.len() > 0
        } else {
            let wanted = identity(item, key)?;
            remaining.any(|entry| identity(entry, key).is_ok_and(|id| id == wanted))
        };
        if !found {
            return Err(PatchError::Unmergeable(format!(
                "the order of the patch's list does not match its {SET_ORDER}"
            )));
        }
    }
    Ok(())
}

/// Sorts the items that are in `wanted` by their position there. Each other item goes before the
/// first of those that it preceded in `former`.
fn arrange(
    items: Vec<Value>,
    key: Option<&str>,
    wanted: &Positions,
    former: &Positions,
) -> Result<Vec<Value>, PatchError> {
    struct Placed {
        rank: Option<usize>,
        was_at: Option<usize>,
        item: Value,
    }
    let mut named = Vec::new();
    let mut others = Vec::new();
    for item in items {
        let identity = identity(&item, key)?;
        let was_at = former.get(&identity).copied();
        match wanted.get(&identity) {
            Some(&rank) => named.push(Placed {
                rank: Some(rank),
                was_at,
                item,
            }),
            None => others.push(Placed {
                rank: was_at,
                was_at,
                item,
            }),
        }
    }
    named.sort_by_key(|placed| placed.rank);
    others.sort_by_key(|placed| placed.rank);
    let arranged = others.into_iter().merge_by(named, |other, named| {
        other.was_at.zip(named.was_at).is_some_and(|(a, b)| a < b)
    });
    Ok(arranged.map(|placed| placed.item).collect())
}

/// Performs a `$deleteFromPrimitiveList`.
pub(super) fn delete_scalars(
    items: &mut Vec<Value>,
    deletions: &[Value],
    budget: &mut Budget,
) -> Result<(), PatchError> {
    budget.spend(items.len())?;
    check_item_types(items, deletions)?;
    let deletions = positions(deletions, None)?;
    items.retain(|item| !deletions.contains_key(&json::to_vec(item)));
    Ok(())
}
