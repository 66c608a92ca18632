//! Decides on the size of an HPA's target, and explains that in the HPA's conditions. It reads
//! metrics, but writes nothing.

use skeg_kinds::conditions::{self, Condition};
use skeg_object::selector::LabelSelector;
use skeg_object::{Str, Time, Value, value};
use skeg_release::{Feature, Release};
use skeg_schema::View;
use skeg_schema::api::autoscaling::v1::Scale;
use skeg_schema::api::autoscaling::v2::{HorizontalPodAutoscaler, HorizontalPodAutoscalerMut};

use super::behavior::ScaleHistory;
use super::metrics::Metrics;
use super::replica_calculator::{Workload, tolerated_ratios};
use crate::util::metadata;

pub(super) const ABLE_TO_SCALE: &str = "AbleToScale";
pub(super) const SCALING_ACTIVE: &str = "ScalingActive";
const SCALED_TO_ZERO: &str = "ScaledToZero";

/// An HPA whose status is being worked out.
pub(super) struct Report {
    pub autoscaler: Value,
    /// The reason and message of each warning Event to record.
    pub warnings: Vec<(String, String)>,
    pub now: Time,
    pub release: Release,
}

/// A size, and why the target would be scaled to it.
pub(super) struct Decision {
    pub replicas: i64,
    pub reason: String,
}

/// The target's selector and its pods.
pub(super) type Selection = Result<(LabelSelector, Vec<Value>), SelectorError>;

/// Why the target's pods cannot be told.
#[derive(Debug, thiserror::Error)]
pub(super) enum SelectorError {
    #[error("the target's scale has no valid selector")]
    Invalid,
    #[error("some of the pods also belong to the autoscaler {0}")]
    Ambiguous(Str),
}

impl SelectorError {
    fn reason(&self) -> &'static str {
        match self {
            Self::Invalid => "InvalidSelector",
            Self::Ambiguous(_) => "AmbiguousSelector",
        }
    }
}

impl Decision {
    fn new(replicas: i64, reason: impl Into<String>) -> Self {
        Self {
            replicas,
            reason: reason.into(),
        }
    }
}

impl Report {
    /// Sets one of the HPA's conditions.
    pub(super) fn set(&mut self, kind: &str, holds: bool, reason: &str, message: &str) {
        let condition = Condition {
            kind,
            holds,
            reason,
            message,
        };
        if self.release.is_enabled(Feature::HPAGeneration) {
            condition.set_observing(&mut self.autoscaler, self.now);
        } else {
            condition.set(&mut self.autoscaler, self.now);
        }
    }

