//! Upstream still keeps CustomResourceDefinitions in a version that it no longer serves.

use skeg_object::{Value, value};

pub(super) const OLD: &str = "apiextensions.k8s.io/v1beta1";

/// What each version has, and where the old spec has it once if all agree.
const COMMON: [(&str, &str); 4] = [
    ("schema", "validation"),
    ("subresources", "subresources"),
    ("additionalPrinterColumns", "additionalPrinterColumns"),
    ("selectableFields", "selectableFields"),
];

pub(super) fn to_old(definition: &mut Value) {
    let spec = definition.entry("spec");
    rename_paths(spec, "jsonPath", "JSONPath");
    for (own, common) in COMMON {
        let all = spec["versions"].items();
        if all.iter().all(|version| version[own] == all[0][own]) {
            let taken = versions(spec)
                .filter_map(|version| version.remove(own))
                .last();
            spec.make_map().extend(taken.map(|value| (common, value)));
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

/// It also takes what clients of the old version could leave out.
pub(super) fn to_current(definition: &mut Value) {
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

fn rename_paths(spec: &mut Value, from: &str, to: &str) {
    for column in versions(spec)
        .filter_map(|version| version.get_mut("additionalPrinterColumns")?.as_list_mut())
        .flatten()
    {
        let path = column.remove(from);
        column.set(to, path);
    }
}
