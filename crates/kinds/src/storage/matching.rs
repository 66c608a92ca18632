//! What decides whether a volume can be bound to a claim.

use skeg_object::selector::LabelSelector;
use skeg_object::{Quantity, Str, Value, value};
use skeg_schema::View;
use skeg_schema::api::core::v1::{self as core, PersistentVolume, PersistentVolumeClaim};

use super::migration;
use crate::core::claim::class_of;
use crate::placement::NodeChoice;

pub const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
pub const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// The provisioner of a class whose volumes are all made by hand.
pub const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";

/// What a claim asks for, or a volume offers.
#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    pub class: Str,
    pub size: Quantity,
    pub modes: Vec<Str>,
    pub is_block: bool,
    pub attributes_class: Str,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    pub namespace: Str,
    pub name: Str,
    /// Empty in a volume that is kept for a claim by name alone.
    pub uid: Str,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub id: Reference,
    pub version: Str,
    pub terms: Terms,
    pub selector: LabelSelector,
    pub volume: Str,
    pub selected_node: Str,
    /// The uid of its controller, such as the pod of an ephemeral volume.
    pub controller: Str,
    pub is_bound: bool,
    pub is_lost: bool,
    pub is_deleted: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    pub name: Str,
    pub version: Str,
    pub labels: Value,
    pub terms: Terms,
    pub claim: Option<Reference>,
    pub nodes: NodeChoice,
    /// The driver, and its handle for the volume. An in-tree disk has those of the driver that took
    /// over.
    pub csi: Option<(Str, Str)>,
    pub is_available: bool,
    pub is_deleted: bool,
}

impl Reference {
    /// As a volume's `claimRef`.
    pub fn to_value(&self, resource_version: &str) -> Value {
        value!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": (&self.namespace), "name": (&self.name),
            "uid": (&self.uid), "resourceVersion": resource_version,
        })
    }
}

impl Claim {
    pub fn new(tree: &Value) -> Self {
        let claim = PersistentVolumeClaim::of(tree);
        let spec = claim.spec();
        let mut owners = claim.metadata().owner_references().iter();
        Self {
            id: Reference {
                namespace: tree.namespace().into(),
                name: tree.name().into(),
                uid: tree.uid().into(),
            },
            version: tree.resource_version().into(),
            terms: Terms {
                class: class_of(tree).into(),
                size: spec.resources().requests().get("storage").get(),
                modes: spec.access_modes().strs().map(Str::from).collect(),
                is_block: spec.volume_mode() == "Block",
                attributes_class: spec.volume_attributes_class_name().get().into(),
            },
            selector: LabelSelector::from_value(&spec.selector().to_value()).unwrap_or_default(),
            volume: spec.volume_name().get().into(),
            selected_node: tree.annotation(SELECTED_NODE).unwrap_or_default().into(),
            controller: owners
                .find(|owner| owner.controller().get())
                .map_or("", |owner| owner.uid().get())
                .into(),
            is_bound: !spec.volume_name().is_empty() && tree.annotation(BIND_COMPLETED).is_some(),
            is_lost: claim.status().phase() == "Lost",
            is_deleted: claim.metadata().deletion_timestamp().is_set(),
        }
    }
}

fn csi_disk(volume: &Value) -> Option<(Str, Str)> {
    let spec = PersistentVolume::of(volume).spec();
    if let Some(csi) = spec.csi().present() {
        return Some((csi.driver().get().into(), csi.volume_handle().get().into()));
    }
    let zones = [
        "topology.kubernetes.io/zone",
        "failure-domain.beta.kubernetes.io/zone",
    ]
    .map(|key| volume.label(key));
    let (driver, handle) =
        migration::disk_of(spec, zones.into_iter().flatten().next().unwrap_or_default())?;
    Some((driver.into(), handle))
}

impl Volume {
    pub fn new(tree: &Value) -> Self {
        let volume = PersistentVolume::of(tree);
        let spec = volume.spec();
        Self {
            name: tree.name().into(),
            version: tree.resource_version().into(),
            labels: volume.metadata().labels().to_value(),
            terms: Terms {
                class: class_of(tree).into(),
                size: spec.capacity().get("storage").get(),
                modes: spec.access_modes().strs().map(Str::from).collect(),
                is_block: spec.volume_mode() == "Block",
                attributes_class: spec.volume_attributes_class_name().get().into(),
            },
            claim: spec.claim_ref().present().map(|claim| Reference {
                namespace: claim.namespace().get().into(),
                name: claim.name().get().into(),
                uid: claim.uid().get().into(),
            }),
            nodes: NodeChoice::new(spec.node_affinity().required()),
            csi: csi_disk(tree),
            is_available: volume.status().phase() == "Available",
            is_deleted: volume.metadata().deletion_timestamp().is_set(),
        }
    }

    /// Whether it is bound to this claim, or kept for it.
    pub fn is_for(&self, claim: &Claim) -> bool {
        self.claim.as_ref().is_some_and(
            |Reference {
                 namespace,
                 name,
                 uid,
             }| {
                *namespace == claim.id.namespace
                    && *name == claim.id.name
                    && (uid.is_empty() || *uid == claim.id.uid)
            },
        )
    }

    /// Why it cannot serve a claim, whoever chose it.
    pub fn shortcoming(&self, claim: &Claim) -> Option<&'static str> {
        let offered = &self.terms;
        let wanted = &claim.terms;
        let checks = [
            (self.is_deleted, "it is being deleted"),
            (offered.size < wanted.size, "it is too small"),
            (
                offered.attributes_class != wanted.attributes_class,
                "it has another volumeAttributesClassName",
            ),
            (
                offered.is_block != wanted.is_block,
                "it has another volumeMode",
            ),
            (
                !wanted.modes.iter().all(|mode| offered.modes.contains(mode)),
                "it lacks an access mode",
            ),
        ];
        checks
            .into_iter()
            .find_map(|(fails, why)| fails.then_some(why))
    }

    /// Whether it is free, and may be chosen for this claim.
    pub fn is_open_to(&self, claim: &Claim) -> bool {
        self.claim.is_none()
            && self.is_available
            && self.terms.class == claim.terms.class
            && self.shortcoming(claim).is_none()
            && claim.selector.matches(|key| self.labels[key].as_str())
    }
}

/// The name of the claim behind a volume of a pod, if there is one.
pub fn claim_name(pod_name: &str, volume: core::Volume<'_>) -> Option<Str> {
    let generated = || {
        volume
            .ephemeral()
            .is_set()
            .then(|| format!("{pod_name}-{}", volume.name().get()).into())
    };
    volume
        .persistent_volume_claim()
        .claim_name()
        .opt()
        .map(Str::from)
        .or_else(generated)
}

/// The names of all claims that a pod's volumes stand on.
pub fn claim_names(pod: &Value) -> impl Iterator<Item = Str> {
    core::Pod::of(pod)
        .spec()
        .volumes()
        .iter()
        .filter_map(|volume| claim_name(pod.name(), volume))
}
