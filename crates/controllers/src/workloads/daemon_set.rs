//! The DaemonSet controller, which keeps one pod on each node that should run one.
//!
//! `pods` builds the pod and says which nodes should run it. `rollout` decides which pods to create
//! and delete. This file gathers the facts for that, and makes the writes.

mod pods;
mod rollout;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use skeg_client::resources::{CONTROLLER_REVISIONS, DAEMON_SETS, NODES, PODS};
use skeg_client::{Change, Entry, Informer, Key, Result};
use skeg_object::{Str, Value};
use skeg_runtime::{Action, Backoff, BackoffByKey};
use skeg_schema::View;
use skeg_schema::api::apps::v1::{DaemonSet, DaemonSetMut};
use skeg_schema::api::core::v1::Node;

use self::pods::DaemonPodTemplate;
use self::rollout::{DaemonPod, NodeState, Plan, UpdateStrategy};
use super::control::{WorkloadControl, WorkloadKind};
use super::count;
use super::history::{History, VERSION_LABEL};
use super::pod_control::{BURST_REPLICAS, slow_start_batch};
use super::pod_summary::{Availability, ControlledPod};
use crate::Context;
use crate::util::{is_deleted, metadata, write_all};

/// Keeps a node that rejects each new pod from being flooded with them.
const FAILED_PODS_BACKOFF: Backoff =
    Backoff::new(Duration::from_secs(1), Duration::from_secs(15 * 60));

struct DaemonSetController {
    control: WorkloadControl,
    revisions: Informer,
    nodes: Informer,
    failed_pods_backoff: BackoffByKey<BackoffKey>,
}

/// One DaemonSet on one node. A change to the DaemonSet's spec starts afresh.
#[derive(PartialEq, Eq, Hash)]
struct BackoffKey {
    uid: Str,
    generation: i64,
    node: Str,
}

pub(crate) async fn run(context: Context) {
    let kind = WorkloadKind {
        resource: DAEMON_SETS,
        schema: DaemonSet::schema(),
        queue_name: "daemonset",
        component: "daemonset-controller",
    };
    let this = DaemonSetController {
        control: WorkloadControl::new(&context, kind),
        revisions: context.informer(CONTROLLER_REVISIONS),
        nodes: context.informer(NODES),
        failed_pods_backoff: BackoffByKey::new(FAILED_PODS_BACKOFF),
    };
    this.control
        .controller(&[&this.control.pods, &this.revisions])
        .watch_with(&this.nodes, |change| this.on_node_change(change))
        .run(|key| this.reconcile(key))
        .await;
}

/// Whether a node was added or removed, or has other labels or taints.
fn may_change_placement(change: &Change) -> bool {
    let (Some(old), Some(new)) = (&change.old, &change.new) else {
        return true;
    };
    let taints = |node| Node::of(node).spec().taints();
    old.labels() != new.labels() || !taints(change.old_tree()).same(taints(change.new_tree()))
}

/// A DaemonSet's pods, with the bound ones first and otherwise the oldest first. Those that have
/// finished and are being deleted are left out.
fn pods_in_order(owned: &[Arc<Entry>]) -> Vec<ControlledPod> {
    let mut pods: Vec<_> = owned.iter().cloned().map(ControlledPod::new).collect();
    pods.retain(|pod| !(pod.entry.is_deleted && pod.entry.has_finished()));
    pods.sort_by_key(|pod| (pod.entry.node().is_empty(), pod.summary.created));
    pods
}

impl DaemonSetController {
    fn on_node_change(&self, change: &Change) -> Vec<Key> {
        let sets = self.control.owners.all();
        if sets.is_empty() || !may_change_placement(change) {
            return Vec::new();
        }
        sets.iter().map(|set| set.key.clone()).collect()
    }

