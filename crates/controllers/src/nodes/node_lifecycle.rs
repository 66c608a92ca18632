//! The node lifecycle controller. It marks the conditions of a node without heartbeats as
//! `Unknown`, marks that node's pods as not ready, and turns a node's conditions into taints.
//!
//! The taint eviction controller then deletes the pods. `zones` limits how fast nodes get the
//! `NoExecute` taint that leads to that.

mod zones;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use parking_lot::Mutex;
use skeg_client::resources::{LEASES, NODES, PODS};
use skeg_client::{Change, Client, Informer, Key, Result, unless_gone};
use skeg_kinds::conditions::{self, Condition};
use skeg_kinds::taints::{NOT_READY, UNREACHABLE, UNSCHEDULABLE};
use skeg_object::{Str, Value, value};
use skeg_runtime::{Action, Clock, Controller, EventRecorder};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Node, NodeCondition, NodeMut};
use tokio::time::Instant;

use self::zones::{Turn, Zones};
use crate::Context;
use crate::util::write_all;

/// The conditions that a kubelet reports, and that are unknown without it.
const REPORTED: [&str; 4] = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"];
/// How much longer than the grace period a new node gets for its first status.
const STARTUP_ALLOWANCE: Duration = Duration::from_secs(10);
/// Upstream looks at every node this often.
const MAX_BACKOFF: Duration = Duration::from_secs(5);

/// A node gets the `NoSchedule` taint `key` while its condition `kind` has `status`.
struct ConditionTaint {
    kind: &'static str,
    status: &'static str,
    key: &'static str,
}

const fn taint_if(kind: &'static str, status: &'static str, key: &'static str) -> ConditionTaint {
    ConditionTaint { kind, status, key }
}

const CONDITION_TAINTS: [ConditionTaint; 6] = [
    taint_if("Ready", "False", NOT_READY),
    taint_if("Ready", "Unknown", UNREACHABLE),
    taint_if(
        "MemoryPressure",
        "True",
        "node.kubernetes.io/memory-pressure",
    ),
    taint_if("DiskPressure", "True", "node.kubernetes.io/disk-pressure"),
    taint_if("PIDPressure", "True", "node.kubernetes.io/pid-pressure"),
    taint_if(
        "NetworkUnavailable",
        "True",
        "node.kubernetes.io/network-unavailable",
    ),
];

struct NodeLifecycleController {
    client: Client,
    recorder: EventRecorder,
    nodes: Informer,
    pods: Informer,
    grace_period: Duration,
    /// When each node's last heartbeat was seen. That is by this process's clock, as a node's own
    /// may be wrong.
    last_heartbeat: Mutex<HashMap<Str, Instant>>,
    /// The nodes whose pods have been marked since their last heartbeat. The failure of any other
    /// node requeues them all, and their pods need not be read each time.
    marked: Mutex<HashSet<Str>>,
    zones: Mutex<Zones>,
}

pub(crate) async fn run(context: Context) {
    let this = NodeLifecycleController {
        client: context.client.clone(),
        recorder: context.recorder("node-controller"),
        nodes: context.informer(NODES),
        pods: context.informer(PODS),
        grace_period: context.settings.node_grace_period,
        last_heartbeat: Mutex::default(),
        marked: Mutex::default(),
        zones: Mutex::default(),
    };
    Controller::new("node_lifecycle_controller")
        .with_max_backoff(MAX_BACKOFF)
        .watch_with(&this.nodes, |change| this.on_node_change(change))
        .watch_with(&context.informer(LEASES), |change| {
            Vec::from_iter(this.on_lease_change(change))
        })
        .run(|key| this.reconcile(key))
        .await;
}

/// One of a node's conditions. All of its fields are unset if the node lacks it.
fn condition<'a>(node: &'a Value, kind: &str) -> NodeCondition<'a> {
    NodeCondition::of(conditions::find(node, kind).unwrap_or(&Value::Null))
}

fn status_of<'a>(node: &'a Value, kind: &str) -> &'a str {
    condition(node, kind).status().get()
}

