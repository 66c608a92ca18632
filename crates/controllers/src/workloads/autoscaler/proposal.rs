//! The size that one metric asks for.

use std::collections::HashMap;

use skeg_kinds::core::pod::is_sidecar;
use skeg_kinds::core::pod::resources::{self, Side};
use skeg_object::selector::LabelSelector;
use skeg_object::{Quantity, Str, Time, Value, value};
use skeg_schema::View;
use skeg_schema::api::autoscaling::v2::{MetricSpec, MetricTarget};
use skeg_schema::api::core::v1::Pod;

use super::metrics::{Metrics, Sample};
use crate::workloads::keeper::is_deleted;
use crate::workloads::member::Standing;

/// A ratio to the target that is this near 1 changes nothing.
const TOLERANCE: f64 = 0.1;
/// For so long after its start, a pod's use of CPU may be that of starting up.
const WARM_UP_SECONDS: i64 = 300;
/// A pod that has been unready since this soon after its start has never been ready.
const FIRST_READINESS_SECONDS: i64 = 30;

pub(super) struct Workload<'a> {
    pub namespace: &'a str,
    pub selector: LabelSelector,
    pub pods: Vec<Value>,
    /// How many pods it asks for, and how many it has.
    pub replicas: i64,
    pub existing: i64,
    pub now: Time,
}

pub(super) struct Proposal {
    pub replicas: i64,
    pub name: String,
    /// For `status.currentMetrics`.
    pub status: Value,
}

/// A pod's use, and what that is measured against: its request, or 1 for a plain average.
#[derive(Clone, Copy)]
struct Load {
    used: f64,
    base: f64,
}

fn is_tolerable(ratio: f64) -> bool {
    (1.0 - TOLERANCE..=1.0 + TOLERANCE).contains(&ratio)
}

fn millis(amount: f64) -> Quantity {
    Quantity::from_millis(amount as i64)
}

