//! The requests for a pod or a PodGroup that does not fit: upstream's failure handler, which says
//! why, and the preemption of its victims.

use futures_util::future::{try_join, try_join_all};
use skeg_client::resources::{POD_GROUPS, PODS, RESOURCE_CLAIMS};
use skeg_client::{DeleteOptions, Key, Operation, Result, unless_gone};
use skeg_kinds::conditions::{self, Condition};
use skeg_kinds::devices::CLAIM_FINALIZER;
use skeg_object::{Status, Value, value};
use skeg_runtime::Clock;
use skeg_schema::api::core::v1::{Pod, PodMut};

use super::{Writer, is_conflict};
use crate::Failure;
use crate::plugins::dynamic_resources::DeviceClaim;
use crate::snapshot::pod::PREEMPTED;

/// This condition of a PodGroup stays true once the group has had its `minCount`.
const INITIALLY_SCHEDULED: &str = "PodGroupInitiallyScheduled";

/// How a PodGroup's turn has ended, with the message if it has failed.
#[derive(Clone, Copy)]
pub(crate) enum GroupOutcome<'a> {
    Scheduled,
    Unschedulable(&'a str),
    Error(&'a str),
}

/// For whom a victim makes room, in the words of its condition and its Event.
#[derive(Clone, Copy)]
struct Preemptor<'a> {
    /// `pod` or `podgroup`.
    kind: &'static str,
    uid: &'a str,
    node: &'a str,
}

impl Writer {
    /// Writes the condition of a PodGroup. Its pods do not depend on that, so a failure is only
    /// logged.
    pub(crate) async fn report_group(&self, key: &Key, outcome: GroupOutcome<'_>) {
        let (reason, message) = match outcome {
            GroupOutcome::Scheduled => ("Scheduled", ""),
            GroupOutcome::Unschedulable(message) => ("Unschedulable", message),
            GroupOutcome::Error(message) => ("SchedulerError", message),
        };
        let condition = Condition {
            kind: INITIALLY_SCHEDULED,
            holds: matches!(outcome, GroupOutcome::Scheduled),
            reason,
            message,
        };
        let write = async || -> Result<()> {
            let old = self.get(POD_GROUPS, key).await?;
            let mut new = old.clone();
            condition.set(&mut new, Clock::now());
            if new != old && !conditions::holds(&old, INITIALLY_SCHEDULED) {
                self.client.update_status(POD_GROUPS, new).await?;
            }
            Ok(())
        };
        loop {
            match write().await {
                Err(error) if is_conflict(&error) => {}
                Err(error) => {
                    break tracing::debug!(error = ?error.message, "cannot report on a PodGroup");
                }
                Ok(()) => break,
            }
        }
    }

    /// Marks a pod as unschedulable, and then removes its victims and frees a misplaced claim.
    pub(crate) async fn report_and_preempt(&self, pod: &Value, failure: &Failure) -> Result<()> {
        let node = failure.nominated.as_deref();
        // The nomination is written first. After a crash, it keeps the pod from choosing other
        // victims.
        self.report(pod, "Unschedulable", &failure.message, node)
            .await?;
        let preemptor = match &failure.preempting_group {
            Some(uid) => Preemptor {
                kind: "podgroup",
                uid,
                node: "cluster",
            },
            None => Preemptor {
                kind: "pod",
                uid: pod.uid(),
                node: node.unwrap_or_default(),
            },
        };
        let preemptions = failure
            .victims
            .iter()
            .map(|(key, uid)| self.preempt(key, uid, preemptor));
        let deallocations = failure.release.iter().map(|claim| self.deallocate(claim));
        try_join(try_join_all(preemptions), try_join_all(deallocations)).await?;
        Ok(())
    }

    /// Says on a pod that binding it has failed. A conflict is only a lost race, and is not
    /// reported.
    pub(crate) async fn report_error(&self, pod: &Value, error: &Status) {
        if is_conflict(error) {
            return;
        }
        // The pod is tried again in any case.
        if let Err(error) = self
            .report(pod, "SchedulerError", &error.message, None)
            .await
        {
            tracing::debug!(error = ?error.message, "cannot report a failed binding");
        }
    }

