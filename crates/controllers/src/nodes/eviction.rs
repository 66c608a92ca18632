//! A pod leaves a node with a NoExecute taint, at once or when its toleration runs out.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use parking_lot::Mutex;
use skeg_client::resources::{NODES, PODS};
use skeg_client::{Change, Client, Controller, Informer, Key, Next, Recorder, Result};
use skeg_kinds::taints::tolerates;
use skeg_object::{Str, Value};
use skeg_schema::api::core::v1::{Node, Pod, Taint};
use tokio::time::Instant;

use crate::Context;

struct Evictor {
    client: Client,
    recorder: Recorder,
    nodes: Informer,
    pods: Informer,
    tainted: Mutex<HashSet<Str>>,
    /// Since when each pod has been on borrowed time, with its uid.
    tolerating: Mutex<HashMap<Key, (Str, Instant)>>,
}

pub(crate) async fn run(context: Context) {
    let (client, recorder) = (context.client.clone(), context.recorder(context.name));
    let (nodes, pods) = (context.informer(NODES), context.informer(PODS));
    let evictor = Evictor { client, recorder, nodes, pods, tainted: Mutex::default(), tolerating: Mutex::default() };
    let controller = Controller::new(context.name).watch_with(&evictor.nodes, |change| evictor.hear_node(change));
    let controller = controller.watch_with(&evictor.pods, |change| {
        Vec::from_iter(evictor.tainted.lock().contains(change.entry().node()).then(|| change.entry().key.clone()))
    });
    controller.run(|key| evictor.reconcile(key)).await;
}

fn evicting(node: &Value) -> impl Iterator<Item = Taint<'_>> {
    Node::of(node).spec().taints().iter().filter(|taint| taint.effect() == "NoExecute")
}

/// How long a pod may stay, if not for ever.
fn allowance(pod: &Value, node: &Value) -> Option<Duration> {
    let for_taint =
        |taint| match Pod::of(pod).spec().tolerations().iter().find(|&toleration| tolerates(toleration, taint)) {
            Some(toleration) => toleration.toleration_seconds().opt(),
            None => Some(0),
        };
    evicting(node).filter_map(for_taint).min().map(|seconds| Duration::from_secs(seconds.try_into().unwrap_or(0)))
}

impl Evictor {
    fn hear_node(&self, change: &Change) -> Vec<Key> {
        let name = &change.entry().key.name;
        let is_tainted = evicting(change.new_tree()).next().is_some();
        let was_tainted =
            if is_tainted { !self.tainted.lock().insert(name.clone()) } else { self.tainted.lock().remove(name) };
        if !(is_tainted || was_tainted) || change.old_tree()["spec"]["taints"] == change.new_tree()["spec"]["taints"] {
            return Vec::new();
        }
        self.pods.on_node(name).iter().map(|pod| pod.key.clone()).collect()
    }

    async fn reconcile(&self, key: Key) -> Result<Next> {
        let since = self.tolerating.lock().remove(&key);
        let Some(entry) = self.pods.get(&key).filter(|pod| !pod.is_deleted) else { return Ok(Next::Never) };
        let (mut pod, node) =
            (entry.tree(), self.nodes.find("", entry.node()).map(|node| node.tree()).unwrap_or_default());
        let Some(allowance) = allowance(&pod, &node) else { return Ok(Next::Never) };
        let since = since.filter(|(uid, _)| *uid == entry.uid).map_or_else(Instant::now, |(_, since)| since);
        self.tolerating.lock().insert(key.clone(), (entry.uid.clone(), since));
        if let Some(left) = allowance.checked_sub(since.elapsed()) {
            return Ok(Next::After(left));
        }
        self.recorder.normal(&pod, "TaintManagerEviction", format_args!("Marking for deletion Pod {key}"));
        super::mark_disrupted(&mut pod, "DeletionByTaintManager", "Taint manager: deleting due to NoExecute taint");
        self.client.update_status(PODS, pod).await?;
        self.client.delete(PODS, &entry).await.map(|()| Next::Never)
    }
}
