//! The pod garbage collector (PodGC). It force-deletes the pods that no kubelet will ever remove,
//! and the oldest finished pods when there are too many.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use skeg_client::resources::{NODES, PODS};
use skeg_client::{Change, Client, DeleteOptions, Entry, Informer, Key, Result, unless_gone};
use skeg_kinds::conditions;
use skeg_object::{Str, Value, value};
use skeg_runtime::{Action, Controller, WorkQueue};
use skeg_schema::api::core::v1::{Node, Pod, PodMut};
use tokio::time::Instant;

use crate::Context;

/// How long the pods of a deleted node are kept, as the node may register again.
const QUARANTINE: Duration = Duration::from_secs(40);
/// Upstream's default `--terminated-pod-gc-threshold`.
const MAX_FINISHED: usize = 12_500;
/// Upstream's collector runs this often.
const CHECK_PERIOD: Duration = Duration::from_secs(20);
const CONCURRENT_DELETES: usize = 32;

/// The key of the work queue: what to check for garbage.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Check {
    /// The number of finished pods in the cluster.
    FinishedPods,
    /// The pods on the node of this name, which may not exist.
    Node(Str),
    /// A terminating pod that was never bound.
    UnscheduledPod(Key),
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FinishedPods => f.write_str("finished pods"),
            Self::Node(name) => f.write_str(name),
            Self::UnscheduledPod(key) => key.fmt(f),
        }
    }
}

/// Whether the node of the pods to delete still exists.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    NodeIsGone,
    Other,
}

struct PodGarbageCollector {
    client: Client,
    nodes: Informer,
    pods: Informer,
    queue: WorkQueue<Check>,
    /// When each missing node that has pods was first missed.
    missing_since: Mutex<HashMap<Str, Instant>>,
    /// In a copy of a cluster, the nodes that the copy has had. Those never come back once they are
    /// deleted, and any other node was only not copied.
    copied_nodes: Option<Mutex<HashSet<Str>>>,
}

pub(crate) async fn run(context: Context) {
    let this = PodGarbageCollector {
        client: context.client.clone(),
        nodes: context.informer(NODES),
        pods: context.informer(PODS),
        queue: WorkQueue::default(),
        missing_since: Mutex::default(),
        copied_nodes: context.is_copy().then(Mutex::default),
    };
    Controller::with_queue("orphaned_pods_nodes", this.queue.clone())
        .with_max_backoff(CHECK_PERIOD)
        .watch_with(&this.nodes, |change| {
            vec![Check::Node(change.entry().key.name.clone())]
        })
        .watch_with(&this.pods, |change| {
            Vec::from_iter(this.on_pod_change(change))
        })
        .run(|check| this.reconcile(check))
        .await;
}

fn is_out_of_service(node: &Value) -> bool {
    let mut taints = Node::of(node).spec().taints().iter();
    taints.any(|taint| taint.key() == "node.kubernetes.io/out-of-service")
        && !conditions::holds(node, "Ready")
}

impl PodGarbageCollector {
    fn on_pod_change(&self, change: &Change) -> Option<Check> {
        let pod = change.new.as_ref()?;
        if pod.has_finished() {
            self.queue.add_after(Check::FinishedPods, CHECK_PERIOD);
        }
        if pod.node().is_empty() {
            return pod
                .is_deleted
                .then(|| Check::UnscheduledPod(pod.key.clone()));
        }
        let may_be_garbage = pod.is_deleted || self.nodes.find("", pod.node()).is_none();
        may_be_garbage.then(|| Check::Node(pod.node().into()))
    }

    async fn reconcile(&self, check: Check) -> Result<Action> {
        match check {
            Check::FinishedPods => {
                self.delete_all(&self.surplus_finished_pods(), Cause::Other)
                    .await?
            }
            Check::UnscheduledPod(key) => {
                if let Some(pod) = self.pods.get(&key)
                    && pod.is_deleted
                    && pod.node().is_empty()
                {
                    self.delete(&pod, Cause::Other).await?;
                }
            }
            Check::Node(name) => match self.nodes.find("", &name) {
                Some(node) => self.check_existing_node(&name, &node.tree()).await?,
                None => return self.check_missing_node(&name).await,
            },
        }
        Ok(Action::await_change())
    }

    /// The finished pods beyond the threshold: evicted ones first, and then the oldest.
    fn surplus_finished_pods(&self) -> Vec<Arc<Entry>> {
        let mut finished = self.pods.all();
        finished.retain(|pod| pod.has_finished());
        let surplus = finished.len().saturating_sub(MAX_FINISHED);
        if surplus > 0 {
            finished.sort_by_cached_key(|entry| {
                let tree = entry.tree();
                let pod = Pod::of(&tree);
                (
                    pod.status().reason() != "Evicted",
                    pod.metadata().creation_timestamp().opt(),
                )
            });
        }
        finished.truncate(surplus);
        finished
    }

    /// Deletes the terminating pods of a node that an administrator has declared to be shut down.
    async fn check_existing_node(&self, name: &Str, node: &Value) -> Result<()> {
        self.missing_since.lock().remove(name);
        if let Some(copied_nodes) = &self.copied_nodes {
            copied_nodes.lock().insert(name.clone());
        }
        if !is_out_of_service(node) {
            return Ok(());
        }
        let mut terminating = self.pods.on_node(name);
        terminating.retain(|pod| pod.is_deleted);
        self.delete_all(&terminating, Cause::Other).await
    }

    /// Deletes the orphaned pods of a node that does not exist, after the quarantine.
    async fn check_missing_node(&self, name: &Str) -> Result<Action> {
        let pods = self.pods.on_node(name);
        if let Some(copied_nodes) = &self.copied_nodes {
            if !copied_nodes.lock().contains(name) {
                return Ok(Action::await_change());
            }
        } else if !pods.is_empty() {
            let since = *self
                .missing_since
                .lock()
                .entry(name.clone())
                .or_insert_with(Instant::now);
            if let Some(left) = QUARANTINE.checked_sub(since.elapsed()) {
                return Ok(Action::requeue(left));
            }
        }
        self.delete_all(&pods, Cause::NodeIsGone).await?;
        // A pod that is bound to this node later gets a whole quarantine of its own.
        self.missing_since.lock().remove(name);
        Ok(Action::await_change())
    }

    async fn delete_all(&self, pods: &[Arc<Entry>], cause: Cause) -> Result<()> {
        let deletions: Vec<_> = pods.iter().map(|pod| self.delete(pod, cause)).collect();
        let outcomes: Vec<_> = stream::iter(deletions)
            .buffer_unordered(CONCURRENT_DELETES)
            .collect()
            .await;
        outcomes.into_iter().collect()
    }

    /// Force-deletes a pod. One that has not finished is first marked as failed, for its owner to
    /// see.
    async fn delete(&self, entry: &Entry, cause: Cause) -> Result<()> {
        if !entry.has_finished() {
            let mut pod = entry.tree();
            PodMut::of(&mut pod).status().phase().set("Failed");
            if cause == Cause::NodeIsGone {
                super::mark_disrupted(&mut pod, "DeletionByPodGC", "PodGC: node no longer exists");
            }
            // The resourceVersion keeps this from overwriting an end that the kubelet has just
            // reported.
            let metadata = value!({"resourceVersion": (entry.resource_version())});
            let patch = value!({"metadata": metadata, "status": (pod.remove("status"))});
            unless_gone(self.client.merge(PODS, &entry.key, "status", patch).await)?;
        }
        let options = DeleteOptions {
            grace_period_seconds: Some(0),
            ..DeleteOptions::default()
        };
        self.client.delete_with(PODS, entry, options).await
    }
}
