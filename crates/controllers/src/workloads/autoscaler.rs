//! A HorizontalPodAutoscaler sizes a workload so that its metrics come near their targets.

mod behavior;
mod metrics;
mod proposal;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use skeg_client::resources::HORIZONTAL_POD_AUTOSCALERS;
use skeg_client::{Change, Entry, Key, Result};
use skeg_kinds::conditions::Condition;
use skeg_object::selector::LabelSelector;
use skeg_object::{Str, Time, Value, value};
use skeg_runtime::{Action, Clock, Controller};
use skeg_schema::View;
use skeg_schema::api::autoscaling::v1::{Scale, ScaleMut};
use skeg_schema::api::autoscaling::v2::{HorizontalPodAutoscaler, HorizontalPodAutoscalerMut};

use self::behavior::Memory;
use self::metrics::{Metrics, Served};
use self::proposal::Workload;
use super::keeper::Keeper;
use super::scale;
use crate::Context;

/// Metrics cannot be watched.
const PERIOD: Duration = Duration::from_secs(15);
const ABLE: &str = "AbleToScale";
const ACTIVE: &str = "ScalingActive";

struct Scaler<'a, M> {
    context: &'a Context,
    keeper: Keeper,
    metrics: M,
    /// With the uid of its autoscaler.
    memories: Mutex<HashMap<Key, (Str, Memory)>>,
    /// By namespace and name, to notice two autoscalers that share pods.
    selectors: Mutex<HashMap<Str, HashMap<Str, LabelSelector>>>,
}

/// An autoscaler whose status is being worked out, and the warnings to record for it.
struct Report {
    autoscaler: Value,
    warnings: Vec<(String, String)>,
    now: Time,
}

/// A size, and why it would be taken.
type Decision = (i64, String);

pub(crate) async fn run(context: Context) {
    let keeper = Keeper::new(
        &context,
        "horizontal-pod-autoscaler",
        HORIZONTAL_POD_AUTOSCALERS,
        HorizontalPodAutoscaler::schema(),
    );
    let (memories, selectors) = Default::default();
    let scaler = Scaler {
        context: &context,
        keeper,
        metrics: Served(&context),
        memories,
        selectors,
    };
    // A change of status is no reason to look again: the metrics have yet to show the last step.
    let hear = |change: &Change| {
        let [old, new] = [change.old_tree(), change.new_tree()]
            .map(|tree| HorizontalPodAutoscaler::of(tree).spec());
        Vec::from_iter((!old.same(new)).then(|| change.entry().key.clone()))
    };
    Controller::new("horizontalpodautoscaler")
        .watch_with(&scaler.keeper.owners, hear)
        .run(|key| scaler.reconcile(key))
        .await;
}

impl<M: Metrics> Scaler<'_, M> {
    async fn reconcile(&self, key: Key) -> Result<Action> {
        let known = self.memories.lock().remove(&key);
        let Some(old) = &self.keeper.get(&key) else {
            let mut selectors = self.selectors.lock();
            selectors
                .entry(key.namespace)
                .or_default()
                .remove(&key.name);
            selectors.retain(|_, known| !known.is_empty());
            return Ok(Action::await_change());
        };
        let mut memory = known
            .filter(|(uid, _)| uid == old.uid())
            .map(|(_, memory)| memory)
            .unwrap_or_default();
        let mut report = Report {
            autoscaler: old.clone(),
            warnings: Vec::new(),
            now: Clock::now(),
        };
        self.steer(old, &mut report, &mut memory).await;
        self.memories.lock().insert(key, (old.uid().into(), memory));
        for (reason, message) in report.warnings.iter() {
            self.keeper.recorder.warning(old, reason, message);
        }
        self.keeper
            .report(old, report.autoscaler)
            .await
            .map(|_| Action::requeue(PERIOD))
    }

    async fn steer(&self, old: &Value, report: &mut Report, memory: &mut Memory) {
        let target = HorizontalPodAutoscaler::of(old).spec().scale_target_ref();
        let key = Key::new(old.namespace(), target.name().get());
        let (workload, mut scale) = match scale::get(
            self.context,
            target.api_version().get(),
            target.kind().get(),
            &key,
        )
        .await
        {
            Ok(found) => found,
            Err(error) => {
                return report.fail(
                    ABLE,
                    "FailedGetScale",
                    format!("cannot get the target's scale: {error}"),
                );
            }
        };
        let current = Scale::of(&scale).spec().replicas().get();
        let before = scale.clone();
        let Some((desired, why)) = report
            .decide(
                &self.metrics,
                Scale::of(&before),
                || self.pods(old, Scale::of(&before)),
                memory,
            )
            .await
        else {
            return;
        };
        if desired != current {
            ScaleMut::of(&mut scale).spec().replicas().set(desired);
            // The workload's status changes all the time, and that is no conflict.
            ScaleMut::of(&mut scale)
                .metadata()
                .resource_version()
                .clear();
            let change = format!("New size: {desired}; reason: {why}");
            if let Err(error) = workload.set(scale).await {
                report
                    .warnings
                    .push(("FailedRescale".into(), format!("{change}; error: {error}")));
                return report.set(
                    ABLE,
                    false,
                    "FailedUpdateScale",
                    &format!("cannot update the target's scale: {error}"),
                );
            }
            self.keeper
                .recorder
                .normal(old, "SuccessfulRescale", change);
            report.set(
                ABLE,
                true,
                "SucceededRescale",
                &format!("the target was scaled to {desired}"),
            );
            HorizontalPodAutoscalerMut::of(&mut report.autoscaler)
                .status()
                .last_scale_time()
                .set(report.now);
            memory.note_change(report.now.unix(), desired - current);
        }
        HorizontalPodAutoscalerMut::of(&mut report.autoscaler)
            .status()
            .desired_replicas()
            .set(desired);
    }

    /// The target's selector and pods, or a reason and message.
    fn pods(&self, autoscaler: &Value, scale: Scale<'_>) -> Selection {
        let selector = scale
            .status()
            .selector()
            .get()
            .parse::<LabelSelector>()
            .ok()
            .filter(|selector| !selector.is_empty());
        let selector = selector.ok_or((
            "InvalidSelector",
            "the target's scale has no valid selector".to_owned(),
        ))?;
        let pods = self.keeper.pods.selected(autoscaler.namespace(), &selector);
        let mut selectors = self.selectors.lock();
        let known = selectors.entry(autoscaler.namespace().into()).or_default();
        known.insert(autoscaler.name().into(), selector.clone());
        let rivals = known.iter().filter(|(name, other)| {
            *name != autoscaler.name() && pods.iter().any(|pod| pod.matches(other))
        });
        match rivals.map(|(name, _)| name).min() {
            Some(rival) => Err((
                "AmbiguousSelector",
                format!("some of the pods also belong to the autoscaler {rival}"),
            )),
            None => Ok((
                selector,
                pods.iter().map(Arc::as_ref).map(Entry::tree).collect(),
            )),
        }
    }
}

