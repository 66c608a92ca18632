//! Writes the status of each simulated node and renews its Lease, as a kubelet does.

use std::collections::HashSet;
use std::time::Duration;

use skeg_client::resources::{LEASES, NODES};
use skeg_client::{Key, Result, unless_gone};
use skeg_kinds::conditions;
use skeg_kinds::simulation::{MARK, RUNTIME_PREFIX, is_reserved, is_simulated};
use skeg_object::{Value, value};
use skeg_release::{Feature, Release};
use skeg_runtime::{Action, Clock, Controller, EventRecorder};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Node, NodeCondition, NodeMut};
use tokio::time::Instant;

use crate::fleet::{Machine, is_real_arrival};
use crate::{Simulator, annotations};

const CAPACITY: [(&str, &str); 4] = [
    ("cpu", "16"),
    ("ephemeral-storage", "500Gi"),
    ("memory", "64Gi"),
    ("pods", "110"),
];
/// The type, status, reason and message of each condition of a healthy node.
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
/// What a kubelet lists in `declaredFeatures` while their gates are on, sorted by name.
const DECLARED_FEATURES: [Feature; 6] = [
    Feature::InPlacePodLevelResourcesVerticalScaling,
    Feature::InPlacePodVerticalScalingInitContainers,
    Feature::InPlacePodVerticalScalingMemoryBackedVolumes,
    Feature::RestartAllContainersOnContainerExits,
    Feature::UserNamespacesHostNetworkSupport,
    Feature::VolumeBindMountOptions,
];
const LEASE_NAMESPACE: &str = "kube-node-lease";

/// A new simulated Node, with its status.
pub(crate) fn new(name: &str, is_reserved: bool, release: Release) -> Value {
    let mut node = value!({"metadata": {"name": name}});
    NodeMut::of(&mut node)
        .metadata()
        .annotations()
        .insert(MARK, "true");
    fill_metadata(&mut node);
    fill_status(&mut node, release);
    declare_features(&mut node, release);
    if is_reserved { reserved(node) } else { node }
}

/// Keeps each simulated node's labels and status filled in, and reserves it beside real nodes.
pub(crate) async fn report(simulator: Simulator) {
    let recorder = simulator.recorder("kubelet");
    let fleet = &simulator.fleet;
    fleet.read_all().await;
    // The simulated nodes that are not reserved yet, and must be once a real node arrives.
    let mut unreserved = HashSet::new();
    let controller = Controller::new("simulated-nodes").watch_with(&fleet.nodes, |change| {
        let key = &change.entry().key;
        if fleet
            .machine(&key.name)
            .is_some_and(|machine| !machine.is_reserved)
        {
            unreserved.insert(key.clone());
        } else {
            unreserved.remove(key);
        }
        let mut keys = vec![key.clone()];
        if is_real_arrival(change) {
            keys.extend(unreserved.iter().cloned());
        }
        keys
    });
    controller
        .run(|key| reconcile(&simulator, &recorder, key))
        .await;
}

async fn reconcile(simulator: &Simulator, recorder: &EventRecorder, key: Key) -> Result<Action> {
    let Simulator { client, fleet, .. } = simulator;
    // With the reads in this order, a node that is replaced in between makes the write conflict.
    let found = fleet
        .nodes
        .get(&key)
        .map(|entry| entry.tree_with_managers());
    let machine = fleet.machine(&key.name);
    let Some(found) = found else {
        return Ok(Action::await_change());
    };
    annotations::record_warnings(recorder, &found, annotations::check_node(&found));
    // A node that is added while the real ones are away is reserved like the others. It can be told
    // by not having the label yet.
    let is_new = found.label(MARK).is_none();
    let is_beside_real = fleet.runs_real_pods() || (is_new && fleet.has_reserved());
    if machine.is_none() && is_simulated(&found) {
        client.update(NODES, unmarked(found.clone())).await?;
        let message = "A real kubelet reports as this node, and takes it over";
        recorder.warning(&found, "NoLongerSimulated", message);
    } else if machine.is_some() && !is_reserved(&found) && is_beside_real {
        client.update(NODES, reserved(found.clone())).await?;
        let message = "The cluster has real nodes, so this one takes only pods that ask for it";
        recorder.normal(&found, "Reserved", message);
    } else if machine.is_some_and(|machine| !machine.is_silent) {
        let mut node = found.clone();
        fill_metadata(&mut node);
        if node != found {
            node = client.update(NODES, node).await?;
        }
        fill_status(&mut node, simulator.connection.release());
        // A node in a copy can do only what its real kubelet has declared.
        if !simulator.is_in_copy() {
            declare_features(&mut node, simulator.connection.release());
        }
        if !Node::of(&node).status().same(Node::of(&found).status()) {
            client.update_status(NODES, node).await?;
        }
    }
    Ok(Action::await_change())
}

