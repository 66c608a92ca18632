//! Parses configuration files, such as an audit policy, in which an unknown or repeated field is an
//! error.

use serde::de::DeserializeOwned;
use skeg_object::{Value, json};

/// The reason why a configuration file could not be parsed.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    /// The text is not YAML.
    #[error(transparent)]
    Syntax(#[from] super::Error),
    /// The field at this path is given more than once.
    #[error("the field {0:?} is repeated")]
    RepeatedField(String),
    /// The file's `apiVersion` or `kind` is missing or wrong.
    #[error("its {key} must be {expected}")]
    WrongType {
        /// Either `apiVersion` or `kind`.
        key: &'static str,
        /// The value that it must have.
        expected: String,
    },
    /// A field is unknown, missing or of the wrong type. The message names its path.
    #[error("{0}")]
    Decode(String),
}

/// Parses a file that must have the given `apiVersion` and `kind` into a struct of its other
/// fields. An error names the path of the field.
pub fn parse_settings<T: DeserializeOwned>(
    text: &[u8],
    api_version: &str,
    kind: &str,
) -> Result<T, SettingsError> {
    let json::Document {
        mut value,
        duplicates,
        ..
    } = super::parse_document(text)?;
    if let Some(path) = duplicates.first() {
        return Err(SettingsError::RepeatedField(path.as_str().to_owned()));
    }
    for (key, expected) in [("apiVersion", api_version), ("kind", kind)] {
        if value.remove(key).is_none_or(|given| given != expected) {
            let expected = expected.to_owned();
            return Err(SettingsError::WrongType { key, expected });
        }
    }
    drop_nulls(&mut value);
    let value: serde_json::Value = serde_json::from_slice(&json::to_vec(&value))
        .map_err(|error| SettingsError::Decode(error.to_string()))?;
    serde_path_to_error::deserialize(value)
        .map_err(|error| SettingsError::Decode(redact(error.to_string())))
}

/// Removes a misplaced string from one of serde's messages, since it may be a secret.
fn redact(message: String) -> String {
    match (message.find("string \""), message.rfind("\", expected")) {
        (Some(start), Some(end)) if start < end => {
            format!("{}a text{}", &message[..start], &message[end + 1..])
        }
        _ => message,
    }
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
