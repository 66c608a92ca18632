//! Validates the fields that say how a group is scheduled. PodGroups, CompositePodGroups and a
//! Workload's templates for them all have these, and are all read through a PodGroup's views.

use skeg_object::{Errors, Value, names};
use skeg_release::{Feature, Minor, Release};
use skeg_schema::api::scheduling::v1beta1::{
    CompositeGangSchedulingPolicy, PodGroupResourceClaim, PodGroupSchedulingPolicy, PodGroupSpec,
};
use skeg_schema::{List, Raw, View};

use super::HIGHEST_USER_PRIORITY;
use crate::check::Check;
use crate::declarative::{self, Declarative};
use crate::gates::Gate;

pub(super) const MAX_CLAIMS: usize = 4;

const GATES: [Gate; 4] = [
    Gate(
        Feature::TopologyAwareWorkloadScheduling,
        &["schedulingConstraints"],
    ),
    Gate(Feature::DRAWorkloadResourceClaims, &["resourceClaims"]),
    Gate(Feature::PodGroupPreemptionPolicy, &["preemptionPolicy"]),
    Gate(Feature::CompositePodGroup, &["parentCompositePodGroupName"]),
];
/// Since 1.37 these fields need no gate.
const WORKLOAD_AWARE_PREEMPTION: Gate = Gate(
    Feature::WorkloadAwarePreemption,
    &["disruptionMode", "priorityClassName", "priority"],
);

/// What the members of a group are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Members {
    Pods,
    Groups,
}

pub(super) fn drop_disabled_fields(spec: &mut Value, old: Option<&Value>, release: Release) {
    for gate in GATES {
        gate.drop_disabled_fields(spec, old, release);
    }
    if !release.is_at_least(Minor::V1_37) {
        WORKLOAD_AWARE_PREEMPTION.drop_disabled_fields(spec, old, release);
    }
}

/// Validates every shared field but `schedulingPolicy`. None of them can be changed.
pub(super) fn validate<'a>(
    spec: PodGroupSpec<'a>,
    old: Option<PodGroupSpec<'a>>,
    release: Release,
    errors: &mut Errors,
) {
    let constraints = spec.scheduling_constraints();
    if errors.write_once(constraints, old.map(PodGroupSpec::scheduling_constraints)) {
        errors.max_items(constraints.topology(), 1);
        for constraint in constraints.topology() {
            errors.required_format(constraint.key(), names::qualified_name);
        }
    }
    if errors.write_once(
        spec.resource_claims(),
        old.map(PodGroupSpec::resource_claims),
    ) {
        validate_claims(spec.resource_claims(), errors);
    }
    // The mode is a string in 1.36, and a union since.
    let mode = spec.disruption_mode();
    let old_mode = old.map(|old| old.disruption_mode().cast());
    if errors.write_once(mode.cast::<Raw<'a>>(), old_mode) && mode.is_set() {
        if release.is_at_least(Minor::V1_37) {
            errors.union(
                mode,
                &[
                    ("single", mode.single().is_set()),
                    ("all", mode.all().is_set()),
                ],
            );
        } else {
            errors.one_of(mode.cast(), &["Pod", "PodGroup"]);
        }
    }
    if errors.write_once(
        spec.priority_class_name(),
        old.map(PodGroupSpec::priority_class_name),
    ) {
        errors.optional_format(spec.priority_class_name(), declarative::long_name);
    }
    if errors.write_once(spec.priority(), old.map(PodGroupSpec::priority)) {
        errors.maximum(spec.priority(), HIGHEST_USER_PRIORITY);
    }
    if errors.write_once(
        spec.preemption_policy(),
        old.map(PodGroupSpec::preemption_policy),
    ) {
        errors.optional_one_of(spec.preemption_policy(), &["Never", "PreemptLowerPriority"]);
    }
}

/// Validates a policy. An update may change the size of a gang, but not which policy it is.
pub(super) fn validate_policy<'a>(
    policy: PodGroupSchedulingPolicy<'a>,
    old: Option<PodGroupSchedulingPolicy<'a>>,
    members: Members,
    errors: &mut Errors,
) {
    let gang = policy.gang();
    errors.union(
        policy,
        &[("basic", policy.basic().is_set()), ("gang", gang.is_set())],
    );
    if let Some(old) = old {
        if policy.basic().is_set() != old.basic().is_set() {
            errors.refuse_change(policy.basic(), "field is immutable");
        }
        if gang.is_set() && !old.gang().is_set() {
            return errors.refuse_change(gang, "field cannot be set once created");
        }
        errors.no_unset(gang, old.gang());
    }
    if gang.is_set() {
        errors.required_count(match members {
            Members::Pods => gang.min_count(),
            Members::Groups => gang
                .cast::<CompositeGangSchedulingPolicy<'_>>()
                .min_group_count(),
        });
    }
}

fn validate_claims(claims: List<'_, PodGroupResourceClaim<'_>>, errors: &mut Errors) {
    errors.max_items(claims, MAX_CLAIMS);
    errors.unique_by(claims, |claim| claim.name().get());
    for claim in claims {
        errors.required_format(claim.name(), declarative::short_name);
        let existing = claim.resource_claim_name();
        let template = claim.resource_claim_template_name();
        let members = [
            ("resourceClaimName", existing.is_set()),
            ("resourceClaimTemplateName", template.is_set()),
        ];
        errors.union(claim, &members);
        errors.optional_format(existing, declarative::long_name);
        errors.optional_format(template, declarative::long_name);
    }
}
