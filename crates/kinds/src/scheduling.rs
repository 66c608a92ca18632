//! The `scheduling.k8s.io` group. This file holds the strategy of PriorityClasses.

mod group_spec;
mod pod_group;
mod workload;

use skeg_object::{Errors, Time, Value};
use skeg_release::Release;
use skeg_schema::View;
use skeg_schema::api::scheduling::v1::{PriorityClass, PriorityClassMut};

use crate::check::Check;
use crate::table::{self, Column, Row};
use crate::{Plain, Strategy, Traits, Write};

/// The PriorityClasses that every cluster has, with their values.
pub const SYSTEM_CLASSES: [(&str, i64); 2] = [
    ("system-cluster-critical", 2_000_000_000),
    ("system-node-critical", 2_000_001_000),
];

const HIGHEST_USER_PRIORITY: i64 = 1_000_000_000;

/// Returns the strategy of one of the group's kinds.
pub(crate) fn strategy(kind: &str) -> &'static dyn Strategy {
    match kind {
        "CompositePodGroup" => &pod_group::COMPOSITE_POD_GROUPS,
        "PodGroup" => &pod_group::POD_GROUPS,
        "PriorityClass" => &PriorityClasses,
        "Workload" => &workload::Workloads,
        _ => &Plain,
    }
}

struct PriorityClasses;

impl Strategy for PriorityClasses {
    fn traits(&self) -> Traits {
        Traits {
            generation: true,
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, _release: Release) {
        PriorityClassMut::of(object)
            .preemption_policy()
            .set_if_unset("PreemptLowerPriority");
    }

    fn advances_generation(&self, _object: &Value, _old: &Value) -> bool {
        false
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let class = PriorityClass::of(object);
        let priority = class.value();
        if let Some(old) = write.old.map(PriorityClass::of) {
            errors.forbidden_change_if(
                !priority.same(old.value()),
                priority,
                "may not be changed in an update",
            );
            return errors.immutable(class.preemption_policy(), old.preemption_policy());
        }
        if object.name().starts_with("system-") {
            let is_system_class = SYSTEM_CLASSES.contains(&(object.name(), priority.get()))
                && !class.global_default().get();
            errors.forbidden_if(
                !is_system_class,
                class.metadata().name(),
                "priority class names with 'system-' prefix are reserved for system use only",
            );
        } else if priority.get() > HIGHEST_USER_PRIORITY {
            errors.push(priority.forbidden(format!(
                "maximum allowed value of a user defined priority is {HIGHEST_USER_PRIORITY}"
            )));
        }
        errors.required_one_of(
            class.preemption_policy(),
            &["PreemptLowerPriority", "Never"],
        );
    }

    fn protection(&self, name: &str) -> Option<&'static str> {
        let is_system = SYSTEM_CLASSES.iter().any(|(system, _)| *system == name);
        is_system.then_some("this is a system priority class and cannot be deleted")
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::integer("Value", "The priority of the class's pods."),
            Column::text(
                "Global-Default",
                "Whether pods that name no class get this one.",
            )
            .of_type("boolean"),
            Column::AGE,
            Column::text(
                "PreemptionPolicy",
                "Whether its pods displace those of a lower priority.",
            ),
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let class = PriorityClass::of(object);
        table::row![
            object.name(),
            class.value().get(),
            class.global_default().get(),
            table::age(object, now),
            class.preemption_policy().get(),
        ]
    }
}
