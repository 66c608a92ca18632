//! Pods that no kubelet will ever remove, and finished ones when there are too many.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use skeg_client::resources::{NODES, PODS};
use skeg_client::{Change, Client, DeleteOptions, Entry, Informer, Key, Result};
use skeg_kinds::conditions;
use skeg_object::{Str, value};
use skeg_runtime::{Action, Controller, WorkQueue};
use skeg_schema::api::core::v1::{Node, PodMut};
use tokio::time::Instant;

use crate::Context;

/// A node that was deleted may register again.
const QUARANTINE: Duration = Duration::from_secs(40);
const MAX_FINISHED: usize = 12_500;
/// Upstream's collector comes round this often.
const COUNTING_DELAY: Duration = Duration::from_secs(20);
const CONCURRENT_DELETES: usize = 32;

struct Collector {
    client: Client,
    nodes: Informer,
    pods: Informer,
    /// Its keys are pods, nodes (without a namespace), and the empty one for counting the finished
    /// pods.
    queue: WorkQueue,
    missing_since: Mutex<HashMap<Str, Instant>>,
    /// In a copy of a cluster, the nodes that it has had. Those never come back, and others were
    /// only not copied.
    copied_nodes: Option<Mutex<HashSet<Str>>>,
}

pub(crate) async fn run(context: Context) {
    let client = context.client.clone();
    let nodes = context.informer(NODES);
    let pods = context.informer(PODS);
    let copied_nodes = context.settings.unseen.as_ref().map(|_| Mutex::default());
    let collector = Collector {
        client,
        nodes,
        pods,
        queue: WorkQueue::default(),
        missing_since: Mutex::default(),
        copied_nodes,
    };
    let controller = Controller::with_queue("orphaned_pods_nodes", collector.queue.clone())
        .with_max_backoff(COUNTING_DELAY);
    let controller = controller.watch(&collector.nodes);
    controller
        .watch_with(&collector.pods, |change| collector.hear(change))
        .run(|key| collector.reconcile(key))
        .await;
}

impl Collector {
    fn hear(&self, change: &Change) -> Vec<Key> {
        let Some(pod) = &change.new else {
            return Vec::new();
        };
        if pod.has_finished() {
            self.queue.add_after(Key::default(), COUNTING_DELAY);
        }
        match pod.node() {
            "" if pod.is_deleted => vec![pod.key.clone()],
            "" => Vec::new(),
            node => Vec::from_iter(
                (pod.is_deleted || self.nodes.find("", node).is_none()).then(|| Key::new("", node)),
            ),
        }
    }

    async fn reconcile(&self, key: Key) -> Result<Action> {
        let mut doomed = Vec::new();
        let mut is_orphaned = false;
        if key.name.is_empty() {
            doomed.extend(self.pods.all().into_iter().filter(|pod| pod.has_finished()));
            let surplus = doomed.len().saturating_sub(MAX_FINISHED);
            if surplus > 0 {
                doomed.sort_by_cached_key(|pod| {
                    let pod = pod.tree();
                    (
                        pod["status"]["reason"] != "Evicted",
                        pod["metadata"]["creationTimestamp"].text().to_owned(),
                    )
                });
            }
            doomed.truncate(surplus);
        } else if !key.namespace.is_empty() {
            doomed.extend(
                self.pods
                    .get(&key)
                    .filter(|pod| pod.is_deleted && pod.node().is_empty()),
            );
        } else if let Some(node) = self.nodes.get(&key).map(|node| node.tree()) {
            self.missing_since.lock().remove(&key.name);
            self.copied_nodes
                .iter()
                .for_each(|nodes| _ = nodes.lock().insert(key.name.clone()));
            let is_shut_down = Node::of(&node)
                .spec()
                .taints()
                .iter()
                .any(|taint| taint.key() == "node.kubernetes.io/out-of-service");
            if is_shut_down && !conditions::holds(&node, "Ready") {
                doomed.extend(
                    self.pods
                        .on_node(&key.name)
                        .into_iter()
                        .filter(|pod| pod.is_deleted),
                );
            }
        } else if let Some(nodes) = &self.copied_nodes {
            is_orphaned = nodes.lock().contains(&key.name);
            doomed.extend(
                self.pods
                    .on_node(&key.name)
                    .into_iter()
                    .filter(|_| is_orphaned),
            );
        } else if self.pods.on_node(&key.name).is_empty() {
            // A pod that is bound to it later gets the whole quarantine.
            self.missing_since.lock().remove(&key.name);
        } else {
            let since = *self
                .missing_since
                .lock()
                .entry(key.name.clone())
                .or_insert_with(Instant::now);
            if let Some(left) = QUARANTINE.checked_sub(since.elapsed()) {
                return Ok(Action::requeue(left));
            }
            doomed = self.pods.on_node(&key.name);
            is_orphaned = true;
        }
        let removals: Vec<_> = doomed
            .iter()
            .map(|pod| self.remove(pod, is_orphaned))
            .collect();
        let outcomes: Vec<_> = stream::iter(removals)
            .buffer_unordered(CONCURRENT_DELETES)
            .collect()
            .await;
        outcomes.into_iter().collect::<Result<()>>()?;
        if is_orphaned {
            self.missing_since.lock().remove(&key.name);
        }
        Ok(Action::await_change())
    }

    /// Its owner learns first that it has failed.
    async fn remove(&self, entry: &Entry, is_orphaned: bool) -> Result<()> {
        if !entry.has_finished() {
            let mut pod = entry.tree();
            PodMut::of(&mut pod).status().phase().set("Failed");
            if is_orphaned {
                super::mark_disrupted(&mut pod, "DeletionByPodGC", "PodGC: node no longer exists");
            }
            // The version keeps this from overwriting an end that its kubelet has just reported.
            let metadata = value!({"resourceVersion": (entry.resource_version())});
            let patch = value!({"metadata": metadata, "status": (pod.remove("status"))});
            skeg_client::unless_gone(self.client.merge(PODS, &entry.key, "status", patch).await)?;
        }
        self.client
            .delete_with(
                PODS,
                entry,
                DeleteOptions {
                    grace_period_seconds: Some(0),
                    ..Default::default()
                },
            )
            .await
    }
}
