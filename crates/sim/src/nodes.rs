//! A simulated node reports itself and renews its lease, as a kubelet does.

use std::collections::HashSet;
use std::time::Duration;

use skeg_client::resources::{LEASES, NODES};
use skeg_client::{Key, Result, unless_gone};
use skeg_kinds::conditions;
use skeg_kinds::simulation::{MARK, is_reserved, is_simulated};
use skeg_object::{Value, value};
use skeg_runtime::{Action, Clock, Controller};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Node, NodeMut};
use tokio::time::Instant;

use crate::fleet::{Machine, is_real_arrival};
use crate::{Simulator, annotations};

const CAPACITY: [(&str, &str); 4] = [
    ("cpu", "16"),
    ("ephemeral-storage", "500Gi"),
    ("memory", "64Gi"),
    ("pods", "110"),
];
const HEALTHY: [[&str; 4]; 4] = [
    [
        "MemoryPressure",
        "False",
        "KubeletHasSufficientMemory",
        "the simulated node has enough memory",
    ],
    [
        "DiskPressure",
        "False",
        "KubeletHasNoDiskPressure",
        "the simulated node has enough disk space",
    ],
    [
        "PIDPressure",
        "False",
        "KubeletHasSufficientPID",
        "the simulated node has enough process IDs",
    ],
    [
        "Ready",
        "True",
        "KubeletReady",
        "the simulated node is ready",
    ],
];
const LEASE_NAMESPACE: &str = "kube-node-lease";

pub(crate) fn new(name: &str, is_reserved: bool) -> Value {
    let mut node = value!({"metadata": {"name": name}});
    NodeMut::of(&mut node)
        .metadata()
        .annotations()
        .insert(MARK, "true");
    fill_metadata(&mut node);
    fill_status(&mut node);
    if is_reserved { reserved(node) } else { node }
}

pub(crate) async fn report(simulator: Simulator) {
    let nodes = &simulator.fleet.nodes;
    let recorder = simulator.recorder("kubelet");
    let reconcile = async |key: Key| {
        // In this order, a node that is replaced in between makes the write conflict.
        let found = nodes.get(&key).map(|entry| entry.tree_with_managers());
        let machine = simulator.fleet.machine(&key.name);
        let Some(found) = found else {
            return Ok(Action::await_change());
        };
        annotations::complain(&recorder, &found, annotations::check_node(&found));
        // A node that comes while the real ones are away is reserved like the others. It has no
        // label yet.
        let is_new = found.label(MARK).is_none();
        let is_beside_real =
            simulator.fleet.runs_real_pods() || (is_new && simulator.fleet.has_reserved());
        if machine.is_none() && is_simulated(&found) {
            simulator
                .client
                .update(NODES, unmarked(found.clone()))
                .await?;
            recorder.warning(
                &found,
                "NoLongerSimulated",
                "A real kubelet reports as this node, and takes it over",
            );
        } else if machine.is_some() && !is_reserved(&found) && is_beside_real {
            simulator
                .client
                .update(NODES, reserved(found.clone()))
                .await?;
            recorder.normal(
                &found,
                "Reserved",
                "The cluster has real nodes, so this one takes only pods that ask for it",
            );
        } else if machine.is_some_and(|machine| !machine.is_silent) {
            let mut node = found.clone();
            fill_metadata(&mut node);
            if node != found {
                node = simulator.client.update(NODES, node).await?;
            }
            fill_status(&mut node);
            if !Node::of(&node).status().same(Node::of(&found).status()) {
                simulator.client.update_status(NODES, node).await?;
            }
        }
        Ok(Action::await_change())
    };
    simulator.fleet.count().await;
    // The nodes that are simulated and not reserved yet.
    let mut open = HashSet::new();
    let controller = Controller::new("simulated-nodes").watch_with(nodes, |change| {
        let key = &change.entry().key;
        if simulator
            .fleet
            .machine(&key.name)
            .is_some_and(|machine| !machine.is_reserved)
        {
            open.insert(key.clone());
        } else {
            open.remove(key);
        }
        let mut keys = vec![key.clone()];
        if is_real_arrival(change) {
            keys.extend(open.iter().cloned());
        }
        keys
    });
    controller.run(reconcile).await;
}

/// The taint outlasts the real nodes: their work must not fall to simulated ones while they are
/// away.
fn reserved(mut node: Value) -> Value {
    NodeMut::of(&mut node)
        .spec()
        .taints()
        .push(value!({"key": MARK, "value": "true", "effect": "NoSchedule"}));
    node
}

fn unmarked(mut node: Value) -> Value {
    let mut view = NodeMut::of(&mut node);
    view.metadata().annotations().remove(MARK);
    view.metadata().labels().remove(MARK);
    view.spec().taints().retain(|taint| taint.key() != MARK);
    node
}

