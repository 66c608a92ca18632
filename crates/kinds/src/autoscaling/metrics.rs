//! The metrics that an autoscaler follows.

use skeg_object::{Errors, Value, names, value};
use skeg_schema::api::autoscaling::v2::{CrossVersionObjectReference, MetricSpec, MetricStatus, MetricTarget};
use skeg_schema::{Amount, Int, Raw, View};

use crate::amounts;
use crate::check::Check;

pub(super) const DEFAULT_CPU_PERCENTAGE: i64 = 80;

/// In the order in which upstream looks for the one to check.
const TYPES: [&str; 5] = ["Object", "External", "Pods", "Resource", "ContainerResource"];

/// The one metric that `autoscaling/v1` has a field for.
pub(super) fn cpu_target(percentage: i64) -> Value {
    let target = value!({"type": "Utilization", "averageUtilization": percentage});
    value!({"type": "Resource", "resource": {"name": "cpu", "target": target}})
}

pub(super) fn validate_reference(reference: CrossVersionObjectReference<'_>, errors: &mut Errors) {
    errors.required_form(reference.kind(), names::path_segment);
    errors.required_form(reference.name(), names::path_segment);
    let version = reference.api_version();
    errors.invalid_if(version.get().matches('/').count() > 1, version, "must be a version, or a group and a version");
}

pub(super) fn validate(metric: MetricSpec<'_>, errors: &mut Errors) {
    errors.required(metric.r#type());
    errors.one_of(metric.r#type(), &TYPES);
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
            errors.required(source);
        } else if several {
            errors.forbidden(source, "only the source that `type` names may be set");
        }
    }
    if let Some(first) = sources.iter().position(|source| source.is_set()) {
        validate_source(metric, TYPES[first], errors);
    }
}

fn validate_source(metric: MetricSpec<'_>, kind: &str, errors: &mut Errors) {
    let target = target_of(metric, kind);
    validate_target(target, errors);
    let (total, average, percentage) = (target.value(), target.average_value(), target.average_utilization());
    if matches!(kind, "Resource" | "ContainerResource") {
        let why = "must have exactly one of averageUtilization and averageValue";
        errors.required_if(!percentage.is_set() && !average.is_set(), percentage, why);
        errors.forbidden_if(percentage.is_set() && average.is_set(), average, why);
    } else {
        errors.required_if(!average.is_set() && (kind == "Pods" || !total.is_set()), average, "must give a target");
    }
    match kind {
        "Object" => {
            validate_reference(metric.object().described_object(), errors);
            errors.required_form(metric.object().metric().name(), names::path_segment);
        }
        "External" => {
            errors.required_form(metric.external().metric().name(), names::path_segment);
            errors.forbidden_if(total.is_set() && average.is_set(), total, "may not be set together with averageValue");
        }
        "Pods" => errors.required_form(metric.pods().metric().name(), names::path_segment),
        "Resource" => _ = errors.required(metric.resource().name()),
        _ => {
            errors.required_form(metric.container_resource().name(), amounts::container_resource_name);
            errors.required_form(metric.container_resource().container(), names::dns_label);
        }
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
    errors.required(kind);
    let known = matches!(kind.get(), "Utilization" | "Value" | "AverageValue");
    errors.invalid_if(!known, kind, "must be either Utilization, Value, or AverageValue");
    for amount in [target.value(), target.average_value()].into_iter().filter(|amount| amount.is_set()) {
        amounts::validate_positive(amount, errors);
    }
    errors.positive(target.average_utilization());
}

/// Such as `cpu: 70%/80%`.
pub(super) fn describe(metric: MetricSpec<'_>, status: MetricStatus<'_>) -> String {
    let kind = metric.r#type().get();
    let (resource, current) = match kind {
        "Object" => (None, status.object().current()),
        "External" => (None, status.external().current()),
        "Pods" => (None, status.pods().current()),
        "Resource" => (metric.resource().name().opt(), status.resource().current()),
        _ => (metric.container_resource().name().opt(), status.container_resource().current()),
    };
    let amount = |amount: Amount<'_>| amount.opt().map_or_else(|| "<unknown>".to_owned(), |amount| amount.to_string());
    let percentage = |share: Int<'_>| share.opt().map_or_else(|| "<unknown>".to_owned(), |share| format!("{share}%"));
    let target = target_of(metric, kind);
    let progress = if target.average_value().is_set() {
        let note = if matches!(kind, "Object" | "External") { " (avg)" } else { "" };
        format!("{}/{}{note}", amount(current.average_value()), amount(target.average_value()))
    } else if resource.is_some() {
        format!("{}/{}", percentage(current.average_utilization()), percentage(target.average_utilization()))
    } else {
        format!("{}/{}", amount(current.value()), amount(target.value()))
    };
    resource.map_or_else(|| progress.clone(), |name| format!("{name}: {progress}"))
}
