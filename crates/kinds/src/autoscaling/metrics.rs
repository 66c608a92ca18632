//! Validates and prints the metrics in a HorizontalPodAutoscaler's spec.

use skeg_object::{Errors, Value, names, value};
use skeg_schema::api::autoscaling::v2::{
    CrossVersionObjectReference, MetricSpec, MetricStatus, MetricTarget,
};
use skeg_schema::{Amount, Int, Raw, View};

use crate::amounts;
use crate::check::Check;

pub(super) const DEFAULT_CPU_PERCENTAGE: i64 = 80;

/// The types of metric source. If several are set, upstream validates only the first in this order.
const TYPES: [&str; 5] = [
    "Object",
    "External",
    "Pods",
    "Resource",
    "ContainerResource",
];

/// A CPU utilization metric, the only one that `autoscaling/v1` has a field for.
pub(super) fn cpu_target(percentage: i64) -> Value {
    let target = value!({"type": "Utilization", "averageUtilization": percentage});
    value!({"type": "Resource", "resource": {"name": "cpu", "target": target}})
}

pub(super) fn validate_reference(reference: CrossVersionObjectReference<'_>, errors: &mut Errors) {
    errors.required_format(reference.kind(), names::path_segment);
    errors.required_format(reference.name(), names::path_segment);
    let version = reference.api_version();
    if version.get().matches('/').count() > 1 {
        errors.ratcheted("apiVersion of a reference", |errors| {
            errors.push(
                version.invalid(format!("unexpected GroupVersion string: {}", version.get())),
            );
        });
    }
}

pub(super) fn validate(metric: MetricSpec<'_>, errors: &mut Errors) {
    errors.required_because(metric.r#type(), "must specify a metric source type");
    errors.one_of(
        metric.r#type(),
        &[
            "ContainerResource",
            "External",
            "Object",
            "Pods",
            "Resource",
        ],
    );
    let sources: [Raw<'_>; 5] = [
        metric.object().cast(),
        metric.external().cast(),
        metric.pods().cast(),
        metric.resource().cast(),
        metric.container_resource().cast(),
    ];
    let several = sources.iter().filter(|source| source.is_set()).count() > 1;
    for (kind, source) in TYPES.into_iter().zip(sources) {
        if metric.r#type() == kind {
            errors.required_because(
                source,
                "must populate information for the given metric source",
            );
        } else if several {
            errors.forbidden(source, "must populate the given metric source only");
        }
    }
    if let Some(first) = sources.iter().position(|source| source.is_set()) {
        validate_source(metric, TYPES[first], errors);
    }
}

fn validate_source(metric: MetricSpec<'_>, kind: &str, errors: &mut Errors) {
    let target = target_of(metric, kind);
    validate_target(target, errors);
    let total = target.value();
    let average = target.average_value();
    let percentage = target.average_utilization();
    if matches!(kind, "Resource" | "ContainerResource") {
        let why = "must set either a target raw value or a target utilization";
        errors.required_if(!percentage.is_set() && !average.is_set(), percentage, why);
        let why = "may not set both a target raw value and a target utilization";
        errors.forbidden_if(percentage.is_set() && average.is_set(), average, why);
    } else {
        let why = match kind {
            "Object" => "must set either a target value or averageValue",
            "External" => "must set either a target value for metric or a per-pod target",
            _ => "must specify a positive target averageValue",
        };
        errors.required_if(
            !average.is_set() && (kind == "Pods" || !total.is_set()),
            average,
            why,
        );
    }
    match kind {
        "Object" => {
            validate_reference(metric.object().described_object(), errors);
            validate_name(metric.object().metric().name(), errors);
        }
        "External" => {
            validate_name(metric.external().metric().name(), errors);
            errors.forbidden_if(
                total.is_set() && average.is_set(),
                total,
                "may not set both a target value for metric and a per-pod target",
            );
        }
        "Pods" => validate_name(metric.pods().metric().name(), errors),
        "Resource" => {
            errors.required_because(metric.resource().name(), "must specify a resource name");
        }
        _ => {
            let source = metric.container_resource();
            if errors.required_because(source.name(), "must specify a resource name") {
                errors.format(source.name(), amounts::container_resource_name);
            }
            if errors.required_because(source.container(), "must specify a container") {
                errors.format(source.container(), names::dns_label);
            }
        }
    }
}

fn validate_name(name: skeg_schema::Text<'_>, errors: &mut Errors) {
    if errors.required_because(name, "must specify a metric name") {
        errors.format(name, names::path_segment);
    }
}

fn target_of<'a>(metric: MetricSpec<'a>, kind: &str) -> MetricTarget<'a> {
    match kind {
        "Object" => metric.object().target(),
        "External" => metric.external().target(),
        "Pods" => metric.pods().target(),
        "Resource" => metric.resource().target(),
        _ => metric.container_resource().target(),
    }
}

fn validate_target(target: MetricTarget<'_>, errors: &mut Errors) {
    let kind = target.r#type();
    errors.required_because(kind, "must specify a metric target type");
    let is_supported = matches!(kind.get(), "Utilization" | "Value" | "AverageValue");
    errors.invalid_if(
        !is_supported,
        kind,
        "must be either Utilization, Value, or AverageValue",
    );
    for amount in [target.value(), target.average_value()]
        .into_iter()
        .filter(|amount| amount.is_set())
    {
        errors.invalid_if(amount.get().nanos() <= 0, amount, "must be positive");
    }
    errors.optional_at_least(target.average_utilization(), 1, "must be greater than 0");
}

/// Prints a metric's current value and target, such as `cpu: 70%/80%`.
pub(super) fn describe(metric: MetricSpec<'_>, status: MetricStatus<'_>) -> String {
    let kind = metric.r#type().get();
    let (resource, current) = match kind {
        "Object" => (None, status.object().current()),
        "External" => (None, status.external().current()),
        "Pods" => (None, status.pods().current()),
        "Resource" => (metric.resource().name().opt(), status.resource().current()),
        _ => (
            metric.container_resource().name().opt(),
            status.container_resource().current(),
        ),
    };
    let amount = |amount: Amount<'_>| {
        amount
            .opt()
            .map_or_else(|| "<unknown>".to_owned(), |amount| amount.to_string())
    };
    let percentage = |share: Int<'_>| {
        share
            .opt()
            .map_or_else(|| "<unknown>".to_owned(), |share| format!("{share}%"))
    };
    let target = target_of(metric, kind);
    let progress = if target.average_value().is_set() {
        let note = if matches!(kind, "Object" | "External") {
            " (avg)"
        } else {
            ""
        };
        format!(
            "{}/{}{note}",
            amount(current.average_value()),
            amount(target.average_value())
        )
    } else if resource.is_some() {
        format!(
            "{}/{}",
            percentage(current.average_utilization()),
            percentage(target.average_utilization())
        )
    } else {
        format!("{}/{}", amount(current.value()), amount(target.value()))
    };
    resource.map_or_else(|| progress.clone(), |name| format!("{name}: {progress}"))
}
