//! Validates the attributes of a device, and the names that attributes and capacities have.

use skeg_object::{Errors, Path, names};
use skeg_release::{Minor, Release};
use skeg_schema::api::resource::v1::{Device, DeviceAttribute};
use skeg_schema::{Dict, Text, View};

use super::MAX_ITEMS;
use crate::check::Check;
use crate::declarative::{self, Declarative};
use crate::semver::Version;

const MAX_DOMAIN_LENGTH: usize = 63;
const MAX_IDENTIFIER_LENGTH: usize = 32;
const MAX_VALUE_LENGTH: usize = 64;
/// The most values in all of a device's attributes, where each item of a list counts.
const MAX_VALUES: usize = 48;

/// Validates a device's attributes, and the names of its capacities.
pub(super) fn validate(device: Device<'_>, release: Release, errors: &mut Errors) {
    let attributes = device.attributes();
    let entries = attributes.len() + device.capacity().len();
    if entries > MAX_ITEMS {
        let why = "the total number of attributes and capacities must not exceed 32";
        errors.push(device.path().invalid(entries, why));
    }
    let values = attributes.iter().map(|(_, one)| list_items(one).max(1));
    let values: usize = values.sum();
    if values > MAX_VALUES && release.is_at_least(Minor::V1_36) {
        let why = "the total number of attribute values must not exceed 48";
        errors.push(device.path().invalid(values, why));
    }
    validate_keys(attributes, release, errors);
    validate_keys(device.capacity(), release, errors);
    for (name, attribute) in attributes.iter() {
        errors.relocated(
            attribute,
            || entry_path(attributes.path(), name),
            |errors| validate_attribute(attribute, release, errors),
        );
    }
}

/// How many items an attribute has. That is 0 unless it is a list.
pub(super) fn list_items(attribute: DeviceAttribute<'_>) -> usize {
    attribute.ints().len()
        + attribute.bools().len()
        + attribute.strings().len()
        + attribute.versions().len()
}

fn validate_keys<'a, T: View<'a>>(map: Dict<'a, T>, release: Release, errors: &mut Errors) {
    for name in map.keys() {
        let path = || {
            if release.is_at_least(Minor::V1_36) {
                map.path()
            } else {
                entry_path(map.path(), name)
            }
        };
        validate_name(name, path, release, errors);
    }
}

/// The path of a map entry. A key that is too long to be valid is shortened in the middle.
fn entry_path(map: Path, key: &str) -> Path {
    if key.len() <= 96 {
        return map.key(key);
    }
    map.key(&format!(
        "{}...{}",
        &key[..key.floor_char_boundary(47)],
        &key[key.ceil_char_boundary(key.len() - 46)..]
    ))
}

/// Validates a reference to an attribute, which must include the domain.
pub(super) fn validate_full_name(name: Text<'_>, release: Release, errors: &mut Errors) {
    validate_name(name.get(), || name.path(), release, errors);
    if name.get().contains('/') {
        return;
    }
    if release.is_at_least(Minor::V1_35) {
        let why = "a fully qualified name must be a domain and a name separated by a slash";
        errors.push(name.invalid(why));
    } else if !name.is_empty() {
        errors.push(name.invalid("must include a domain"));
    }
}

/// Validates the name of an attribute or capacity: a C identifier, after an optional domain and
/// slash.
fn validate_name(name: &str, path: impl Fn() -> Path, release: Release, errors: &mut Errors) {
    let mut validate_part = |part: &str, max: usize, rule: names::Rule, if_empty: &str| {
        if part.len() > max {
            errors.push(path().too_long(max));
        }
        match rule(part) {
            Ok(()) => {}
            Err(why) if !part.is_empty() => errors.push(path().invalid(part, why)),
            Err(_) if release.is_at_least(Minor::V1_35) => {
                errors.push(path().invalid("", if_empty))
            }
            Err(_) if name.is_empty() => errors.push(path().required("name required")),
            Err(_) => errors.push(path().required(if_empty)),
        }
    };
    match name.split_once('/') {
        None => validate_part(name, MAX_IDENTIFIER_LENGTH, identifier, NO_IDENTIFIER),
        // Upstream accepts any name that has several slashes.
        Some((_, rest)) if rest.contains('/') => {}
        Some((prefix, rest)) => {
            let domain: names::Rule = |text| names::dns_subdomain(&text.to_lowercase());
            let if_empty = "the domain must not be empty";
            validate_part(prefix, MAX_DOMAIN_LENGTH, domain, if_empty);
            let if_empty = "the name must not be empty";
            validate_part(rest, MAX_IDENTIFIER_LENGTH, identifier, if_empty);
        }
    }
}

const NO_IDENTIFIER: &str = "a valid C identifier must start with alphabetic character or '_', \
                             followed by letters, digits and '_'";

fn identifier(text: &str) -> Result<(), &'static str> {
    let is_valid = text.starts_with(|first: char| !first.is_ascii_digit())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    names::ensure(is_valid, NO_IDENTIFIER)
}

fn validate_attribute(attribute: DeviceAttribute<'_>, release: Release, errors: &mut Errors) {
    for string in attribute.strings().iter().chain([attribute.string()]) {
        errors.max_length(string, MAX_VALUE_LENGTH);
    }
    for version in attribute.versions().iter().chain([attribute.version()]) {
        errors.max_length(version, MAX_VALUE_LENGTH);
        errors.invalid_if(
            version.is_set() && Version::parse(version.get()).is_none(),
            version,
            "must be a string compatible with semver.org spec 2.0.0",
        );
    }
    let members = [
        ("int", attribute.int().is_set()),
        ("bool", attribute.bool().is_set()),
        ("string", attribute.string().is_set()),
        ("version", attribute.version().is_set()),
        ("ints", !attribute.ints().is_empty()),
        ("bools", !attribute.bools().is_empty()),
        ("strings", !attribute.strings().is_empty()),
        ("versions", !attribute.versions().is_empty()),
    ];
    if declarative::decides(release) {
        let has_lists = release.is_at_least(Minor::V1_36);
        return errors.union(attribute, if has_lists { &members } else { &members[..4] });
    }
    let why = "exactly one value must be specified";
    match members.iter().filter(|(_, is_set)| *is_set).count() {
        0 if release.is_at_least(Minor::V1_35) => errors.push(attribute.path().invalid("", why)),
        0 => errors.push(attribute.required(why)),
        1 => {}
        _ => errors.push(attribute.invalid(why)),
    }
}
