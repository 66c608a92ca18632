//! One step of a path to a field, kept as FieldsV1 spells it: `f:name`, `k:{"port":80}`, `v:"item"`
//! or `i:0`.

use itertools::Itertools;
use skeg_object::{Str, Value, json};

use crate::shape::Shape;

/// The step to a map's entry. Such steps sort as their names do.
pub(super) fn field(name: &str) -> Str {
    let mut step = Str::const_new("f:");
    step.push_str(name);
    step
}

pub(super) fn field_name(step: &str) -> Option<&str> {
    step.strip_prefix("f:")
}

/// The steps to the items of a list that is not atomic, in the list's order.
pub(super) fn items(items: &[Value], list: Shape<'_>) -> Result<Vec<Str>, String> {
    let mut text = Vec::new();
    let keys: Vec<_> = list
        .keys()
        .iter()
        .map(Str::as_str)
        .sorted_unstable()
        .collect();
    let steps = items.iter().enumerate().map(|(index, item)| {
        text.clear();
        let written = if keys.is_empty() {
            write_value(item, &mut text)
        } else {
            write_key(item, &keys, list.item(), &mut text)
        };
        written
            .map(|()| Str::from_utf8_lossy(&text))
            .map_err(|why| format!("element {index}: {why}"))
    });
    steps.collect()
}

fn write_value(item: &Value, out: &mut Vec<u8>) -> Result<(), String> {
    if matches!(item, Value::Null | Value::List(_) | Value::Map(_)) {
        return Err(format!(
            "an item of a set must be a scalar, not {}",
            item.type_name()
        ));
    }
    out.extend(b"v:");
    json::write(item, out);
    Ok(())
}

fn write_key(
    item: &Value,
    keys: &[&str],
    shape: Shape<'_>,
    out: &mut Vec<u8>,
) -> Result<(), String> {
    let map = item.as_map().ok_or_else(|| {
        format!(
            "an item of a keyed list must be an object, not {}",
            item.type_name()
        )
    })?;
    for &key in keys {
        if let Some(value) = map.get(key).or_else(|| shape.default_of(key)) {
            out.extend_from_slice(if out.is_empty() { b"k:{" } else { b"," });
            json::write_str(key, out);
            out.push(b':');
            json::write(value, out);
        }
    }
    if out.is_empty() {
        return Err(format!("the item omits all key fields {keys:?}"));
    }
    out.push(b'}');
    Ok(())
}

/// The one spelling of a step that a client wrote, or `None` for a type of step that a later
/// version may add.
pub(super) fn canonical(step: Str) -> Result<Option<Str>, String> {
    let invalid = || format!("{step:?} is not a path element");
    let parse = |text: &str| json::parse(text.as_bytes()).map_err(|_| invalid());
    let (prefix, value) = match step.split_at_checked(2).ok_or_else(invalid)? {
        ("f:", _) => return Ok(Some(step)),
        ("k:", text) => (
            "k:",
            Some(parse(text)?)
                .filter(|it| it.as_map().is_some())
                .ok_or_else(invalid)?,
        ),
        ("v:", text) => ("v:", parse(text)?),
        ("i:", text) => ("i:", Value::Int(text.parse().map_err(|_| invalid())?)),
        (prefix, _) if prefix.ends_with(':') => return Ok(None),
        _ => return Err(invalid()),
    };
    let mut text = Vec::with_capacity(step.len());
    text.extend(prefix.as_bytes());
    json::write(&value, &mut text);
    Ok(Some(Str::from_utf8_lossy(&text)))
}

/// A step as messages show it: `.name`, `[port=80]`, `[="item"]` or `[0]`.
pub(super) fn describe(step: &str) -> String {
    let parse = |text: &str| json::parse(text.as_bytes()).unwrap_or_default();
    let show = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), |text| format!("{text:?}"))
    };
    match step.split_once(':').unwrap_or_default() {
        ("f", name) => format!(".{name}"),
        ("k", key) => format!(
            "[{}]",
            parse(key)
                .entries()
                .map(|(name, it)| format!("{name}={}", show(it)))
                .join(",")
        ),
        ("v", value) => format!("[={}]", show(&parse(value))),
        (_, index) => format!("[{index}]"),
    }
}
