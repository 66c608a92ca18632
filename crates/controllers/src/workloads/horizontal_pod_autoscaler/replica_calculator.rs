//! Works out the number of replicas that one metric asks for, like upstream's `ReplicaCalculator`.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use skeg_kinds::core::pod::is_sidecar;
use skeg_kinds::core::pod::resources::{self, Side};
use skeg_object::selector::LabelSelector;
use skeg_object::{Quantity, Str, Time, Value, value};
use skeg_schema::View;
use skeg_schema::api::autoscaling::v2::{
    HorizontalPodAutoscalerBehavior, MetricSpec, MetricTarget,
};
use skeg_schema::api::core::v1::Pod;

use super::metrics::{MetricError, Metrics, Sample};
use super::simulated_metrics;
use crate::util::is_deleted;
use crate::workloads::pod_summary::PodSummary;

/// A ratio of usage to target that is this near 1 changes nothing, unless an HPA says otherwise.
const DEFAULT_TOLERANCE: f64 = 0.1;
/// For this long after its start, a pod's CPU usage may be that of starting up.
const CPU_INITIALIZATION_SECONDS: i64 = 300;
/// A pod that has been unready since this soon after its start has never been ready.
const INITIAL_READINESS_DELAY_SECONDS: i64 = 30;

/// Why a metric proposes no size.
#[derive(Debug, thiserror::Error)]
pub(super) enum ProposalError {
    #[error("cannot get the metric {name}: {cause}")]
    GetMetric { name: Str, cause: MetricError },
    #[error("the target has no value")]
    NoTargetValue,
    #[error("the target has no pods")]
    NoPods,
    #[error("no ready pod has both the metric and a request above zero")]
    NoReadyPods,
    #[error("missing request for {resource} in pod {pod}")]
    MissingRequest { resource: Str, pod: Str },
}

/// The target of an HPA.
pub(super) struct Workload<'a> {
    pub namespace: &'a str,
    pub selector: LabelSelector,
    pub pods: Vec<Value>,
    /// Its `spec.replicas`.
    pub replicas: i64,
    /// Its `status.replicas`.
    pub existing: i64,
    /// The ratios of usage to target that change nothing.
    pub tolerated: RangeInclusive<f64>,
    pub now: Time,
}

pub(super) struct Proposal {
    pub replicas: i64,
    /// The metric, as messages name it.
    pub name: String,
    /// The metric's item in `status.currentMetrics`.
    pub status: Value,
}

/// A workload's pods by whether their metric can be trusted, like upstream's `groupPods`. A pod
/// without a usable sample has only its [`Load::base`].
#[derive(Default)]
struct PodGroups {
    measured: Vec<Load>,
    missing: Vec<f64>,
    unready: Vec<f64>,
}

/// A pod's usage, and what that is measured against: its request, or 1 for a plain average.
#[derive(Clone, Copy)]
struct Load {
    used: f64,
    base: f64,
}

/// The ratios of usage to target for which an HPA does not scale.
pub(super) fn tolerated_ratios(
    behavior: HorizontalPodAutoscalerBehavior<'_>,
) -> RangeInclusive<f64> {
    let [down, up] = [behavior.scale_down(), behavior.scale_up()].map(|rules| {
        let own = rules.tolerance().opt();
        own.map_or(DEFAULT_TOLERANCE, |own| own.nanos() as f64 / 1e9)
    });
    1.0 - down..=1.0 + up
}

fn millis(amount: f64) -> Quantity {
    Quantity::from_millis(amount as i64)
}

