//! A Deployment's status: its counts of pods, and its `Available`, `Progressing` and
//! `ReplicaFailure` conditions.

use skeg_kinds::conditions;
use skeg_object::{Time, Value, value};
use skeg_release::{Feature, Release};
use skeg_runtime::Action;
use skeg_schema::api::apps::v1::{
    Deployment, DeploymentCondition, DeploymentMut, DeploymentStatus, ReplicaSet, ReplicaSetStatus,
};
use skeg_schema::{Int, View};

use super::sets::{Sets, replicas};
use super::sizing::Goal;
use crate::workloads::replica_set::REPLICA_FAILURE;

const PROGRESSING: &str = "Progressing";
const COMPLETE: &str = "NewReplicaSetAvailable";
const PAUSED: &str = "DeploymentPaused";
const TIMED_OUT: &str = "ProgressDeadlineExceeded";

/// Edits the status of one Deployment.
pub(super) struct Progress<'a> {
    deployment: &'a mut Value,
    now: Time,
}

impl<'a> Progress<'a> {
    pub(super) fn new(deployment: &'a mut Value, now: Time) -> Self {
        Self { deployment, now }
    }

    fn view(&self) -> Deployment<'_> {
        Deployment::of(self.deployment)
    }

    fn condition(&self, kind: &str) -> DeploymentCondition<'_> {
        DeploymentCondition::of(conditions::find(self.deployment, kind).unwrap_or(&Value::Null))
    }

    /// The `progressDeadlineSeconds`. The largest 32-bit number means that there is no deadline.
    fn deadline(&self) -> Option<i64> {
        self.view()
            .spec()
            .progress_deadline_seconds()
            .opt()
            .filter(|&seconds| seconds != i64::from(i32::MAX))
    }

    fn remove(&mut self, kind: &str) {
        DeploymentMut::of(self.deployment)
            .status()
            .conditions()
            .retain(|existing| existing.r#type() != kind);
    }

    /// Replaces a condition, unless only its message or its times would change.
    fn set(&mut self, kind: &str, status: &str, reason: &str, message: &str) {
        let existing = self.condition(kind);
        if existing.status() != status || existing.reason() != reason {
            self.renew(kind, status, reason, message);
        }
    }

    /// Replaces a condition and its `lastUpdateTime`, from which the progress deadline counts.
    fn renew(&mut self, kind: &str, status: &str, reason: &str, message: &str) {
        let existing = self.condition(kind);
        let since = existing
            .last_transition_time()
            .opt()
            .filter(|_| existing.status() == status)
            .unwrap_or(self.now);
        self.remove(kind);
        DeploymentMut::of(self.deployment)
            .status()
            .conditions()
            .push(value!({
                "type": kind, "status": status, "reason": reason, "message": message,
                "lastUpdateTime": (self.now), "lastTransitionTime": since,
            }));
    }

    /// Sets the `Progressing` condition, which only a Deployment with a progress deadline has.
    pub(super) fn set_progressing(&mut self, status: &str, reason: &str, message: &str) {
        if self.deadline().is_some() {
            self.set(PROGRESSING, status, reason, message);
        }
    }

    /// Marks a pause or a resume, so that the time in between does not count toward the deadline.
    pub(super) fn sync_paused_condition(&mut self) {
        match (
            self.view().spec().paused().get(),
            self.condition(PROGRESSING).reason().get(),
        ) {
            (_, TIMED_OUT) => {}
            (true, _) => self.set_progressing("Unknown", PAUSED, "Deployment is paused"),
            (false, PAUSED) => {
                self.set_progressing("Unknown", "DeploymentResumed", "Deployment is resumed")
            }
            (false, _) => {}
        }
    }

    /// Sums up the ReplicaSets' counts, and sets the `Available` condition.
    pub(super) fn sync_counts(&mut self, sets: &Sets, goal: Goal, release: Release) {
        let sum = |field: fn(ReplicaSetStatus<'_>) -> Int<'_>| -> i64 {
            sets.all
                .iter()
                .map(|set| field(ReplicaSet::of(set).status()).get())
                .sum()
        };
        let available = sum(|set| set.available_replicas());
        let wanted: i64 = sets.all.iter().map(replicas).sum();
        let generation = self.view().metadata().generation().get();
        let mut view = DeploymentMut::of(self.deployment);
        let mut status = view.status();
        if release.is_enabled(Feature::DeploymentReplicaSetTerminatingReplicas) {
            status
                .terminating_replicas()
                .set(sum(|set| set.terminating_replicas()));
        }
        status.observed_generation().set(generation);
        status.replicas().set(sum(|set| set.replicas()));
        status.updated_replicas().set(
            sets.latest()
                .map_or(0, |set| ReplicaSet::of(set).status().replicas().get()),
        );
        status.ready_replicas().set(sum(|set| set.ready_replicas()));
        status.available_replicas().set(available);
        status
            .unavailable_replicas()
            .set((wanted - available).max(0));
        if available >= goal.replicas - goal.unavailable {
            self.set(
                "Available",
                "True",
                "MinimumReplicasAvailable",
                "Deployment has minimum availability.",
            );
        } else {
            self.set(
                "Available",
                "False",
                "MinimumReplicasUnavailable",
                "Deployment does not have minimum availability.",
            );
        }
    }

    /// Whether all pods are updated and available, and no others are left.
    pub(super) fn is_complete(&self) -> bool {
        let status = self.view().status();
        let counts = [
            status.replicas(),
            status.updated_replicas(),
            status.available_replicas(),
        ];
        counts
            .iter()
            .all(|count| count.get() == self.view().spec().replicas().get())
    }

    /// Whether there are more new, ready or available pods than `before`, or fewer old ones.
    fn has_progressed(&self, before: DeploymentStatus<'_>) -> bool {
        let measures = |status: DeploymentStatus<'_>| {
            let updated = status.updated_replicas().get();
            let old = status.replicas().get() - updated;
            [
                updated,
                -old,
                status.ready_replicas().get(),
                status.available_replicas().get(),
            ]
        };
        measures(self.view().status())
            .into_iter()
            .zip(measures(before))
            .any(|(now, before)| now > before)
    }

    /// Copies the first `ReplicaFailure` condition among the ReplicaSets, the latest one first.
    fn sync_replica_failure(&mut self, sets: &Sets) {
        let mut sets = sets.latest().into_iter().chain(sets.old());
        let Some(failure) = sets.find_map(|set| conditions::find(set, REPLICA_FAILURE)) else {
            return self.remove(REPLICA_FAILURE);
        };
        let failure = DeploymentCondition::of(failure);
        self.set(
            REPLICA_FAILURE,
            failure.status().get(),
            failure.reason().get(),
            failure.message().get(),
        );
    }

    /// Sets the `Progressing` condition from the counts now and `before`. Returns a requeue for the
    /// moment at which the progress deadline would be exceeded.
    pub(super) fn sync_rollout_status(
        &mut self,
        before: DeploymentStatus<'_>,
        sets: &Sets,
    ) -> Action {
        self.sync_replica_failure(sets);
        let Some(deadline) = self.deadline() else {
            self.remove(PROGRESSING);
            return Action::await_change();
        };
        let subject = match sets.latest() {
            Some(set) => format!("ReplicaSet {:?}", set.name()),
            None => format!("Deployment {:?}", self.deployment.name()),
        };
        if let Some(set) = sets.latest()
            && !self.condition(PROGRESSING).is_set()
        {
            self.set_progressing(
                "True",
                "FoundNewReplicaSet",
                &format!("Found new replica set {:?}", set.name()),
            );
        }
        let status = self.view().status();
        let existing = self.condition(PROGRESSING);
        if existing.reason() == COMPLETE
            && status.replicas().get() == status.updated_replicas().get()
        {
            return Action::await_change();
        } else if self.is_complete() {
            self.set_progressing(
                "True",
                COMPLETE,
                &format!("{subject} has successfully progressed."),
            );
        } else if self.has_progressed(before) {
            self.renew(
                PROGRESSING,
                "True",
                "ReplicaSetUpdated",
                &format!("{subject} is progressing."),
            );
        }
        let progressing = self.condition(PROGRESSING);
        let has_ended = [COMPLETE, TIMED_OUT].contains(&progressing.reason().get());
        if !has_ended && let Some(last_progress) = progressing.last_update_time().opt() {
            let overdue = last_progress.plus_seconds(deadline + 1);
            if overdue > self.now {
                return Action::requeue_at(overdue);
            }
            self.set_progressing(
                "False",
                TIMED_OUT,
                &format!("{subject} has timed out progressing."),
            );
        }
        Action::await_change()
    }
}
