//! A ReplicaSet or ReplicationController has as many pods as it asks for. Only their selectors
//! differ in form.

use std::collections::HashMap;

use skeg_client::resources::{PODS, REPLICA_SETS, REPLICATION_CONTROLLERS};
use skeg_client::{Key, Result};
use skeg_kinds::conditions::{self, Condition};
use skeg_object::{Status, Str, Value};
use skeg_runtime::{Action, Clock};
use skeg_schema::api::apps::v1::{ReplicaSet, ReplicaSetMut};
use skeg_schema::api::core::v1::ReplicationController;

use super::keeper::{
    BURST, Keeper, controlled, is_deleted, is_namespace_ending, slow_start, together,
};
use super::member::{Availability, Member, is_active};
use super::{count, length, metadata, template};
use crate::Context;

pub(super) const FAILURE: &str = "ReplicaFailure";

pub(crate) async fn run_sets(context: Context) {
    run(Keeper::new(
        &context,
        "replicaset-controller",
        REPLICA_SETS,
        ReplicaSet::schema(),
    ))
    .await;
}

pub(crate) async fn run_legacy(context: Context) {
    run(Keeper::new(
        &context,
        "replication-controller",
        REPLICATION_CONTROLLERS,
        ReplicationController::schema(),
    ))
    .await;
}

async fn run(keeper: Keeper) {
    keeper
        .controller(&[&keeper.pods])
        .run(|key| reconcile(&keeper, key))
        .await;
}

async fn reconcile(keeper: &Keeper, key: Key) -> Result<Action> {
    let Some(set) = keeper.get(&key) else {
        return Ok(Action::await_change());
    };
    let spec = ReplicaSet::of(&set).spec();
    // To adopt a pod that has finished would only have it deleted along with this set.
    let active = keeper.claim(&set, (PODS, &keeper.pods), is_active).await?;
    let mut pods: Vec<_> = active.into_iter().map(Member::new).collect();
    let availability = Availability::new(spec.min_ready_seconds().get());
    keeper.wake(&set, availability.next(&pods));
    let wanted = length(spec.replicas().get());
    let mut failure = None;
    if is_deleted(&set) {
        // Its pods are the garbage collector's now.
    } else if pods.len() > wanted {
        let crowds = crowds(keeper, &set);
        pods.sort_by_cached_key(|pod| {
            let crowd = crowds.get(pod.entry.node()).copied().unwrap_or(0);
            (
                pod.standing.worth(crowd, availability.now),
                pod.entry.uid.clone(),
            )
        });
        let deletions = pods[..BURST.min(pods.len() - wanted)]
            .iter()
            .map(|pod| keeper.delete_pod(&set, &pod.entry));
        failure = together(deletions.collect())
            .await
            .err()
            .map(|error| ("FailedDelete", error));
    } else if pods.len() < wanted {
        let creations = (pods.len()..wanted)
            .map(|_| keeper.create_pod(&set, template::pod(&set, spec.template())));
        let refusal = slow_start(creations.take(keeper.allowance(&set, wanted)).collect())
            .await
            .err();
        failure = refusal
            .filter(|error| !is_namespace_ending(error))
            .map(|error| ("FailedCreate", error));
    }
    keeper
        .report(
            &set,
            with_status(&set, &pods, availability, failure.as_ref()),
        )
        .await?;
    failure.map_or(Ok(Action::await_change()), |(_, error)| Err(error))
}

/// How many pods each node has of all the sets that share this one's controller.
fn crowds(keeper: &Keeper, set: &Value) -> HashMap<Str, usize> {
    let parent = metadata(set)
        .owner_references()
        .iter()
        .find(|owner| owner.controller().get());
    let siblings = parent
        .map(|parent| keeper.owners.owned_by(parent.uid().get()))
        .unwrap_or_default();
    let mut crowds = HashMap::new();
    for pod in siblings
        .iter()
        .flat_map(|sibling| controlled(&keeper.pods, &sibling.tree()))
    {
        *crowds.entry(pod.node().into()).or_default() += usize::from(is_active(&pod));
    }
    crowds
}

fn with_status(
    set: &Value,
    pods: &[Member],
    availability: Availability,
    failure: Option<&(&str, Status)>,
) -> Value {
    let labels = ReplicaSet::of(set).spec().template().metadata().labels();
    let is_labelled = |pod: &&Member| {
        labels
            .strs()
            .all(|(key, value)| pod.entry.labels()[key] == value)
    };
    let mut new = set.clone();
    let mut view = ReplicaSetMut::of(&mut new);
    let mut status = view.status();
    status
        .observed_generation()
        .copy_from(metadata(set).generation());
    status.replicas().set(pods.len());
    status
        .fully_labeled_replicas()
        .set(count(pods.iter().filter(is_labelled)));
    status
        .ready_replicas()
        .set(count(pods.iter().filter(|pod| pod.standing.is_ready)));
    status.available_replicas().set(count(
        pods.iter().filter(|pod| availability.holds(pod.standing)),
    ));
    match failure {
        None => status
            .conditions()
            .retain(|condition| condition.r#type() != FAILURE),
        // Each refusal names another pod. Writing every one would be a change, and so cause the
        // next try at once.
        Some(_) if conditions::holds(set, FAILURE) => {}
        Some((reason, error)) => {
            Condition {
                kind: FAILURE,
                holds: true,
                reason,
                message: &error.message,
            }
            .set(&mut new, Clock::now());
        }
    }
    new
}
