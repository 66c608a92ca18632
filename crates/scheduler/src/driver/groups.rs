//! The scheduling loop's turn for a PodGroup. When one of its pods is popped, all its pending pods
//! leave the queue with it, and a [`Gang`] decides for them together.

use std::sync::Arc;

use skeg_client::Key;
use skeg_object::{Status, Value};
use tokio::time::Instant;

use super::writes::GroupOutcome;
use super::{Scheduler, Unbound, UnboundCause};
use crate::Candidate;
use crate::cluster_events::ClusterEvents;
use crate::pod_group::{Gang, GroupDecision};

impl Scheduler {
    pub(super) fn schedule_group(&mut self, popped: &Key, key: &Key) {
        let is_pending = |member: &&Key| !self.snapshot.is_placed(member);
        let pending: Vec<_> = self
            .queue
            .members_of(key)
            .filter(is_pending)
            .cloned()
            .collect();
        let staying = self
            .snapshot
            .members_of(key)
            .filter(|pod| !pod.family.is_deleted);
        let placed = staying.count();
        let group = self
            .snapshot
            .objects
            .pod_groups
            .get(&key.namespace, &key.name);
        // Without its group or with too few others, a pod waits and reports nothing.
        let Some(group) = group
            .filter(|group| placed + pending.len() >= group.min_count)
            .cloned()
        else {
            self.events |= self.snapshot.nominate(popped, None);
            let awaits = ClusterEvents::POD_GROUPS | ClusterEvents::PODS_CHANGED;
            return self.queue.add_unschedulable(popped.clone(), awaits);
        };
        // The outcome of the group's last turn may still be on its way to some pods.
        if pending
            .iter()
            .any(|member| member != popped && self.queue.is_in_flight(member))
        {
            return self.queue.retry(popped.clone());
        }
        let mut trees = Vec::new();
        for member in &pending {
            if member != popped {
                self.queue.take(member);
            }
            trees.extend(self.pending_pod(member));
        }
        let members: Vec<_> = trees.iter().map(Candidate::new).collect();
        if let Some(odd) = members
            .iter()
            .find(|member| member.pod.priority != group.priority)
        {
            let message = format!(
                "all pods in a single pod group should have the same priority as the pod group's \
                 priority, got {} and {}",
                odd.pod.priority, group.priority
            );
            return self.refuse_group(key, trees.clone(), message);
        }
        let started = Instant::now();
        let gang = Gang {
            key,
            group: &group,
            members: &members,
            placed,
            profile: self.profile,
        };
        let GroupDecision { pods, failure } = gang.decide(&mut self.snapshot, &mut self.random);
        for (member, outcome) in members.into_iter().zip(pods) {
            let tree = member.tree.clone();
            match outcome {
                Ok(placement) => self.assume_and_bind(member.pod, tree, placement, started),
                Err(mut own) => {
                    self.metrics.unschedulable.observe(started.elapsed());
                    // A pod that is left over gets another turn when the others arrive on their
                    // nodes. In that turn it may preempt.
                    own.awaits |= ClusterEvents::PODS_CHANGED.when(failure.is_none());
                    self.handle_failure(member.pod, tree, own);
                }
            }
        }
        let writer = self.writer.clone();
        let key = key.clone();
        self.writing.spawn(async move {
            let outcome = failure
                .as_deref()
                .map_or(GroupOutcome::Scheduled, GroupOutcome::Unschedulable);
            writer.report_group(&key, outcome).await;
            None
        });
    }

    /// Reports a group whose pods contradict it. They are tried again after a backoff.
    fn refuse_group(&mut self, key: &Key, pods: Vec<Value>, message: String) {
        let error = Arc::new(Status::unclassified(message));
        for pod in pods {
            let writer = self.writer.clone();
            let error = error.clone();
            self.writing.spawn(async move {
                writer.report_error(&pod, &error).await;
                Some(Unbound {
                    key: Key::of(&pod),
                    uid: pod.uid().into(),
                    cause: UnboundCause::WriteFailed,
                })
            });
        }
        let writer = self.writer.clone();
        let key = key.clone();
        self.writing.spawn(async move {
            writer
                .report_group(&key, GroupOutcome::Error(&error.message))
                .await;
            None
        });
    }
}
