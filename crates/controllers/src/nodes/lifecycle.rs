//! A node that falls silent is marked unknown, and a node's conditions become taints.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use skeg_client::resources::{LEASES, NODES, PODS};
use skeg_client::{Change, Client, Informer, Key, Result, unless_gone};
use skeg_kinds::conditions::{self, Condition};
use skeg_kinds::taints::{NOT_READY, UNREACHABLE, UNSCHEDULABLE};
use skeg_object::{Str, Value, value};
use skeg_runtime::{Action, Clock, Controller, EventRecorder};
use skeg_schema::api::core::v1::{Node, NodeMut};
use tokio::time::Instant;

use super::zones::{Turn, Zones};
use crate::Context;

/// The conditions that a kubelet reports, and that are unknown without it.
const REPORTED: [&str; 4] = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"];
/// A condition with this status keeps new pods away by this taint.
const TAINTS: [(&str, &str, &str); 6] = [
    ("Ready", "False", NOT_READY),
    ("Ready", "Unknown", UNREACHABLE),
    (
        "MemoryPressure",
        "True",
        "node.kubernetes.io/memory-pressure",
    ),
    ("DiskPressure", "True", "node.kubernetes.io/disk-pressure"),
    ("PIDPressure", "True", "node.kubernetes.io/pid-pressure"),
    (
        "NetworkUnavailable",
        "True",
        "node.kubernetes.io/network-unavailable",
    ),
];
/// How much longer a node gets for its first report.
const STARTUP_ALLOWANCE: Duration = Duration::from_secs(10);
/// Upstream looks at every node this often.
const MAX_BACKOFF: Duration = Duration::from_secs(5);

struct Monitor {
    client: Client,
    recorder: EventRecorder,
    nodes: Informer,
    pods: Informer,
    grace: Duration,
    /// By this process's clock, as a node's own may be wrong.
    last_heard: Mutex<HashMap<Str, Instant>>,
    zones: Mutex<Zones>,
}

pub(crate) async fn run(context: Context) {
    let monitor = Monitor {
        client: context.client.clone(),
        recorder: context.recorder("node-controller"),
        nodes: context.informer(NODES),
        pods: context.informer(PODS),
        grace: context.settings.node_grace_period,
        last_heard: Mutex::default(),
        zones: Mutex::default(),
    };
    let controller = Controller::new("node_lifecycle_controller")
        .with_max_backoff(MAX_BACKOFF)
        .watch_with(&monitor.nodes, |change| monitor.hear_node(change))
        .watch_with(&context.informer(LEASES), |change| {
            monitor.hear_lease(change)
        });
    controller.run(|key| monitor.reconcile(key)).await;
}

fn status_of<'a>(node: &'a Value, kind: &str) -> &'a str {
    conditions::find(node, kind).map_or("", |condition| condition["status"].text())
}

impl Monitor {
    fn hear_node(&self, change: &Change) -> Vec<Key> {
        let key = &change.entry().key;
        let node = change.new_tree();
        let heartbeat =
            |node| conditions::find(node, "Ready").map(|ready| &ready["lastHeartbeatTime"]);
        if change.new.is_none() {
            self.last_heard.lock().remove(&key.name);
        } else if change.old.is_none() || heartbeat(node) != heartbeat(change.old_tree()) {
            self.last_heard
                .lock()
                .insert(key.name.clone(), Instant::now());
        }
        if status_of(change.old_tree(), "Ready") == "True"
            && !matches!(status_of(node, "Ready"), "True" | "")
        {
            self.recorder.normal(
                node,
                "NodeNotReady",
                format_args!("Node {} status is now: NodeNotReady", key.name),
            );
        }
        let mut zones = self.zones.lock();
        let others = zones
            .note(&key.name, node)
            .then(|| zones.unready().map(|name| Key::new("", name)));
        others.into_iter().flatten().chain([key.clone()]).collect()
    }

    /// A renewal needs no reconcile, as the node's timer finds it. Only a node that was silent has
    /// no timer.
    fn hear_lease(&self, change: &Change) -> Vec<Key> {
        let Some(lease) = change
            .new
            .as_ref()
            .filter(|lease| lease.key.namespace == "kube-node-lease")
        else {
            return Vec::new();
        };
        let mut last_heard = self.last_heard.lock();
        let Some(heard) = last_heard.get_mut(&lease.key.name) else {
            return Vec::new();
        };
        let was_silent = heard.elapsed() > self.grace;
        *heard = Instant::now();
        Vec::from_iter(was_silent.then(|| Key::new("", &lease.key.name)))
    }

