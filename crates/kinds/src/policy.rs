//! The strategies of PodDisruptionBudgets and Evictions, in the `policy` group. The eviction itself
//! is carried out in `skeg-subresources`.

use skeg_object::{Errors, Time, Value, names};
use skeg_schema::api::policy::v1::{Eviction, PodDisruptionBudget};
use skeg_schema::{IntOrString, View};

use crate::check::Check;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write, amounts, conditions, selectors};

pub(crate) struct Evictions;

impl Strategy for Evictions {
    fn traits(&self) -> Traits {
        Traits {
            former_api_version: Some("policy/v1beta1"),
            ..Traits::DEFAULT
        }
    }

    fn validate(&self, object: &Value, _write: &Write<'_>, errors: &mut Errors) {
        let forced = Eviction::of(object)
            .delete_options()
            .ignore_store_read_error_with_cluster_breaking_potential();
        errors.invalid_if(forced.get(), forced, "cannot be set for an eviction");
    }
}

pub(crate) struct PodDisruptionBudgets;

impl Strategy for PodDisruptionBudgets {
    fn traits(&self) -> Traits {
        Traits {
            name: names::path_segment,
            generation: true,
            unconditional_update: false,
            qualified_finalizers: false,
            ..Traits::DEFAULT
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let spec = PodDisruptionBudget::of(object).spec();
        let status = PodDisruptionBudget::of(object).status();
        if write.is_status() {
            for count in [
                status.disruptions_allowed(),
                status.current_healthy(),
                status.desired_healthy(),
                status.expected_pods(),
            ] {
                errors.non_negative(count);
            }
            return conditions::validate(status.conditions(), write.release, errors);
        }
        let min_available = spec.min_available();
        let max_unavailable = spec.max_unavailable();
        errors.invalid_if(
            min_available.is_set() && max_unavailable.is_set(),
            spec,
            "minAvailable and maxUnavailable cannot be both set",
        );
        amounts::validate_int_or_percent(min_available, true, errors);
        amounts::validate_int_or_percent(max_unavailable, true, errors);
        selectors::validate(spec.selector(), errors);
        errors.optional_one_of(
            spec.unhealthy_pod_eviction_policy(),
            &["AlwaysAllow", "IfHealthyBudget"],
        );
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("Min Available", "How many pods must stay available."),
            Column::text("Max Unavailable", "How many pods may be unavailable."),
            Column::integer("Allowed Disruptions", "How many pods may be evicted now."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let budget = PodDisruptionBudget::of(object);
        let cell = |count: IntOrString<'_>| match count.value() {
            Some(count) => count
                .as_str()
                .map_or_else(|| count.to_string(), str::to_owned),
            None => "N/A".to_owned(),
        };
        table::row![
            object.name(),
            cell(budget.spec().min_available()),
            cell(budget.spec().max_unavailable()),
            budget.status().disruptions_allowed().get(),
            table::age(object, now),
        ]
    }
}
