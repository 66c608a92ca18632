//! Lets kubectl move between client-side and server-side apply, by way of the annotation that the
//! former keeps.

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

/// The fields that kubectl may take without conflict: those that still hold what it applied from
/// the client.
pub(super) fn inherited_fields(manager: &FieldManager<'_>, live: &Value) -> Option<FieldSet> {
    let text = last_applied(live).filter(|_| manager.manager == KUBECTL)?;
    let applied = json::parse(text.as_bytes())
        .ok()
        .filter(|it| it.api_version() == manager.api_version)?;
    let mut fields = claim(&applied, manager.shape()).ok()?;
    let drift = diff(&applied, live, manager.shape()).ok()?;
    fields.subtract(&drift.changed);
    fields.subtract(&drift.removed);
    Some(fields)
}

/// What the annotation should say after this apply, if it needs keeping up.
pub(super) fn next_annotation(
    manager: &FieldManager<'_>,
    live: Option<&Value>,
    config: &Value,
) -> Option<String> {
    live.and_then(last_applied)
        .or(last_applied(config))
        .filter(|_| manager.manager == KUBECTL)?;
    let mut config = config.clone();
    if let Some(annotations) = config
        .get_mut("metadata")
        .and_then(|it| it.get_mut("annotations"))
    {
        annotations.remove(ANNOTATION);
    }
    Some(format!("{config}\n"))
}

/// Replaces the annotation if the object still has it, or drops it if the annotations would then be
/// too large.
pub(super) fn annotate(object: &mut Value, text: String) {
    if last_applied(object).is_some() {
        let annotations = object.entry("metadata").entry("annotations");
        annotations.set(ANNOTATION, text);
        if annotations
            .entries()
            .map(|(key, value)| key.len() + value.text().len())
            .sum::<usize>()
            > MAX_ANNOTATION_BYTES
        {
            annotations.remove(ANNOTATION);
        }
    }
}
