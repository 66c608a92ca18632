//! The strategy of HorizontalPodAutoscalers in `autoscaling/v1`, and the conversion to and from
//! `v2`.
//!
//! `v1` has fields only for a CPU target. Everything else travels as JSON in annotations, so that a
//! round trip loses nothing. The strategy converts to `v2` and applies that version's rules.

use skeg_object::{Errors, Time, Value, json, value};
use skeg_release::Release;
use skeg_schema::api::autoscaling::{v1, v2};
use skeg_schema::{Schema, View};

use super::autoscaler::HorizontalPodAutoscalers;
use super::legacy_json::{
    self, ANNOTATIONS, BEHAVIOR, CONDITIONS, CURRENT, CURRENT_METRICS, METRICS, TARGETS,
};
use super::metrics::{DEFAULT_CPU_PERCENTAGE, cpu_target};
use crate::table::{Column, Row};
use crate::{Strategy, Traits, Write};

pub(crate) struct HorizontalPodAutoscalersV1;

impl Strategy for HorizontalPodAutoscalersV1 {
    fn traits(&self) -> Traits {
        Traits {
            field_annotations: &ANNOTATIONS,
            ..Traits::DEFAULT
        }
    }

    fn traits_in(&self, release: Release) -> Traits {
        Traits {
            field_annotations: &ANNOTATIONS,
            ..HorizontalPodAutoscalers.traits_in(release)
        }
    }

    /// Part of the spec is in annotations.
    fn advances_generation(&self, object: &Value, old: &Value) -> bool {
        HorizontalPodAutoscalers
            .advances_generation(&upgrade(object.clone()), &upgrade(old.clone()))
    }

