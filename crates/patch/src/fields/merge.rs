//! Lays an applied configuration over the live object.

use std::collections::BTreeMap;
use std::mem::take;

use skeg_object::Value;

use super::step;
use crate::shape::{Parts, Shape};
use crate::values::try_update_entries;

/// Fails on a live list item that has no identity.
pub(crate) fn merge(live: &mut Value, config: Value, shape: Shape<'_>) -> Result<(), String> {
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
        // Like an empty list or map, null takes no part away.
        (_, Value::Null) => {}
        (live, config) => *live = config,
    }
    Ok(())
}

/// The configuration's items come out in its order. The others stay after the shared item that they
/// followed, as far as that order allows.
fn merge_items(
    mut live: Vec<Value>,
    mut config: Vec<Value>,
    shape: Shape<'_>,
) -> Result<Vec<Value>, String> {
    let live_steps = step::items(&live, shape)?;
    let config_steps = step::items(&config, shape)?;
    let config_index: BTreeMap<_, _> = config_steps.iter().zip(0..).collect();
    let twins: Vec<Option<usize>> = live_steps
        .iter()
        .map(|step| config_index.get(step).copied())
        .collect();
    let mut twin_counts = vec![0; config.len()];
    for &twin in twins.iter().flatten() {
        twin_counts[twin] += 1;
    }

    // Live items that repeat a key are replaced, not merged with.
    for (item, twin) in live.iter_mut().zip(&twins) {
        if let Some(twin) = twin.filter(|&twin| twin_counts[twin] == 1) {
            merge(item, config[twin].take(), shape.item())?;
            config[twin] = item.take();
        }
    }

    let mut merged = Vec::with_capacity(live.len().max(config.len()));
    let mut live = live.into_iter().zip(twins).peekable();
    let mut shared = (0..config.len())
        .filter(|&index| twin_counts[index] > 0)
        .peekable();
    for (index, item) in config.into_iter().enumerate() {
        let next_shared = shared.peek().copied();
        while let Some((passed, twin)) =
            live.next_if(|(_, twin)| twin.is_none() || *twin != next_shared)
        {
            match (twin, next_shared) {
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
        live.filter(|(_, twin)| twin.is_none())
            .map(|(item, _)| item),
    );
    Ok(merged)
}
