//! The error for a value of the wrong type. Its message starts like that of Go's JSON decoder,
//! because clients match on that.

use skeg_object::{Path, Quantity, QuantityError, Value};

use crate::place::Place;
use crate::{Schema, Type};

/// A value that its field cannot hold.
///
/// It quotes the value only where a time or a number is expected, so never the contents of a
/// Secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{go_message} (at {}: expected {expected})", describe_path(path))]
pub struct Mistyped {
    /// Where the value is.
    pub path: Path,
    /// What the field can hold, such as "a boolean".
    pub expected: &'static str,
    go_message: String,
}

fn describe_path(path: &Path) -> &str {
    if path.as_str().is_empty() {
        "the top"
    } else {
        path.as_str()
    }
}

impl Mistyped {
    /// Builds the error for a `value` that does not fit `schema`, at `place` below `root`.
    pub(crate) fn new(root: &Schema, schema: &Schema, value: &Value, place: &Place<'_>) -> Self {
        let go_message = match (schema.ty, value) {
            (Type::Quantity, _) => quantity_error(value).to_string(),
            (Type::Bytes, Value::Str(text)) => {
                format!(
                    "illegal base64 data at input byte {}",
                    illegal_base64_offset(text)
                )
            }
            (Type::Time, Value::Str(text)) => time_error(text, "2006-01-02T15:04:05Z07:00"),
            (Type::MicroTime, Value::Str(text)) => {
                time_error(text, "2006-01-02T15:04:05.000000Z07:00")
            }
            _ => {
                let found = json_type(value, schema.ty);
                format!(
                    "json: cannot unmarshal {found} into {} of type {}",
                    go_field(root, place),
                    go_type(schema)
                )
            }
        };
        Self {
            path: place.path(),
            expected: expectation(schema.ty),
            go_message,
        }
    }
}

fn quantity_error(value: &Value) -> QuantityError {
    let text = value
        .as_str()
        .map_or_else(|| value.to_string(), |text| text.trim().to_owned());
    Quantity::respell(&text)
        .err()
        .unwrap_or(QuantityError::Malformed)
}

fn time_error(text: &str, layout: &str) -> String {
    let shown = &text[..text.floor_char_boundary(Path::MAX_SHOWN_KEY)];
    format!("parsing time {shown:?} as {layout:?}")
}

/// The offset at which Go's decoder gives up on text that is not base64.
fn illegal_base64_offset(text: &str) -> usize {
    let is_symbol = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/');
    let mut bytes = text
        .bytes()
        .enumerate()
        .filter(|(_, byte)| !matches!(byte, b'\r' | b'\n'));
    let mut in_last_group = 0;
    let padding_at = loop {
        match bytes.next() {
            None => return text.len() - in_last_group,
            Some((_, byte)) if is_symbol(byte) => in_last_group = (in_last_group + 1) % 4,
            Some((offset, b'=')) if in_last_group >= 2 => break offset,
            Some((offset, _)) => return offset,
        }
    };
    let needs_second_pad = in_last_group == 2;
    if needs_second_pad {
        match bytes.next() {
            None => return text.len(),
            Some((_, b'=')) => {}
            Some(_) => return padding_at,
        }
    }
    bytes.next().map_or(text.len(), |(offset, _)| offset)
}

fn json_type(value: &Value, expected: Type) -> String {
    let expects_integer = matches!(expected, Type::Int32 | Type::Int64 | Type::IntOrString);
    match value {
        Value::Int(_) | Value::Float(_) if expects_integer => format!("number {value}"),
        Value::Int(_) => "number".to_owned(),
        Value::Bool(_) => "bool".to_owned(),
        other => other.type_name().to_owned(),
    }
}

/// Names a field as Go does: the innermost struct, and then the fields that lead there, without
/// indices or map keys.
fn go_field(root: &Schema, place: &Place<'_>) -> String {
    let mut schema = root;
    let mut holder = root;
    let mut fields = Vec::new();
    for key in place.keys() {
        while let Some(items) = schema.items.as_deref() {
            schema = items;
        }
        if schema.field(key).is_some() {
            holder = schema;
            fields.push(key);
        }
        let Some(child) = schema.child(key) else {
            break;
        };
        schema = child;
    }
    // A custom resource is not a Go struct, so upstream decodes its metadata on its own.
    if root.name.is_empty() && fields.first() == Some(&"metadata") {
        fields.remove(0);
    }
    if fields.is_empty() {
        return "Go value".to_owned();
    }
    let struct_name = holder.name.rsplit('.').next().unwrap_or_default();
    format!("Go struct field {struct_name}.{}", fields.join("."))
}

