//! The HPA's client for the resource, custom and external metrics APIs. All values are in
//! thousandths.

use std::collections::HashMap;

use skeg_object::selector::LabelSelector;
use skeg_object::{Access, GroupName, Quantity, Status, Str, Time, Value, split_api_version};
use skeg_schema::View;
use skeg_schema::api::autoscaling::v2::{MetricIdentifier, MetricSpec};

use crate::Context;

const CUSTOM: &str = "custom.metrics.k8s.io";
/// The window of a custom metric that does not state one.
const USUAL_WINDOW_SECONDS: i64 = 60;

/// A value, and the start of the window over which it was measured.
pub(super) type Sample = (i64, Time);

/// Why a metric has no value.
#[derive(Debug, thiserror::Error)]
pub(super) enum MetricError {
    #[error("{}", .0.message)]
    Request(Status),
    #[error("no metrics returned from {group}")]
    NoItems { group: Str },
    #[error("no matches for kind {kind:?} in group {group:?}")]
    UnknownKind { group: Str, kind: Str },
    #[error("its value is not a quantity")]
    NotAQuantity,
    #[error("{0}")]
    InvalidSelector(String),
}

/// A source of metrics. Tests have a fake one.
pub(super) trait Metrics {
    /// A `Resource`, `ContainerResource` or `Pods` metric, by the name of the pod.
    async fn per_pod(
        &self,
        namespace: &str,
        pods: &LabelSelector,
        metric: MetricSpec<'_>,
    ) -> Result<HashMap<Str, Sample>, MetricError>;

    /// An `Object` metric, or the sum of an `External` one.
    async fn total(&self, namespace: &str, metric: MetricSpec<'_>) -> Result<i64, MetricError>;
}

/// The three metrics APIs, which aggregated API servers answer for.
pub(super) struct MetricsApis<'a>(pub &'a Context);

impl MetricsApis<'_> {
    /// Makes a request, and returns the `items` of the answer. Fails if there are none.
    async fn items(
        &self,
        access: Access<'_>,
        query: &[(&str, &str)],
    ) -> Result<Value, MetricError> {
        let Self(context) = self;
        let answer = context
            .settings
            .aggregator
            .send(context.client.user(), &access, query)
            .await;
        match answer.map_err(MetricError::Request)?.remove("items") {
            Some(items) if !items.items().is_empty() => Ok(items),
            _ => Err(MetricError::NoItems {
                group: access.group.into(),
            }),
        }
    }

    /// Asks the custom metrics API about `subject`. `objects` is a label selector, or empty.
    async fn custom(
        &self,
        subject: Access<'_>,
        metric: MetricIdentifier<'_>,
        objects: &str,
    ) -> Result<Value, MetricError> {
        let Self(context) = self;
        let has_v1beta2 = context
            .settings
            .aggregator
            .find(CUSTOM, "v1beta2")
            .is_some();
        let access = Access {
            verb: "get",
            group: CUSTOM,
            version: if has_v1beta2 { "v1beta2" } else { "v1beta1" },
            ..subject
        };
        let metric_selector = selector_of(metric)?;
        let query = [
            ("labelSelector", objects),
            ("metricLabelSelector", &metric_selector),
        ];
        self.items(access, &query).await
    }

    /// A kind's resource as the custom metrics API names it, such as `ingresses.networking.k8s.io`.
    async fn resource_of(&self, group: &str, kind: &str) -> Result<String, MetricError> {
        let Self(context) = self;
        for served in context
            .connection
            .served()
            .await
            .map_err(MetricError::Request)?
        {
            let resource = served.resource;
            if resource.group() == group && resource.kind == kind {
                return Ok(GroupName::new(group, &resource.plural).to_string());
            }
        }
        Err(MetricError::UnknownKind {
            group: group.into(),
            kind: kind.into(),
        })
    }
}

