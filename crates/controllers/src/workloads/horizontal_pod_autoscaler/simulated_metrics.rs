//! The usage of simulated pods, which their annotation `sim.skeg.dev/usage` gives.

use std::collections::HashMap;

use skeg_kinds::simulation::{RUNTIME_PREFIX, answers};
use skeg_object::{Str, Time, Value};
use skeg_schema::View;
use skeg_schema::api::autoscaling::v2::MetricSpec;
use skeg_schema::api::core::v1::Pod;

use super::metrics::Sample;

/// A sample for each of the pods that has one. There is none for a custom metric.
pub(super) fn samples(pods: &[Value], metric: MetricSpec<'_>, now: Time) -> HashMap<Str, Sample> {
    let (resource, container) = match metric.container_resource().present() {
        Some(source) => (source.name().get(), source.container().opt()),
        None => (metric.resource().name().get(), None),
    };
    let sample = |pod: &Value| Some((pod.name().into(), (usage(pod, resource, container)?, now)));
    pods.iter().filter_map(sample).collect()
}

fn usage(pod: &Value, resource: &str, container: Option<&str>) -> Option<i64> {
    let each = answers::usage(pod, resource)?.millis();
    let status = Pod::of(pod).status();
    let statuses = status.init_container_statuses().iter();
    // A real pod's annotation must not stand in for what is measured of it.
    let count = statuses
        .chain(status.container_statuses())
        .filter(|it| it.container_id().get().starts_with(RUNTIME_PREFIX))
        .filter(|it| it.state().running().is_set())
        .filter(|it| container.is_none_or(|name| it.name() == name))
        .count();
    (count > 0).then(|| each.saturating_mul(count as i64))
}
