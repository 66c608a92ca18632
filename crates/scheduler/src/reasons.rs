//! Why a pod does not fit on a node, and which changes in the cluster could help.
//!
//! Filters give a [`Reason`]. Its text goes into the `FailedScheduling` Event and the pod's
//! `PodScheduled` condition, and is upstream's because tools match on it. `skeg why` matches on the
//! enum itself.

use std::collections::HashMap;
use std::fmt;

use skeg_object::Str;

use crate::cluster_events::ClusterEvents;

/// Why a pod does not fit on a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The terms of the pod's node affinity name nodes, and no node meets them all.
    ConflictingNodeNames,
    /// The pod's node affinity names other nodes.
    NotANamedNode,
    /// The node is simulated, and the pod did not ask for such a node.
    Simulated,
    /// The node is cordoned.
    Unschedulable,
    /// The node has a taint that the pod does not tolerate.
    UntoleratedTaint,
    /// The node does not match the pod's nodeSelector or required node affinity.
    NodeAffinity,
    /// Another pod on the node has one of the pod's host ports.
    HostPortInUse,
    /// The node runs as many pods as it may.
    TooManyPods,
    /// The node has too little of a resource left.
    Insufficient {
        /// The resource's name, such as `cpu`.
        resource: Str,
        /// Whether the request would not fit even on the empty node.
        exceeds_allocatable: bool,
    },
    /// One of the pod's PVCs cannot be used on any node. The text says which, and why.
    UnusableVolumeClaim(String),
    /// Another pod on the node has mounted one of the pod's disks.
    DiskConflict,
    /// Another pod uses a PVC whose access mode is `ReadWriteOncePod`.
    ReadWriteOncePodInUse,
    /// The node lacks a CSI driver that one of the pod's volumes needs. The text names it.
    MissingCsiDriver(String),
    /// The node cannot attach more volumes.
    TooManyVolumes,
    /// A bound PersistentVolume's node affinity does not match the node.
    VolumeNodeAffinity,
    /// An unbound PVC can neither be bound nor provisioned for the node.
    NoVolumeToBind,
    /// No CSIStorageCapacity for the node has room for a new volume.
    InsufficientStorage,
    /// A bound PersistentVolume is in another zone or region.
    VolumeZone,
    /// The node lacks the topology label of one of the pod's spread constraints.
    MissingTopologyLabel,
    /// The pod would exceed the `maxSkew` of one of its spread constraints.
    TopologySpread,
    /// The pod's required pod affinity is not met.
    PodAffinity,
    /// The pod's required pod anti-affinity is not met.
    PodAntiAffinity,
    /// The required anti-affinity of a pod that is there already rejects the pod.
    ExistingPodAntiAffinity,
    /// One of the pod's ResourceClaims cannot be used or allocated. The text says why.
    UnusableResourceClaim(String),
    /// A ResourceClaim is allocated, with devices that the node cannot reach.
    DevicesElsewhere,
    /// The node has not declared a feature that the pod needs of its kubelet.
    UndeclaredFeature,
    /// Preemption: the node would not fit even if pods were removed.
    PreemptionNotHelpful,
    /// Preemption: the node has no pod of lower priority.
    NoPreemptionVictims,
}

/// What one filter has against a node.
pub(crate) type Verdict<T = ()> = Result<T, Vec<Reason>>;

impl Reason {
    /// Whether removing pods from the node may overcome this. Upstream calls the other reasons
    /// `UnschedulableAndUnresolvable`.
    pub(crate) fn is_resolvable_by_preemption(&self) -> bool {
        match self {
            Self::Insufficient {
                exceeds_allocatable,
                ..
            } => !exceeds_allocatable,
            Self::HostPortInUse
            | Self::TooManyPods
            | Self::DiskConflict
            | Self::ReadWriteOncePodInUse
            | Self::MissingCsiDriver(_)
            | Self::TooManyVolumes
            | Self::TopologySpread
            | Self::PodAntiAffinity
            | Self::ExistingPodAntiAffinity => true,
            _ => false,
        }
    }

    /// The changes in the cluster after which the pod is worth another attempt.
    pub(crate) fn awaits(&self) -> ClusterEvents {
        let own = match self {
            Self::ConflictingNodeNames
            | Self::HostPortInUse
            | Self::TooManyPods
            | Self::DiskConflict
            | Self::PreemptionNotHelpful
            | Self::NoPreemptionVictims => ClusterEvents::NONE,
            Self::NotANamedNode
            | Self::Simulated
            | Self::Unschedulable
            | Self::UntoleratedTaint
            | Self::NodeAffinity
            | Self::UndeclaredFeature
            | Self::MissingTopologyLabel => ClusterEvents::NODES,
            // A DeviceClass may come to provide an extended resource.
            Self::Insufficient { resource, .. } => {
                ClusterEvents::NODES | ClusterEvents::DEVICES.when(resource.contains('/'))
            }
            Self::UnusableVolumeClaim(_)
            | Self::ReadWriteOncePodInUse
            | Self::MissingCsiDriver(_)
            | Self::TooManyVolumes
            | Self::VolumeNodeAffinity
            | Self::NoVolumeToBind
            | Self::InsufficientStorage
            | Self::VolumeZone => ClusterEvents::STORAGE,
            Self::TopologySpread
            | Self::PodAffinity
            | Self::PodAntiAffinity
            | Self::ExistingPodAntiAffinity => ClusterEvents::PODS_CHANGED,
            Self::UnusableResourceClaim(_) | Self::DevicesElsewhere => ClusterEvents::DEVICES,
        };
        own | ClusterEvents::RESOURCES_FREED.when(self.is_resolvable_by_preemption())
    }

