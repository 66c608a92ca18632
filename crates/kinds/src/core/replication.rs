//! The strategy of ReplicationControllers, the predecessors of ReplicaSets.

use skeg_object::{Errors, Str, Time, Value, Warning};
use skeg_release::{Minor, Release};
use skeg_schema::View;
use skeg_schema::api::core::v1::{ReplicationController, ReplicationControllerMut};

use super::pod;
use crate::apps::replica_set::{self, ReplicaSets};
use crate::check::Check;
use crate::table::{Column, Row};
use crate::{Dependents, ScalePaths, Strategy, Traits, Write, selectors, workload};

pub(crate) struct ReplicationControllers;

impl Strategy for ReplicationControllers {
    fn traits(&self) -> Traits {
        Traits {
            dependents: Dependents::Orphaned,
            ..workload::TRAITS
        }
    }

    fn traits_in(&self, release: Release) -> Traits {
        let mut traits = self.traits();
        if release.is_at_least(Minor::V1_35) {
            traits.name = crate::wording::long_name;
            traits.checks_generate_name = false;
        }
        traits
    }

    fn default(&self, object: &mut Value, release: Release) {
        let mut controller = ReplicationControllerMut::of(object);
        controller.spec().replicas().set_if_unset(1);
        if let Some(template) = controller.spec().template().existing() {
            pod::default_template(template, release);
        }
        let Some(labels) = controller
            .view()
            .spec()
            .template()
            .metadata()
            .labels()
            .value()
            .cloned()
        else {
            return;
        };
        if controller.view().spec().selector().is_empty() {
            controller.spec().selector().set(&labels);
        }
        if controller.view().metadata().labels().is_empty() {
            controller.metadata().labels().set(labels);
        }
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        pod::prepare_template(object, write, workload::TEMPLATE);
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let controller = ReplicationController::of(object);
        if write.is_status() {
            return replica_set::validate_status(controller.status().cast(), errors);
        }
        let spec = controller.spec();
        let template = controller.spec().template();
        errors.non_negative(spec.replicas());
        errors.non_negative(spec.min_ready_seconds());
        errors.required_if(spec.selector().is_empty(), spec.selector(), "");
        if errors.required(template) {
            let labels = template.metadata().labels();
            let selected = spec
                .selector()
                .strs()
                .all(|(key, value)| labels.text(key) == Some(value));
            errors.invalid_if(!selected, labels, workload::SELECTOR_MISMATCH);
            pod::validate_template(template, write, errors);
            workload::validate_long_running(template, "ReplicationController", errors);
        }
    }

    fn warn(&self, object: &Value, write: &Write<'_>, warnings: &mut Vec<Warning>) {
        workload::warn(
            object,
            ReplicationController::of(object).spec().template(),
            write,
            warnings,
        );
    }

    fn scale(&self) -> Option<ScalePaths> {
        Some(workload::scale_paths())
    }

    fn selectable<'a>(&'a self, field: &'a str) -> Option<&'a str> {
        (field == "status.replicas").then_some(field)
    }

    fn fields(&self, object: &Value) -> Vec<(Str, Str)> {
        let replicas = ReplicationController::of(object).status().replicas().get();
        crate::strategy::fields([("status.replicas", &replicas.to_string())])
    }

    fn columns(&self) -> Vec<Column> {
        ReplicaSets.columns()
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        replica_set::row(
            object,
            selectors::describe_labels(ReplicationController::of(object).spec().selector()),
            now,
        )
    }
}