    async fn reconcile(&self, key: Key) -> Result<Action> {
        let Some(found) = self.nodes.get(&key).map(|entry| entry.tree()) else {
            return Ok(Action::await_change());
        };
        let mut node = found.clone();
        let ready = status_of(&found, "Ready");
        let silence = self
            .last_heard
            .lock()
            .get(&key.name)
            .map_or(Duration::ZERO, Instant::elapsed);
        let left = (self.grace
            + if ready.is_empty() {
                STARTUP_ALLOWANCE
            } else {
                Duration::ZERO
            })
        .checked_sub(silence);
        if left.is_none() && ready != "Unknown" {
            mark_unknown(&mut node);
            return self
                .client
                .update_status(NODES, node)
                .await
                .map(|_| Action::await_change());
        }
        // A kubelet that reports, even that its node is not ready, still speaks for its pods.
        let pods = if left.is_none() {
            self.pods.on_node(&key.name)
        } else {
            Vec::new()
        };
        // A pod that cannot be marked must not keep the node from being tainted.
        let marked: Result<()> = join_all(pods.iter().map(|pod| self.mark_unready(pod.tree())))
            .await
            .into_iter()
            .collect();
        let next = self.set_taints(&mut node);
        for name in ["arch", "os"] {
            if let Some(label) = found.label(&format!("kubernetes.io/{name}")) {
                NodeMut::of(&mut node)
                    .metadata()
                    .labels()
                    .insert(&format!("beta.kubernetes.io/{name}"), label);
            }
        }
        if node != found {
            self.client.update(NODES, node).await?;
        }
        marked.map(|()| {
            left.map_or(Action::await_change(), Action::requeue)
                .min(next)
        })
    }

    async fn mark_unready(&self, mut pod: Value) -> Result<()> {
        if conditions::holds(&pod, "Ready") {
            Condition {
                kind: "Ready",
                holds: false,
                reason: "",
                message: "",
            }
            .set(&mut pod, Clock::now());
            self.recorder
                .warning(&pod, "NodeNotReady", "Node is not ready");
            unless_gone(self.client.update_status(PODS, pod).await)?;
        }
        Ok(())
    }

    /// Returns when to look again, if the node has to wait for its turn to be emptied.
    fn set_taints(&self, node: &mut Value) -> Action {
        let spec = Node::of(node).spec();
        let called_for = TAINTS
            .iter()
            .filter(|(kind, status, _)| status_of(node, kind) == *status)
            .map(|&(.., key)| key);
        let cordon = spec.unschedulable().get().then_some(UNSCHEDULABLE);
        let mut wanted: Vec<_> = called_for
            .chain(cordon)
            .map(|key| (key, "NoSchedule"))
            .collect();
        let is_ours = |key: &str, effect: &str| match effect {
            "NoExecute" => [NOT_READY, UNREACHABLE].contains(&key),
            _ => {
                effect == "NoSchedule"
                    && (key == UNSCHEDULABLE || TAINTS.iter().any(|&(.., known)| known == key))
            }
        };

        let mut zones = self.zones.lock();
        let mut next = Action::await_change();
        let failure = wanted
            .iter()
            .map(|&(key, _)| key)
            .find(|key| is_ours(key, "NoExecute"));
        if let Some(key) = failure.filter(|_| !zones.are_all_down(node)) {
            let is_given_up = spec.taints().iter().any(|taint| {
                taint.effect() == "NoExecute" && is_ours(taint.key().get(), "NoExecute")
            });
            match if is_given_up {
                Turn::Now
            } else {
                zones.take_turn(node)
            } {
                Turn::Now => wanted.push((key, "NoExecute")),
                Turn::In(wait) => next = Action::requeue(wait),
                Turn::Halted => {}
            }
        }
        let mut node = NodeMut::of(node);
        let mut spec = node.spec();
        spec.taints().retain(|taint| {
            let key = taint.key().get();
            let effect = taint.effect().get();
            !is_ours(key, effect)
                || wanted
                    .extract_if(.., |known| *known == (key, effect))
                    .count()
                    > 0
        });
        for (key, effect) in wanted {
            spec.taints()
                .push(value!({"key": key, "effect": effect, "timeAdded": (Clock::now())}));
        }
        next
    }
}

fn mark_unknown(node: &mut Value) {
    let created = node["metadata"]["creationTimestamp"].clone();
    let mut all = node["status"]["conditions"].items().to_vec();
    for kind in REPORTED {
        let known = all.iter().position(|condition| condition["type"] == kind);
        let (reason, message, heartbeat) = match known {
            Some(index) => (
                "NodeStatusUnknown",
                "Kubelet stopped posting node status.",
                &all[index]["lastHeartbeatTime"],
            ),
            None => (
                "NodeStatusNeverUpdated",
                "Kubelet never posted node status.",
                &created,
            ),
        };
        let unknown = value!({
            "type": kind, "status": "Unknown", "reason": reason, "message": message,
            "lastHeartbeatTime": heartbeat, "lastTransitionTime": (Clock::now()),
        });
        match known {
            Some(index) => all[index] = unknown,
            None => all.push(unknown),
        }
    }
    node.entry("status").set("conditions", all);
}
