//! The validation that Kubernetes adds to OpenAPI's: unique items in lists of type `set` and `map`,
//! and valid embedded resources.

use std::collections::HashMap;

use skeg_object::{Errors, Map, Path, Str, Value, json, names};

use super::{MetadataRule, Report};
use crate::place::Place;
use crate::{ListType, Schema};

/// Visits every list and map that a custom schema describes.
fn walk(
    schema: &Schema,
    value: &Value,
    place: &Place<'_>,
    visit: &mut impl FnMut(&Schema, &Value, &Place<'_>),
) {
    if !schema.is_custom() || !matches!(value, Value::List(_) | Value::Map(_)) {
        return;
    }
    visit(schema, value, place);
    if let Some(items) = &schema.items {
        for (index, item) in value.items().iter().enumerate() {
            walk(items, item, &place.index(index), visit);
        }
    }
    for (key, member) in value.entries() {
        match (schema.field(key), &schema.values) {
            (Some(field), _) => walk(&field.schema, member, &place.field(key), visit),
            (None, Some(values)) => walk(values, member, &place.key(key), visit),
            (None, None) => {}
        }
    }
}

/// The fields of an item that identify it in a list of type map.
pub(super) fn key_of(item: &Value, keys: &[Str]) -> Value {
    keys.iter()
        .filter_map(|key| Some((key.clone(), item.get(key)?)))
        .collect::<Map>()
        .into()
}

pub(super) fn check_lists(schema: &Schema, value: &Value, place: &Place<'_>) -> Errors {
    let mut report = Report::default();
    walk(schema, value, place, &mut |schema, list, place| {
        let items = list.items();
        match &schema.list_type {
            ListType::Atomic => {}
            ListType::Set => report_repeats(items, Value::clone, place, &mut report),
            ListType::Map(keys) => match items
                .iter()
                .position(|item| !item.is_null() && item.as_map().is_none())
            {
                Some(at) => report.invalid(
                    &place.index(at),
                    &items[at],
                    "must be an object for an array of list-type map",
                ),
                None => report_repeats(items, |item| key_of(item, keys), place, &mut report),
            },
        }
    });
    report.0
}

/// Reports each duplicate once, at its second occurrence.
fn report_repeats(
    items: &[Value],
    identity: impl Fn(&Value) -> Value,
    place: &Place<'_>,
    report: &mut Report,
) {
    if items.len() < 2 {
        return;
    }
    let mut seen = HashMap::with_capacity(items.len());
    for (index, identity) in items.iter().map(identity).enumerate() {
        let times = seen.entry(json::to_vec(&identity)).or_insert(0_usize);
        *times += 1;
        if *times == 2 {
            report.add(&place.index(index), |path| path.duplicate(identity));
        }
    }
}

/// Validates the embedded resources in a value. The object itself, whose path is empty, does not
/// count as one.
pub(super) fn check_embedded(
    schema: &Schema,
    value: &Value,
    place: &Place<'_>,
    metadata: MetadataRule,
) -> Errors {
    let mut report = Report::default();
    walk(schema, value, place, &mut |schema, resource, place| {
        let is_whole = matches!(place, Place::Root(path) if path.as_str().is_empty());
        if schema.embedded_resource && !is_whole && resource.as_map().is_some() {
            for error in resource_errors(resource, metadata) {
                report.add(place, |path| {
                    let path = path.child(error.path.as_str());
                    error.at(path)
                });
            }
        }
    });
    report.0
}

pub(super) fn resource_errors(resource: &Value, metadata: MetadataRule) -> Errors {
    let mut errors = Errors::new();
    for name in ["apiVersion", "kind"] {
        let path = Path::from(name);
        let problem = match resource.get(name).map(Value::text) {
            None => {
                errors.push(path.required(""));
                continue;
            }
            Some("") => Some("must not be empty".to_owned()),
            Some(kind) if name == "kind" => names::kind(kind).err().map(str::to_owned),
            Some(version) => (version.matches('/').count() > 1)
                .then(|| format!("unexpected GroupVersion string: {version}")),
        };
        if let Some(why) = problem {
            errors.push(path.invalid(&resource[name], why));
        }
    }
    if resource.get("metadata").is_some() {
        metadata(resource, &mut errors);
    }
    errors
}