    /// Writes a pod's `PodScheduled` condition and nominated node, unless they are current. Fails
    /// with a conflict if the pod has changed, as it may have a node by now.
    async fn report(
        &self,
        pod: &Value,
        reason: &str,
        message: &str,
        nominated: Option<&str>,
    ) -> Result<()> {
        let mut changed = pod.clone();
        let not_scheduled = Condition {
            kind: "PodScheduled",
            holds: false,
            reason,
            message,
        };
        let new = not_scheduled.set_observing(&mut changed, Clock::now());
        let old = conditions::find(pod, "PodScheduled").unwrap_or(&Value::Null);
        let has_changed = new.entries().any(|(field, value)| old[field] != *value);
        if has_changed || Pod::of(pod).status().nominated_node_name().opt() != nominated {
            PodMut::of(&mut changed)
                .status()
                .nominated_node_name()
                .set_raw(nominated.map(Value::from));
            self.client.update_status(PODS, changed).await?;
        }
        if has_changed {
            self.recorder.warning(pod, "FailedScheduling", message);
        }
        Ok(())
    }

    /// Gives a victim the `DisruptionTarget` condition, and deletes it.
    async fn preempt(&self, key: &Key, uid: &str, preemptor: Preemptor<'_>) -> Result<()> {
        let victim = unless_gone(self.get(PODS, key).await)?;
        let Some(mut victim) = victim.filter(|victim| victim.uid() == uid) else {
            return Ok(());
        };
        let Preemptor { kind, node, .. } = preemptor;
        let disruption_target = Condition {
            kind: "DisruptionTarget",
            holds: true,
            reason: PREEMPTED,
            message: &format!(
                "default-scheduler: preempting to accommodate a higher priority {kind}"
            ),
        };
        let condition = disruption_target.set_observing(&mut victim, Clock::now());
        let conditions = Pod::of(&victim).status().conditions().iter();
        let order: Value = conditions
            .map(|it| value!({"type": (it.r#type().get())}))
            .collect();
        let status = value!({"$setElementOrder/conditions": order, "conditions": [condition]});
        let patch = value!({"metadata": {"uid": uid}, "status": status});
        unless_gone(self.client.patch(PODS, key, "status", patch).await)?;
        let delete = Operation::Delete(DeleteOptions {
            uid: Some(uid.to_owned()),
            ..DeleteOptions::default()
        });
        unless_gone(self.client.send(PODS, key, "", delete).await)?;
        self.recorder.normal(
            &victim,
            "Preempted",
            format_args!("Preempted by {kind} {} on node {node}", preemptor.uid),
        );
        Ok(())
    }

    /// Frees a claim's devices. One that the scheduler made for extended resources is deleted.
    async fn deallocate(&self, claim: &DeviceClaim) -> Result<()> {
        if claim.is_for_extended_resources {
            let finalizers = "$deleteFromPrimitiveList/finalizers";
            let patch = value!({"metadata": {"uid": (&claim.uid), finalizers: [CLAIM_FINALIZER]}});
            unless_gone(
                self.client
                    .patch(RESOURCE_CLAIMS, &claim.key, "", patch)
                    .await,
            )?;
            let delete = Operation::Delete(DeleteOptions {
                uid: Some(claim.uid.to_string()),
                ..DeleteOptions::default()
            });
            unless_gone(
                self.client
                    .submit(RESOURCE_CLAIMS, &claim.key, "", delete)
                    .await,
            )?;
            return Ok(());
        }
        let status = value!({"allocation": null, "reservedFor": null, "devices": null});
        let patch = value!({"metadata": {"resourceVersion": (&claim.version)}, "status": status});
        self.client
            .merge(RESOURCE_CLAIMS, &claim.key, "status", patch)
            .await?;
        Ok(())
    }
}