type Selection = Result<(LabelSelector, Vec<Value>), (&'static str, String)>;

impl Report {
    fn set(&mut self, kind: &str, holds: bool, reason: &str, message: &str) {
        Condition {
            kind,
            holds,
            reason,
            message,
        }
        .set(&mut self.autoscaler, self.now);
    }

    fn fail(&mut self, kind: &str, reason: &str, message: String) {
        self.set(kind, false, reason, &message);
        self.warnings.push((reason.to_owned(), message));
    }

    /// `None` if the metrics allow no decision.
    async fn decide(
        &mut self,
        metrics: &impl Metrics,
        scale: Scale<'_>,
        pods: impl FnOnce() -> Selection,
        memory: &mut Memory,
    ) -> Option<Decision> {
        let old = self.autoscaler.clone();
        let spec = HorizontalPodAutoscaler::of(&old).spec();
        let current = scale.spec().replicas().get();
        self.set(
            ABLE,
            true,
            "SucceededGetScale",
            "the target's scale could be read",
        );
        memory.begin(self.now.unix(), current);
        let mut view = HorizontalPodAutoscalerMut::of(&mut self.autoscaler);
        view.status().current_replicas().set(current);
        view.status().current_metrics().clear();
        if current == 0 {
            self.set(
                ACTIVE,
                false,
                "ScalingDisabled",
                "scaling is off while the target has no replicas",
            );
            return Some((0, String::new()));
        } else if current > spec.max_replicas().get() {
            return Some((
                spec.max_replicas().get(),
                "Current number of replicas above Spec.MaxReplicas".into(),
            ));
        } else if current < spec.min_replicas().get() {
            return Some((
                spec.min_replicas().get(),
                "Current number of replicas below Spec.MinReplicas".into(),
            ));
        }
        let (selector, pods) = pods()
            .map_err(|(reason, message)| self.fail(ACTIVE, reason, message))
            .ok()?;
        let existing = scale.status().replicas().get();
        let workload = Workload {
            namespace: old.namespace(),
            selector,
            pods,
            replicas: current,
            existing,
            now: self.now,
        };
        let (wish, metric) = self.consult(metrics, &old, &workload).await?;
        let stable = memory.stabilize(spec, self.now.unix(), current, wish);
        match (stable == wish, wish >= current && spec.behavior().is_set()) {
            (true, _) => self.set(
                ABLE,
                true,
                "ReadyForNewScale",
                "the recommendation is steady",
            ),
            (false, true) => self.set(
                ABLE,
                true,
                "ScaleUpStabilized",
                "a recent, lower recommendation still holds",
            ),
            (false, false) => self.set(
                ABLE,
                true,
                "ScaleDownStabilized",
                "a recent, higher recommendation still holds",
            ),
        }
        let (desired, reason, message) = memory.limit(spec, self.now.unix(), current, stable);
        self.set("ScalingLimited", desired != stable, reason, message);
        Some((
            desired,
            if wish > current {
                format!("{metric} above target")
            } else {
                "All metrics below target".into()
            },
        ))
    }

    /// The largest size that a metric asks for, with its name. While any metric is unknown, nothing
    /// shrinks.
    async fn consult(
        &mut self,
        metrics: &impl Metrics,
        old: &Value,
        workload: &Workload<'_>,
    ) -> Option<Decision> {
        let specs = HorizontalPodAutoscaler::of(old).spec().metrics();
        let mut statuses = Vec::new();
        let mut largest = None::<Decision>;
        let mut failures = Vec::new();
        for index in 0..specs.len() {
            let spec = specs.at(index);
            match workload.propose(metrics, spec).await {
                Ok(proposal) => {
                    statuses.push(proposal.status);
                    largest = largest
                        .filter(|(size, _)| *size >= proposal.replicas)
                        .or(Some((proposal.replicas, proposal.name)));
                }
                Err(why) => {
                    statuses.push(value!({"type": ""}));
                    failures.push((format!("FailedGet{}Metric", spec.r#type().get()), why));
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
                ACTIVE,
                true,
                "ValidMetricFound",
                &format!("the size follows from {metric}"),
            );
        } else if let Some((reason, why)) = failures.first() {
            self.set(
                ACTIVE,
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