/// Adds what the node's author left out.
fn fill_metadata(node: &mut Value) {
    let found = node.clone();
    let mut node = NodeMut::of(node);
    let hostname = found.name()[..found.name().len().min(63)].trim_end_matches(['-', '.']);
    let labels = [
        ("kubernetes.io/arch", "amd64"),
        ("kubernetes.io/os", "linux"),
        ("kubernetes.io/hostname", hostname),
    ];
    for (key, text) in labels
        .into_iter()
        .filter(|(key, _)| found.label(key).is_none())
        .chain([(MARK, "true")])
    {
        node.metadata().labels().insert(key, text);
    }
    node.metadata().annotations().insert(
        "volumes.kubernetes.io/controller-managed-attach-detach",
        "true",
    );
}

fn fill_status(node: &mut Value) {
    let found = node.clone();
    let mut node = NodeMut::of(node);
    let before = Node::of(&found).status();
    let mut status = node.status();
    let defaults = CAPACITY
        .into_iter()
        .filter(|(name, _)| !before.capacity().contains_key(name));
    let own = before
        .capacity()
        .iter()
        .map(|(name, amount)| (name, amount.to_value()));
    for (name, amount) in own.chain(defaults.map(|(name, amount)| (name, amount.into()))) {
        if !before.allocatable().contains_key(name) {
            status.allocatable().insert(name, &amount);
        }
        status.capacity().insert(name, amount);
    }

    // A condition that someone has set stays, so that a test can put a node under pressure.
    for [kind, state, reason, message] in HEALTHY {
        if conditions::find(&found, kind).is_none_or(|known| known["status"] == "Unknown") {
            status.conditions().retain(|known| known.r#type() != kind);
            status.conditions().push(value!({
                "type": kind, "status": state, "reason": reason, "message": message,
                "lastHeartbeatTime": (Clock::now()), "lastTransitionTime": (Clock::now()),
            }));
        }
    }

    let lacks = |kind| {
        before
            .addresses()
            .iter()
            .all(|address| address.r#type() != kind)
    };
    // The first address of its pods' range is one that no other node has.
    for range in Machine::of(&found)
        .into_iter()
        .flat_map(|machine| machine.ranges)
        .filter(|_| lacks("InternalIP"))
    {
        status
            .addresses()
            .push(value!({"type": "InternalIP", "address": (range.nth(1).to_string())}));
    }
    if lacks("Hostname") {
        status
            .addresses()
            .push(value!({"type": "Hostname", "address": (found.name())}));
    }
    let mut info = status.node_info();
    info.architecture().or(found.label("kubernetes.io/arch"));
    info.operating_system().or(found.label("kubernetes.io/os"));
    info.kubelet_version().or("v1.34.3");
    info.container_runtime_version()
        .or(concat!("simulated://", env!("CARGO_PKG_VERSION")));
    info.os_image().or("Simulated");
}

pub(crate) async fn renew_leases(simulator: Simulator) {
    let epoch = Instant::now();
    let beat = simulator.heartbeat;
    let is_beating = |node: &Value| Machine::of(node).is_some_and(|machine| !machine.is_silent);
    let controller =
        Controller::new("simulated-leases").watch_with(&simulator.fleet.nodes, |change| {
            let starts = is_beating(change.new_tree()) && !is_beating(change.old_tree());
            Vec::from_iter(starts.then(|| change.entry().key.clone()))
        });
    let reconcile = async |key: Key| {
        if simulator
            .fleet
            .machine(&key.name)
            .is_none_or(|machine| machine.is_silent)
        {
            return Ok(Action::await_change());
        }
        renew(&simulator, &key).await?;
        // All renew at the same moment, and so share their flushes to disk.
        Ok(Action::requeue(
            beat - Duration::from_nanos((epoch.elapsed().as_nanos() % beat.as_nanos()) as u64),
        ))
    };
    controller.run(reconcile).await;
}

async fn renew(simulator: &Simulator, node: &Key) -> Result<()> {
    let Some(entry) = simulator.fleet.nodes.get(node) else {
        return Ok(());
    };
    let name = &node.name;
    let seconds = (simulator.heartbeat * 3)
        .as_secs()
        .clamp(1, i32::MAX as u64) as i64;
    let lease = value!({
        "metadata": {
            "namespace": LEASE_NAMESPACE, "name": name,
            "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": (&entry.uid)}],
        },
        "spec": {"holderIdentity": name, "leaseDurationSeconds": seconds, "renewTime": (Clock::now().to_micro_string())},
    });
    if unless_gone(
        simulator
            .client
            .merge(LEASES, &Key::of(&lease), "", lease.clone())
            .await,
    )?
    .is_none()
    {
        simulator.client.create(LEASES, lease).await?;
    }
    Ok(())
}