    fn default(&self, object: &mut Value, _release: Release) {
        v1::HorizontalPodAutoscalerMut::of(object)
            .spec()
            .min_replicas()
            .set_if_unset(1);
        *object = downgrade(upgrade(object.take()));
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        // These annotations belong to whichever of spec and status this write may not change.
        let read_only = if write.is_status() {
            [METRICS, BEHAVIOR]
        } else {
            [CURRENT_METRICS, CONDITIONS]
        };
        for key in read_only {
            let mut autoscaler = v1::HorizontalPodAutoscalerMut::of(object);
            match write.old.and_then(|old| old.annotation(key)) {
                Some(kept) => autoscaler.metadata().annotations().insert(key, kept),
                None => {
                    autoscaler.metadata().annotations().remove(key);
                }
            }
        }
        // The behavior may have fields that are behind a gate.
        if object.annotation(BEHAVIOR).is_some() {
            let old = write.old.cloned().map(upgrade);
            let mut upgraded = upgrade(object.take());
            HorizontalPodAutoscalers.prepare(
                &mut upgraded,
                &Write {
                    old: old.as_ref(),
                    ..*write
                },
            );
            *object = downgrade(upgraded);
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let old = write.old.cloned().map(upgrade);
        HorizontalPodAutoscalers.validate(
            &upgrade(object.clone()),
            &Write {
                old: old.as_ref(),
                ..*write
            },
            errors,
        );
    }

    fn columns(&self) -> Vec<Column> {
        HorizontalPodAutoscalers.columns()
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        HorizontalPodAutoscalers.row(&upgrade(object.clone()), now)
    }
}

pub(crate) fn convert(object: Value, api_version: &str) -> Value {
    if api_version == "autoscaling/v1" {
        downgrade(object)
    } else {
        upgrade(object)
    }
}

/// Converts from `v1` to `v2`.
fn upgrade(mut object: Value) -> Value {
    let mut old = v1::HorizontalPodAutoscalerMut::of(&mut object);
    let target = old
        .spec()
        .target_cpu_utilization_percentage()
        .take()
        .and_then(|percentage| percentage.as_int());
    let current = old.status().current_cpu_utilization_percentage().take();
    let [metrics, behavior, current_metrics, conditions, ..] = ANNOTATIONS.map(|key| {
        let text = old.metadata().annotations().remove(key)?;
        json::parse(text.text().as_bytes()).ok()
    });
    // A malformed annotation is ignored, as upstream does.
    let list = |list: Option<Value>,
                schema: &Schema,
                read: &dyn Fn(&Value) -> Value|
     -> Option<Vec<Value>> {
        list?
            .as_list()?
            .iter()
            .map(|item| conformed(read(item), schema))
            .collect()
    };

    let mut new = v2::HorizontalPodAutoscalerMut::of(&mut object);
    let mut metrics = list(metrics, v2::MetricSpec::schema(), &|metric| {
        TARGETS.read(metric)
    })
    .unwrap_or_default();
    // The `v1` field holds the first CPU target, so it goes before any other in the annotation.
    let index = metrics
        .iter()
        .position(|metric| cpu_percentage(v2::MetricSpec::of(metric)).is_some());
    if let Some(percentage) = target.or(metrics.is_empty().then_some(DEFAULT_CPU_PERCENTAGE)) {
        metrics.insert(index.unwrap_or(metrics.len()), cpu_target(percentage));
    }
    new.spec().metrics().set(metrics);
    let behavior = behavior.map(|behavior| legacy_json::read_behavior(&behavior));
    let behavior = behavior
        .and_then(|behavior| conformed(behavior, v2::HorizontalPodAutoscalerBehavior::schema()));
    new.spec()
        .behavior()
        .set_raw(behavior.filter(|behavior| behavior.entries().next().is_some()));

    let cpu = current.map(|share| {
        let resource = value!({"name": "cpu", "current": {"averageUtilization": share}});
        vec![value!({"type": "Resource", "resource": resource})]
    });
    let current_metrics = list(current_metrics, v2::MetricStatus::schema(), &|metric| {
        CURRENT.read(metric)
    });
    new.status()
        .current_metrics()
        .set_raw(current_metrics.or(cpu).map(Value::from));
    let conditions = list(
        conditions,
        v2::HorizontalPodAutoscalerCondition::schema(),
        &Value::clone,
    );
    new.status()
        .conditions()
        .set_raw(conditions.map(Value::from));
    object
}

/// The metric's target, if it is the CPU utilization that `v1` has a field for.
fn cpu_percentage(metric: v2::MetricSpec<'_>) -> Option<i64> {
    let is_cpu = metric.r#type() == "Resource" && metric.resource().name() == "cpu";
    metric
        .resource()
        .target()
        .average_utilization()
        .opt()
        .filter(|_| is_cpu)
}

fn conformed(mut value: Value, schema: &Schema) -> Option<Value> {
    schema.conform(&mut value).ok().map(|_| value)
}

/// Converts from `v2` to `v1`.
fn downgrade(mut object: Value) -> Value {
    let spec = v2::HorizontalPodAutoscaler::of(&object).spec();
    let status = v2::HorizontalPodAutoscaler::of(&object).status();

    let target = spec.metrics().iter().find_map(cpu_percentage);
    let of_cpu = status
        .current_metrics()
        .iter()
        .filter(|metric| metric.r#type() == "Resource" && metric.resource().name() == "cpu");
    let current = of_cpu
        .rev()
        .find_map(|metric| metric.resource().current().average_utilization().opt());

    let mut others: Vec<_> = spec.metrics().as_slice().iter().collect();
    if let Some(index) = spec
        .metrics()
        .iter()
        .position(|metric| cpu_percentage(metric).is_some())
    {
        others.remove(index);
    }
    let condition = |condition| {
        legacy_json::in_schema_order(condition, v2::HorizontalPodAutoscalerCondition::schema())
    };
    let annotations = [
        (
            METRICS,
            legacy_json::list(others.into_iter().map(|metric| TARGETS.write(metric))),
        ),
        (
            BEHAVIOR,
            spec.behavior().value().map(legacy_json::write_behavior),
        ),
        (
            CURRENT_METRICS,
            legacy_json::list(
                status
                    .current_metrics()
                    .as_slice()
                    .iter()
                    .map(|metric| CURRENT.write(metric)),
            ),
        ),
        (
            CONDITIONS,
            legacy_json::list(status.conditions().as_slice().iter().map(condition)),
        ),
    ];

    let mut new = v2::HorizontalPodAutoscalerMut::of(&mut object);
    new.spec().metrics().clear();
    new.spec().behavior().clear();
    new.status().current_metrics().clear();
    new.status().conditions().clear();
    let mut old = v1::HorizontalPodAutoscalerMut::of(&mut object);
    old.spec()
        .target_cpu_utilization_percentage()
        .set_raw(target.map(Value::from));
    old.status()
        .current_cpu_utilization_percentage()
        .set_raw(current.map(Value::from));
    for (key, text) in annotations
        .into_iter()
        .filter_map(|(key, text)| Some((key, text?)))
    {
        old.metadata().annotations().insert(key, text);
    }
    object
}