fn go_type(schema: &Schema) -> String {
    let element = |link: Option<&Schema>| link.map_or_else(|| "interface {}".to_owned(), go_type);
    match schema.ty {
        Type::Bool => "bool".to_owned(),
        Type::Int32 | Type::IntOrString => "int32".to_owned(),
        Type::Int64 => "int64".to_owned(),
        Type::Float => "float64".to_owned(),
        Type::Str | Type::Time | Type::MicroTime => "string".to_owned(),
        Type::Bytes => "[]uint8".to_owned(),
        Type::Quantity => "resource.Quantity".to_owned(),
        Type::List => format!("[]{}", element(schema.items.as_deref())),
        // A built-in struct is named like `core.v1.Pod`, and Go's package after the version.
        Type::Any | Type::Map | Type::Object => match schema.name.split_once('.') {
            Some((_, in_package)) => in_package.to_owned(),
            None => format!("map[string]{}", element(schema.values.as_deref())),
        },
    }
}

fn expectation(ty: Type) -> &'static str {
    match ty {
        Type::Bool => "a boolean",
        Type::Int32 => "a 32-bit integer",
        Type::Int64 => "a 64-bit integer",
        Type::Float => "a number",
        Type::Str => "a string",
        Type::IntOrString => "a 32-bit integer or a string",
        Type::Bytes => "a string of base64 data",
        Type::Time => "an RFC 3339 time such as 2006-01-02T15:04:05Z",
        Type::MicroTime => {
            "an RFC 3339 time with six decimals, such as 2006-01-02T15:04:05.000000Z"
        }
        Type::Quantity => "a quantity such as 500m, 1.5 or 2Gi",
        Type::List => "an array",
        Type::Any | Type::Map | Type::Object => "an object",
    }
}

#[cfg(test)]
mod tests {
    use skeg_object::json;

    use super::*;
    use crate::builtin;

    #[test]
    fn messages_start_as_those_of_go() {
        let unmarshal = "json: cannot unmarshal";
        for (kind, body, start) in [
            (
                "Pod",
                r#"{"spec":{"containers":[{"stdin":"yes"}]}}"#,
                format!(
                    "{unmarshal} string into Go struct field Container.spec.containers.stdin of \
                     type bool (at spec.containers[0].stdin"
                ),
            ),
            (
                "Pod",
                r#"{"spec":{"containers":{}}}"#,
                format!(
                    "{unmarshal} object into Go struct field PodSpec.spec.containers of type \
                     []v1.Container"
                ),
            ),
            (
                "Secret",
                r#"{"stringData":{"pin":1234}}"#,
                format!(
                    "{unmarshal} number into Go struct field Secret.stringData of type string (at \
                     stringData.pin"
                ),
            ),
            (
                "Pod",
                r#"{"spec":{"overhead":{"cpu":"lots"}}}"#,
                "quantities must match the regular expression".into(),
            ),
            (
                "Pod",
                r#"{"spec":{"overhead":{"cpu":"1ii"}}}"#,
                "unable to parse quantity's suffix".into(),
            ),
        ] {
            let mut object = json::parse(body.as_bytes()).unwrap();
            let message = builtin::by_kind("v1", kind)
                .unwrap()
                .conform(&mut object)
                .unwrap_err()
                .to_string();
            assert!(message.starts_with(&start), "{message}");
        }
    }

    #[test]
    fn bad_base64_is_blamed_on_the_byte_that_go_names() {
        for (text, offset) in [
            ("%%", 0),
            ("YQ", 0),
            ("YQ=", 3),
            ("YQ=a", 2),
            ("YQ==a", 4),
            ("YWJj\nY*==", 6),
            ("=", 0),
            ("YWJjZ", 4),
        ] {
            assert_eq!(illegal_base64_offset(text), offset, "{text:?}");
        }
    }
}
