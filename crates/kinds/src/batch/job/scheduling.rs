//! Validates a Job's `spec.scheduling`, which describes the PodGroup that its pods are scheduled as.

use skeg_object::{Errors, names};
use skeg_schema::View;
use skeg_schema::api::batch::v1::{JobSchedulingConfiguration, JobSpec};

use crate::check::Check;
use crate::{table, wording};

/// Validates the `scheduling` of a Job or of a CronJob's template. In an update no part of it may come
/// or go, and only the policy may change.
pub(crate) fn validate<'a>(spec: JobSpec<'a>, old: Option<JobSpec<'a>>, errors: &mut Errors) {
    let scheduling = spec.scheduling();
    if let Some(old) = old {
        validate_neither_set_nor_cleared(scheduling, old.scheduling(), errors);
    }
    if !scheduling.is_set() {
        return;
    }
    let old = old.and_then(|old| old.scheduling().present());
    let policy = scheduling.scheduling_policy();
    let disruption = scheduling.disruption_mode();
    errors.malformed_if(
        disruption.all().is_set() && !policy.gang().is_set(),
        disruption,
        "the disruptionMode `all` is not supported with the Basic scheduling policy",
    );
    validate_policy(spec, errors);
    let Some(old) = old else {
        return validate_fixed_parts(scheduling, errors);
    };
    validate_neither_set_nor_cleared(policy, old.scheduling_policy(), errors);
    errors.immutable(
        scheduling.scheduling_constraints(),
        old.scheduling_constraints(),
    );
    errors.immutable(disruption, old.disruption_mode());
    errors.immutable(scheduling.resource_claims(), old.resource_claims());
}

fn validate_policy(spec: JobSpec<'_>, errors: &mut Errors) {
    let policy = spec.scheduling().scheduling_policy();
    validate_union(policy, ["basic", "gang"], errors);
    let count = policy.gang().min_count();
    let parallelism = spec.parallelism().opt().unwrap_or(1);
    errors.optional_at_least(count, 1, "must be greater than or equal to 1");
    if count.is_set() && count.get() > parallelism {
        errors.push(count.invalid(format!(
            "must not be greater than parallelism ({parallelism})"
        )));
    }
}

fn validate_fixed_parts(scheduling: JobSchedulingConfiguration<'_>, errors: &mut Errors) {
    validate_union(scheduling.disruption_mode(), ["single", "all"], errors);
    let topology = scheduling.scheduling_constraints().topology();
    errors.max_items(topology, 1);
    for constraint in topology {
        errors.required_format(constraint.key(), names::qualified_name);
    }

    let claims = scheduling.resource_claims();
    errors.max_items(claims, 4);
    errors.unique_by(claims, |claim| claim.name().get());
    for claim in claims {
        validate_union(
            claim,
            ["resourceClaimName", "resourceClaimTemplateName"],
            errors,
        );
        errors.required_format(claim.name(), wording::short_name);
        errors.optional_format(claim.resource_claim_name(), wording::long_name);
        errors.optional_format(claim.resource_claim_template_name(), wording::long_name);
    }
}

/// Checks that a struct, if it is set, has exactly one of two `members`.
fn validate_union<'a>(union: impl View<'a>, members: [&str; 2], errors: &mut Errors) {
    let Some(value) = union.value() else { return };
    let choices = || table::join(members.map(|member| format!("`{member}`")), ", ");
    match members.map(|member| value.get(member).is_some()) {
        [false, false] => {
            let why = format!("must specify one of: {}", choices());
            errors.push(union.path().invalid("", why));
        }
        [true, true] => {
            let why = format!("must specify exactly one of: {}", choices());
            errors.push(
                union
                    .path()
                    .invalid(format!("{{{}}}", members.join(", ")), why),
            );
        }
        _ => {}
    }
}

/// A Job may not change between the basic and the gang policy, though a CronJob's template may.
pub(super) fn validate_same_variant<'a>(
    scheduling: JobSchedulingConfiguration<'a>,
    old: JobSchedulingConfiguration<'a>,
    errors: &mut Errors,
) {
    let policy = scheduling.scheduling_policy();
    let before = old.scheduling_policy();
    errors.immutable_if(
        policy.is_set() && before.is_set() && policy.basic().is_set() != before.basic().is_set(),
        policy,
        "the basic/gang policy variant is immutable after creation; only \
         schedulingPolicy.gang.minCount may be updated",
    );
}

fn validate_neither_set_nor_cleared<'a, V: View<'a>>(field: V, old: V, errors: &mut Errors) {
    errors.immutable_if(
        field.is_set() && !old.is_set(),
        field,
        "field cannot be set once created",
    );
    errors.immutable_if(
        !field.is_set() && old.is_set(),
        field,
        "field cannot be cleared once set",
    );
}
