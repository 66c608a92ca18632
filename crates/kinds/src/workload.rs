//! Validation, warnings and table columns that the workload kinds share: Deployments, ReplicaSets,
//! StatefulSets, DaemonSets, Jobs and ReplicationControllers.

use skeg_object::{Errors, Str, Value, Warning};
use skeg_release::Feature;
use skeg_schema::api::core::v1::PodTemplateSpec;
use skeg_schema::api::meta::v1::{LabelSelector, ObjectMeta};
use skeg_schema::{Int, View};

use crate::check::Check;
use crate::core::pod;
use crate::gates::Gate;
use crate::table::Column;
use crate::{ScalePaths, Traits, Write, selectors};

pub(crate) const TRAITS: Traits = Traits {
    generation: true,
    ..Traits::DEFAULT
};

/// The keys that lead to the pod template.
pub(crate) const TEMPLATE: &[&str] = &["spec", "template"];
/// The field that is dropped because the feature gate of this name is off.
pub(crate) const DEPLOYMENT_REPLICA_SET_TERMINATING_REPLICAS: Gate = Gate(
    Feature::DeploymentReplicaSetTerminatingReplicas,
    &["status.terminatingReplicas"],
);
pub(crate) const SELECTOR_MISMATCH: &str = "`selector` does not match template `labels`";

pub(crate) fn scale_paths() -> ScalePaths {
    let keys = |keys: [&str; 2]| keys.map(Str::from).to_vec();
    ScalePaths {
        desired: keys(["spec", "replicas"]),
        actual: keys(["status", "replicas"]),
        selector: keys(["spec", "selector"]),
    }
}

/// Whether a write creates the object or changes its generation. Other writes get no warnings, so
/// that old ones are not repeated.
pub(crate) fn is_new_generation(object: &Value, write: &Write<'_>) -> bool {
    let generation = |object: &Value| ObjectMeta::of(&object["metadata"]).generation().opt();
    write
        .old
        .is_none_or(|old| generation(old) != generation(object))
}

/// Warns about a workload's pod template, and about its name, which prefixes the names of its pods.
pub(crate) fn warn(
    object: &Value,
    template: PodTemplateSpec<'_>,
    write: &Write<'_>,
    warnings: &mut Vec<Warning>,
) {
    if write.old.is_none() {
        crate::metadata::warn_about_name_in_hostnames(object, warnings);
    }
    if is_new_generation(object, write) {
        pod::warn_about_template(template, warnings);
    }
}

/// Checks that a selector is not empty and matches the template's labels. Returns whether the
/// selector could be evaluated. `kind` is the lowercase name that error messages use.
pub(crate) fn validate_selection(
    kind: &str,
    selector: LabelSelector<'_>,
    template: PodTemplateSpec<'_>,
    errors: &mut Errors,
) -> bool {
    selectors::validate(selector, errors);
    if selector.is_set() && selectors::is_empty(selector) {
        errors.push(selector.invalid(format!("empty selector is invalid for {kind}")));
    }
    let labels = template.metadata().labels();
    let verdict = selectors::matches(selector, labels);
    errors.invalid_if(verdict == Some(false), labels, SELECTOR_MISMATCH);
    verdict.is_some()
}

/// Like [`validate_selection`], but a missing or unusable selector is also an error.
pub(crate) fn require_selection(
    kind: &str,
    selector: LabelSelector<'_>,
    template: PodTemplateSpec<'_>,
    errors: &mut Errors,
) -> bool {
    errors.required(selector);
    let usable = validate_selection(kind, selector, template, errors);
    errors.invalid_if(
        !usable,
        selector,
        if kind == "statefulset" {
            ""
        } else {
            "invalid label selector"
        },
    );
    usable
}

/// Validates the template of pods that must run until they are replaced: they always restart, and
/// have no deadline.
pub(crate) fn validate_long_running(
    template: PodTemplateSpec<'_>,
    kind: &str,
    errors: &mut Errors,
) {
    errors.one_of(template.spec().restart_policy(), &["Always"]);
    if let Some(deadline) = template.spec().active_deadline_seconds().present() {
        errors
            .push(deadline.forbidden(format!("activeDeadlineSeconds in {kind} is not Supported")));
    }
}

/// Validates the replica counts in a status. None may exceed `total`, and `available` may not
/// exceed `ready`.
pub(crate) fn validate_replicas<'a, const N: usize>(
    total: Int<'a>,
    others: [Int<'a>; N],
    ready: Int<'a>,
    available: Int<'a>,
    errors: &mut Errors,
) {
    errors.non_negative(total);
    for part in others.into_iter().chain([ready, available]) {
        errors.non_negative(part);
        errors.invalid_if(
            part.get() > total.get(),
            part,
            "cannot be greater than status.replicas",
        );
    }
    errors.invalid_if(
        available.get() > ready.get(),
        available,
        "cannot be greater than readyReplicas",
    );
}

/// Validates `status.collisionCount`, which may only grow.
pub(crate) fn validate_collisions(count: Int<'_>, old: Int<'_>, errors: &mut Errors) {
    errors.non_negative(count);
    errors.invalid_if(
        old.is_set() && count.opt() < old.opt(),
        count,
        "cannot be decremented",
    );
}

/// Appends to `usual` the columns that `-o wide` adds for every workload: containers, images and
/// selector.
pub(crate) fn columns<const N: usize>(usual: [Column; N]) -> Vec<Column> {
    let selector = Column::text("Selector", "The labels of the pods that count.").wide();
    usual
        .into_iter()
        .chain(pod::container_columns())
        .chain([selector])
        .collect()
}
