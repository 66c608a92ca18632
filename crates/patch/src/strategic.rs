//! Strategic merge patch (`application/strategic-merge-patch+json`), the default of `kubectl
//! patch`: a merge patch in which lists can merge by their `patchMergeKey`, steered by directives
//! such as `$patch` and `$retainKeys`.
//!
//! Only built-in kinds support it. Upstream's counterpart is
//! `strategicpatch.StrategicMergePatch`.

mod list;

use std::collections::{BTreeMap, HashSet};

use skeg_object::{Map, Str, Value};
use skeg_schema::Schema;

use crate::PatchError;
use crate::shape::{Shape, Strategy};
use crate::values::{Budget, drop_nulls, try_update_entries};

const DIRECTIVE: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const SET_ORDER: &str = "$setElementOrder";
const DELETE_ITEMS: &str = "$deleteFromPrimitiveList";

/// The most values that a patch may visit. It is more than the largest object and patch hold
/// together, so only a patch that repeats a key can exceed it.
const MAX_WORK: usize = 4_000_000;

/// Applies a strategic merge patch to an object of a built-in kind.
pub fn strategic_merge_patch(
    mut object: Value,
    patch: Value,
    schema: &Schema,
) -> Result<Value, PatchError> {
    let patch = match patch {
        Value::Map(patch) => patch,
        Value::Null => Map::new(),
        other => {
            return Err(PatchError::Malformed(format!(
                "the patch must be an object, not {}",
                other.type_name()
            )));
        }
    };
    merge_map(
        object.make_map(),
        patch,
        Shape::of(schema),
        &mut Budget(MAX_WORK),
    )?;
    Ok(object)
}

/// Everything that a patch says about one field: its value, `$setElementOrder` and
/// `$deleteFromPrimitiveList`.
#[derive(Default)]
struct Edit {
    value: Option<Value>,
    order: Option<Vec<Value>>,
    deletions: Option<Value>,
}

fn merge_map(
    target: &mut Map,
    mut patch: Map,
    shape: Shape<'_>,
    budget: &mut Budget,
) -> Result<(), PatchError> {
    budget.spend(target.len())?;
    if let Some(directive) = patch.remove(DIRECTIVE) {
        *target = match directive.text() {
            "replace" => patch,
            "delete" => Map::new(),
            _ => return Err(unknown_directive(&directive)),
        };
        return Ok(());
    }
    let retained = patch.remove(RETAIN_KEYS);
    let edits = edits(patch)?;
    if let Some(retained) = retained {
        retain_keys(target, &retained, &edits)?;
    }
    try_update_entries(target, edits, |name, old, edit| {
        let (shape, strategy) = shape.patched_field(name);
        let mut new = match (edit.order, edit.value) {
            (Some(order), value) => {
                list::merge_in_order(old, value, &order, shape, strategy, budget)?
            }
            (None, Some(value)) => merge_field(old, value, shape, strategy, budget)?,
            (None, None) => old,
        };
        match (&mut new, edit.deletions) {
            (Some(Value::List(items)), Some(Value::List(deletions))) => {
                list::delete_scalars(items, &deletions, budget)?
            }
            (_, Some(Value::Null)) => new = None,
            _ => {}
        }
        Ok(new)
    })
}

fn edits(patch: Map) -> Result<BTreeMap<Str, Edit>, PatchError> {
    let mut edits = BTreeMap::<Str, Edit>::new();
    for (key, value) in patch {
        let field = |rest: &str| {
            let malformed = || {
                PatchError::Malformed(format!(
                    "the directive {key:?} must end in a slash and a field name"
                ))
            };
            rest.strip_prefix('/').map(Str::from).ok_or_else(malformed)
        };
        if let Some(rest) = key.strip_prefix(SET_ORDER) {
            let order = into_list(value, &key)?;
            edits.entry(field(rest)?).or_default().order = Some(order);
        } else if let Some(rest) = key.strip_prefix(DELETE_ITEMS) {
            edits.entry(field(rest)?).or_default().deletions = Some(value);
        } else {
            edits.entry(key).or_default().value = Some(value);
        }
    }
    Ok(edits)
}

fn retain_keys(
    target: &mut Map,
    retained: &Value,
    edits: &BTreeMap<Str, Edit>,
) -> Result<(), PatchError> {
    let malformed = || {
        PatchError::Malformed(format!(
            "{RETAIN_KEYS} must be a list of every field that the patch sets"
        ))
    };
    let retained: HashSet<_> = retained
        .as_list()
        .ok_or_else(malformed)?
        .iter()
        .filter_map(Value::as_str)
        .collect();
    let mut set = edits
        .iter()
        .filter(|(_, edit)| edit.value.as_ref().is_some_and(|value| !value.is_null()));
    if set.any(|(name, _)| !retained.contains(name.as_str())) {
        return Err(malformed());
    }
    target.retain(|name, _| retained.contains(name));
    Ok(())
}

fn merge_field(
    old: Option<Value>,
    patch: Value,
    shape: Shape<'_>,
    strategy: Strategy<'_>,
    budget: &mut Budget,
) -> Result<Option<Value>, PatchError> {
    Ok(match (old, patch, strategy) {
        (_, Value::Null, _) => None,
        (Some(Value::Map(_)), patch @ Value::Map(_), Strategy::Replace) => Some(patch),
        (Some(Value::Map(mut map)), Value::Map(patch), _) => {
            merge_map(&mut map, patch, shape, budget)?;
            Some(map.into())
        }
        (Some(Value::List(items)), Value::List(patch), Strategy::Merge { key }) => Some(
            Value::List(list::merge(items, patch, key, shape.item(), budget)?.items),
        ),
        (Some(Value::List(_)), patch @ Value::List(_), _) => Some(patch),
        (_, mut new, _) => {
            drop_nulls(&mut new);
            drop_directed(&mut new).then_some(new)
        }
    })
}

/// Removes the maps that have a `$patch` directive from a value that has nothing to merge with.
/// Returns false if the value is such a map itself.
fn drop_directed(value: &mut Value) -> bool {
    match value {
        Value::Map(map) if map.contains_key(DIRECTIVE) => return false,
        Value::Map(map) => map.retain(|_, child| drop_directed(child)),
        Value::List(items) => items.retain_mut(drop_directed),
        _ => {}
    }
    true
}

fn into_list(value: Value, what: &str) -> Result<Vec<Value>, PatchError> {
    match value {
        Value::List(items) => Ok(items),
        other => Err(PatchError::Unmergeable(format!(
            "{what:?} needs a list, not {}",
            other.type_name()
        ))),
    }
}

fn unknown_directive(directive: &Value) -> PatchError {
    PatchError::Unmergeable(format!(
        "{DIRECTIVE} must be \"replace\" or \"delete\", not {directive}"
    ))
}
