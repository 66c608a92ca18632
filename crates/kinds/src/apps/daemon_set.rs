//! The strategy of DaemonSets.

use skeg_object::{Errors, Time, Value, Warning};
use skeg_release::Release;
use skeg_schema::View;
use skeg_schema::api::apps::v1::{DaemonSet, DaemonSetMut, DaemonSetUpdateStrategy};

use crate::amounts::{count_or_percentage, validate_int_or_percent};
use crate::check::Check;
use crate::core::pod;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write, selectors, workload};

/// An annotation that counts the changes to the pod template. The controller labels pods with its
/// value.
const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";

pub(crate) struct DaemonSets;

impl Strategy for DaemonSets {
    fn traits(&self) -> Traits {
        Traits {
            field_annotations: &[TEMPLATE_GENERATION],
            ..workload::TRAITS
        }
    }

    fn default(&self, object: &mut Value, release: Release) {
        let mut set = DaemonSetMut::of(object);
        // Upstream adds the annotation before it tracks fields, so the manager that creates the
        // object owns it.
        if !set
            .view()
            .metadata()
            .annotations()
            .contains_key(TEMPLATE_GENERATION)
        {
            set.metadata()
                .annotations()
                .insert(TEMPLATE_GENERATION, "0");
        }
        let mut spec = set.spec();
        spec.revision_history_limit().set_if_unset(10);
        pod::default_template(spec.template(), release);
        let mut strategy = spec.update_strategy();
        strategy.r#type().set_if_unset("RollingUpdate");
        if strategy.view().r#type() == "RollingUpdate" {
            let mut rolling = strategy.rolling_update().edit();
            rolling.max_unavailable().set_if_unset(1);
            rolling.max_surge().set_if_unset(0);
        }
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        pod::prepare_template(object, write, workload::TEMPLATE);
        let generation = match write.old {
            None => template_generation(object).max(1),
            Some(old) => {
                let changed = !DaemonSet::of(object)
                    .spec()
                    .template()
                    .same(DaemonSet::of(old).spec().template());
                template_generation(old).saturating_add(changed.into())
            }
        };
        DaemonSetMut::of(object)
            .metadata()
            .annotations()
            .insert(TEMPLATE_GENERATION, generation.to_string());
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let set = DaemonSet::of(object);
        let old = write.old.map(DaemonSet::of);
        let spec = set.spec();
        match old {
            Some(old) if write.is_status() => return validate_status(set, old, errors),
            Some(old) => errors.immutable(spec.selector(), old.spec().selector()),
            None => {}
        }
        workload::validate_selection("daemonset", spec.selector(), spec.template(), errors);
        pod::validate_template(spec.template(), write, errors);
        workload::validate_long_running(spec.template(), "DaemonSet", errors);
        errors.non_negative(spec.min_ready_seconds());
        errors.non_negative(spec.revision_history_limit());
        validate_strategy(spec.update_strategy(), errors);
    }

    fn warn(&self, object: &Value, write: &Write<'_>, warnings: &mut Vec<Warning>) {
        if write
            .old
            .is_none_or(|old| template_generation(old) != template_generation(object))
        {
            pod::warn_about_template(DaemonSet::of(object).spec().template(), warnings);
        }
    }

    fn columns(&self) -> Vec<Column> {
        workload::columns([
            Column::NAME,
            Column::integer("Desired", "How many nodes should run the pod."),
            Column::integer("Current", "How many of those do."),
            Column::integer("Ready", "On how many the pod is ready."),
            Column::integer("Up-to-date", "On how many it has the latest template."),
            Column::integer(
                "Available",
                "On how many it has been ready for long enough.",
            ),
            Column::text(
                "Node Selector",
                "The labels of the nodes that should run the pod.",
            ),
            Column::AGE,
        ])
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let spec = DaemonSet::of(object).spec();
        let status = DaemonSet::of(object).status();
        table::row![
            object.name(),
            status.desired_number_scheduled().get(),
            status.current_number_scheduled().get(),
            status.number_ready().get(),
            status.updated_number_scheduled().get(),
            status.number_available().get(),
            selectors::describe_labels(spec.template().spec().node_selector()),
            table::age(object, now),
            pod::container_names(spec.template().spec()),
            pod::images(spec.template().spec()),
            selectors::describe(spec.selector()),
        ]
    }
}

fn template_generation(object: &Value) -> i64 {
    object
        .annotation(TEMPLATE_GENERATION)
        .and_then(|text| text.parse().ok())
        .unwrap_or(0)
}

fn validate_strategy(strategy: DaemonSetUpdateStrategy<'_>, errors: &mut Errors) {
    let unavailable = strategy.rolling_update().max_unavailable();
    let surge = strategy.rolling_update().max_surge();
    match strategy.r#type().get() {
        "OnDelete" => {}
        "RollingUpdate" => {
            validate_int_or_percent(unavailable, true, errors);
            validate_int_or_percent(surge, true, errors);
            match (count_or_percentage(unavailable), count_or_percentage(surge)) {
                (0, 0) => errors.push(unavailable.required("cannot be 0 when maxSurge is 0")),
                (0, _) | (_, 0) => {}
                _ => errors.push(surge.invalid("may not be set when maxUnavailable is non-zero")),
            }
        }
        other => errors.push(
            strategy
                .path()
                .not_supported(other, &["RollingUpdate", "OnDelete"]),
        ),
    }
}

fn validate_status(set: DaemonSet<'_>, old: DaemonSet<'_>, errors: &mut Errors) {
    let status = set.status();
    for number in [
        status.current_number_scheduled(),
        status.number_misscheduled(),
        status.desired_number_scheduled(),
        status.number_ready(),
        status.observed_generation(),
        status.updated_number_scheduled(),
        status.number_available(),
        status.number_unavailable(),
    ] {
        errors.non_negative(number);
    }
    workload::validate_collisions(
        status.collision_count(),
        old.status().collision_count(),
        errors,
    );
}