/// Whether this controller adds and removes a taint.
fn is_managed_taint(key: &str, effect: &str) -> bool {
    match effect {
        "NoExecute" => key == NOT_READY || key == UNREACHABLE,
        "NoSchedule" => {
            key == UNSCHEDULABLE || CONDITION_TAINTS.iter().any(|taint| taint.key == key)
        }
        _ => false,
    }
}

impl NodeLifecycleController {
    fn on_node_change(&self, change: &Change) -> Vec<Key> {
        let key = &change.entry().key;
        let node = change.new_tree();
        let heartbeat = |node| {
            conditions::find(node, "Ready")
                .map(|ready| NodeCondition::of(ready).last_heartbeat_time().opt())
        };
        if change.is_removal() {
            self.last_heartbeat.lock().remove(&key.name);
            self.marked.lock().remove(&key.name);
        } else if change.old.is_none() || heartbeat(node) != heartbeat(change.old_tree()) {
            self.marked.lock().remove(&key.name);
            self.last_heartbeat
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
        // One node's health bears on how fast the other failed nodes may be tainted.
        let mut keys = Vec::new();
        let mut zones = self.zones.lock();
        if zones.update(&key.name, node) {
            keys.extend(zones.unready().map(|name| Key::new("", name)));
        }
        keys.push(key.clone());
        keys
    }

    /// Takes a Lease's renewal as a heartbeat. That needs no reconcile, as the node's requeue finds
    /// it. Only a node that had timed out has no requeue, and is returned.
    fn on_lease_change(&self, change: &Change) -> Option<Key> {
        let lease = change.new.as_ref()?;
        if lease.key.namespace != "kube-node-lease" {
            return None;
        }
        let mut last_heartbeat = self.last_heartbeat.lock();
        let heartbeat = last_heartbeat.get_mut(&lease.key.name)?;
        let had_timed_out = heartbeat.elapsed() > self.grace_period;
        *heartbeat = Instant::now();
        self.marked.lock().remove(&lease.key.name);
        had_timed_out.then(|| Key::new("", &lease.key.name))
    }

    /// How long the node has left to send a heartbeat, or `None` if it has timed out.
    fn time_left(&self, node: &Value) -> Option<Duration> {
        let mut grace_period = self.grace_period;
        if status_of(node, "Ready").is_empty() {
            grace_period += STARTUP_ALLOWANCE;
        }
        let silence = self
            .last_heartbeat
            .lock()
            .get(node.name())
            .map_or(Duration::ZERO, Instant::elapsed);
        grace_period.checked_sub(silence)
    }

    async fn reconcile(&self, key: Key) -> Result<Action> {
        let Some(old) = self.nodes.get(&key).map(|entry| entry.tree()) else {
            return Ok(Action::await_change());
        };
        let mut node = old.clone();
        let time_left = self.time_left(&old);
        if time_left.is_none() && status_of(&old, "Ready") != "Unknown" {
            mark_unknown(&mut node);
            self.client.update_status(NODES, node).await?;
            return Ok(Action::await_change());
        }
        // A kubelet that still reports, even that its node is not ready, speaks for its pods. A pod
        // that cannot be marked must not keep the node from being tainted, so its error waits.
        let marked = match time_left {
            Some(_) => Ok(()),
            None => self.mark_pods_not_ready(&key.name).await,
        };
        let next_turn = self.set_taints(&mut node);
        for name in ["arch", "os"] {
            if let Some(label) = old.label(&format!("kubernetes.io/{name}")) {
                NodeMut::of(&mut node)
                    .metadata()
                    .labels()
                    .insert(&format!("beta.kubernetes.io/{name}"), label);
            }
        }
        if node != old {
            self.client.update(NODES, node).await?;
        }
        marked?;
        let timeout = time_left.map_or(Action::await_change(), Action::requeue);
        Ok(timeout.min(next_turn))
    }

    async fn mark_pods_not_ready(&self, node: &Str) -> Result<()> {
        if !self.marked.lock().insert(node.clone()) {
            return Ok(());
        }
        let pods = self.pods.on_node(node);
        let writes = pods.iter().map(|pod| self.mark_not_ready(pod.tree()));
        let outcome = write_all(writes.collect()).await;
        if outcome.is_err() {
            self.marked.lock().remove(node);
        }
        outcome
    }

    async fn mark_not_ready(&self, mut pod: Value) -> Result<()> {
        if conditions::holds(&pod, "Ready") {
            let not_ready = Condition {
                kind: "Ready",
                holds: false,
                reason: "",
                message: "",
            };
            not_ready.set(&mut pod, Clock::now());
            self.recorder
                .warning(&pod, "NodeNotReady", "Node is not ready");
            unless_gone(self.client.update_status(PODS, pod).await)?;
        }
        Ok(())
    }

    /// Gives a node the taints that its conditions call for, and removes the others of this
    /// controller. Returns a requeue if the node has to wait for its turn to get a `NoExecute`
    /// taint.
    fn set_taints(&self, node: &mut Value) -> Action {
        let spec = Node::of(node).spec();
        let mut wanted = Vec::new();
        for taint in &CONDITION_TAINTS {
            if status_of(node, taint.kind) == taint.status {
                wanted.push((taint.key, "NoSchedule"));
            }
        }
        if spec.unschedulable().get() {
            wanted.push((UNSCHEDULABLE, "NoSchedule"));
        }

        let mut zones = self.zones.lock();
        let mut action = Action::await_change();
        let failure = wanted
            .iter()
            .map(|&(key, _)| key)
            .find(|key| is_managed_taint(key, "NoExecute"));
        if let Some(key) = failure
            && !zones.are_all_down(node)
        {
            let is_being_emptied = spec.taints().iter().any(|taint| {
                taint.effect() == "NoExecute" && is_managed_taint(taint.key().get(), "NoExecute")
            });
            let turn = if is_being_emptied {
                Turn::Now
            } else {
                zones.take_turn(node)
            };
            match turn {
                Turn::Now => wanted.push((key, "NoExecute")),
                Turn::In(wait) => action = Action::requeue(wait),
                Turn::Halted => {}
            }
        }

        // A wanted taint that the node has already keeps its `timeAdded`, and leaves the list.
        let mut node = NodeMut::of(node);
        let mut spec = node.spec();
        spec.taints().retain(|taint| {
            let key = taint.key().get();
            let effect = taint.effect().get();
            !is_managed_taint(key, effect)
                || wanted
                    .extract_if(.., |wanted| *wanted == (key, effect))
                    .count()
                    > 0
        });
        for (key, effect) in wanted {
            spec.taints()
                .push(value!({"key": key, "effect": effect, "timeAdded": (Clock::now())}));
        }
        action
    }
}

/// Sets each condition that a kubelet reports to `Unknown`.
fn mark_unknown(node: &mut Value) {
    let created = Node::of(node).metadata().creation_timestamp().to_value();
    let mut conditions = Node::of(node).status().conditions().as_slice().to_vec();
    for kind in REPORTED {
        let unknown = |reason: &str, message: &str, heartbeat: &Value| {
            value!({
                "type": kind, "status": "Unknown", "reason": reason, "message": message,
                "lastHeartbeatTime": heartbeat, "lastTransitionTime": (Clock::now()),
            })
        };
        let existing = conditions
            .iter_mut()
            .find(|existing| NodeCondition::of(existing).r#type() == kind);
        if let Some(existing) = existing {
            let heartbeat = NodeCondition::of(existing).last_heartbeat_time().to_value();
            *existing = unknown(
                "NodeStatusUnknown",
                "Kubelet stopped posting node status.",
                &heartbeat,
            );
        } else {
            conditions.push(unknown(
                "NodeStatusNeverUpdated",
                "Kubelet never posted node status.",
                &created,
            ));
        }
    }
    node.entry("status").set("conditions", conditions);
}