    /// Whether the target has no replicas because of this HPA, which then also brings it back. One
    /// that its user has scaled to zero stays so.
    fn may_scale_from_zero(&self) -> bool {
        let spec = HorizontalPodAutoscaler::of(&self.autoscaler).spec();
        let mut kinds = spec.metrics().iter().map(|metric| metric.r#type().get());
        let needs_no_pods = kinds.any(|kind| matches!(kind, "Object" | "External"));
        self.release.is_enabled(Feature::HPAScaleToZero)
            && conditions::holds(&self.autoscaler, SCALED_TO_ZERO)
            && (needs_no_pods || spec.min_replicas().get() > 0)
    }

    /// Remembers in a condition whether the HPA has just scaled its target to zero.
    pub(super) fn record_rescale(&mut self, replicas: i64) {
        if !self.release.is_enabled(Feature::HPAScaleToZero) {
            return;
        }
        if replicas == 0 {
            self.set(
                SCALED_TO_ZERO,
                true,
                "ScaledToZero",
                "the autoscaler took the last replica away",
            );
        } else {
            self.set(
                SCALED_TO_ZERO,
                false,
                "NotScaledToZero",
                "the autoscaler left some replicas",
            );
        }
    }

    /// Sets a condition to false, with a warning that says the same.
    pub(super) fn fail(&mut self, kind: &str, reason: &str, message: String) {
        self.set(kind, false, reason, &message);
        self.warnings.push((reason.to_owned(), message));
    }

    /// The size that the target should have, or `None` if the metrics allow no decision.
    pub(super) async fn decide(
        &mut self,
        metrics: &impl Metrics,
        scale: Scale<'_>,
        select_pods: impl FnOnce() -> Selection,
        history: &mut ScaleHistory,
    ) -> Option<Decision> {
        let old = self.autoscaler.clone();
        let spec = HorizontalPodAutoscaler::of(&old).spec();
        let current = scale.spec().replicas().get();
        self.set(
            ABLE_TO_SCALE,
            true,
            "SucceededGetScale",
            "the target's scale could be read",
        );
        history.begin(self.now.unix(), current);
        let mut view = HorizontalPodAutoscalerMut::of(&mut self.autoscaler);
        view.status().current_replicas().set(current);
        view.status().current_metrics().clear();
        if self.release.is_enabled(Feature::HPAGeneration) {
            view.status()
                .observed_generation()
                .copy_from(metadata(&old).generation());
        }
        if current == 0 && !self.may_scale_from_zero() {
            let message = "scaling is off while the target has no replicas";
            self.set(SCALING_ACTIVE, false, "ScalingDisabled", message);
            return Some(Decision::new(0, ""));
        }
        if current > spec.max_replicas().get() {
            let reason = "Current number of replicas above Spec.MaxReplicas";
            return Some(Decision::new(spec.max_replicas().get(), reason));
        }
        if current > 0 && current < spec.min_replicas().get() {
            let reason = "Current number of replicas below Spec.MinReplicas";
            return Some(Decision::new(spec.min_replicas().get(), reason));
        }
        let (selector, pods) = match select_pods() {
            Ok(selected) => selected,
            Err(error) => {
                self.fail(SCALING_ACTIVE, error.reason(), error.to_string());
                return None;
            }
        };
        let workload = Workload {
            namespace: old.namespace(),
            selector,
            pods,
            replicas: current,
            existing: scale.status().replicas().get(),
            tolerated: tolerated_ratios(spec.behavior()),
            now: self.now,
        };
        let (recommended, metric) = self.largest_proposal(metrics, &old, &workload).await?;

        let stable = history.stabilize(spec, self.now.unix(), current, recommended);
        let (reason, message) = if stable == recommended {
            ("ReadyForNewScale", "the recommendation is steady")
        } else if recommended >= current && spec.behavior().is_set() {
            (
                "ScaleUpStabilized",
                "a recent, lower recommendation still holds",
            )
        } else {
            (
                "ScaleDownStabilized",
                "a recent, higher recommendation still holds",
            )
        };
        self.set(ABLE_TO_SCALE, true, reason, message);
        let limited = history.limit(spec, self.now.unix(), current, stable);
        self.set(
            "ScalingLimited",
            limited.replicas != stable,
            limited.reason,
            limited.message,
        );
        let reason = if recommended > current {
            format!("{metric} above target")
        } else {
            "All metrics below target".to_owned()
        };
        Some(Decision::new(limited.replicas, reason))
    }

    /// The largest size that any metric asks for, with that metric's name, like upstream's
    /// `computeReplicasForMetrics`. While any metric is unknown, nothing is scaled down.
    async fn largest_proposal(
        &mut self,
        metrics: &impl Metrics,
        old: &Value,
        workload: &Workload<'_>,
    ) -> Option<(i64, String)> {
        let specs = HorizontalPodAutoscaler::of(old).spec().metrics();
        let mut statuses = Vec::new();
        let mut largest = None::<(i64, String)>;
        let mut failures = Vec::new();
        for index in 0..specs.len() {
            let spec = specs.at(index);
            match workload.propose(metrics, spec).await {
                Ok(proposal) => {
                    statuses.push(proposal.status);
                    if largest
                        .as_ref()
                        .is_none_or(|(size, _)| proposal.replicas > *size)
                    {
                        largest = Some((proposal.replicas, proposal.name));
                    }
                }
                Err(error) => {
                    statuses.push(value!({"type": ""}));
                    let reason = format!("FailedGet{}Metric", spec.r#type().get());
                    failures.push((reason, error.to_string()));
                }
            }
        }
        HorizontalPodAutoscalerMut::of(&mut self.autoscaler)
            .status()
            .current_metrics()
            .set(statuses);
        let largest = largest.filter(|(size, _)| failures.is_empty() || *size >= workload.replicas);
        self.warnings.extend(failures.iter().cloned());
        if let Some((_, metric)) = &largest {
            self.set(
                SCALING_ACTIVE,
                true,
                "ValidMetricFound",
                &format!("the size follows from {metric}"),
            );
        } else if let Some((reason, why)) = failures.first() {
            self.set(
                SCALING_ACTIVE,
                false,
                reason,
                &format!("cannot compute a size: {why}"),
            );
            let message = format!(
                "{} of {} metrics are unknown; the first: {why}",
                failures.len(),
                specs.len()
            );
            self.warnings
                .push(("FailedComputeMetricsReplicas".into(), message));
        }
        largest
    }
}
