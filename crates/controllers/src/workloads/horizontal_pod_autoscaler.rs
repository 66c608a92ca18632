//! The HorizontalPodAutoscaler (HPA) controller, which scales a workload so that its metrics come
//! near their targets.
//!
//! This file reads and writes the target's `scale`. `decision` works out the new size and the HPA's
//! conditions, with `replica_calculator` for each metric and `behavior` for the limits.

mod behavior;
mod decision;
mod metrics;
mod replica_calculator;
mod simulated_metrics;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use skeg_client::resources::HORIZONTAL_POD_AUTOSCALERS;
use skeg_client::{Change, Key, Result};
use skeg_object::selector::LabelSelector;
use skeg_object::{Str, Value};
use skeg_runtime::{Action, Clock, Controller};
use skeg_schema::View;
use skeg_schema::api::autoscaling::v1::{Scale, ScaleMut};
use skeg_schema::api::autoscaling::v2::{HorizontalPodAutoscaler, HorizontalPodAutoscalerMut};

use self::behavior::ScaleHistory;
use self::decision::{ABLE_TO_SCALE, Decision, Report, Selection, SelectorError};
use self::metrics::MetricsApis;
use super::control::{WorkloadControl, WorkloadKind};
use super::scale;
use crate::Context;

/// Metrics cannot be watched, so each HPA is reconciled this often.
const SYNC_PERIOD: Duration = Duration::from_secs(15);

struct HpaController<'a> {
    context: &'a Context,
    control: WorkloadControl,
    /// Each HPA's UID, and its recent recommendations and changes.
    histories: Mutex<HashMap<Key, (Str, ScaleHistory)>>,
    /// The selector of each HPA's target, by namespace and name, to notice two that share pods.
    selectors: Mutex<HashMap<Str, HashMap<Str, LabelSelector>>>,
}

pub(crate) async fn run(context: Context) {
    let kind = WorkloadKind {
        resource: HORIZONTAL_POD_AUTOSCALERS,
        schema: HorizontalPodAutoscaler::schema(),
        queue_name: "horizontalpodautoscaler",
        component: "horizontal-pod-autoscaler",
    };
    let this = HpaController {
        context: &context,
        control: WorkloadControl::new(&context, kind),
        histories: Mutex::default(),
        selectors: Mutex::default(),
    };
    Controller::new(this.control.kind.queue_name)
        .watch_if(&this.control.owners, has_new_spec)
        .run(|key| this.reconcile(key))
        .await;
}

/// A change of status is no reason to reconcile, as the metrics have yet to show the last step.
fn has_new_spec(change: &Change) -> bool {
    let old = HorizontalPodAutoscaler::of(change.old_tree()).spec();
    let new = HorizontalPodAutoscaler::of(change.new_tree()).spec();
    !old.same(new)
}

impl HpaController<'_> {
    async fn reconcile(&self, key: Key) -> Result<Action> {
        let remembered = self.histories.lock().remove(&key);
        let Some(old) = &self.control.get(&key) else {
            let mut selectors = self.selectors.lock();
            selectors
                .entry(key.namespace)
                .or_default()
                .remove(&key.name);
            selectors.retain(|_, in_namespace| !in_namespace.is_empty());
            return Ok(Action::await_change());
        };
        let mut history = match remembered {
            Some((uid, history)) if uid == old.uid() => history,
            _ => ScaleHistory::default(),
        };
        let mut report = Report {
            autoscaler: old.clone(),
            warnings: Vec::new(),
            now: Clock::now(),
            release: self.control.release,
        };
        self.scale_target(old, &mut report, &mut history).await;
        self.histories
            .lock()
            .insert(key, (old.uid().into(), history));
        for (reason, message) in &report.warnings {
            self.control.recorder.warning(old, reason, message);
        }
        self.control.update_status(old, report.autoscaler).await?;
        Ok(Action::requeue(SYNC_PERIOD))
    }

    /// Decides on a size and scales the target to it. Whatever goes wrong ends up in `report`.
    async fn scale_target(&self, old: &Value, report: &mut Report, history: &mut ScaleHistory) {
        let target = HorizontalPodAutoscaler::of(old).spec().scale_target_ref();
        let key = Key::new(old.namespace(), target.name().get());
        let api_version = target.api_version().get();
        let (workload, mut scale) =
            match scale::get(self.context, api_version, target.kind().get(), &key).await {
                Ok(found) => found,
                Err(error) => {
                    let message = format!("cannot get the target's scale: {error}");
                    return report.fail(ABLE_TO_SCALE, "FailedGetScale", message);
                }
            };
        let view = Scale::of(&scale);
        let current = view.spec().replicas().get();
        let metrics = MetricsApis(self.context);
        let decision = report
            .decide(&metrics, view, || self.select_pods(old, view), history)
            .await;
        let Some(Decision {
            replicas: desired,
            reason,
        }) = decision
        else {
            return;
        };
        if desired != current {
            ScaleMut::of(&mut scale).spec().replicas().set(desired);
            // The workload's status changes all the time, which must not make this write conflict.
            ScaleMut::of(&mut scale)
                .metadata()
                .resource_version()
                .clear();
            let change = format!("New size: {desired}; reason: {reason}");
            if let Err(error) = workload.set(scale).await {
                report
                    .warnings
                    .push(("FailedRescale".into(), format!("{change}; error: {error}")));
                let message = format!("cannot update the target's scale: {error}");
                return report.set(ABLE_TO_SCALE, false, "FailedUpdateScale", &message);
            }
            self.control
                .recorder
                .normal(old, "SuccessfulRescale", change);
            let message = format!("the target was scaled to {desired}");
            report.set(ABLE_TO_SCALE, true, "SucceededRescale", &message);
            report.record_rescale(desired);
            HorizontalPodAutoscalerMut::of(&mut report.autoscaler)
                .status()
                .last_scale_time()
                .set(report.now);
            history.record_change(report.now.unix(), desired - current);
        }
        HorizontalPodAutoscalerMut::of(&mut report.autoscaler)
            .status()
            .desired_replicas()
            .set(desired);
    }

    /// Finds the target's pods, unless another HPA has some of them too.
    fn select_pods(&self, autoscaler: &Value, scale: Scale<'_>) -> Selection {
        let selector = match scale.status().selector().get().parse::<LabelSelector>() {
            Ok(selector) if !selector.is_empty() => selector,
            _ => return Err(SelectorError::Invalid),
        };
        let pods = self
            .control
            .pods
            .selected(autoscaler.namespace(), &selector);
        let mut selectors = self.selectors.lock();
        let in_namespace = selectors.entry(autoscaler.namespace().into()).or_default();
        in_namespace.insert(autoscaler.name().into(), selector.clone());
        let rivals = in_namespace.iter().filter(|(name, other)| {
            *name != autoscaler.name() && pods.iter().any(|pod| pod.matches(other))
        });
        if let Some(rival) = rivals.map(|(name, _)| name).min() {
            return Err(SelectorError::Ambiguous(rival.clone()));
        }
        Ok((selector, pods.iter().map(|pod| pod.tree()).collect()))
    }
}
