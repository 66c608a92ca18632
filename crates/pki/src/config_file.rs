//! Helpers for parsing and validating the authentication and authorization configuration files.
//! Every validation error starts with the path of its field.

use std::collections::HashSet;
use std::fmt::Display;

use serde::de::DeserializeOwned;
use skeg_schema::yaml;

/// Parses a file of the given kind, in any of `api_versions`, which must all have the same fields.
pub fn parse<T: DeserializeOwned>(
    text: &str,
    kind: &str,
    api_versions: [&str; 3],
) -> Result<T, String> {
    let document = yaml::parse(text.as_bytes()).unwrap_or_default();
    let version = api_versions
        .into_iter()
        .find(|&known| known == document.api_version());
    yaml::parse_settings(text.as_bytes(), version.unwrap_or(api_versions[0]), kind)
}

/// The API versions of AuthenticationConfiguration and AuthorizationConfiguration.
pub const API_VERSIONS: [&str; 3] = [
    "apiserver.config.k8s.io/v1",
    "apiserver.config.k8s.io/v1beta1",
    "apiserver.config.k8s.io/v1alpha1",
];

/// Returns an error about `field` unless the condition `holds`.
pub fn ensure(holds: bool, field: &str, complaint: impl Display) -> Result<(), String> {
    if holds {
        Ok(())
    } else {
        Err(at(field)(complaint))
    }
}

/// Returns an error about `field` if a text occurs twice. Empty texts are ignored.
pub fn ensure_distinct<'a>(
    field: &str,
    texts: impl IntoIterator<Item = &'a String>,
) -> Result<(), String> {
    let mut seen = HashSet::new();
    let repeated = texts
        .into_iter()
        .find(|&text| !text.is_empty() && !seen.insert(text));
    repeated.map_or(Ok(()), |text| Err(format!("{field}: {text:?} comes twice")))
}

/// Returns a function that prefixes an error with the name of `field`.
pub fn at<E: Display>(field: &str) -> impl Fn(E) -> String {
    move |complaint| format!("{field}: {complaint}")
}

/// Returns a function that prefixes the path in an error with its `parent` field.
pub fn within(parent: &str) -> impl Fn(String) -> String {
    move |complaint| format!("{parent}.{complaint}")
}

/// Converts each item of the list `field`, and adds the item's index to the path of an error.
pub fn each<T, U>(
    field: &str,
    items: &[T],
    convert: impl Fn(&T) -> Result<U, String>,
) -> Result<Vec<U>, String> {
    items
        .iter()
        .enumerate()
        .map(|(index, item)| convert(item).map_err(within(&format!("{field}[{index}]"))))
        .collect()
}
