//! The taint eviction controller, which deletes the pods on a node with a `NoExecute` taint: at
//! once, or when their `tolerationSeconds` have run out.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use parking_lot::Mutex;
use skeg_client::resources::{NODES, PODS};
use skeg_client::{Change, Client, DeleteOptions, Informer, Key, Result, unless_gone};
use skeg_kinds::conditions;
use skeg_kinds::taints::tolerates;
use skeg_object::{Str, Value};
use skeg_runtime::{Action, Controller, EventRecorder};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Node, Pod, PodCondition, Taint};
use tokio::time::Instant;

use crate::Context;

const REASON: &str = "DeletionByTaintManager";
/// Keeps a deadline within what the clock can count.
const LONGEST_TOLERATION: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

struct TaintEvictionController {
    client: Client,
    recorder: EventRecorder,
    nodes: Informer,
    pods: Informer,
    /// The names of the nodes that have a `NoExecute` taint.
    tainted: Mutex<HashSet<Str>>,
    /// Each pod's UID, and the time at which its toleration runs out.
    deadlines: Mutex<HashMap<Key, (Str, Instant)>>,
}

pub(crate) async fn run(context: Context) {
    let this = TaintEvictionController {
        client: context.client.clone(),
        recorder: context.recorder(context.name),
        nodes: context.informer(NODES),
        pods: context.informer(PODS),
        tainted: Mutex::default(),
        deadlines: Mutex::default(),
    };
    Controller::new("noexec_taint_pod")
        .watch_with(&this.nodes, |change| this.on_node_change(change))
        .watch_if(&this.pods, |change| {
            let pod = change.entry();
            let is_terminating = !change.is_removal() && pod.is_deleted;
            !is_terminating && this.tainted.lock().contains(pod.node())
        })
        .run(|key| this.reconcile(key))
        .await;
}

fn no_execute_taints(node: &Value) -> impl Iterator<Item = Taint<'_>> {
    let taints = Node::of(node).spec().taints().iter();
    taints.filter(|taint| taint.effect() == "NoExecute")
}

/// How long a pod may stay on a node. Of several taints, the least tolerated one decides.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Tolerance {
    Untolerated,
    For(Duration),
    Forever,
}

fn tolerance(pod: &Value, node: &Value) -> Tolerance {
    let for_taint = |taint| {
        let mut tolerations = Pod::of(pod).spec().tolerations().iter();
        let Some(toleration) = tolerations.find(|&toleration| tolerates(toleration, taint)) else {
            return Tolerance::Untolerated;
        };
        match toleration.toleration_seconds().opt() {
            Some(seconds) => Tolerance::For(
                Duration::from_secs(seconds.try_into().unwrap_or(0)).min(LONGEST_TOLERATION),
            ),
            None => Tolerance::Forever,
        }
    };
    no_execute_taints(node)
        .map(for_taint)
        .min()
        .unwrap_or(Tolerance::Forever)
}

impl TaintEvictionController {
    /// Enqueues the pods of a node whose taints have changed, if it has or had a `NoExecute` one.
    fn on_node_change(&self, change: &Change) -> Vec<Key> {
        let name = &change.entry().key.name;
        let is_tainted = no_execute_taints(change.new_tree()).next().is_some();
        let was_tainted = if is_tainted {
            !self.tainted.lock().insert(name.clone())
        } else {
            self.tainted.lock().remove(name)
        };
        let taints = |node| Node::of(node).spec().taints().value();
        if !(is_tainted || was_tainted) || taints(change.old_tree()) == taints(change.new_tree()) {
            return Vec::new();
        }
        self.pods
            .on_node(name)
            .iter()
            .map(|pod| pod.key.clone())
            .collect()
    }

    async fn reconcile(&self, key: Key) -> Result<Action> {
        let remembered = self.deadlines.lock().remove(&key);
        let Some(entry) = self.pods.get(&key) else {
            return Ok(Action::await_change());
        };
        let mut pod = entry.tree();
        let node = self
            .nodes
            .find("", entry.node())
            .map(|node| node.tree())
            .unwrap_or_default();
        match tolerance(&pod, &node) {
            Tolerance::Forever => return Ok(Action::await_change()),
            Tolerance::Untolerated => {}
            Tolerance::For(time) => {
                // As upstream, the first deadline holds while other taints come and go that the pod
                // also tolerates.
                let deadline = match remembered {
                    Some((uid, deadline)) if uid == entry.uid => deadline,
                    _ => Instant::now() + time,
                };
                self.deadlines
                    .lock()
                    .insert(key.clone(), (entry.uid.clone(), deadline));
                if deadline > Instant::now() {
                    return Ok(Action::requeue(deadline - Instant::now()));
                }
            }
        }
        // A pod that is terminating already is marked too, as its Job's failure policy may ask why
        // it ended.
        let is_marked = conditions::find(&pod, "DisruptionTarget")
            .is_some_and(|condition| PodCondition::of(condition).reason() == REASON);
        if !(entry.is_deleted && is_marked) {
            self.recorder.normal(
                &pod,
                "TaintManagerEviction",
                format_args!("Marking for deletion Pod {key}"),
            );
            super::mark_disrupted(
                &mut pod,
                REASON,
                "Taint manager: deleting due to NoExecute taint",
            );
            unless_gone(self.client.update_status(PODS, pod).await)?;
            self.client
                .delete_with(PODS, &entry, DeleteOptions::default())
                .await?;
        }
        self.deadlines.lock().remove(&key);
        Ok(Action::await_change())
    }
}