    async fn reconcile(&self, key: Key) -> Result<Action> {
        let control = &self.control;
        let Some(set) = &control.get(&key).filter(|set| !is_deleted(set)) else {
            return Ok(Action::await_change());
        };
        let spec = DaemonSet::of(set).spec();
        let history = History::record(control, &self.revisions, set).await?;
        let owned = control
            .controller_refs
            .claim(set, PODS, &control.pods, |_| true)
            .await?;
        let pods = pods_in_order(&owned);
        let pod_template = DaemonPodTemplate::new(set, &history);
        let availability = Availability::new(spec.min_ready_seconds().get());

        let mut by_node = HashMap::<Str, Vec<DaemonPod>>::new();
        for (index, ControlledPod { entry, summary }) in pods.iter().enumerate() {
            let pod = DaemonPod {
                index,
                is_deleted: entry.is_deleted,
                has_finished: entry.has_finished(),
                is_ready: summary.is_ready,
                is_available: availability.is_available(*summary),
                is_up_to_date: history.is_up_to_date(entry) || pod_template.has_generation(entry),
            };
            by_node
                .entry(pods::target_node(entry))
                .or_default()
                .push(pod);
        }
        // An adopted pod that names no node yet is left alone until it has one.
        by_node.remove("");
        let nodes = self.nodes.all();
        let mut node_states = Vec::with_capacity(nodes.len());
        for node in &nodes {
            node_states.push(NodeState {
                fit: pod_template.fit(node),
                pods: by_node.remove(&node.key.name).unwrap_or_default(),
            });
        }
        let desired = count(node_states.iter().filter(|state| state.wants_one()));
        let Plan { create, mut delete } = UpdateStrategy::of(spec, desired).plan(&node_states);
        // What is left in the map is meant for nodes that are gone. The pod garbage collector
        // deletes the pods that are bound there, but not the pending ones.
        for pod in by_node.values().flatten() {
            if !pod.is_deleted && pods[pod.index].entry.node().is_empty() {
                delete.push(pod.index);
            }
        }

        control.requeue(set, availability.next_requeue(&pods));
        delete.retain(|&index| self.may_delete_now(set, &pods[index].entry));
        let pod_control = &control.pod_control;
        let allowed = if create.is_empty() {
            0
        } else {
            pod_control.allowed_creations(set, nodes.len())
        };
        let creations = create
            .iter()
            .take(allowed)
            .map(|&index| pod_control.create_pod(set, pod_template.pod(&nodes[index].key.name)));
        let deletions = delete
            .iter()
            .take(BURST_REPLICAS)
            .map(|&index| pod_control.delete_pod(set, &pods[index].entry));
        let (created, deleted) = tokio::join!(
            slow_start_batch(creations.collect()),
            write_all(deletions.collect())
        );
        control
            .update_status(set, with_status(set, &node_states, history.collisions))
            .await?;
        let is_in_use = |label: &str| owned.iter().any(|pod| pod.labels()[VERSION_LABEL] == label);
        history.truncate(control, set, is_in_use).await?;
        created.and(deleted)?;
        Ok(Action::await_change())
    }

    /// Holds back the replacement of a failed pod while its node is in backoff, and then requeues
    /// the set. Records an Event for a finished pod that is replaced now.
    fn may_delete_now(&self, set: &Value, pod: &Entry) -> bool {
        let message = format_args!(
            "Replacing pod {}, which has ended on node {}",
            pod.key,
            pod.node()
        );
        match pod.field("status.phase") {
            "Failed" => {
                let key = BackoffKey {
                    uid: set.uid().into(),
                    generation: metadata(set).generation().get(),
                    node: pod.node().into(),
                };
                if let Some(delay) = self.failed_pods_backoff.delay_or_attempt(key) {
                    self.control.requeue(set, Action::requeue(delay));
                    return false;
                }
                self.control
                    .recorder
                    .warning(set, "FailedDaemonPod", message);
            }
            "Succeeded" => self
                .control
                .recorder
                .normal(set, "SucceededDaemonPod", message),
            _ => {}
        }
        true
    }
}

/// The DaemonSet with its new status. As upstream, only the oldest pod on each node counts.
fn with_status(set: &Value, node_states: &[NodeState], collisions: i64) -> Value {
    let wanting = node_states.iter().filter(|state| state.wants_one());
    let oldest_pods = wanting.clone().filter_map(|state| state.pods.first());
    let desired = count(wanting);
    let available = count(oldest_pods.clone().filter(|pod| pod.is_available));
    let mut new = set.clone();
    let mut view = DaemonSetMut::of(&mut new);
    let mut status = view.status();
    status
        .observed_generation()
        .copy_from(metadata(set).generation());
    status.desired_number_scheduled().set(desired);
    status
        .current_number_scheduled()
        .set(count(oldest_pods.clone()));
    status.number_misscheduled().set(count(
        node_states
            .iter()
            .filter(|state| !state.wants_one() && !state.pods.is_empty()),
    ));
    status
        .number_ready()
        .set(count(oldest_pods.clone().filter(|pod| pod.is_ready)));
    status
        .updated_number_scheduled()
        .set(count(oldest_pods.filter(|pod| pod.is_up_to_date)));
    status.number_available().set(available);
    status.number_unavailable().set(desired - available);
    if collisions > 0 {
        status.collision_count().set(collisions);
    }
    new
}