impl Metrics for MetricsApis<'_> {
    async fn per_pod(
        &self,
        namespace: &str,
        pods: &LabelSelector,
        metric: MetricSpec<'_>,
    ) -> Result<HashMap<Str, Sample>, MetricError> {
        let subject = Access {
            namespace,
            resource: "pods",
            ..Access::default()
        };
        let pods = pods.to_string();
        if metric.r#type() == "Pods"
            && let Some(custom) = metric.pods().metric().present()
        {
            let every_pod = Access {
                name: "*",
                subresource: custom.name().get(),
                ..subject
            };
            let items = self.custom(every_pod, custom, &pods).await?;
            return Ok(items.items().iter().filter_map(custom_sample).collect());
        }
        let (resource, container) = match metric.container_resource().present() {
            Some(source) => (source.name(), source.container().opt()),
            None => (metric.resource().name(), None),
        };
        let access = Access {
            verb: "list",
            group: "metrics.k8s.io",
            version: "v1beta1",
            ..subject
        };
        let items = self.items(access, &[("labelSelector", &pods)]).await?;
        Ok(items
            .items()
            .iter()
            .filter_map(|pod| usage(pod, resource.get(), container))
            .collect())
    }

    async fn total(&self, namespace: &str, metric: MetricSpec<'_>) -> Result<i64, MetricError> {
        let items = if let Some(external) = metric.external().metric().present() {
            let group = "external.metrics.k8s.io";
            let version = "v1beta1";
            let resource = external.name().get();
            let access = Access {
                verb: "list",
                group,
                version,
                namespace,
                resource,
                ..Access::default()
            };
            self.items(access, &[("labelSelector", &selector_of(external)?)])
                .await?
        } else {
            let object = metric.object().described_object();
            let metric = metric.object().metric();
            let resource = self
                .resource_of(
                    split_api_version(object.api_version().get()).0,
                    object.kind().get(),
                )
                .await?;
            // A metric of a Namespace is always that of the HPA's own namespace.
            let (resource, name, subresource) = match resource.as_str() {
                "namespaces" => ("metrics", metric.name().get(), ""),
                resource => (resource, object.name().get(), metric.name().get()),
            };
            self.custom(
                Access {
                    namespace,
                    resource,
                    name,
                    subresource,
                    ..Access::default()
                },
                metric,
                "",
            )
            .await?
        };
        sum(items.items().iter().map(|item| &item["value"])).ok_or(MetricError::NotAQuantity)
    }
}

/// A metric's label selector as a query parameter, which is empty if it has none.
fn selector_of(metric: MetricIdentifier<'_>) -> Result<String, MetricError> {
    let Some(selector) = metric.selector().present() else {
        return Ok(String::new());
    };
    match LabelSelector::from_value(&selector.to_value()) {
        Ok(selector) => Ok(selector.to_string()),
        Err(error) => Err(MetricError::InvalidSelector(error.to_string())),
    }
}

/// Adds up quantities, in thousandths. It is `None` if any of them is not a quantity.
fn sum<'a>(mut quantities: impl Iterator<Item = &'a Value>) -> Option<i64> {
    let millis = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
            .parse()
            .map(Quantity::millis)
    };
    quantities.try_fold(0_i64, |sum, value| {
        Some(sum.saturating_add(millis(value).ok()?))
    })
}

/// The start of an item's window, which lasted `seconds`.
fn start(item: &Value, seconds: i64) -> Option<Time> {
    let end = item["timestamp"].text().parse::<Time>().ok()?;
    Some(end.plus_seconds(seconds.saturating_neg()))
}

/// A pod's name and its usage of a resource, from its PodMetrics. It is `None` if any of the
/// containers that count does not report the resource.
fn usage(pod: &Value, resource: &str, container: Option<&str>) -> Option<(Str, Sample)> {
    let containers = pod["containers"]
        .items()
        .iter()
        .filter(|found| container.is_none_or(|name| found["name"] == name));
    let amounts: Vec<_> = containers.map(|found| &found["usage"][resource]).collect();
    let window = pod["window"]
        .text()
        .parse::<jiff::SignedDuration>()
        .map_or(0, |window| window.as_secs());
    let used = sum(amounts.iter().copied()).filter(|_| !amounts.is_empty())?;
    Some((pod.name().into(), (used, start(pod, window)?)))
}

fn custom_sample(item: &Value) -> Option<(Str, Sample)> {
    let window = item["windowSeconds"]
        .as_int()
        .or(item["window"].as_int())
        .unwrap_or(USUAL_WINDOW_SECONDS);
    Some((
        item["describedObject"]["name"].text().into(),
        (sum([&item["value"]].into_iter())?, start(item, window)?),
    ))
}

#[cfg(test)]
mod tests {
    use skeg_object::value;

    use super::*;

    #[test]
    fn a_pod_counts_only_if_every_container_that_matters_reports() {
        let pod = value!({
            "metadata": {"name": "a"}, "timestamp": "1970-01-01T00:01:00Z", "window": "10.5s",
            "containers": [
                {"name": "app", "usage": {"cpu": "250000000n", "memory": "1Ki"}},
                {"name": "proxy", "usage": {"cpu": "1"}},
            ],
        });
        let found = |resource, container| {
            usage(&pod, resource, container).map(|(_, (used, since))| (used, since.unix()))
        };
        assert_eq!(
            [found("cpu", None), found("memory", Some("app"))],
            [Some((1250, 50)), Some((1_024_000, 50))]
        );
        assert_eq!(
            [found("memory", None), found("cpu", Some("absent"))],
            [None, None]
        );
    }
}
