//! Reading and checking the configuration files that flags name. Every complaint starts with the
//! path of its field.

use std::collections::HashSet;
use std::fmt::Display;

use serde::de::DeserializeOwned;
use skeg_schema::yaml;

/// Reads a file of one kind, in any of several versions that have the same fields.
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

/// Those of the files for authentication and for authorization.
pub const API_VERSIONS: [&str; 3] = [
    "apiserver.config.k8s.io/v1",
    "apiserver.config.k8s.io/v1beta1",
    "apiserver.config.k8s.io/v1alpha1",
];

pub fn ensure(holds: bool, field: &str, complaint: impl Display) -> Result<(), String> {
    if holds {
        Ok(())
    } else {
        Err(at(field)(complaint))
    }
}

/// Empty texts do not count.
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

/// Blames a field.
pub fn at<E: Display>(field: &str) -> impl Fn(E) -> String {
    move |complaint| format!("{field}: {complaint}")
}

/// Puts a parent in front of a complaint's path.
pub fn within(parent: &str) -> impl Fn(String) -> String {
    move |complaint| format!("{parent}.{complaint}")
}

/// Converts the items of a list.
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
