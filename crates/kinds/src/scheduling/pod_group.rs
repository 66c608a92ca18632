//! The strategies of PodGroups, whose pods are scheduled together, and of CompositePodGroups, whose
//! members are other groups.

use skeg_object::{Errors, Time, Value, value};
use skeg_release::{Feature, Minor, Release};
use skeg_schema::api::scheduling::v1alpha2;
use skeg_schema::api::scheduling::v1beta1::{PodGroup, PodGroupMut, PodGroupSpec};
use skeg_schema::{Raw, View};

use super::group_spec::{self, MAX_CLAIMS, Members};
use crate::check::Check;
use crate::declarative::{self, Declarative};
use crate::gates::Gate;
use crate::table::{self, Column, Row};
use crate::{Ownable, Strategy, Traits, Write, conditions, metadata};

const DRA_WORKLOAD_RESOURCE_CLAIMS: Gate = Gate(
    Feature::DRAWorkloadResourceClaims,
    &["spec.resourceClaims", "status.resourceClaimStatuses"],
);

pub(crate) const POD_GROUPS: Groups = Groups(Members::Pods);
pub(crate) const COMPOSITE_POD_GROUPS: Groups = Groups(Members::Groups);

pub(crate) struct Groups(Members);

impl Strategy for Groups {
    fn traits(&self) -> Traits {
        Traits {
            unconditional_update: false,
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, release: Release) {
        let one_by_one = if release.is_at_least(Minor::V1_37) {
            value!({"single": {}})
        } else {
            Value::from("Pod")
        };
        let mut group = PodGroupMut::of(object);
        group.spec().disruption_mode().set_if_unset(one_by_one);
        if release.is_enabled(Feature::PodGroupPreemptionPolicy) {
            let mut spec = group.spec();
            spec.preemption_policy()
                .set_if_unset("PreemptLowerPriority");
        }
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        if let Some(old) = write.old.filter(|_| write.is_status()) {
            metadata::reset_for_status(object, old);
            DRA_WORKLOAD_RESOURCE_CLAIMS.drop_disabled_fields(object, Some(old), write.release);
            return;
        }
        let old = write.old.map(|old| &old["spec"]);
        group_spec::drop_disabled_fields(object.entry("spec"), old, write.release);
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let group = PodGroup::of(object);
        if write.is_status() {
            return validate_status(group, write.release, errors);
        }
        let spec = group.spec();
        let old = write.old.map(|old| PodGroup::of(old).spec());
        group_spec::validate(spec, old, write.release, errors);
        let policy = spec.scheduling_policy();
        let old_policy = old.map(PodGroupSpec::scheduling_policy);
        let can_be_resized = self.0 == Members::Pods && write.release.is_at_least(Minor::V1_37);
        if can_be_resized || errors.write_once(policy.cast::<Raw<'_>>(), old_policy.map(View::cast))
        {
            group_spec::validate_policy(policy, old_policy, self.0, errors);
        }
        validate_references(spec, old, self.0, errors);
        validate_template_reference(spec.cast(), old.map(View::cast), errors);
    }

    fn ownable(&self, subresource: &str) -> Option<Ownable> {
        (subresource == "status").then_some(Ownable::AllBut(&["metadata", "spec"]))
    }

    fn columns(&self) -> Vec<Column> {
        let mut columns = vec![
            Column::NAME,
            Column::text("Policy", "Whether the members are scheduled as a gang."),
            Column::text("Workload", "The Workload that the group belongs to."),
        ];
        if self.0 == Members::Pods {
            columns.push(Column::text(
                "Status",
                "Whether the group has been scheduled.",
            ));
        }
        columns.push(Column::AGE);
        columns
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let spec = PodGroup::of(object).spec();
        let is_gang = spec.scheduling_policy().gang().is_set();
        let template = spec
            .cast::<v1alpha2::PodGroupSpec<'_>>()
            .pod_group_template_ref();
        let workload = spec.workload_ref().workload_name().present();
        let workload = workload.unwrap_or(template.workload().workload_name());
        let mut row = table::row![
            object.name(),
            if is_gang { "Gang" } else { "Basic" },
            table::or_none(workload.get()),
        ];
        if self.0 == Members::Pods {
            row.cells.push(state(object).into());
        }
        row.cells.push(table::age(object, now).into());
        row
    }
}

fn state(group: &Value) -> &str {
    if let Some(disruption) = conditions::find(group, "DisruptionTarget") {
        return disruption["reason"].text();
    }
    let scheduled = match group.api_version() {
        "scheduling.k8s.io/v1alpha2" => "PodGroupScheduled",
        _ => "PodGroupInitiallyScheduled",
    };
    match conditions::find(group, scheduled) {
        None => "Pending",
        Some(condition) if condition["status"] == "True" => "Scheduled",
        Some(_) => "Unschedulable",
    }
}

/// Validates the references to the group's parent and to its Workload.
fn validate_references<'a>(
    spec: PodGroupSpec<'a>,
    old: Option<PodGroupSpec<'a>>,
    members: Members,
    errors: &mut Errors,
) {
    let parent = spec.parent_composite_pod_group_name();
    if errors.write_once(
        parent,
        old.map(PodGroupSpec::parent_composite_pod_group_name),
    ) {
        errors.optional_format(parent, declarative::long_name);
    }
    let workload = spec.workload_ref();
    if errors.write_once(workload, old.map(PodGroupSpec::workload_ref)) && workload.is_set() {
        errors.required_format(workload.workload_name(), declarative::long_name);
        errors.required_format(workload.template_name(), declarative::short_name);
    }
    if members == Members::Groups {
        errors.required(workload);
    } else if parent.is_set() && old.is_none() {
        errors.required_because(
            workload,
            "must be set when parentCompositePodGroupName is set",
        );
    }
}

/// Validates 1.36's form of the reference to a Workload.
fn validate_template_reference<'a>(
    spec: v1alpha2::PodGroupSpec<'a>,
    old: Option<v1alpha2::PodGroupSpec<'a>>,
    errors: &mut Errors,
) {
    let reference = spec.pod_group_template_ref();
    let old = old.map(|old| old.pod_group_template_ref());
    if !errors.write_once(reference, old) || !reference.is_set() {
        return;
    }
    errors.union(reference, &[("workload", reference.workload().is_set())]);
    if let Some(workload) = reference.workload().present() {
        errors.required_format(workload.workload_name(), declarative::long_name);
        errors.required_format(workload.pod_group_template_name(), declarative::short_name);
    }
}

fn validate_status(group: PodGroup<'_>, release: Release, errors: &mut Errors) {
    conditions::validate(group.status().conditions(), release, errors);
    let statuses = group.status().resource_claim_statuses();
    errors.max_items(statuses, MAX_CLAIMS);
    errors.unique_by(statuses, |status| status.name().get());
    for status in statuses {
        let mut claims = group.spec().resource_claims().iter();
        errors.invalid_if(
            !claims.any(|claim| claim.name().same(status.name())),
            status.name(),
            "must match the name of an entry in `spec.resourceClaims`",
        );
        errors.optional_format(status.resource_claim_name(), declarative::long_name);
    }
}
