//! The strategy of Deployments.

use skeg_object::{Errors, Time, Value, Warning};
use skeg_release::Release;
use skeg_schema::View;
use skeg_schema::api::apps::v1::{Deployment, DeploymentMut, DeploymentSpec, DeploymentStrategy};

use crate::amounts::{count_or_percentage, validate_int_or_percent};
use crate::check::Check;
use crate::core::pod;
use crate::table::{self, Column, Row};
use crate::{Ownable, ScalePaths, Strategy, Traits, Write, selectors, workload};

pub(crate) struct Deployments;

impl Strategy for Deployments {
    fn traits(&self) -> Traits {
        workload::TRAITS
    }

    fn default(&self, object: &mut Value, release: Release) {
        let mut deployment = DeploymentMut::of(object);
        let mut spec = deployment.spec();
        spec.replicas().set_if_unset(1);
        spec.revision_history_limit().set_if_unset(10);
        spec.progress_deadline_seconds().set_if_unset(600);
        pod::default_template(spec.template(), release);
        let mut strategy = spec.strategy();
        strategy.r#type().set_if_unset("RollingUpdate");
        if strategy.view().r#type() == "RollingUpdate" {
            let mut rolling = strategy.rolling_update().edit();
            rolling.max_unavailable().set_if_unset("25%");
            rolling.max_surge().set_if_unset("25%");
        }
    }

    fn default_except_spec(&self, _: &mut Value, _: Release) {}

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        pod::prepare_template(object, write, workload::TEMPLATE);
        workload::DEPLOYMENT_REPLICA_SET_TERMINATING_REPLICAS.drop_disabled_fields(
            object,
            write.old,
            write.release,
        );
        if let Some(old) = write.old.filter(|_| write.is_status()) {
            DeploymentMut::of(object)
                .metadata()
                .labels()
                .copy_from(Deployment::of(old).metadata().labels());
        }
    }

    /// A change of annotations also counts, because the controller copies them to its ReplicaSets.
    fn advances_generation(&self, object: &Value, old: &Value) -> bool {
        let new = Deployment::of(object);
        let old = Deployment::of(old);
        !new.spec().same(old.spec())
            || !new
                .metadata()
                .annotations()
                .same(old.metadata().annotations())
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let deployment = Deployment::of(object);
        let old = write.old.map(Deployment::of);
        if let Some(old) = old.filter(|_| write.is_status()) {
            return validate_status(deployment, old, errors);
        }
        validate_spec(deployment.spec(), write, errors);
        if let Some(old) = old {
            errors.immutable(deployment.spec().selector(), old.spec().selector());
        }
    }

    fn warn(&self, object: &Value, write: &Write<'_>, warnings: &mut Vec<Warning>) {
        workload::warn(
            object,
            Deployment::of(object).spec().template(),
            write,
            warnings,
        );
    }

    fn ownable(&self, subresource: &str) -> Option<Ownable> {
        (subresource == "status").then_some(Ownable::AllBut(&["spec", "metadata.labels"]))
    }

    fn scale(&self) -> Option<ScalePaths> {
        Some(workload::scale_paths())
    }

    fn columns(&self) -> Vec<Column> {
        workload::columns([
            Column::NAME,
            Column::text(
                "Ready",
                "How many pods are ready, of how many that are wanted.",
            ),
            Column::text("Up-to-date", "How many pods have the latest template."),
            Column::text(
                "Available",
                "How many pods have been ready for long enough.",
            ),
            Column::AGE,
        ])
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let spec = Deployment::of(object).spec();
        let status = Deployment::of(object).status();
        table::row![
            object.name(),
            format!(
                "{}/{}",
                status.ready_replicas().get(),
                spec.replicas().get()
            ),
            status.updated_replicas().get(),
            status.available_replicas().get(),
            table::age(object, now),
            pod::container_names(spec.template().spec()),
            pod::images(spec.template().spec()),
            selectors::describe(spec.selector()),
        ]
    }
}

fn validate_spec(spec: DeploymentSpec<'_>, write: &Write<'_>, errors: &mut Errors) {
    let deadline = spec.progress_deadline_seconds();
    for number in [
        spec.replicas(),
        spec.min_ready_seconds(),
        spec.revision_history_limit(),
        deadline,
    ] {
        errors.non_negative(number);
    }
    errors.invalid_if(
        deadline.get() <= spec.min_ready_seconds().get(),
        deadline,
        "must be greater than minReadySeconds",
    );
    if workload::require_selection("deployment", spec.selector(), spec.template(), errors) {
        pod::validate_template(spec.template(), write, errors);
        workload::validate_long_running(spec.template(), "ReplicaSet", errors);
    }
    validate_strategy(spec.strategy(), errors);
}

fn validate_strategy(strategy: DeploymentStrategy<'_>, errors: &mut Errors) {
    let rolling = strategy.rolling_update();
    match strategy.r#type().get() {
        "Recreate" => errors.forbidden(
            rolling,
            "may not be specified when strategy `type` is 'Recreate'",
        ),
        "RollingUpdate" => {
            let unavailable = rolling.max_unavailable();
            let surge = rolling.max_surge();
            validate_int_or_percent(unavailable, true, errors);
            validate_int_or_percent(surge, false, errors);
            let stuck = count_or_percentage(unavailable) == 0 && count_or_percentage(surge) == 0;
            errors.invalid_if(stuck, unavailable, "may not be 0 when `maxSurge` is 0");
        }
        other => errors.push(
            strategy
                .path()
                .not_supported(other, &["Recreate", "RollingUpdate"]),
        ),
    }
}

fn validate_status(deployment: Deployment<'_>, old: Deployment<'_>, errors: &mut Errors) {
    let status = deployment.status();
    errors.non_negative(status.observed_generation());
    errors.non_negative(status.terminating_replicas());
    errors.non_negative(status.unavailable_replicas());
    let ready = status.ready_replicas();
    let available = status.available_replicas();
    workload::validate_replicas(
        status.replicas(),
        [status.updated_replicas()],
        ready,
        available,
        errors,
    );
    workload::validate_collisions(
        status.collision_count(),
        old.status().collision_count(),
        errors,
    );
}
