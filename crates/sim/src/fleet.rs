//! What the simulator needs to know of each node.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::StreamExt;
use parking_lot::Mutex;
use skeg_client::{Change, Entry, Informer};
use skeg_kinds::conditions;
use skeg_kinds::net::Cidr;
use skeg_kinds::simulation::{is_reserved, is_simulated, runs_real_pods};
use skeg_object::{Str, Value};
use skeg_schema::api::core::v1::Node;

use crate::annotations::is_silent;

/// A simulated node.
#[derive(Debug, PartialEq)]
pub(crate) struct Machine {
    pub is_silent: bool,
    /// Whether it has the taint that keeps ordinary pods away.
    pub is_reserved: bool,
    /// Nothing while the cluster has not heard from it.
    pub is_ready: Option<bool>,
    /// For its pods.
    pub ranges: Vec<Cidr>,
    pub addresses: Vec<Str>,
}

impl Machine {
    pub(crate) fn of(tree: &Value) -> Option<Self> {
        let node = is_simulated(tree).then(|| Node::of(tree))?;
        let ready = conditions::find(tree, "Ready").filter(|ready| ready["status"] != "Unknown");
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
            is_ready: ready.map(|ready| ready["status"] == "True"),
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
/// managers.
pub(crate) fn is_reported_by_kubelet(object: &Value) -> bool {
    let mut writers = object["metadata"]["managedFields"].items().iter();
    writers.any(|writer| writer["manager"] == "kubelet" && writer["subresource"] == "status")
}

/// Reads each version of a node once.
pub(crate) struct Fleet {
    pub nodes: Informer,
    census: Mutex<Census>,
}

#[derive(Default)]
struct Census {
    readings: HashMap<Str, Reading>,
    /// The names of the nodes that run real pods.
    real: HashSet<Str>,
    /// The names of the simulated nodes that have the taint.
    reserved: HashSet<Str>,
}

struct Reading {
    entry: Arc<Entry>,
    machine: Option<Arc<Machine>>,
}

impl Fleet {
    pub(crate) fn new(nodes: Informer) -> Self {
        Self {
            nodes,
            census: Mutex::default(),
        }
    }

    /// Nothing for a real node, or one that is gone.
    pub(crate) fn machine(&self, name: &str) -> Option<Arc<Machine>> {
        let entry = self.nodes.find("", name);
        let mut census = self.census.lock();
        let Some(entry) = entry else {
            census.readings.remove(name);
            census.real.remove(name);
            census.reserved.remove(name);
            return None;
        };
        let known = census.readings.get(name);
        if let Some(known) = known.filter(|known| Arc::ptr_eq(&known.entry, &entry)) {
            return known.machine.clone();
        }
        // Another API server lets anyone mark a real node, so what has been seen to be real stays
        // so.
        let was_real =
            known.is_some_and(|known| known.entry.uid == entry.uid && known.machine.is_none());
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
    pub(crate) async fn count(&self) {
        self.nodes.filled().await;
        for node in self.nodes.all() {
            self.machine(&node.key.name);
        }
    }

    /// Whether a node that has been read has a kubelet.
    pub(crate) fn runs_real_pods(&self) -> bool {
        !self.census.lock().real.is_empty()
    }

    /// Whether a node that has been read is kept for the pods that ask for it.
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
