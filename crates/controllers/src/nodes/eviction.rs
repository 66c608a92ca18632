//! A pod leaves a node with a NoExecute taint, at once or when its toleration runs out.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use parking_lot::Mutex;
use skeg_client::resources::{NODES, PODS};
use skeg_client::{Change, Client, DeleteOptions, Informer, Key, Result, unless_gone};
use skeg_kinds::conditions;
use skeg_kinds::taints::tolerates;
use skeg_object::{Str, Value};
use skeg_runtime::{Action, Controller, EventRecorder};
use skeg_schema::api::core::v1::{Node, Pod, Taint};
use tokio::time::Instant;

use crate::Context;

const REASON: &str = "DeletionByTaintManager";
/// Keeps a deadline within what the clock can count.
const LONGEST_TOLERATION: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

struct Evictor {
    client: Client,
    recorder: EventRecorder,
    nodes: Informer,
    pods: Informer,
    tainted: Mutex<HashSet<Str>>,
    /// When each pod's toleration runs out, with its uid.
    deadlines: Mutex<HashMap<Key, (Str, Instant)>>,
}

pub(crate) async fn run(context: Context) {
    let client = context.client.clone();
    let recorder = context.recorder(context.name);
    let nodes = context.informer(NODES);
    let pods = context.informer(PODS);
    let evictor = Evictor {
        client,
        recorder,
        nodes,
        pods,
        tainted: Mutex::default(),
        deadlines: Mutex::default(),
    };
    let controller = Controller::new("noexec_taint_pod")
        .watch_with(&evictor.nodes, |change| evictor.hear_node(change));
    let controller = controller.watch_with(&evictor.pods, |change| {
        let pod = change.entry();
        let is_terminating = change.new.is_some() && pod.is_deleted;
        Vec::from_iter(
            (!is_terminating && evictor.tainted.lock().contains(pod.node()))
                .then(|| pod.key.clone()),
        )
    });
    controller.run(|key| evictor.reconcile(key)).await;
}

fn evicting(node: &Value) -> impl Iterator<Item = Taint<'_>> {
    Node::of(node)
        .spec()
        .taints()
        .iter()
        .filter(|taint| taint.effect() == "NoExecute")
}

/// What the node's NoExecute taints mean for a pod.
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
    evicting(node)
        .map(for_taint)
        .min()
        .unwrap_or(Tolerance::Forever)
}

impl Evictor {
    fn hear_node(&self, change: &Change) -> Vec<Key> {
        let name = &change.entry().key.name;
        let is_tainted = evicting(change.new_tree()).next().is_some();
        let was_tainted = if is_tainted {
            !self.tainted.lock().insert(name.clone())
        } else {
            self.tainted.lock().remove(name)
        };
        if !(is_tainted || was_tainted)
            || change.old_tree()["spec"]["taints"] == change.new_tree()["spec"]["taints"]
        {
            return Vec::new();
        }
        self.pods
            .on_node(name)
            .iter()
            .map(|pod| pod.key.clone())
            .collect()
    }

    async fn reconcile(&self, key: Key) -> Result<Action> {
        let known = self.deadlines.lock().remove(&key);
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
                // As on upstream, the first deadline holds while taints come and go that the pod
                // also tolerates.
                let known = known.filter(|(uid, _)| *uid == entry.uid);
                let deadline =
                    known.map_or_else(|| Instant::now() + time, |(_, deadline)| deadline);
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
            .is_some_and(|found| found["reason"] == REASON);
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
