//! Parses configuration files, such as an audit policy, in which an unknown or repeated field is an
//! error.

use serde::de::DeserializeOwned;
use skeg_object::{Value, json};

/// Parses a file that must have the given `apiVersion` and `kind` into a struct of its other
/// fields. An error names the path of the field.
pub fn parse_settings<T: DeserializeOwned>(
    text: &[u8],
    api_version: &str,
    kind: &str,
) -> Result<T, String> {
    let json::Document {
        mut value,
        duplicates,
    } = super::parse_document(text).map_err(|error| error.to_string())?;
    if let Some(path) = duplicates.first() {
        return Err(format!("the field {:?} is repeated", path.as_str()));
    }
    for (key, expected) in [("apiVersion", api_version), ("kind", kind)] {
        if value.remove(key).is_none_or(|given| given != expected) {
            return Err(format!("its {key} must be {expected}"));
        }
    }
    drop_nulls(&mut value);
    let value: serde_json::Value =
        serde_json::from_slice(&json::to_vec(&value)).map_err(|error| error.to_string())?;
    serde_path_to_error::deserialize(value).map_err(|error| {
        // Keep a misplaced string out of the message, since it may be a secret.
        let message = error.to_string();
        match (message.find("string \""), message.rfind("\", expected")) {
            (Some(start), Some(end)) if start < end => {
                format!("{}a text{}", &message[..start], &message[end + 1..])
            }
            _ => message,
        }
    })
}

/// A field that is null counts as absent.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Map(map) => map.retain(|_, field| {
            drop_nulls(field);
            !field.is_null()
        }),
        Value::List(items) => {
            for item in items {
                drop_nulls(item);
            }
        }
        _ => {}
    }
}
