//! The warnings about what a CRD's schemas may say, but to no effect.

use std::collections::BTreeSet;

use skeg_object::{Value, formats};
use skeg_release::{Minor, Release};
use skeg_schema::View;
use skeg_schema::api::apiextensions::v1::CustomResourceDefinition;

/// The warnings for all the versions of a CRD, each once.
pub(super) fn of(definition: &Value, release: Release) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for version in CustomResourceDefinition::of(definition).spec().versions() {
        if let Some(schema) = version.validation_schema().open_api_v3_schema().value() {
            collect(schema, release, &mut found);
        }
    }
    found
}

fn collect(schema: &Value, release: Release, found: &mut BTreeSet<String>) {
    if let Some(format) = schema["format"].as_str()
        && is_unrecognized(format, schema["type"].text(), release)
    {
        found.insert(format!("unrecognized format {format:?}"));
    }
    let item_type = schema["items"]["type"].text();
    if release.is_at_least(Minor::V1_37)
        && schema["x-kubernetes-list-type"] == "set"
        && matches!(item_type, "object" | "array")
    {
        found.insert(format!(
            "x-kubernetes-list-type: set for items of type {item_type:?} is not supported by \
             server-side apply or CEL validation rules"
        ));
    }
    let properties = schema["properties"].entries().map(|(_, child)| child);
    let children = ["items", "additionalProperties", "not"]
        .into_iter()
        .filter_map(|key| schema.get(key));
    let alternatives = ["allOf", "anyOf", "oneOf"]
        .into_iter()
        .flat_map(|key| schema[key].items());
    for child in properties.chain(children).chain(alternatives) {
        collect(child, release, found);
    }
}

fn is_unrecognized(format: &str, type_name: &str, release: Release) -> bool {
    match type_name {
        "string" => !formats::is_known(format),
        _ if !release.is_at_least(Minor::V1_36) => false,
        "" => !formats::is_known(format),
        "integer" => !matches!(format, "int32" | "int64"),
        "number" => !matches!(format, "float" | "double"),
        _ => true,
    }
}
