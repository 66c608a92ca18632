//! One step in the path to a field, which upstream calls a `PathElement`. A step is kept as the
//! string that `FieldsV1` uses: `f:name`, `k:{"port":80}`, `v:"item"` or `i:0`.

use itertools::Itertools;
use skeg_object::{Str, Value, json};

use crate::shape::Shape;
use crate::{ListItemError, ManagedFieldsError};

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
pub(super) fn items(items: &[Value], list: Shape<'_>) -> Result<Vec<Str>, ManagedFieldsError> {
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
            .map(|()| from_json(&text))
            .map_err(|error| ManagedFieldsError::IdentifyItem { index, error })
    });
    steps.collect()
}

fn write_value(item: &Value, out: &mut Vec<u8>) -> Result<(), ListItemError> {
    if matches!(item, Value::Null | Value::List(_) | Value::Map(_)) {
        return Err(ListItemError::NotAScalar(item.type_name()));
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
) -> Result<(), ListItemError> {
    let Some(map) = item.as_map() else {
        return Err(ListItemError::NotAnObject(item.type_name()));
    };
    for &key in keys {
        if let Some(value) = map.get(key).or_else(|| shape.default_of(key)) {
            out.extend_from_slice(if out.is_empty() { b"k:{" } else { b"," });
            json::write_str(key, out);
            out.push(b':');
            json::write(value, out);
        }
    }
    if out.is_empty() {
        return Err(ListItemError::MissingKeys(
            keys.iter().copied().map(Str::from).collect(),
        ));
    }
    out.push(b'}');
    Ok(())
}

/// Rewrites a step from a client in its canonical spelling. Returns `None` for an unknown type of
/// step, which a later release may have added.
pub(super) fn canonical(step: &str) -> Result<Option<Str>, ManagedFieldsError> {
    let invalid = || ManagedFieldsError::InvalidPathElement(step.into());
    let parse = |text: &str| json::parse(text.as_bytes()).map_err(|_| invalid());
    let (prefix, value) = match step.split_at_checked(2).ok_or_else(invalid)? {
        ("f:", _) => return Ok(Some(step.into())),
        ("k:", text) => match parse(text)? {
            key @ Value::Map(_) => ("k:", key),
            _ => return Err(invalid()),
        },
        ("v:", text) => ("v:", parse(text)?),
        ("i:", text) => ("i:", Value::Int(text.parse().map_err(|_| invalid())?)),
        (prefix, _) if prefix.ends_with(':') => return Ok(None),
        _ => return Err(invalid()),
    };
    let mut text = Vec::with_capacity(step.len());
    text.extend(prefix.as_bytes());
    json::write(&value, &mut text);
    Ok(Some(from_json(&text)))
}

/// JSON that was just written is always UTF-8. The standard library checks that far more quickly
/// than `Str` does.
fn from_json(text: &[u8]) -> Str {
    String::from_utf8_lossy(text).as_ref().into()
}

/// Whether [`canonical`] would return the step as it is. This is a fast path without a parser, so
/// it knows only simple steps, such as `f:name`, `v:"item"` and `k:{"port":80,"protocol":"TCP"}`.
pub(super) fn is_plainly_canonical(step: &str) -> bool {
    if let Some(value) = step.strip_prefix("v:") {
        return is_plain_string(value.as_bytes());
    }
    let Some(fields) = step.strip_prefix("k:{").and_then(|it| it.strip_suffix('}')) else {
        return step.starts_with("f:");
    };
    let mut last_name = &b""[..];
    for field in fields.as_bytes().split(|&byte| byte == b',') {
        let mut halves = field.splitn(2, |&byte| byte == b':');
        let name = halves.next().unwrap_or_default();
        let value = halves.next().unwrap_or_default();
        let is_plain = is_plain_string(name) && (is_plain_string(value) || is_plain_number(value));
        if !is_plain || name <= last_name {
            return false;
        }
        last_name = name;
    }
    true
}

fn is_plain_string(json: &[u8]) -> bool {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-._/:".contains(byte);
    matches!(json, [b'"', text @ .., b'"'] if text.iter().all(is_plain))
}

fn is_plain_number(json: &[u8]) -> bool {
    matches!(json, [b'1'..=b'9', rest @ ..] if rest.len() < 9 && rest.iter().all(u8::is_ascii_digit))
}

/// Formats a step for messages: `.name`, `[port=80]`, `[="item"]` or `[0]`.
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
                .map(|(name, value)| format!("{name}={}", show(value)))
                .join(",")
        ),
        ("v", value) => format!("[={}]", show(&parse(value))),
        (_, index) => format!("[{index}]"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_that_is_taken_for_canonical_is() {
        let mut random = fastrand::Rng::with_seed(1);
        let marks = b"{}:,\"\\ <-.0e19az";
        let mut plain = 0;
        for _ in 0..20_000 {
            let steps = [r#"k:{"a":"b/c","aa":80,"z":"::1"}"#, r#"v:"a.b/c""#];
            let mut text = Vec::from(steps[random.usize(..steps.len())]);
            for _ in 0..random.usize(1..3) {
                let at = random.usize(..text.len());
                let mark = marks[random.usize(..marks.len())];
                match random.u8(..3) {
                    0 => text.insert(at, mark),
                    1 => text[at] = mark,
                    _ => drop(text.remove(at)),
                }
            }
            let step = str::from_utf8(&text).unwrap();
            if is_plainly_canonical(step) {
                plain += 1;
                assert_eq!(canonical(step).ok().flatten().as_deref(), Some(step));
            }
        }
        assert!(plain > 1000, "{plain}");
    }
}
