//! The strategy of HorizontalPodAutoscalers in `autoscaling/v2`.

use skeg_object::{Errors, Time, Value, value};
use skeg_release::{Feature, Minor, Release};
use skeg_schema::View;
use skeg_schema::api::autoscaling::v2::{
    HPAScalingRules, HorizontalPodAutoscaler, HorizontalPodAutoscalerMut,
    HorizontalPodAutoscalerSpec,
};

use super::{legacy_json, metrics};
use crate::check::Check;
use crate::gates::Gate;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write, declarative};

const SHOWN_METRICS: usize = 2;
const HPA_CONFIGURABLE_TOLERANCE: Gate = Gate(
    Feature::HPAConfigurableTolerance,
    &[
        "spec.behavior.scaleUp.tolerance",
        "spec.behavior.scaleDown.tolerance",
    ],
);

pub(crate) struct HorizontalPodAutoscalers;

impl Strategy for HorizontalPodAutoscalers {
    fn traits_in(&self, release: Release) -> Traits {
        Traits {
            generation: release.is_enabled(Feature::HPAGeneration),
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, _release: Release) {
        let mut autoscaler = HorizontalPodAutoscalerMut::of(object);
        for key in legacy_json::ANNOTATIONS {
            autoscaler.metadata().annotations().remove(key);
        }
        let mut spec = autoscaler.spec();
        spec.min_replicas().set_if_unset(1);
        if spec.view().metrics().is_empty() {
            spec.metrics()
                .set(vec![metrics::cpu_target(metrics::DEFAULT_CPU_PERCENTAGE)]);
        }
        let Some(mut behavior) = spec.behavior().existing() else {
            return;
        };
        let doubling = value!({"type": "Percent", "value": 100, "periodSeconds": 15});
        let mut up = behavior.scale_up().edit();
        up.stabilization_window_seconds().set_if_unset(0);
        up.select_policy().set_if_unset("Max");
        up.policies()
            .set_if_unset(value!([{"type": "Pods", "value": 4, "periodSeconds": 15}, (&doubling)]));
        let mut down = behavior.scale_down().edit();
        down.select_policy().set_if_unset("Max");
        down.policies().set_if_unset(vec![doubling]);
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        HPA_CONFIGURABLE_TOLERANCE.drop_disabled_fields(object, write.old, write.release);
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let autoscaler = HorizontalPodAutoscaler::of(object);
        if write.is_status() {
            for condition in autoscaler.status().conditions() {
                errors.non_negative(condition.observed_generation());
            }
            errors.non_negative(autoscaler.status().current_replicas());
            return errors.non_negative(autoscaler.status().desired_replicas());
        }
        validate_spec(
            autoscaler.spec(),
            write.old.map(|old| HorizontalPodAutoscaler::of(old).spec()),
            write.release,
            errors,
        );
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("Reference", "The object that is scaled."),
            Column::text(
                "Targets",
                "The present value of each metric, and its target.",
            ),
            Column::text("MinPods", "The fewest replicas."),
            Column::text("MaxPods", "The most replicas."),
            Column::text("Replicas", "How many replicas there are."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let spec = HorizontalPodAutoscaler::of(object).spec();
        let status = HorizontalPodAutoscaler::of(object).status();
        let shown = spec.metrics().iter().take(SHOWN_METRICS).enumerate();
        let shown = shown
            .map(|(index, metric)| metrics::describe(metric, status.current_metrics().at(index)));
        table::row![
            object.name(),
            format!(
                "{}/{}",
                spec.scale_target_ref().kind().get(),
                spec.scale_target_ref().name().get()
            ),
            table::and_more(
                table::join(shown, ", "),
                spec.metrics().len().saturating_sub(SHOWN_METRICS)
            ),
            spec.min_replicas().get().to_string(),
            spec.max_replicas().get(),
            status.current_replicas().get(),
            table::age(object, now),
        ]
    }
}

fn validate_spec(
    spec: HorizontalPodAutoscalerSpec<'_>,
    old: Option<HorizontalPodAutoscalerSpec<'_>>,
    release: Release,
    errors: &mut Errors,
) {
    let min = spec.min_replicas();
    let was_zero = old.is_some_and(|old| old.min_replicas().opt() == Some(0));
    let least = if was_zero || release.is_enabled(Feature::HPAScaleToZero) {
        0
    } else {
        1
    };
    errors.optional_at_least(
        min,
        least,
        &format!("must be greater than or equal to {least}"),
    );
    validate_max_replicas(spec, release, errors);

    let target = spec.scale_target_ref();
    let old_target = old.map(|old| old.scale_target_ref());
    let is_same_kind = old_target.is_some_and(|old| {
        old.api_version().same(target.api_version()) && old.kind().same(target.kind())
    });
    metrics::validate_reference(target, errors);
    let has_group = target
        .api_version()
        .get()
        .split_once('/')
        .is_some_and(|(group, _)| !group.is_empty());
    let needs_group = !is_same_kind && target.kind() != "ReplicationController";
    errors.invalid_if(
        needs_group && !has_group,
        target.api_version(),
        "apiVersion must specify API group",
    );

    for metric in spec.metrics().iter() {
        metrics::validate(metric, errors);
    }
    let works_without_pods = spec
        .metrics()
        .iter()
        .any(|metric| matches!(metric.r#type().get(), "Object" | "External"));
    let why =
        "must specify at least one Object or External metric to support scaling to zero replicas";
    errors.forbidden_if(min.get() == 0 && !works_without_pods, spec.metrics(), why);
    for rules in [spec.behavior().scale_up(), spec.behavior().scale_down()]
        .into_iter()
        .filter(|rules| rules.is_set())
    {
        validate_rules(rules, errors);
    }
}

fn validate_max_replicas(
    spec: HorizontalPodAutoscalerSpec<'_>,
    release: Release,
    errors: &mut Errors,
) {
    let max = spec.max_replicas();
    let compare_with_min = |errors: &mut Errors| {
        errors.at_least(
            max,
            spec.min_replicas().get(),
            "must be greater than or equal to `minReplicas`",
        );
    };
    let is_declarative = declarative::decides_everywhere(release);
    if is_declarative {
        compare_with_min(errors);
    }
    match max.get() {
        _ if !release.is_at_least(Minor::V1_36) => {
            errors.at_least(max, 1, "must be greater than 0")
        }
        0 if is_declarative => errors.push(max.required("")),
        0 => errors.push(max.required("must be set and greater than 0")),
        _ => errors.at_least(max, 1, "must be greater than or equal to 1"),
    }
    if !is_declarative {
        compare_with_min(errors);
    }
}

fn validate_rules(rules: HPAScalingRules<'_>, errors: &mut Errors) {
    let window = rules.stabilization_window_seconds();
    errors.at_least(window, 0, "must be greater than or equal to zero");
    errors.invalid_if(
        window.get() > 3600,
        window,
        "must be less than or equal to 3600",
    );
    errors.invalid_if(
        rules.tolerance().get().is_negative(),
        rules.tolerance(),
        "must be greater than or equal to 0",
    );
    errors.optional_one_of(rules.select_policy(), &["Disabled", "Max", "Min"]);
    errors.required_because(rules.policies(), "must specify at least one Policy");
    for policy in rules.policies() {
        errors.one_of(policy.r#type(), &["Percent", "Pods"]);
        errors.invalid_if(
            policy.value().get() <= 0,
            policy.value(),
            "must be greater than zero",
        );
        let period = policy.period_seconds();
        errors.at_least(period, 1, "must be greater than zero");
        errors.invalid_if(
            period.get() > 1800,
            period,
            "must be less than or equal to 1800",
        );
    }
}