/// Adds the taint that keeps ordinary pods away. It outlasts the real nodes, as their work must not
/// fall to simulated ones while they are away.
fn reserved(mut node: Value) -> Value {
    NodeMut::of(&mut node)
        .spec()
        .taints()
        .push(value!({"key": MARK, "value": "true", "effect": "NoSchedule"}));
    node
}

/// Removes all that marks a node as simulated.
fn unmarked(mut node: Value) -> Value {
    let mut view = NodeMut::of(&mut node);
    view.metadata().annotations().remove(MARK);
    view.metadata().labels().remove(MARK);
    view.spec().taints().retain(|taint| taint.key() != MARK);
    node
}

/// Adds the labels and the annotation that a kubelet sets, where the node's author left them out.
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

/// Adds the capacity, conditions, addresses and node info that a kubelet reports, where they are
/// missing.
fn fill_status(node: &mut Value, release: Release) {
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
        let is_unknown = |condition| NodeCondition::of(condition).status() == "Unknown";
        if conditions::find(&found, kind).is_none_or(is_unknown) {
            status
                .conditions()
                .retain(|condition| condition.r#type() != kind);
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
    // The first address of its pod CIDR is one that no other node has.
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
    info.architecture()
        .set_if_unset(found.label("kubernetes.io/arch"));
    info.operating_system()
        .set_if_unset(found.label("kubernetes.io/os"));
    info.kubelet_version()
        .set_if_unset(release.minor().patch_release());
    info.container_runtime_version()
        .set_if_unset(format!("{RUNTIME_PREFIX}{}", env!("CARGO_PKG_VERSION")));
    info.os_image().set_if_unset("Simulated");
}

/// Lists what the node's kubelet can do, unless the node's author has.
fn declare_features(node: &mut Value, release: Release) {
    let has_declared = Node::of(node).status().declared_features().is_set();
    if has_declared || !release.is_enabled(Feature::NodeDeclaredFeatures) {
        return;
    }
    let enabled = DECLARED_FEATURES
        .into_iter()
        .filter(|feature| release.is_enabled(*feature));
    let names: Vec<_> = enabled.map(Feature::name).collect();
    NodeMut::of(node)
        .status()
        .declared_features()
        .set_raw((!names.is_empty()).then(|| names.into()));
}

/// Renews the Lease of each simulated node that is not silent.
pub(crate) async fn renew_leases(simulator: Simulator) {
    let epoch = Instant::now();
    let beat = simulator.heartbeat;
    let is_beating = |node: &Value| Machine::of(node).is_some_and(|machine| !machine.is_silent);
    let controller = Controller::new("simulated-leases")
        .watch_if(&simulator.fleet.nodes, |change| {
            is_beating(change.new_tree()) && !is_beating(change.old_tree())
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
        // All nodes renew at the same moment, and so share their flushes to disk.
        let since_last_beat = epoch.elapsed().as_nanos() % beat.as_nanos();
        Ok(Action::requeue(
            beat - Duration::from_nanos(since_last_beat as u64),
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
            "ownerReferences": [
                {"apiVersion": "v1", "kind": "Node", "name": name, "uid": (&entry.uid)},
            ],
        },
        "spec": {
            "holderIdentity": name,
            "leaseDurationSeconds": seconds,
            "renewTime": (Clock::now().to_micro_string()),
        },
    });
    let renewed = simulator
        .client
        .merge(LEASES, &Key::of(&lease), "", lease.clone())
        .await;
    if unless_gone(renewed)?.is_none() {
        simulator.client.create(LEASES, lease).await?;
    }
    Ok(())
}
