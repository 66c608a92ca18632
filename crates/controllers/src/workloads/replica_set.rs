//! The ReplicaSet controller, which keeps as many pods as a ReplicaSet asks for.
//!
//! It is also the ReplicationController's controller. The two kinds have the same fields but for
//! the form of their selector, so both are read through the ReplicaSet's view.

use std::collections::HashMap;

use skeg_client::resources::{PODS, REPLICA_SETS, REPLICATION_CONTROLLERS};
use skeg_client::{Key, Result};
use skeg_kinds::conditions::{self, Condition};
use skeg_object::{Status, Str, Value};
use skeg_release::Feature;
use skeg_runtime::{Action, Clock};
use skeg_schema::api::apps::v1::{ReplicaSet, ReplicaSetMut};
use skeg_schema::api::core::v1::ReplicationController;

use super::control::{WorkloadControl, WorkloadKind};
use super::controller_ref::controlled_by;
use super::pod_control::{BURST_REPLICAS, slow_start_batch};
use super::pod_summary::{Availability, ControlledPod, is_active};
use super::{count, length, template};
use crate::Context;
use crate::util::{is_deleted, is_namespace_terminating, metadata, write_all};

pub(super) const REPLICA_FAILURE: &str = "ReplicaFailure";

/// Why pods could not be created or deleted, for the `ReplicaFailure` condition.
struct Failure {
    reason: &'static str,
    error: Status,
}

pub(crate) async fn run(context: Context) {
    let kind = WorkloadKind {
        resource: REPLICA_SETS,
        schema: ReplicaSet::schema(),
        queue_name: "replicaset",
        component: "replicaset-controller",
    };
    run_for(&context, kind).await;
}

pub(crate) async fn run_for_replication_controllers(context: Context) {
    let kind = WorkloadKind {
        resource: REPLICATION_CONTROLLERS,
        schema: ReplicationController::schema(),
        queue_name: "replicationmanager",
        component: "replication-controller",
    };
    run_for(&context, kind).await;
}

async fn run_for(context: &Context, kind: WorkloadKind) {
    let control = WorkloadControl::new(context, kind);
    let controller = control.controller(&[&control.pods]);
    controller.run(|key| reconcile(&control, key)).await;
}

async fn reconcile(control: &WorkloadControl, key: Key) -> Result<Action> {
    let Some(set) = control.get(&key) else {
        return Ok(Action::await_change());
    };
    // A finished pod is not adopted, as that would only have it deleted along with this set.
    let active = control
        .controller_refs
        .claim(&set, PODS, &control.pods, is_active)
        .await?;
    let mut pods: Vec<_> = active.into_iter().map(ControlledPod::new).collect();
    let availability = Availability::new(ReplicaSet::of(&set).spec().min_ready_seconds().get());
    control.requeue(&set, availability.next_requeue(&pods));
    // The pods of a set that is being deleted are left to the garbage collector.
    let mut failure = None;
    if !is_deleted(&set) {
        failure = manage_replicas(control, &set, &mut pods, availability.now)
            .await
            .err();
    }
    let mut updated = with_status(&set, &pods, availability, failure.as_ref());
    let gate = Feature::DeploymentReplicaSetTerminatingReplicas;
    if control.kind.resource == REPLICA_SETS && control.release.is_enabled(gate) {
        let own = controlled_by(&control.pods, &set).into_iter();
        let terminating = count(own.filter(|pod| pod.is_deleted && !pod.has_finished()));
        ReplicaSetMut::of(&mut updated)
            .status()
            .terminating_replicas()
            .set(terminating);
    }
    control.update_status(&set, updated).await?;
    match failure {
        Some(failure) => Err(failure.error),
        None => Ok(Action::await_change()),
    }
}

/// Deletes the surplus pods, or creates the missing ones.
async fn manage_replicas(
    control: &WorkloadControl,
    set: &Value,
    pods: &mut [ControlledPod],
    now: i64,
) -> Result<(), Failure> {
    let pod_control = &control.pod_control;
    let spec = ReplicaSet::of(set).spec();
    let wanted = length(spec.replicas().get());
    if pods.len() > wanted {
        let siblings = siblings_by_node(control, set);
        pods.sort_by_cached_key(|pod| {
            let siblings_on_node = siblings.get(pod.entry.node()).copied().unwrap_or(0);
            let summary = if control.release.is_enabled(Feature::PodDeletionCost) {
                pod.summary
            } else {
                pod.summary.without_deletion_cost()
            };
            (
                summary.deletion_rank(siblings_on_node, now),
                pod.entry.uid.clone(),
            )
        });
        let surplus = &pods[..BURST_REPLICAS.min(pods.len() - wanted)];
        let deletions = surplus
            .iter()
            .map(|pod| pod_control.delete_pod(set, &pod.entry));
        if let Err(error) = write_all(deletions.collect()).await {
            return Err(Failure {
                reason: "FailedDelete",
                error,
            });
        }
    } else if pods.len() < wanted {
        let missing = (wanted - pods.len()).min(pod_control.allowed_creations(set, wanted));
        let creations =
            (0..missing).map(|_| pod_control.create_pod(set, template::pod(set, spec.template())));
        if let Err(error) = slow_start_batch(creations.collect()).await
            && !is_namespace_terminating(&error)
        {
            return Err(Failure {
                reason: "FailedCreate",
                error,
            });
        }
    }
    Ok(())
}

/// Counts, for each node, the active pods of all the sets that have the same controller as `set`.
fn siblings_by_node(control: &WorkloadControl, set: &Value) -> HashMap<Str, usize> {
    let mut counts = HashMap::new();
    let mut owners = metadata(set).owner_references().iter();
    let Some(parent) = owners.find(|owner| owner.controller().get()) else {
        return counts;
    };
    for sibling in control.owners.owned_by(parent.uid().get()) {
        for pod in controlled_by(&control.pods, &sibling.tree()) {
            if is_active(&pod) {
                *counts.entry(pod.node().into()).or_default() += 1;
            }
        }
    }
    counts
}

/// The set with the status that follows from its pods, like upstream's `calculateStatus`.
fn with_status(
    set: &Value,
    pods: &[ControlledPod],
    availability: Availability,
    failure: Option<&Failure>,
) -> Value {
    let labels = ReplicaSet::of(set).spec().template().metadata().labels();
    let fully_labeled = pods.iter().filter(|pod| {
        labels
            .strs()
            .all(|(key, value)| pod.entry.labels()[key] == value)
    });
    let ready = pods.iter().filter(|pod| pod.summary.is_ready);
    let available = pods
        .iter()
        .filter(|pod| availability.is_available(pod.summary));

    let mut new = set.clone();
    let mut view = ReplicaSetMut::of(&mut new);
    let mut status = view.status();
    status
        .observed_generation()
        .copy_from(metadata(set).generation());
    status.replicas().set(pods.len());
    status.fully_labeled_replicas().set(count(fully_labeled));
    status.ready_replicas().set(count(ready));
    status.available_replicas().set(count(available));
    match failure {
        None => status
            .conditions()
            .retain(|condition| condition.r#type() != REPLICA_FAILURE),
        // Each refusal names another pod. Writing each one would change the set, and so cause the
        // next attempt at once rather than after the backoff.
        Some(_) if conditions::holds(set, REPLICA_FAILURE) => {}
        Some(failure) => {
            let condition = Condition {
                kind: REPLICA_FAILURE,
                holds: true,
                reason: failure.reason,
                message: &failure.error.message,
            };
            condition.set(&mut new, Clock::now());
        }
    }
    new
}