impl Workload<'_> {
    pub(super) async fn propose(
        &self,
        metrics: &impl Metrics,
        spec: MetricSpec<'_>,
    ) -> Result<Proposal, String> {
        let kind = spec.r#type().get();
        let container = spec.container_resource();
        let (field, target, name) = match kind {
            "Resource" => ("resource", spec.resource().target(), spec.resource().name()),
            "ContainerResource" => ("containerResource", container.target(), container.name()),
            "Pods" => ("pods", spec.pods().target(), spec.pods().metric().name()),
            "Object" => (
                "object",
                spec.object().target(),
                spec.object().metric().name(),
            ),
            _ => (
                "external",
                spec.external().target(),
                spec.external().metric().name(),
            ),
        };
        let unknown = |why| format!("cannot get the metric {}: {why}", name.get());
        let (replicas, current) = match kind {
            "Object" | "External" => self.for_total(
                metrics.total(self.namespace, spec).await.map_err(unknown)?,
                target,
            )?,
            _ => {
                let samples = metrics
                    .per_pod(self.namespace, &self.selector, spec)
                    .await
                    .map_err(unknown)?;
                self.for_pods(
                    &samples,
                    target,
                    if kind == "Pods" { "" } else { name.get() },
                    container.container().opt(),
                )?
            }
        };
        // A status repeats its spec, with the current value in place of the target.
        let mut status = spec.to_value();
        status.entry(field).remove("target");
        status.entry(field).set("current", current);
        Ok(Proposal {
            replicas,
            name: format!("{field} metric {}", name.get()),
            status,
        })
    }

    fn for_total(&self, total: i64, target: MetricTarget<'_>) -> Result<(i64, Value), String> {
        let total = total as f64;
        if let Some(each) = target
            .average_value()
            .opt()
            .filter(|_| target.r#type() != "Value" || !target.value().is_set())
        {
            let fitting = total / each.millis() as f64;
            let existing = self.existing.max(1) as f64;
            let replicas = if self.existing > 0 && is_tolerable(fitting / existing) {
                existing
            } else {
                fitting.ceil()
            };
            return Ok((
                replicas as i64,
                value!({"averageValue": (millis((total / existing).ceil()))}),
            ));
        }
        let ratio = total
            / target
                .value()
                .opt()
                .ok_or("the target has no value")?
                .millis() as f64;
        let serves = |pod: &&Value| {
            Pod::of(pod).status().phase() == "Running" && Standing::from(*pod).is_ready
        };
        let replicas = match self.pods.iter().filter(serves).count() {
            _ if is_tolerable(ratio) => self.replicas,
            _ if self.pods.is_empty() => return Err("the target has no pods".into()),
            ready => (ratio * ready as f64).ceil() as i64,
        };
        Ok((replicas, value!({"value": (millis(total))})))
    }

    fn for_pods(
        &self,
        samples: &HashMap<Str, Sample>,
        target: MetricTarget<'_>,
        resource: &str,
        container: Option<&str>,
    ) -> Result<(i64, Value), String> {
        let percentage = target
            .average_utilization()
            .opt()
            .filter(|_| !target.average_value().is_set());
        let mut loads = Vec::new();
        let mut missing = Vec::new();
        let mut unready = Vec::new();
        for pod in self
            .pods
            .iter()
            .filter(|pod| !is_deleted(pod) && Pod::of(pod).status().phase() != "Failed")
        {
            let base = if percentage.is_some() {
                request(pod, resource, container)? as f64
            } else {
                1.0
            };
            match samples.get(pod.name()) {
                _ if Pod::of(pod).status().phase() == "Pending" => unready.push(base),
                None => missing.push(base),
                Some(&(_, since))
                    if resource == "cpu" && self.is_warming_up(Pod::of(pod), since) =>
                {
                    unready.push(base)
                }
                Some(&(used, _)) => loads.push(Load {
                    used: used as f64,
                    base,
                }),
            }
        }
        let mean = |loads: &[Load], unit: f64| {
            (loads.iter().map(|load| load.used * unit).sum::<f64>()
                / loads.iter().map(|load| load.base).sum::<f64>())
            .floor()
        };
        let (unit, goal) = percentage.map_or(
            (1.0, target.average_value().get().millis() as f64),
            |goal| (100.0, goal as f64),
        );
        let level = mean(&loads, unit);
        if !level.is_finite() {
            return Err("no ready pod has both the metric and a request above zero".into());
        }
        let average = millis(loads.iter().map(|load| load.used).sum::<f64>() / loads.len() as f64);
        let current = value!({"averageValue": average, "averageUtilization": (percentage.map(|_| level as i64))});
        // Pods without a sample are given whatever argues against the change.
        let grows = level > goal;
        let measured = loads.len();
        if grows {
            loads.extend(
                missing
                    .into_iter()
                    .chain(unready)
                    .map(|base| Load { used: 0.0, base }),
            );
        } else if level < goal {
            loads.extend(missing.into_iter().map(|base| Load {
                used: base * goal.max(unit) / unit,
                base,
            }));
        }
        let ratio = mean(&loads, unit) / goal;
        let replicas = match (ratio * loads.len() as f64).ceil() as i64 {
            _ if is_tolerable(ratio) || grows != (ratio > 1.0) => self.replicas,
            replicas if loads.len() == measured => replicas,
            replicas if grows => replicas.max(self.replicas),
            replicas => replicas.min(self.replicas),
        };
        Ok((replicas, current))
    }

    fn is_warming_up(&self, pod: Pod<'_>, measured_since: Time) -> bool {
        let ready = pod
            .status()
            .conditions()
            .iter()
            .find(|condition| condition.r#type() == "Ready");
        let Some((ready, start)) = ready.zip(pod.status().start_time().opt()) else {
            return true;
        };
        let is_unready = ready.status() == "False";
        let changed = ready.last_transition_time().opt().unwrap_or(start);
        match self.now < start.plus_seconds(WARM_UP_SECONDS) {
            true => is_unready || measured_since < changed,
            false => is_unready && changed < start.plus_seconds(FIRST_READINESS_SECONDS),
        }
    }
}

fn request(pod: &Value, resource: &str, container: Option<&str>) -> Result<i64, String> {
    let spec = Pod::of(pod).spec();
    let missing = || format!("missing request for {resource} in pod {}", pod.name());
    if container.is_none() && !spec.resources().requests().is_empty() {
        return resources::of_pod(spec, Side::Requests)
            .get(resource)
            .map(|amount| amount.millis())
            .ok_or_else(missing);
    }
    let running = spec
        .containers()
        .iter()
        .chain(spec.init_containers().iter().filter(|&it| is_sidecar(it)));
    let mut counted = running.filter(|it| container.is_none_or(|name| it.name() == name));
    counted
        .try_fold(0_i64, |sum, it| {
            Some(sum.saturating_add(it.resources().requests().get(resource).opt()?.millis()))
        })
        .ok_or_else(missing)
}
