//! Where an autoscaler's numbers come from. All are in thousandths, and an error says why there are none.

use std::collections::HashMap;

use skeg_object::selector::LabelSelector;
use skeg_object::{Str, Time};
use skeg_schema::api::autoscaling::v2::MetricSpec;

/// A value, and the start of the period that it was measured over.
pub(super) type Sample = (i64, Time);

pub(super) trait Metrics {
    /// A `Resource`, `ContainerResource` or `Pods` metric, by the name of the pod.
    async fn per_pod(
        &self,
        namespace: &str,
        pods: &LabelSelector,
        metric: MetricSpec<'_>,
    ) -> Result<HashMap<Str, Sample>, String>;

    /// An `Object` metric, or the sum of an `External` one.
    async fn total(&self, namespace: &str, metric: MetricSpec<'_>) -> Result<i64, String>;
}

/// Metrics are served by aggregated APIs, which Skeg does not reach.
pub(super) struct NotServed;

fn absence(metric: MetricSpec<'_>) -> String {
    let prefix = match metric.r#type().get() {
        "Pods" | "Object" => "custom.",
        "External" => "external.",
        _ => "",
    };
    format!("the API {prefix}metrics.k8s.io is not served")
}

impl Metrics for NotServed {
    async fn per_pod(
        &self,
        _: &str,
        _: &LabelSelector,
        metric: MetricSpec<'_>,
    ) -> Result<HashMap<Str, Sample>, String> {
        Err(absence(metric))
    }

    async fn total(&self, _: &str, metric: MetricSpec<'_>) -> Result<i64, String> {
        Err(absence(metric))
    }
}