    /// What the reason says of a node, such as `were unschedulable`, if upstream's text has the
    /// form `node(s) were unschedulable`.
    pub fn predicate(&self) -> Option<&'static str> {
        match self.wording() {
            Wording::OfNodes(predicate) => Some(predicate),
            Wording::Plain(_) | Wording::Insufficient(_) => None,
        }
    }

    fn wording(&self) -> Wording<'_> {
        use Wording::{OfNodes, Plain};
        match self {
            Self::ConflictingNodeNames => Plain("pod affinity terms conflict"),
            Self::NotANamedNode => OfNodes("didn't satisfy plugin(s) [NodeAffinity]"),
            Self::Simulated => OfNodes("were simulated and the pod did not ask for that"),
            Self::Unschedulable => OfNodes("were unschedulable"),
            Self::UntoleratedTaint => OfNodes("had untolerated taint(s)"),
            Self::NodeAffinity => OfNodes("didn't match Pod's node affinity/selector"),
            Self::HostPortInUse => OfNodes("didn't have free ports for the requested pod ports"),
            Self::TooManyPods => Plain("Too many pods"),
            Self::Insufficient { resource, .. } => Wording::Insufficient(resource),
            Self::UndeclaredFeature => OfNodes("didn't match Pod's required features"),
            Self::UnusableVolumeClaim(why)
            | Self::MissingCsiDriver(why)
            | Self::UnusableResourceClaim(why) => Plain(why),
            Self::DiskConflict => OfNodes("had no available disk"),
            Self::ReadWriteOncePodInUse => OfNodes(
                "unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode \
                 already in-use by another pod",
            ),
            Self::TooManyVolumes => OfNodes("exceed max volume count"),
            Self::VolumeNodeAffinity => OfNodes("didn't match PersistentVolume's node affinity"),
            Self::NoVolumeToBind => OfNodes("didn't find available persistent volumes to bind"),
            Self::InsufficientStorage => OfNodes("did not have enough free storage"),
            Self::VolumeZone => OfNodes("had no available volume zone"),
            Self::MissingTopologyLabel => {
                OfNodes("didn't match pod topology spread constraints (missing required label)")
            }
            Self::TopologySpread => OfNodes("didn't match pod topology spread constraints"),
            Self::PodAffinity => OfNodes("didn't match pod affinity rules"),
            Self::PodAntiAffinity => OfNodes("didn't match pod anti-affinity rules"),
            Self::ExistingPodAntiAffinity => {
                OfNodes("didn't satisfy existing pods anti-affinity rules")
            }
            Self::DevicesElsewhere => Plain("resourceclaim not available on the node"),
            Self::PreemptionNotHelpful => Plain("Preemption is not helpful for scheduling"),
            Self::NoPreemptionVictims => Plain("No preemption victims found for incoming pod"),
        }
    }

    /// Fails with this reason, unless the pod fits.
    pub(crate) fn unless(self, fits: bool) -> Verdict {
        if fits { Ok(()) } else { Err(vec![self]) }
    }
}

/// Upstream's text for a [`Reason`], in parts, so that reasons are counted without formatting each.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Wording<'a> {
    /// What follows `node(s) `.
    OfNodes(&'static str),
    /// The resource that follows `Insufficient `.
    Insufficient(&'a str),
    /// The whole text.
    Plain(&'a str),
}

impl fmt::Display for Wording<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OfNodes(predicate) => write!(f, "node(s) {predicate}"),
            Self::Insufficient(resource) => write!(f, "Insufficient {resource}"),
            Self::Plain(text) => f.write_str(text),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.wording().fmt(f)
    }
}

/// The message of a failed attempt, such as
/// `0/3 nodes are available: 1 Too many pods, 2 Insufficient cpu.`
pub(crate) fn summary<'a>(nodes: usize, reasons: impl IntoIterator<Item = &'a Reason>) -> String {
    let mut counts = HashMap::<Wording<'_>, usize>::new();
    for reason in reasons {
        *counts.entry(reason.wording()).or_default() += 1;
    }
    let mut parts: Vec<_> = counts
        .iter()
        .map(|(text, count)| format!("{count} {text}"))
        .collect();
    parts.sort();
    format!("0/{nodes} nodes are available: {}.", parts.join(", "))
}
