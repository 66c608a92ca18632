//! The strategy of ReplicaSets.

use skeg_object::{Errors, Time, Value, Warning};
use skeg_release::Release;
use skeg_schema::api::apps::v1::{ReplicaSet, ReplicaSetMut, ReplicaSetStatus};

use crate::check::Check;
use crate::core::pod;
use crate::table::{self, Column, Row};
use crate::{ScalePaths, Strategy, Traits, Write, selectors, workload};

pub(crate) struct ReplicaSets;

impl Strategy for ReplicaSets {
    fn traits(&self) -> Traits {
        workload::TRAITS
    }

    fn default(&self, object: &mut Value, release: Release) {
        let mut set = ReplicaSetMut::of(object);
        set.spec().replicas().set_if_unset(1);
        pod::default_template(set.spec().template(), release);
    }

    fn default_except_spec(&self, _: &mut Value, _: Release) {}

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        pod::prepare_template(object, write, workload::TEMPLATE);
        workload::DEPLOYMENT_REPLICA_SET_TERMINATING_REPLICAS.drop_disabled_fields(
            object,
            write.old,
            write.release,
        );
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        if write.is_status() {
            return validate_status(ReplicaSet::of(object).status(), errors);
        }
        let spec = ReplicaSet::of(object).spec();
        errors.non_negative(spec.replicas());
        errors.non_negative(spec.min_ready_seconds());
        // Upstream's message says "deployment" for a ReplicaSet too.
        if workload::require_selection("deployment", spec.selector(), spec.template(), errors) {
            pod::validate_template(spec.template(), write, errors);
            workload::validate_long_running(spec.template(), "ReplicaSet", errors);
        }
        if let Some(old) = write.old {
            errors.immutable(spec.selector(), ReplicaSet::of(old).spec().selector());
        }
    }

    fn warn(&self, object: &Value, write: &Write<'_>, warnings: &mut Vec<Warning>) {
        workload::warn(
            object,
            ReplicaSet::of(object).spec().template(),
            write,
            warnings,
        );
    }

    fn scale(&self) -> Option<ScalePaths> {
        Some(workload::scale_paths())
    }

    fn columns(&self) -> Vec<Column> {
        workload::columns([
            Column::NAME,
            Column::integer("Desired", "How many pods are wanted."),
            Column::integer("Current", "How many pods there are."),
            Column::integer("Ready", "How many pods are ready."),
            Column::AGE,
        ])
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        row(
            object,
            selectors::describe(ReplicaSet::of(object).spec().selector()),
            now,
        )
    }
}

pub(crate) fn validate_status(status: ReplicaSetStatus<'_>, errors: &mut Errors) {
    errors.non_negative(status.observed_generation());
    errors.non_negative(status.terminating_replicas());
    let ready = status.ready_replicas();
    let available = status.available_replicas();
    workload::validate_replicas(
        status.replicas(),
        [status.fully_labeled_replicas()],
        ready,
        available,
        errors,
    );
}

/// The table row of a ReplicaSet, or of a ReplicationController, which differs only in its
/// selector.
pub(crate) fn row(object: &Value, selector: String, now: Time) -> Row {
    let spec = ReplicaSet::of(object).spec();
    let status = ReplicaSet::of(object).status();
    table::row![
        object.name(),
        spec.replicas().get(),
        status.replicas().get(),
        status.ready_replicas().get(),
        table::age(object, now),
        pod::container_names(spec.template().spec()),
        pod::images(spec.template().spec()),
        selector,
    ]
}
