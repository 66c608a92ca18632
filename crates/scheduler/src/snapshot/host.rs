//! The scheduler's projection of a node with its pods, like upstream's `NodeInfo`.

use std::collections::BTreeMap;

use skeg_client::Key;
use skeg_kinds::simulation::{is_simulated, runs_real_pods};
use skeg_object::{Str, Value};
use skeg_schema::View;
use skeg_schema::api::core::v1::{self as core, Taint};

use super::amounts::Amounts;
use super::pod::Pod;

pub(crate) const HOSTNAME: &str = "kubernetes.io/hostname";
pub(crate) const ZONE: &str = "topology.kubernetes.io/zone";

/// The fields of a Node that the plugins read.
#[derive(Default)]
pub(crate) struct Node {
    pub labels: Value,
    /// Two of the labels again. Spreading reads them for every pod, on hundreds of nodes.
    hostname: Option<Str>,
    zone: Option<Str>,
    pub is_cordoned: bool,
    pub is_simulated: bool,
    pub runs_real_pods: bool,
    taints: Vec<Value>,
    /// The features that its kubelet has, of those that a pod may depend on.
    pub declared_features: Vec<Str>,
    pub allocatable: Amounts,
    pub max_pods: i128,
    /// The size in bytes of each image on the node, by name.
    pub images: BTreeMap<Str, i64>,
}

impl Node {
    pub(super) fn new(tree: &Value) -> Self {
        let node = core::Node::of(tree);
        let allocatable = Amounts::new(
            node.status()
                .allocatable()
                .iter()
                .map(|(name, amount)| (name, amount.get())),
        );
        let images = node.status().images().iter();
        let images = images.flat_map(|image| {
            image
                .names()
                .strs()
                .map(move |name| (name.into(), image.size_bytes().get()))
        });
        let labels = node.metadata().labels().to_value();
        Self {
            hostname: labels[HOSTNAME].as_str().map(Str::from),
            zone: labels[ZONE].as_str().map(Str::from),
            labels,
            is_cordoned: node.spec().unschedulable().get(),
            is_simulated: is_simulated(tree),
            runs_real_pods: runs_real_pods(tree),
            taints: node.spec().taints().as_slice().to_vec(),
            declared_features: node
                .status()
                .declared_features()
                .strs()
                .map(Str::from)
                .collect(),
            max_pods: allocatable.get("pods"),
            allocatable,
            images: images.collect(),
        }
    }

    /// Whether no filter can tell the two nodes apart.
    pub(super) fn filters_the_same(&self, other: &Self) -> bool {
        self.labels == other.labels
            && self.is_cordoned == other.is_cordoned
            && self.taints == other.taints
            && self.declared_features == other.declared_features
            && self.allocatable == other.allocatable
            && self.is_simulated == other.is_simulated
    }

    pub(crate) fn taints(&self) -> impl Iterator<Item = Taint<'_>> {
        self.taints.iter().map(Taint::of)
    }
}

/// A node, with its pods and the sum of their requests.
#[derive(Default)]
pub struct Host {
    name: Str,
    pub(crate) slot: usize,
    /// Whether the Node exists. Pods may be bound to one that does not.
    pub(super) exists: bool,
    pub(crate) node: Node,
    pub(crate) pods: Vec<Pod>,
    /// The pending pods whose nominated node this is.
    pub(crate) nominees: Vec<Pod>,
    pub(crate) requested: Amounts,
    /// The sum of each pod's [`Pod::presumed`].
    pub(crate) presumed: Amounts,
}

impl Host {
    pub(super) fn new(name: &str, slot: usize) -> Self {
        Self {
            name: name.into(),
            slot,
            ..Self::default()
        }
    }

    /// The node's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How much of a resource no pod has requested: millicores for CPU, and otherwise whole units.
    pub fn free(&self, resource: &str) -> i128 {
        self.node.allocatable.get(resource) - self.requested.get(resource)
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        match key {
            HOSTNAME => self.node.hostname.as_deref(),
            ZONE => self.node.zone.as_deref(),
            _ => self.node.labels[key].as_str(),
        }
    }

    /// Whether a node selector matches this node.
    pub(crate) fn is_in(&self, choice: &skeg_kinds::placement::RequiredNodeAffinity) -> bool {
        choice.matches(&self.name, &self.node.labels)
    }

    pub(super) fn add(&mut self, pod: Pod) {
        self.requested.add(&pod.requests, 1);
        self.presumed.add(&pod.presumed, 1);
        self.pods.push(pod);
    }

    pub(super) fn take(&mut self, key: &Key) -> Option<Pod> {
        let pod = self
            .pods
            .swap_remove(self.pods.iter().position(|pod| pod.key == *key)?);
        self.requested.add(&pod.requests, -1);
        self.presumed.add(&pod.presumed, -1);
        Some(pod)
    }
}

/// A node as it would be with nominated pods added and preemption's victims removed. Filters work
/// on this, so that no node has to be copied to try that.
#[derive(Clone, Copy)]
pub(crate) struct HostView<'a> {
    pub host: &'a Host,
    pub added: &'a [&'a Pod],
    pub removed: &'a [&'a Pod],
}

impl<'a> HostView<'a> {
    pub(crate) fn pods(self) -> impl Iterator<Item = &'a Pod> {
        let staying = self
            .host
            .pods
            .iter()
            .filter(move |pod| !self.removed.iter().any(|gone| std::ptr::eq(*gone, *pod)));
        staying.chain(self.added.iter().copied())
    }

    /// By how much the added and removed pods change the sum of `measure` over the node's pods.
    pub(crate) fn change<N>(self, measure: impl Fn(&Pod) -> N) -> N
    where
        N: std::iter::Sum + std::ops::Sub<Output = N>,
    {
        let sum = |pods: &[&Pod]| pods.iter().map(|pod| measure(pod)).sum::<N>();
        sum(self.added) - sum(self.removed)
    }
}
