//! Converts CustomResourceDefinitions to and from `v1beta1`. Upstream no longer serves that
//! version, but it is still the one that it stores in etcd.

use skeg_object::{Value, value};

pub(super) const API_VERSION: &str = "apiextensions.k8s.io/v1beta1";

/// Fields of each entry in `spec.versions`, with their names at the top of a `v1beta1` spec. They
/// move up there when all versions have the same value.
const COMMON: [(&str, &str); 4] = [
    ("schema", "validation"),
    ("subresources", "subresources"),
    ("additionalPrinterColumns", "additionalPrinterColumns"),
    ("selectableFields", "selectableFields"),
];

pub(super) fn from_v1(definition: &mut Value) {
    let spec = definition.entry("spec");
    rename_paths(spec, "jsonPath", "JSONPath");
    for (own, common) in COMMON {
        let all = spec["versions"].items();
        if all.iter().all(|version| version[own] == all[0][own]) {
            let taken = versions(spec)
                .filter_map(|version| version.remove(own))
                .last();
            if let Some(value) = taken {
                spec.set(common, value);
            }
        }
    }
    spec.set("version", spec["versions"][0]["name"].clone());
    spec.set(
        "preserveUnknownFields",
        spec["preserveUnknownFields"].as_bool().unwrap_or(false),
    );
    if let Some(mut webhook) = spec
        .get_mut("conversion")
        .and_then(|conversion| conversion.remove("webhook"))
    {
        spec.entry("conversion")
            .set("webhookClientConfig", webhook.remove("clientConfig"));
        spec.entry("conversion").set(
            "conversionReviewVersions",
            webhook.remove("conversionReviewVersions"),
        );
    }
}

/// Converts to `v1`, and fills in what clients of `v1beta1` could leave out.
pub(super) fn to_v1(definition: &mut Value) {
    let spec = definition.entry("spec");
    if let Some(name) = spec
        .remove("version")
        .filter(|_| spec["versions"].items().is_empty())
    {
        spec.set(
            "versions",
            value!([{"name": name, "served": true, "storage": true}]),
        );
    }
    for (own, common) in COMMON {
        if let Some(value) = spec.remove(common) {
            for version in versions(spec) {
                version.set(own, value.clone());
            }
        }
    }
    rename_paths(spec, "JSONPath", "jsonPath");
    spec.set(
        "preserveUnknownFields",
        spec["preserveUnknownFields"].as_bool().unwrap_or(true),
    );
    if let Some(conversion) = spec.get_mut("conversion") {
        let client = conversion.remove("webhookClientConfig");
        let reviews = conversion.remove("conversionReviewVersions");
        if client.is_some() || reviews.is_some() {
            let reviews = reviews.unwrap_or_else(|| value!(["v1beta1"]));
            conversion.set(
                "webhook",
                value!({"clientConfig": client, "conversionReviewVersions": reviews}),
            );
        }
    }
}

fn versions(spec: &mut Value) -> impl Iterator<Item = &mut Value> {
    spec.get_mut("versions")
        .and_then(Value::as_list_mut)
        .into_iter()
        .flatten()
}

/// Renames the JSONPath field of every printer column, which the two versions spell differently.
fn rename_paths(spec: &mut Value, from: &str, to: &str) {
    let columns = versions(spec)
        .filter_map(|version| version.get_mut("additionalPrinterColumns")?.as_list_mut())
        .flatten();
    for column in columns {
        let path = column.remove(from);
        column.set(to, path);
    }
}
