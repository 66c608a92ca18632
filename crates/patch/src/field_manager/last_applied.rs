//! Lets kubectl switch between client-side and server-side apply, through the
//! `last-applied-configuration` annotation that client-side apply keeps.

use skeg_object::{Value, json};

use super::FieldManager;
use crate::fields::{FieldSet, claim, diff};

const KUBECTL: &str = "kubectl";
const ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";
const MAX_ANNOTATION_BYTES: usize = 256 << 10;

fn last_applied(object: &Value) -> Option<&str> {
    object
        .annotation(ANNOTATION)
        .filter(|text| !text.is_empty())
}

/// The fields that kubectl may take over without a conflict: those that still hold the values of
/// its last client-side apply. Returns `None` for another manager, or if the annotation is missing
/// or unusable.
pub(super) fn inherited_fields(manager: &FieldManager<'_>, live: &Value) -> Option<FieldSet> {
    let text = last_applied(live).filter(|_| manager.manager == KUBECTL)?;
    let applied = json::parse(text.as_bytes())
        .ok()
        .filter(|applied| applied.api_version() == manager.api_version)?;
    let mut fields = claim(&applied, manager.shape()).ok()?;
    let drift = diff(&applied, live, manager.shape()).ok()?;
    fields.subtract(&drift.changed);
    fields.subtract(&drift.removed);
    Some(fields)
}

/// The annotation's value after this apply, or `None` unless kubectl applies an object that has the
/// annotation.
pub(super) fn next_annotation(
    manager: &FieldManager<'_>,
    live: Option<&Value>,
    config: &Value,
) -> Option<String> {
    let has_annotation = live
        .and_then(last_applied)
        .or(last_applied(config))
        .is_some();
    if manager.manager != KUBECTL || !has_annotation {
        return None;
    }
    let mut config = config.clone();
    if let Some(annotations) = config
        .get_mut("metadata")
        .and_then(|metadata| metadata.get_mut("annotations"))
    {
        annotations.remove(ANNOTATION);
    }
    Some(format!("{config}\n"))
}

/// Replaces the annotation if the object still has it, or drops it if the annotations would then be
/// too large.
pub(super) fn annotate(object: &mut Value, text: String) {
    if last_applied(object).is_none() {
        return;
    }
    let annotations = object.entry("metadata").entry("annotations");
    annotations.set(ANNOTATION, text);
    let size: usize = annotations
        .entries()
        .map(|(key, value)| key.len() + value.text().len())
        .sum();
    if size > MAX_ANNOTATION_BYTES {
        annotations.remove(ANNOTATION);
    }
}