impl Workload<'_> {
    pub(super) async fn propose(
        &self,
        metrics: &impl Metrics,
        spec: MetricSpec<'_>,
    ) -> Result<Proposal, ProposalError> {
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
        let unknown = |cause| ProposalError::GetMetric {
            name: name.get().into(),
            cause,
        };
        let (replicas, current) = match kind {
            "Object" | "External" => self.for_total(
                metrics.total(self.namespace, spec).await.map_err(unknown)?,
                target,
            )?,
            _ => {
                let mut samples = simulated_metrics::samples(&self.pods, spec, self.now);
                if samples.is_empty() {
                    let measured = metrics.per_pod(self.namespace, &self.selector, spec);
                    samples = measured.await.map_err(unknown)?;
                }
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

    /// The replicas and the current value for an `Object` or `External` metric.
    fn for_total(
        &self,
        total: i64,
        target: MetricTarget<'_>,
    ) -> Result<(i64, Value), ProposalError> {
        let total = total as f64;
        let is_average = target.r#type() != "Value" || !target.value().is_set();
        if is_average && let Some(each) = target.average_value().opt() {
            let fitting = total / each.millis() as f64;
            let existing = self.existing.max(1) as f64;
            let replicas = if self.existing > 0 && self.tolerated.contains(&(fitting / existing)) {
                existing
            } else {
                fitting.ceil()
            };
            return Ok((
                replicas as i64,
                value!({"averageValue": (millis((total / existing).ceil()))}),
            ));
        }
        let goal = target.value().opt().ok_or(ProposalError::NoTargetValue)?;
        let ratio = total / goal.millis() as f64;
        let is_ready = |pod: &&Value| {
            Pod::of(pod).status().phase() == "Running" && PodSummary::from(*pod).is_ready
        };
        let replicas = if self.replicas == 0 {
            ratio.ceil() as i64
        } else if self.tolerated.contains(&ratio) {
            self.replicas
        } else if self.pods.is_empty() {
            return Err(ProposalError::NoPods);
        } else {
            (ratio * self.pods.iter().filter(is_ready).count() as f64).ceil() as i64
        };
        Ok((replicas, value!({"value": (millis(total))})))
    }

    fn group_pods(
        &self,
        samples: &HashMap<Str, Sample>,
        resource: &str,
        base_of: impl Fn(&Value) -> Result<f64, ProposalError>,
    ) -> Result<PodGroups, ProposalError> {
        let mut groups = PodGroups::default();
        for pod in &self.pods {
            let phase = Pod::of(pod).status().phase();
            if is_deleted(pod) || phase == "Failed" {
                continue;
            }
            let base = base_of(pod)?;
            match samples.get(pod.name()) {
                _ if phase == "Pending" => groups.unready.push(base),
                None => groups.missing.push(base),
                Some(&(_, since))
                    if resource == "cpu" && self.is_warming_up(Pod::of(pod), since) =>
                {
                    groups.unready.push(base);
                }
                Some(&(used, _)) => groups.measured.push(Load {
                    used: used as f64,
                    base,
                }),
            }
        }
        Ok(groups)
    }

    /// The replicas and the current value for a metric that each pod has. `resource` is empty for a
    /// custom metric.
    fn for_pods(
        &self,
        samples: &HashMap<Str, Sample>,
        target: MetricTarget<'_>,
        resource: &str,
        container: Option<&str>,
    ) -> Result<(i64, Value), ProposalError> {
        let utilization = target
            .average_utilization()
            .opt()
            .filter(|_| !target.average_value().is_set());
        let groups = self.group_pods(samples, resource, |pod| match utilization {
            Some(_) => Ok(request(pod, resource, container)? as f64),
            None => Ok(1.0),
        })?;
        // A utilization is in percent of the requests.
        let (unit, goal) = match utilization {
            Some(percent) => (100.0, percent as f64),
            None => (1.0, target.average_value().get().millis() as f64),
        };
        let mean = |loads: &[Load]| {
            let used: f64 = loads.iter().map(|load| load.used * unit).sum();
            let base: f64 = loads.iter().map(|load| load.base).sum();
            (used / base).floor()
        };
        let mut loads = groups.measured;
        let level = mean(&loads);
        if !level.is_finite() {
            return Err(ProposalError::NoReadyPods);
        }
        let average = millis(loads.iter().map(|load| load.used).sum::<f64>() / loads.len() as f64);
        let current_utilization = utilization.map(|_| level as i64);
        let current = value!({"averageValue": average, "averageUtilization": current_utilization});

        // A pod without a sample is given the usage that argues most against the change.
        let grows = level > goal;
        let measured = loads.len();
        if grows {
            for base in groups.missing.into_iter().chain(groups.unready) {
                loads.push(Load { used: 0.0, base });
            }
        } else if level < goal {
            for base in groups.missing {
                let used = base * goal.max(unit) / unit;
                loads.push(Load { used, base });
            }
        }
        let ratio = mean(&loads) / goal;
        let proposed = (ratio * loads.len() as f64).ceil() as i64;
        let changes_direction = grows != (ratio > 1.0);
        let replicas = if self.tolerated.contains(&ratio) || changes_direction {
            self.replicas
        } else if loads.len() == measured {
            proposed
        } else if grows {
            proposed.max(self.replicas)
        } else {
            proposed.min(self.replicas)
        };
        Ok((replicas, current))
    }

    /// Whether a pod's CPU sample may show its start-up rather than its load.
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
        if self.now < start.plus_seconds(CPU_INITIALIZATION_SECONDS) {
            is_unready || measured_since < changed
        } else {
            is_unready && changed < start.plus_seconds(INITIAL_READINESS_DELAY_SECONDS)
        }
    }
}

/// What a pod, or one container of it, requests of a resource, in thousandths.
fn request(pod: &Value, resource: &str, only: Option<&str>) -> Result<i64, ProposalError> {
    let spec = Pod::of(pod).spec();
    let missing = || ProposalError::MissingRequest {
        resource: resource.into(),
        pod: pod.name().into(),
    };
    if only.is_none() && !spec.resources().requests().is_empty() {
        let requests = resources::of_pod(spec, Side::Requests);
        return requests
            .get(resource)
            .map(|amount| amount.millis())
            .ok_or_else(missing);
    }
    let sidecars = spec
        .init_containers()
        .iter()
        .filter(|&container| is_sidecar(container));
    let mut total = 0_i64;
    for container in spec.containers().iter().chain(sidecars) {
        if only.is_none_or(|name| container.name() == name) {
            let amount = container
                .resources()
                .requests()
                .get(resource)
                .opt()
                .ok_or_else(missing)?;
            total = total.saturating_add(amount.millis());
        }
    }
    Ok(total)
}
