//! Pod templates: the pod that a template makes, and the hash that names a version of it.

use skeg_client::Owner;
use skeg_object::{Value, json, value};
use skeg_schema::View;
use skeg_schema::api::core::v1::PodTemplateSpec;

/// A pod that `owner` controls, like upstream's `GetPodFromTemplate`. It has only a `generateName`.
pub(super) fn pod(owner: &Value, template: PodTemplateSpec<'_>) -> Value {
    let metadata = template.metadata();
    value!({
        "metadata": {
            "namespace": (owner.namespace()),
            "generateName": (format!("{}-", owner.name())),
            "labels": (metadata.labels().to_value()),
            "annotations": (metadata.annotations().to_value()),
            "finalizers": (metadata.finalizers().to_value()),
            "ownerReferences": [(Owner::reference(owner))],
        },
        "spec": (template.spec().to_value()),
    })
}

/// The value of `pod-template-hash` or `controller-revision-hash`: up to ten characters that spell
/// no word. It differs from upstream's `ComputeHash`, so no object is ever looked up by it.
pub(super) fn hash(template: PodTemplateSpec<'_>, collisions: i64) -> String {
    let bytes = json::to_vec(&value!([(template.to_value()), collisions]));
    let fnv = bytes.iter().fold(0x811c_9dc5_u32, |hash, &byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    });
    fnv.to_string()
        .bytes()
        .map(|digit| char::from(b"456789bcdf"[usize::from(digit - b'0')]))
        .collect()
}

/// `OWNER-HASH`, with the first part cut to `limit` bytes.
pub(super) fn hashed_name(owner: &str, hash: &str, limit: usize) -> String {
    format!(
        "{}-{hash}",
        owner[..owner.floor_char_boundary(limit)].trim_end_matches('.')
    )
}
