//! Where an autoscaler's numbers come from. All are in thousandths, and an error says why there are
//! none.

use std::collections::HashMap;

use skeg_object::selector::LabelSelector;
use skeg_object::{Access, Quantity, Str, Time, Value, split_api_version};
use skeg_schema::View;
use skeg_schema::api::autoscaling::v2::{MetricIdentifier, MetricSpec};

use crate::Context;

const CUSTOM: &str = "custom.metrics.k8s.io";
/// What a custom metric is taken to be measured over, unless it says.
const USUAL_WINDOW_SECONDS: i64 = 60;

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

/// The three metrics APIs, which other servers answer for.
pub(super) struct Served<'a>(pub &'a Context);

impl Served<'_> {
    /// At least one.
    async fn items(&self, access: Access<'_>, query: &[(&str, &str)]) -> Result<Value, String> {
        let answer = self
            .0
            .settings
            .aggregator
            .send(self.0.client.user(), &access, query)
            .await;
        let items = answer
            .map_err(|error| error.message)?
            .remove("items")
            .filter(|items| !items.items().is_empty());
        items.ok_or_else(|| format!("no metrics returned from {}", access.group))
    }

    async fn custom(
        &self,
        subject: Access<'_>,
        metric: MetricIdentifier<'_>,
        objects: &str,
    ) -> Result<Value, String> {
        let version = if self.0.settings.aggregator.find(CUSTOM, "v1beta2").is_some() {
            "v1beta2"
        } else {
            "v1beta1"
        };
        let access = Access {
            verb: "get",
            group: CUSTOM,
            version,
            ..subject
        };
        self.items(
            access,
            &[
                ("labelSelector", objects),
                ("metricLabelSelector", &selector_of(metric)?),
            ],
        )
        .await
    }

    /// As the API for custom metrics names it, such as `ingresses.networking.k8s.io`.
    async fn resource_of(&self, group: &str, kind: &str) -> Result<String, String> {
        let served = self
            .0
            .connection
            .served()
            .await
            .map_err(|error| error.message)?;
        let found = served
            .iter()
            .map(|served| &served.resource)
            .find(|found| found.group() == group && found.kind == kind);
        let found =
            found.ok_or_else(|| format!("no matches for kind {kind:?} in group {group:?}"))?;
        Ok(format!("{}.{group}", found.plural)
            .trim_end_matches('.')
            .to_owned())
    }
}

impl Metrics for Served<'_> {
    async fn per_pod(
        &self,
        namespace: &str,
        pods: &LabelSelector,
        metric: MetricSpec<'_>,
    ) -> Result<HashMap<Str, Sample>, String> {
        let subject = Access {
            namespace,
            resource: "pods",
            ..Access::default()
        };
        let pods = pods.to_string();
        if let Some(custom) = metric
            .pods()
            .metric()
            .present()
            .filter(|_| metric.r#type() == "Pods")
        {
            let items = self
                .custom(
                    Access {
                        name: "*",
                        subresource: custom.name().get(),
                        ..subject
                    },
                    custom,
                    &pods,
                )
                .await?;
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

    async fn total(&self, namespace: &str, metric: MetricSpec<'_>) -> Result<i64, String> {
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
            // An autoscaler sees no namespace but its own.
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
        sum(items.items().iter().map(|item| &item["value"]))
            .ok_or_else(|| "its value is not a quantity".to_owned())
    }
}

fn selector_of(metric: MetricIdentifier<'_>) -> Result<String, String> {
    let selector = metric
        .selector()
        .present()
        .map(|selector| LabelSelector::from_value(&selector.to_value()));
    Ok(selector
        .transpose()
        .map_err(|error| error.to_string())?
        .map(|selector| selector.to_string())
        .unwrap_or_default())
}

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

fn start(item: &Value, seconds: i64) -> Option<Time> {
    Some(
        item["timestamp"]
            .text()
            .parse::<Time>()
            .ok()?
            .plus_seconds(seconds.saturating_neg()),
    )
}

/// Nothing for a pod that reports it for only some of the containers that count.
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
        let pod = value!({"metadata": {"name": "a"}, "timestamp": "1970-01-01T00:01:00Z", "window": "10.5s", "containers": [
            {"name": "app", "usage": {"cpu": "250000000n", "memory": "1Ki"}}, {"name": "proxy", "usage": {"cpu": "1"}},
        ]});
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
