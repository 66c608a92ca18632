//! Merges an applied configuration into the live object, like upstream's `TypedValue.Merge`.

use std::collections::BTreeMap;
use std::mem::take;

use skeg_object::Value;

use super::step;
use crate::ManagedFieldsError;
use crate::shape::{Parts, Shape};
use crate::values::try_update_entries;

/// Merges `config` into `live`. Fails if an item of a live keyed list has no identity.
pub(crate) fn merge(
    live: &mut Value,
    config: Value,
    shape: Shape<'_>,
) -> Result<(), ManagedFieldsError> {
    let parts = shape.parts(live);
    if matches!(parts, Parts::Whole) || parts.is_empty() {
        *live = config;
        return Ok(());
    }
    match (live, config) {
        (Value::Map(live), Value::Map(config)) => {
            try_update_entries(live, config, |name, old, config| {
                let mut value = old.unwrap_or_default();
                merge(&mut value, config, shape.field(name)).map(|()| Some(value))
            })?
        }
        (Value::List(live), Value::List(config)) => *live = merge_items(take(live), config, shape)?,
        // Null removes nothing, just as an empty list or map would not.
        (_, Value::Null) => {}
        (live, config) => *live = config,
    }
    Ok(())
}

/// Merges two keyed lists. The configuration's items come out in its order. Each item that only the
/// live list has stays after the shared item that it followed, as far as that order allows.
fn merge_items(
    mut live: Vec<Value>,
    mut config: Vec<Value>,
    shape: Shape<'_>,
) -> Result<Vec<Value>, ManagedFieldsError> {
    let live_steps = step::items(&live, shape)?;
    let config_steps = step::items(&config, shape)?;
    let config_index: BTreeMap<_, _> = config_steps.iter().zip(0..).collect();
    // For each live item, the index of the configuration's item with the same key.
    let counterparts: Vec<Option<usize>> = live_steps
        .iter()
        .map(|step| config_index.get(step).copied())
        .collect();
    let mut live_counts = vec![0; config.len()];
    for &counterpart in counterparts.iter().flatten() {
        live_counts[counterpart] += 1;
    }

    // Live items that repeat a key are replaced, not merged with.
    for (item, counterpart) in live.iter_mut().zip(&counterparts) {
        if let Some(counterpart) = counterpart.filter(|&counterpart| live_counts[counterpart] == 1)
        {
            merge(item, config[counterpart].take(), shape.item())?;
            config[counterpart] = item.take();
        }
    }

    let mut merged = Vec::with_capacity(live.len().max(config.len()));
    let mut live = live.into_iter().zip(counterparts).peekable();
    let mut shared = (0..config.len())
        .filter(|&index| live_counts[index] > 0)
        .peekable();
    for (index, item) in config.into_iter().enumerate() {
        let next_shared = shared.peek().copied();
        while let Some((passed, counterpart)) =
            live.next_if(|(_, counterpart)| counterpart.is_none() || *counterpart != next_shared)
        {
            match (counterpart, next_shared) {
                (None, _) => merged.push(passed),
                (Some(_), None) => break,
                (Some(_), Some(_)) => {}
            }
        }
        if shared.next_if_eq(&index).is_some() {
            live.next();
        }
        merged.push(item);
    }
    merged.extend(
        live.filter(|(_, counterpart)| counterpart.is_none())
            .map(|(item, _)| item),
    );
    Ok(merged)
}
