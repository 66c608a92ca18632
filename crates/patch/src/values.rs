//! Helpers that the patch types share: comparing values, updating maps in one pass, and limiting
//! work.

use std::convert::Infallible;
use std::mem::take;

use itertools::{EitherOrBoth, Itertools};
use skeg_object::{Map, Str, Value};

use crate::PatchError;

/// Equality in which 1 and 1.0 are the same, as they are once stored.
pub(crate) fn equivalent(a: &Value, b: &Value) -> bool {
    match (a, b) {
        _ if a.is_shared_with(b) => true,
        (Value::Int(_), Value::Float(_)) | (Value::Float(_), Value::Int(_)) => {
            a.as_float() == b.as_float()
        }
        (Value::List(a), Value::List(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| equivalent(a, b))
        }
        (Value::Map(a), Value::Map(b)) => {
            a.len() == b.len()
                && a.iter()
                    .zip(b.iter())
                    .all(|(a, b)| a.0 == b.0 && equivalent(a.1, b.1))
        }
        _ => a == b,
    }
}

/// Pairs up two sequences that are sorted by key.
pub(crate) fn join<K: Ord, A, B>(
    left: impl IntoIterator<Item = (K, A)>,
    right: impl IntoIterator<Item = (K, B)>,
) -> impl Iterator<Item = (K, Option<A>, Option<B>)> {
    left.into_iter()
        .merge_join_by(right, |a, b| a.0.cmp(&b.0))
        .map(|pair| match pair {
            EitherOrBoth::Left((key, a)) => (key, Some(a), None),
            EitherOrBoth::Right((key, b)) => (key, None, Some(b)),
            EitherOrBoth::Both((key, a), (_, b)) => (key, Some(a), Some(b)),
        })
}

/// Updates a map in one pass. For each key in `changes`, which must be sorted, `combine` gets the
/// old value and the change, and returns the new value, or `None` to remove the key.
pub(crate) fn try_update_entries<C, E>(
    target: &mut Map,
    changes: impl IntoIterator<Item = (Str, C)>,
    mut combine: impl FnMut(&str, Option<Value>, C) -> Result<Option<Value>, E>,
) -> Result<(), E> {
    let mut entries = Vec::with_capacity(target.len());
    for (key, old, change) in join(take(target), changes) {
        let new = match change {
            Some(change) => combine(&key, old, change)?,
            None => old,
        };
        if let Some(value) = new {
            entries.push((key, value));
        }
    }
    *target = entries.into();
    Ok(())
}

/// Like `try_update_entries`, for a `combine` that cannot fail.
pub(crate) fn update_entries(
    target: &mut Map,
    changes: Map,
    mut combine: impl FnMut(Option<Value>, Value) -> Option<Value>,
) {
    let Ok(()) = try_update_entries(target, changes, |_, old, change| {
        Ok::<_, Infallible>(combine(old, change))
    });
}

/// Removes the null entries of every map in `value`. Lists keep their null items.
pub(crate) fn drop_nulls(value: &mut Value) {
    match value {
        Value::List(items) => {
            for item in items {
                drop_nulls(item);
            }
        }
        Value::Map(map) => map.retain(|_, value| {
            drop_nulls(value);
            !value.is_null()
        }),
        _ => {}
    }
}

/// How many more values a patch may visit. It stops a patch that returns to the same large list or
/// map again and again.
pub(crate) struct Budget(pub(crate) usize);

impl Budget {
    pub(crate) fn spend(&mut self, values: usize) -> Result<(), PatchError> {
        let exhausted =
            || PatchError::TooLarge("the patch changes large lists or maps too many times".into());
        self.0 = self.0.checked_sub(values).ok_or_else(exhausted)?;
        Ok(())
    }
}
