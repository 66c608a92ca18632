//! Gang scheduling: decides for the pending pods of a PodGroup together, like upstream's pod group
//! scheduling cycle. Either enough of them get a node to reach the group's `minCount`, or none does.
//!
//! Each pod is tried in turn, with the earlier ones on their nodes. That is a [`Trial`], which
//! changes the snapshot and afterwards puts it back.

mod preemption;
mod trial;

use std::collections::HashSet;
use std::sync::Arc;

use skeg_client::Key;
use skeg_kinds::devices::{Consumer, ConsumerKind};
use skeg_object::{Str, Value};
use skeg_schema::View;
use skeg_schema::api::scheduling::v1beta1 as scheduling;

use self::preemption::Preemption;
use self::trial::Trial;
use crate::cluster_events::ClusterEvents;
use crate::plugins::dynamic_resources::DeviceClaim;
use crate::{Candidate, Failure, Placement, Profile, Snapshot};

/// The fields of a PodGroup that the scheduler reads.
#[derive(Clone, PartialEq)]
pub(crate) struct PodGroup {
    /// Its name and UID, for which its claims are reserved.
    pub consumer: Consumer,
    /// The items of its `resourceClaims`.
    pub claims: Vec<Value>,
    /// How many pods must have a node at once. It is 1 under the `basic` policy.
    pub min_count: usize,
    pub priority: i64,
    may_preempt: bool,
    /// Whether its `disruptionMode` is `all`.
    pub is_disrupted_together: bool,
}

impl PodGroup {
    pub(crate) fn new(tree: &Value) -> Self {
        let spec = scheduling::PodGroup::of(tree).spec();
        let min_count = spec.scheduling_policy().gang().min_count().get();
        Self {
            consumer: Consumer::new(ConsumerKind::PodGroup, tree),
            claims: spec.resource_claims().as_slice().to_vec(),
            min_count: usize::try_from(min_count).unwrap_or(0).max(1),
            priority: spec.priority().get(),
            may_preempt: spec.preemption_policy() != "Never",
            is_disrupted_together: spec.disruption_mode().all().is_set(),
        }
    }
}

/// What becomes of a group's pending pods.
pub(crate) struct GroupDecision {
    /// One for each pod, in their order.
    pub pods: Vec<Result<Arc<Placement>, Failure>>,
    /// Why the group stays pending, if it does.
    pub failure: Option<String>,
}

/// A group with its pending pods.
pub(crate) struct Gang<'a> {
    pub key: &'a Key,
    pub group: &'a PodGroup,
    pub members: &'a [Candidate<'a>],
    /// How many of the group's other pods have a node already.
    pub placed: usize,
    pub profile: Profile,
}

impl Gang<'_> {
    /// Finds a node for as many members as fit. If those are too few, it looks for pods to preempt.
    /// The snapshot ends as it began.
    pub(crate) fn decide(
        &self,
        snapshot: &mut Snapshot,
        random: &mut fastrand::Rng,
    ) -> GroupDecision {
        let mut decision = self.place_or_preempt(snapshot, random);
        self.keep_claims_in_use(snapshot, &mut decision);
        decision
    }

    /// A member that does not fit may ask for a claim to be deallocated. As on upstream, a claim of
    /// the group stays while any member has a node. So does a claim that a member is about to use.
    fn keep_claims_in_use(&self, snapshot: &Snapshot, decision: &mut GroupDecision) {
        let is_active =
            decision.failure.is_none() || snapshot.members_of(self.key).next().is_some();
        let placements = decision.pods.iter().flatten();
        let being_reserved: HashSet<Key> = placements
            .flat_map(|placement| &placement.devices)
            .map(|reservation| reservation.claim.key.clone())
            .collect();
        let is_in_use = |claim: &mut Box<DeviceClaim>| {
            being_reserved.contains(&claim.key)
                || (is_active && claim.users.contains(&self.group.consumer.uid))
        };
        for outcome in &mut decision.pods {
            if let Err(failure) = outcome
                && failure.release.take_if(is_in_use).is_some()
            {
                // The claim itself does not change when the last of those members goes.
                failure.awaits |= ClusterEvents::PODS_CHANGED;
            }
        }
    }

    fn place_or_preempt(
        &self,
        snapshot: &mut Snapshot,
        random: &mut fastrand::Rng,
    ) -> GroupDecision {
        let pods = Trial::new(snapshot).place_all(self, random);
        let Err(shortfall) = self.check_min_count(&pods) else {
            return GroupDecision {
                pods,
                failure: None,
            };
        };
        let (why, nominations, victims) = match self.preempt(snapshot, random) {
            Preemption::Unneeded(pods) => {
                return GroupDecision {
                    pods,
                    failure: None,
                };
            }
            Preemption::Pending {
                message,
                nominations,
                victims,
            } => (message, nominations, victims),
        };
        let message = format!("{shortfall}, pod group preemption: {why}");
        let fail = |(outcome, nominated): (Result<_, Failure>, Option<Str>)| {
            let own = outcome.err().unwrap_or_else(|| Failure {
                message: format!("pod group is unschedulable, {message}"),
                awaits: ClusterEvents::NODES,
                ..Failure::default()
            });
            Err(Failure {
                nominated,
                awaits: own.awaits | ClusterEvents::POD_GROUPS,
                ..own
            })
        };
        let mut pods: Vec<_> = pods.into_iter().zip(nominations).map(fail).collect();
        // The first pod's writes remove the victims. If those fail, the whole group is tried again.
        if let Some(Err(first)) = pods.first_mut() {
            first.victims = victims;
            first.preempting_group = Some(self.group.consumer.uid.clone());
        }
        GroupDecision {
            pods,
            failure: Some(message),
        }
    }

    /// Fails unless these outcomes give the group one more pod, and `minCount` in all.
    fn check_min_count(&self, pods: &[Result<Arc<Placement>, Failure>]) -> Result<(), Shortfall> {
        let fitting = pods.iter().filter(|outcome| outcome.is_ok()).count();
        if fitting > 0 && self.placed + fitting >= self.group.min_count {
            return Ok(());
        }
        Err(Shortfall {
            min_count: self.group.min_count,
            scheduled: self.placed + fitting,
        })
    }
}

/// Too few of a group's pods fit.
#[derive(Debug, thiserror::Error)]
#[error("minCount ({min_count}) cannot be satisfied: {scheduled} scheduled, 0 remaining")]
struct Shortfall {
    min_count: usize,
    scheduled: usize,
}
