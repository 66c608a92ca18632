//! The simulator's view of the cluster's nodes: which are simulated, which are real, and what a pod
//! needs to know of its node. All parts of the simulator share one [`Fleet`].

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::StreamExt;
use parking_lot::Mutex;
use skeg_client::{Change, Entry, Informer};
use skeg_kinds::conditions;
use skeg_kinds::net::Cidr;
use skeg_kinds::simulation::{is_reserved, is_simulated, runs_real_pods};
use skeg_object::{Str, Value};
use skeg_schema::api::core::v1::{Node, NodeCondition};
use skeg_schema::api::meta::v1::ObjectMeta;

use crate::annotations::is_silent;

/// What the simulator needs to know of one simulated node.
#[derive(Debug, PartialEq)]
pub(crate) struct Machine {
    /// Whether the node is scripted to send no heartbeats.
    pub is_silent: bool,
    /// Whether the node has the taint that keeps away pods which did not ask for simulation.
    pub is_reserved: bool,
    /// The node's `Ready` condition. It is `None` while that is missing or `Unknown`.
    pub is_ready: Option<bool>,
    /// The node's pod CIDRs.
    pub ranges: Vec<Cidr>,
    /// The node's internal IP addresses.
    pub addresses: Vec<Str>,
}

impl Machine {
    /// Reads a Node. It is `None` unless that is marked as simulated.
    pub(crate) fn of(tree: &Value) -> Option<Self> {
        if !is_simulated(tree) {
            return None;
        }
        let node = Node::of(tree);
        let ready =
            conditions::find(tree, "Ready").map(|ready| NodeCondition::of(ready).status().get());
        let internal = node
            .status()
            .addresses()
            .iter()
            .filter(|address| address.r#type() == "InternalIP");
        let mut addresses: Vec<Str> = internal
            .map(|address| address.address().get().into())
            .collect();
        // A pod has one host address of each family.
        addresses.dedup_by_key(|address| address.contains(':'));
        addresses.truncate(2);
        Some(Self {
            is_silent: is_silent(tree),
            is_reserved: is_reserved(tree),
            is_ready: ready
                .filter(|&status| status != "Unknown")
                .map(|status| status == "True"),
            ranges: node
                .spec()
                .pod_cidrs()
                .strs()
                .filter_map(Cidr::parse)
                .collect(),
            addresses,
        })
    }
}

/// Whether a real kubelet has written the status of a node or a pod. The tree must have its
/// `managedFields`.
pub(crate) fn is_reported_by_kubelet(object: &Value) -> bool {
    let mut managers = ObjectMeta::of(&object["metadata"]).managed_fields().iter();
    managers.any(|entry| entry.manager() == "kubelet" && entry.subresource() == "status")
}

/// The cluster's nodes. It parses each version of a Node only once.
pub(crate) struct Fleet {
    pub nodes: Informer,
    census: Mutex<Census>,
}

#[derive(Default)]
struct Census {
    /// The last version of each node that has been read, by name.
    readings: HashMap<Str, Reading>,
    /// The names of the nodes that run real pods.
    real: HashSet<Str>,
    /// The names of the simulated nodes that are reserved by the taint.
    reserved: HashSet<Str>,
}

struct Reading {
    entry: Arc<Entry>,
    /// `None` for a real node.
    machine: Option<Arc<Machine>>,
}

impl Fleet {
    pub(crate) fn new(nodes: Informer) -> Self {
        Self {
            nodes,
            census: Mutex::default(),
        }
    }

    /// The simulated node of this name, or `None` for a real node or one that is gone. This also
    /// brings the census up to date for that node.
    pub(crate) fn machine(&self, name: &str) -> Option<Arc<Machine>> {
        let entry = self.nodes.find("", name);
        let mut census = self.census.lock();
        let Some(entry) = entry else {
            census.readings.remove(name);
            census.real.remove(name);
            census.reserved.remove(name);
            return None;
        };
        let cached = census.readings.get(name);
        if let Some(cached) = cached.filter(|cached| Arc::ptr_eq(&cached.entry, &entry)) {
            return cached.machine.clone();
        }
        // On another API server anyone may mark a real node as simulated, so a node that has once
        // been seen to be real stays so.
        let was_real =
            cached.is_some_and(|cached| cached.entry.uid == entry.uid && cached.machine.is_none());
        let tree = entry.tree_with_managers();
        let machine = Machine::of(&tree)
            .filter(|_| !was_real && !is_reported_by_kubelet(&tree))
            .map(Arc::new);
        if runs_real_pods(&tree) {
            census.real.insert(name.into());
        } else {
            census.real.remove(name);
        }
        if is_reserved(&tree) {
            census.reserved.insert(name.into());
        } else {
            census.reserved.remove(name);
        }
        census.readings.insert(
            name.into(),
            Reading {
                entry,
                machine: machine.clone(),
            },
        );
        machine
    }

    /// Reads every node, so that [`Self::runs_real_pods`] and [`Self::has_reserved`] know of all.
    pub(crate) async fn read_all(&self) {
        self.nodes.filled().await;
        for node in self.nodes.all() {
            self.machine(&node.key.name);
        }
    }

    /// Whether any node that has been read has a real kubelet.
    pub(crate) fn runs_real_pods(&self) -> bool {
        !self.census.lock().real.is_empty()
    }

    /// Whether any node that has been read is reserved for the pods that ask for simulation.
    pub(crate) fn has_reserved(&self) -> bool {
        !self.census.lock().reserved.is_empty()
    }

    pub(crate) fn has_simulated(&self) -> bool {
        self.nodes
            .all()
            .iter()
            .any(|node| self.machine(&node.key.name).is_some())
    }

    pub(crate) async fn wait_for_simulated(&self) {
        self.nodes
            .changes()
            .any(|change| std::future::ready(is_simulated(change.new_tree())))
            .await;
    }

    pub(crate) fn has_real(&self) -> bool {
        self.nodes
            .all()
            .iter()
            .any(|node| self.machine(&node.key.name).is_none())
    }
}

/// Whether a node came, went, changed between real and simulated, or was reserved or released.
pub(crate) fn changes_census(change: &Change) -> bool {
    let role = |node| [is_simulated(node), is_reserved(node), runs_real_pods(node)];
    change.entries().count() == 1 || role(change.old_tree()) != role(change.new_tree())
}

/// Whether a kubelet has just reported on a real node for the first time.
pub(crate) fn is_real_arrival(change: &Change) -> bool {
    runs_real_pods(change.new_tree()) && !runs_real_pods(change.old_tree())
}
