//! One scheduling cycle for one pod. [`Attempt::new`] is upstream's PreFilter, which does the work
//! that is the same for every node, and [`Attempt::filter`] is its Filter.

use skeg_object::{Str, Value};
use skeg_schema::api::core::v1 as core;

use crate::plugins::dynamic_resources::DynamicResources;
use crate::plugins::inter_pod_affinity::InterPodAffinity;
use crate::plugins::node_constraints::NodeConstraints;
use crate::plugins::node_declared_features::NodeDeclaredFeatures;
use crate::plugins::node_resources;
use crate::plugins::pod_topology_spread::PodTopologySpread;
use crate::plugins::volume_binding::VolumeBinding;
use crate::reasons::{Reason, Verdict};
use crate::snapshot::HostView;
use crate::snapshot::pod::Pod;
use crate::{Host, Snapshot};

/// A pod that has no node yet, with the fields that the plugins read.
pub struct Candidate<'a> {
    pub(crate) tree: &'a Value,
    pub(crate) pod: Pod,
}

impl<'a> Candidate<'a> {
    /// Reads a pod.
    pub fn new(tree: &'a Value) -> Self {
        Self {
            tree,
            pod: Pod::new(tree),
        }
    }

    /// What the pod requests of a resource, in the units of [`Host::free`].
    pub fn request(&self, resource: &str) -> i128 {
        self.pod.requests.get(resource)
    }
}

/// A pod that is ready to be tried on the nodes of a snapshot, with each plugin's state for it.
pub struct Attempt<'a> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) view: core::Pod<'a>,
    pub(crate) pod: &'a Pod,
    /// The only nodes to try, sorted, if the pod's node affinity names them.
    pub(crate) named: Option<Vec<Str>>,
    pub(crate) node_constraints: NodeConstraints<'a>,
    pub(crate) storage: VolumeBinding<'a>,
    pub(crate) spread: PodTopologySpread<'a>,
    pub(crate) pod_affinity: InterPodAffinity<'a>,
    pub(crate) devices: DynamicResources<'a>,
    features: NodeDeclaredFeatures,
}

impl<'a> Attempt<'a> {
    /// Prepares each plugin. Fails with a reason that rules out every node.
    pub fn new(candidate: &'a Candidate<'a>, snapshot: &'a Snapshot) -> Result<Self, Reason> {
        let Candidate { tree, pod } = candidate;
        let view = core::Pod::of(tree);
        let node_constraints = NodeConstraints::new(view.spec());
        let named: Option<Vec<Str>> = node_constraints
            .choice
            .names()
            .map(|names| names.into_iter().cloned().collect());
        if named.as_ref().is_some_and(Vec::is_empty) {
            return Err(Reason::ConflictingNodeNames);
        }
        let storage = VolumeBinding::new(tree, pod, snapshot)?;
        let devices = DynamicResources::new(candidate, snapshot)?;
        let spread = PodTopologySpread::new(view, &pod.family, &node_constraints, snapshot);
        let pod_affinity = InterPodAffinity::new(&pod.family, snapshot);
        Ok(Self {
            snapshot,
            view,
            pod,
            named,
            node_constraints,
            storage,
            spread,
            pod_affinity,
            devices,
            features: NodeDeclaredFeatures::new(view.spec(), snapshot.release),
        })
    }

    /// Checks whether the pod fits on a node. Fails with the reasons of the first filter that has
    /// any.
    pub fn filter(&self, host: &Host) -> Result<(), Vec<Reason>> {
        self.filter_without(host, &[])
    }

    /// As [`Self::filter`], as if the pods in `removed` were gone, for preemption.
    ///
    /// The pod must fit with the nominated pods of at least its priority, as their room is
    /// reserved. It must also fit without them, as they may never come.
    pub(crate) fn filter_without(&self, host: &Host, removed: &[&Pod]) -> Verdict {
        let is_ahead =
            |other: &&Pod| other.priority >= self.pod.priority && other.key != self.pod.key;
        let added: Vec<_> = host.nominees.iter().filter(is_ahead).collect();
        if !added.is_empty() {
            self.filter_view(HostView {
                host,
                added: &added,
                removed,
            })?;
        }
        self.filter_view(HostView {
            host,
            added: &[],
            removed,
        })
    }

    fn filter_view(&self, view: HostView<'_>) -> Verdict {
        let is_named = |names: &Vec<Str>| {
            names
                .binary_search_by(|name| name.as_str().cmp(view.host.name()))
                .is_ok()
        };
        Reason::NotANamedNode.unless(self.named.as_ref().is_none_or(is_named))?;
        self.node_constraints
            .filter_simulated(view.host, self.snapshot.real_nodes > 0)?;
        self.node_constraints.filter(view.host)?;
        node_resources::filter(self.pod, view, &self.devices)?;
        self.storage.filter(view)?;
        self.spread.filter(view)?;
        self.pod_affinity.filter(view)?;
        if self.devices.is_needed() {
            self.devices.filter(view.host)?;
        }
        self.features.filter(view.host)
    }
}
