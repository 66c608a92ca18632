//! Helpers for parsing and validating the authentication and authorization configuration files.
//! Every validation error starts with the path of its field.

use std::collections::HashSet;
use std::fmt::Display;

use serde::de::DeserializeOwned;
use skeg_schema::yaml::{self, SettingsError};

/// The API versions of AuthenticationConfiguration and AuthorizationConfiguration.
pub const API_VERSIONS: [&str; 3] = [
    "apiserver.config.k8s.io/v1",
    "apiserver.config.k8s.io/v1beta1",
    "apiserver.config.k8s.io/v1alpha1",
];

/// The reason why a configuration file was rejected.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    /// The file could not be parsed.
    #[error(transparent)]
    Parse(#[from] SettingsError),
    /// A field failed validation.
    #[error("{path}: {message}")]
    Invalid {
        /// The field's path, such as `jwt[0].issuer.url`.
        path: String,
        /// What is wrong with the field.
        message: String,
    },
}

impl ConfigError {
    /// Creates the error for an invalid field.
    pub fn invalid(path: &str, message: impl Display) -> Self {
        Self::Invalid {
            path: path.to_owned(),
            message: message.to_string(),
        }
    }
}

/// Parses a file of the given kind, in any of `api_versions`, which must all have the same fields.
pub fn parse<T: DeserializeOwned>(
    text: &str,
    kind: &str,
    api_versions: [&str; 3],
) -> Result<T, ConfigError> {
    let document = yaml::parse(text.as_bytes()).map_err(SettingsError::from)?;
    let version = api_versions
        .into_iter()
        .find(|&known| known == document.api_version())
        .unwrap_or(api_versions[0]);
    Ok(yaml::parse_settings(text.as_bytes(), version, kind)?)
}

/// Returns an error about `field` unless the condition `holds`.
pub fn ensure(holds: bool, field: &str, message: impl Display) -> Result<(), ConfigError> {
    if holds {
        Ok(())
    } else {
        Err(ConfigError::invalid(field, message))
    }
}

/// Returns an error about `field` if a text occurs twice. Empty texts are ignored.
pub fn ensure_distinct<'a>(
    field: &str,
    texts: impl IntoIterator<Item = &'a String>,
) -> Result<(), ConfigError> {
    let mut seen = HashSet::new();
    for text in texts {
        if !text.is_empty() && !seen.insert(text) {
            return Err(ConfigError::invalid(
                field,
                format_args!("{text:?} comes twice"),
            ));
        }
    }
    Ok(())
}

/// Returns a function that turns any error into one about `field`.
pub fn at<E: Display>(field: &str) -> impl Fn(E) -> ConfigError {
    move |error| ConfigError::invalid(field, error)
}

/// Returns a function that prefixes the path in an error with its `parent` field.
pub fn within(parent: &str) -> impl Fn(ConfigError) -> ConfigError {
    move |mut error| {
        if let ConfigError::Invalid { path, .. } = &mut error {
            *path = format!("{parent}.{path}");
        }
        error
    }
}

/// Converts each item of the list `field`, and adds the item's index to the path of an error.
pub fn each<T, U>(
    field: &str,
    items: &[T],
    convert: impl Fn(&T) -> Result<U, ConfigError>,
) -> Result<Vec<U>, ConfigError> {
    items
        .iter()
        .enumerate()
        .map(|(index, item)| convert(item).map_err(within(&format!("{field}[{index}]"))))
        .collect()
}
