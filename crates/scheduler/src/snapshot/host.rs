//! A node with its pods.

use std::collections::BTreeMap;

use skeg_client::Key;
use skeg_kinds::simulation::{is_simulated, runs_real_pods};
use skeg_object::{Str, Value};
use skeg_schema::View;
use skeg_schema::api::core::v1::{self as core, Taint};

use super::amounts::Amounts;
use super::pod::Pod;

#[derive(Default)]
pub(crate) struct Node {
    pub labels: Value,
    pub is_cordoned: bool,
    pub is_simulated: bool,
    pub runs_real_pods: bool,
    taints: Vec<Value>,
    pub allocatable: Amounts,
    pub max_pods: i128,
    /// Sizes by name.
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
        Self {
            labels: node.metadata().labels().to_value(),
            is_cordoned: node.spec().unschedulable().get(),
            is_simulated: is_simulated(tree),
            runs_real_pods: runs_real_pods(tree),
            taints: node.spec().taints().as_slice().to_vec(),
            max_pods: allocatable.get("pods"),
            allocatable,
            images: images.collect(),
        }
    }

    /// Whether no filter can tell the two apart.
    pub(super) fn admits_as(&self, other: &Self) -> bool {
        (
            &self.labels,
            self.is_cordoned,
            &self.taints,
            &self.allocatable,
        ) == (
            &other.labels,
            other.is_cordoned,
            &other.taints,
            &other.allocatable,
        ) && self.is_simulated == other.is_simulated
    }

    pub(crate) fn taints(&self) -> impl Iterator<Item = Taint<'_>> {
        self.taints.iter().map(Taint::of)
    }
}

#[derive(Default)]
pub struct Host {
    name: Str,
    pub(crate) slot: usize,
    /// Pods may name a node that is not there.
    pub(super) exists: bool,
    pub(crate) node: Node,
    pub(crate) pods: Vec<Pod>,
    /// Those for which room is being made here.
    pub(crate) nominees: Vec<Pod>,
    pub(crate) requested: Amounts,
    /// See [`Pod::presumed`].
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

    pub fn name(&self) -> &str {
        &self.name
    }

    /// What no pod has requested of a resource: thousandths of a CPU, or else whole units.
    pub fn free(&self, resource: &str) -> i128 {
        self.node.allocatable.get(resource) - self.requested.get(resource)
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.node.labels[key].as_str()
    }

    pub(crate) fn is_in(&self, choice: &skeg_kinds::placement::NodeChoice) -> bool {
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

/// A host as it would be with some pods more and some fewer.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub host: &'a Host,
    pub added: &'a [&'a Pod],
    pub removed: &'a [&'a Pod],
}

impl<'a> Site<'a> {
    pub(crate) fn pods(self) -> impl Iterator<Item = &'a Pod> {
        let staying = self
            .host
            .pods
            .iter()
            .filter(move |pod| !self.removed.iter().any(|gone| std::ptr::eq(*gone, *pod)));
        staying.chain(self.added.iter().copied())
    }

    /// By how much a sum over the host's pods would change.
    pub(crate) fn change<N>(self, measure: impl Fn(&Pod) -> N) -> N
    where
        N: std::iter::Sum + std::ops::Sub<Output = N>,
    {
        let sum = |pods: &[&Pod]| pods.iter().map(|pod| measure(pod)).sum::<N>();
        sum(self.added) - sum(self.removed)
    }
}
