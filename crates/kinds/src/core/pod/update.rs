//! Validates updates of a pod. Its spec is immutable except for a few fields, as in upstream's
//! `ValidatePodUpdate`.

use skeg_object::{Errors, Value};
use skeg_schema::api::core::v1::{NodeSelectorTerm, Pod, PodSpec, PodSpecMut, Toleration};
use skeg_schema::{List, View};

use super::MIRROR_ANNOTATION;
use super::security::APPARMOR_ANNOTATION;
use super::spec::DEADLINES;
use crate::check::Check;

pub(super) fn validate_annotations(pod: Pod<'_>, old: Pod<'_>, errors: &mut Errors) {
    let annotations = pod.metadata().annotations();
    let before = old.metadata().annotations();
    for key in annotations
        .keys()
        .chain(before.keys())
        .filter(|key| *key == MIRROR_ANNOTATION || key.starts_with(APPARMOR_ANNOTATION))
    {
        if annotations.text(key) != before.text(key) {
            let change = if before.contains_key(key) {
                "remove or update"
            } else {
                "add"
            };
            let what = if key == MIRROR_ANNOTATION {
                "mirror pod annotation"
            } else {
                "AppArmor annotations"
            };
            errors.push(
                annotations
                    .get(key)
                    .forbidden(format!("may not {change} {what}")),
            );
        }
    }
}

pub(super) fn validate(pod: Pod<'_>, old: Pod<'_>, errors: &mut Errors) {
    let spec = pod.spec();
    let before = old.spec();
    if spec.same(before) {
        return;
    }
    for (containers, before) in [
        (spec.containers(), before.containers()),
        (spec.init_containers(), before.init_containers()),
    ] {
        if containers.len() != before.len() {
            return errors
                .push(containers.forbidden("pod updates may not add or remove containers"));
        }
    }
    let deadline = spec.active_deadline_seconds();
    match (deadline.opt(), before.active_deadline_seconds().opt()) {
        (Some(seconds), _) if seconds != 0 && !DEADLINES.contains(&seconds) => return,
        (Some(seconds), Some(earlier)) if seconds > earlier => {
            return errors.push(deadline.invalid("must be less than or equal to previous value"));
        }
        (None, Some(_)) => {
            errors.push(deadline.invalid("must not update from a positive integer to nil value"))
        }
        _ => {}
    }
    let untimed = |toleration: Toleration<'_>| {
        [
            toleration.key(),
            toleration.operator(),
            toleration.value(),
            toleration.effect(),
        ]
        .map(|part| part.get().to_owned())
    };
    let kept: std::collections::HashSet<_> = spec.tolerations().iter().map(untimed).collect();
    let lost = before
        .tolerations()
        .iter()
        .any(|toleration| !kept.contains(&untimed(toleration)));
    errors.forbidden_if(
        lost,
        spec.tolerations(),
        "existing toleration can not be modified except its tolerationSeconds",
    );
    for gate in spec.scheduling_gates() {
        let added = !before
            .scheduling_gates()
            .iter()
            .any(|earlier| earlier.same(gate));
        errors.forbidden_if(
            added,
            gate.name(),
            &format!(
                "only deletion is allowed, but found new scheduling gate '{}'",
                gate.name().get()
            ),
        );
    }
    let gated = !before.scheduling_gates().is_empty();
    if gated {
        validate_narrowing(spec, before, errors);
    }
    if !PodSpec::of(&without_mutable(spec, gated))
        .same(PodSpec::of(&without_mutable(before, gated)))
    {
        errors.push(
            spec.forbidden(
                "pod updates may not change fields other than `spec.containers[*].image`,\
             `spec.initContainers[*].image`,`spec.activeDeadlineSeconds`,\
             `spec.tolerations` (only additions to existing tolerations),\
             `spec.terminationGracePeriodSeconds` (allow it to be set to 1 if it was previously \
             negative)",
            )
            .immutable(),
        );
    }
}

/// A copy of the spec without the fields that an update may change.
fn without_mutable(spec: PodSpec<'_>, gated: bool) -> Value {
    let mut rest = spec.to_value();
    let mut edit = PodSpecMut::of(&mut rest);
    for mut container in edit.containers().iter() {
        container.image().clear();
    }
    for mut container in edit.init_containers().iter() {
        container.image().clear();
    }
    edit.active_deadline_seconds().clear();
    edit.tolerations().clear();
    edit.scheduling_gates().clear();
    if gated {
        edit.node_selector().clear();
        edit.affinity().edit().node_affinity().clear();
    }
    rest
}

/// While a pod has scheduling gates, its node selector and affinity may change, but only to match
/// fewer nodes.
fn validate_narrowing(spec: PodSpec<'_>, before: PodSpec<'_>, errors: &mut Errors) {
    let kept = before
        .node_selector()
        .strs()
        .all(|(key, value)| spec.node_selector().text(key) == Some(value));
    errors.invalid_if(
        !kept,
        spec.node_selector(),
        "only additions to spec.nodeSelector are allowed (no mutations or deletions)",
    );
    let terms = required_node_terms(spec);
    let earlier = required_node_terms(before);
    if !earlier.is_empty() && terms.len() != earlier.len() {
        return errors.push(
            terms.invalid("no additions/deletions to non-empty NodeSelectorTerms list are allowed"),
        );
    }
    for (term, earlier) in terms.iter().zip(earlier) {
        let extended = term
            .match_expressions()
            .as_slice()
            .starts_with(earlier.match_expressions().as_slice())
            && term
                .match_fields()
                .as_slice()
                .starts_with(earlier.match_fields().as_slice());
        errors.invalid_if(
            !extended,
            term,
            "only additions are allowed (no mutations or deletions)",
        );
    }
}

fn required_node_terms(spec: PodSpec<'_>) -> List<'_, NodeSelectorTerm<'_>> {
    spec.affinity()
        .node_affinity()
        .required_during_scheduling_ignored_during_execution()
        .node_selector_terms()
}

/// Ephemeral containers may be added, but never changed or removed.
pub(super) fn validate_ephemeral(pod: Pod<'_>, old: Pod<'_>, errors: &mut Errors) {
    let containers = pod.spec().ephemeral_containers();
    for earlier in old.spec().ephemeral_containers() {
        if !containers.iter().any(|container| container.same(earlier)) {
            let name = earlier.name().get();
            let change = if containers.iter().any(|container| container.name() == name) {
                "changed"
            } else {
                "removed"
            };
            errors.push(containers.forbidden(format!(
                "existing ephemeral containers {name:?} may not be {change}"
            )));
        }
    }
}
