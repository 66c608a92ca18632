//! A Deployment's status: its counts, and whether it is available and progressing.

use skeg_kinds::conditions;
use skeg_object::{Time, Value, value};
use skeg_runtime::Action;
use skeg_schema::api::apps::v1::{
    Deployment, DeploymentCondition, DeploymentMut, DeploymentStatus, ReplicaSet, ReplicaSetStatus,
};
use skeg_schema::{Int, View};

use super::sets::Sets;
use super::sizing::Goal;
use crate::workloads::replicas::FAILURE;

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
            .retain(|known| known.r#type() != kind);
    }

    /// Replaces a condition, unless only its message or time would change.
    fn set(&mut self, kind: &str, status: &str, reason: &str, message: &str) {
        let known = self.condition(kind);
        if known.status() != status || known.reason() != reason {
            self.renew(kind, status, reason, message);
        }
    }

    fn renew(&mut self, kind: &str, status: &str, reason: &str, message: &str) {
        let known = self.condition(kind);
        let since = known
            .last_transition_time()
            .opt()
            .filter(|_| known.status() == status)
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

    /// Sets the Progressing condition, which only a Deployment with a deadline has.
    pub(super) fn note(&mut self, status: &str, reason: &str, message: &str) {
        if self.deadline().is_some() {
            self.set(PROGRESSING, status, reason, message);
        }
    }

    /// Time spent paused does not count toward the deadline.
    pub(super) fn note_pause(&mut self) {
        match (
            self.view().spec().paused().get(),
            self.condition(PROGRESSING).reason().get(),
        ) {
            (_, TIMED_OUT) => {}
            (true, _) => self.note("Unknown", PAUSED, "Deployment is paused"),
            (false, PAUSED) => self.note("Unknown", "DeploymentResumed", "Deployment is resumed"),
            (false, _) => {}
        }
    }

    pub(super) fn count(&mut self, sets: &Sets, goal: Goal) {
        let sum = |field: fn(ReplicaSetStatus<'_>) -> Int<'_>| -> i64 {
            sets.all
                .iter()
                .map(|set| field(ReplicaSet::of(set).status()).get())
                .sum()
        };
        let available = sum(|it| it.available_replicas());
        let generation = self.view().metadata().generation().get();
        let mut view = DeploymentMut::of(self.deployment);
        let mut status = view.status();
        status.observed_generation().set(generation);
        status.replicas().set(sum(|it| it.replicas()));
        status.updated_replicas().set(
            sets.latest()
                .map_or(0, |set| ReplicaSet::of(set).status().replicas().get()),
        );
        status.ready_replicas().set(sum(|it| it.ready_replicas()));
        status.available_replicas().set(available);
        status
            .unavailable_replicas()
            .set((sets.all.iter().map(super::replicas).sum::<i64>() - available).max(0));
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

    fn has_advanced(&self, before: DeploymentStatus<'_>) -> bool {
        let measures = |status: DeploymentStatus<'_>| {
            let updated = status.updated_replicas().get();
            [
                updated,
                updated - status.replicas().get(),
                status.ready_replicas().get(),
                status.available_replicas().get(),
            ]
        };
        measures(self.view().status())
            .into_iter()
            .zip(measures(before))
            .any(|(now, before)| now > before)
    }

    /// Says how the rollout goes, from the counts now and `before`. Gives the time at which it
    /// would be overdue.
    pub(super) fn judge(&mut self, before: DeploymentStatus<'_>, sets: &Sets) -> Action {
        match sets
            .latest()
            .into_iter()
            .chain(sets.old())
            .find_map(|set| conditions::find(set, FAILURE))
        {
            Some(it) => self.set(
                FAILURE,
                it["status"].text(),
                it["reason"].text(),
                it["message"].text(),
            ),
            None => self.remove(FAILURE),
        }
        let Some(deadline) = self.deadline() else {
            self.remove(PROGRESSING);
            return Action::await_change();
        };
        let subject = match sets.latest() {
            Some(set) => format!("ReplicaSet {:?}", set.name()),
            None => format!("Deployment {:?}", self.deployment.name()),
        };
        if let Some(set) = sets
            .latest()
            .filter(|_| !self.condition(PROGRESSING).is_set())
        {
            self.note(
                "True",
                "FoundNewReplicaSet",
                &format!("Found new replica set {:?}", set.name()),
            );
        }
        let status = self.view().status();
        let known = self.condition(PROGRESSING);
        if known.reason() == COMPLETE && status.replicas().get() == status.updated_replicas().get()
        {
            return Action::await_change();
        } else if self.is_complete() {
            self.note(
                "True",
                COMPLETE,
                &format!("{subject} has successfully progressed."),
            );
        } else if self.has_advanced(before) {
            self.renew(
                PROGRESSING,
                "True",
                "ReplicaSetUpdated",
                &format!("{subject} is progressing."),
            );
        }
        let known = self.condition(PROGRESSING);
        let is_running = ![COMPLETE, TIMED_OUT].contains(&known.reason().get());
        match known
            .last_update_time()
            .opt()
            .filter(|_| is_running)
            .map(|since| since.plus_seconds(deadline + 1))
        {
            Some(overdue) if overdue > self.now => return Action::requeue_at(overdue),
            Some(_) => self.note(
                "False",
                TIMED_OUT,
                &format!("{subject} has timed out progressing."),
            ),
            None => {}
        }
        Action::await_change()
    }
}
