//! What the simulator needs to know of each node.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::StreamExt;
use parking_lot::Mutex;
use skeg_client::simulation::is_simulated;
use skeg_client::{Change, Entry, Informer};
use skeg_kinds::conditions;
use skeg_kinds::net::Cidr;
use skeg_object::{Str, Value};
use skeg_schema::api::core::v1::Node;

use crate::annotations::is_silent;

/// A simulated node.
#[derive(Debug, PartialEq)]
pub(crate) struct Machine {
    pub is_silent: bool,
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
        let internal = node.status().addresses().iter().filter(|address| address.r#type() == "InternalIP");
        let mut addresses: Vec<Str> = internal.map(|address| address.address().get().into()).collect();
        // A pod has one host address of each family.
        addresses.dedup_by_key(|address| address.contains(':'));
        addresses.truncate(2);
        Some(Self {
            is_silent: is_silent(tree),
            is_ready: ready.map(|ready| ready["status"] == "True"),
            ranges: node.spec().pod_cidrs().strs().filter_map(Cidr::parse).collect(),
            addresses,
        })
    }
}

/// Reads each version of a node once.
pub(crate) struct Fleet {
    pub nodes: Informer,
    read: Mutex<HashMap<Str, Reading>>,
}

type Reading = (Arc<Entry>, Option<Arc<Machine>>);

impl Fleet {
    pub(crate) fn new(nodes: Informer) -> Self {
        Self { nodes, read: Mutex::default() }
    }

    /// Nothing for a real node, or one that is gone.
    pub(crate) fn machine(&self, name: &str) -> Option<Arc<Machine>> {
        let (entry, mut read) = (self.nodes.find("", name), self.read.lock());
        let Some(entry) = entry else { return read.remove(name).and(None) };
        if let Some((_, machine)) = read.get(name).filter(|(known, _)| Arc::ptr_eq(known, &entry)) {
            return machine.clone();
        }
        let machine = Machine::of(&entry.tree()).map(Arc::new);
        read.insert(name.into(), (entry, machine.clone()));
        machine
    }

    pub(crate) fn has_simulated(&self) -> bool {
        self.nodes.all().iter().any(|node| self.machine(&node.key.name).is_some())
    }

    pub(crate) async fn wait_for_simulated(&self) {
        self.nodes.changes().any(|change| std::future::ready(is_simulated(change.new_tree()))).await;
    }

    pub(crate) fn has_real(&self) -> bool {
        self.nodes.all().iter().any(|node| self.machine(&node.key.name).is_none())
    }
}

/// Whether a node came, went, or changed between real and simulated.
pub(crate) fn changes_census(change: &Change) -> bool {
    change.entries().count() == 1 || is_simulated(change.old_tree()) != is_simulated(change.new_tree())
}
