//! Decides whether a PersistentVolume can be bound to a PVC. The volume binding controller and the
//! scheduler both use it, on these small summaries of the two kinds.

use skeg_object::selector::LabelSelector;
use skeg_object::{Quantity, Str, Value, value};
use skeg_schema::View;
use skeg_schema::api::core::v1::{self as core, PersistentVolume, PersistentVolumeClaim};

use super::migration;
use crate::core::claim::class_of;
use crate::placement::RequiredNodeAffinity;

/// The annotation on a PVC whose binding is complete.
pub const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
/// The annotation that says that the controller made a binding, and not a user.
pub const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
/// The annotation by which the scheduler tells a provisioner which node a PVC's pod will run on.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// The provisioner of a StorageClass whose volumes are all created by hand.
pub const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";

/// What a PVC asks for, or what a PersistentVolume offers.
#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    /// The name of the StorageClass.
    pub class: Str,
    /// The requested storage, or the capacity.
    pub size: Quantity,
    /// The access modes.
    pub modes: Vec<Str>,
    /// Whether `volumeMode` is `Block`.
    pub is_block: bool,
    /// The name of the VolumeAttributesClass.
    pub attributes_class: Str,
}

/// The identity of a PVC, as in a volume's `claimRef`.
#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    /// The PVC's namespace.
    pub namespace: Str,
    /// The PVC's name.
    pub name: Str,
    /// The PVC's UID. It is empty if a user has pre-bound a volume to the PVC by name alone.
    pub uid: Str,
}

/// The parts of a PVC that binding depends on.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    /// Its namespace, name and UID.
    pub id: Reference,
    /// Its resourceVersion.
    pub version: Str,
    /// What it asks for.
    pub terms: Terms,
    /// The labels that its volume must have.
    pub selector: LabelSelector,
    /// Its `spec.volumeName`.
    pub volume: Str,
    /// The value of its [`SELECTED_NODE`] annotation.
    pub selected_node: Str,
    /// The UID of its controller, such as the pod of an ephemeral volume.
    pub controller: Str,
    /// Whether it names a volume and has the [`BIND_COMPLETED`] annotation.
    pub is_bound: bool,
    /// Whether its phase is `Lost`.
    pub is_lost: bool,
    /// Whether it has a `deletionTimestamp`.
    pub is_deleted: bool,
}

/// The parts of a PersistentVolume that binding and scheduling depend on.
#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    /// Its name.
    pub name: Str,
    /// Its resourceVersion.
    pub version: Str,
    /// Its labels.
    pub labels: Value,
    /// What it offers.
    pub terms: Terms,
    /// Its `spec.claimRef`.
    pub claim: Option<Reference>,
    /// The nodes that can reach it.
    pub nodes: RequiredNodeAffinity,
    /// The CSI driver and the volume handle. An in-tree disk has those of the driver that it was
    /// migrated to.
    pub csi: Option<(Str, Str)>,
    /// Whether its phase is `Available`.
    pub is_available: bool,
    /// Whether it has a `deletionTimestamp`.
    pub is_deleted: bool,
}

impl Reference {
    /// Renders the reference as a volume's `claimRef`.
    pub fn to_value(&self, resource_version: &str) -> Value {
        value!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "namespace": (&self.namespace),
            "name": (&self.name),
            "uid": (&self.uid),
            "resourceVersion": resource_version,
        })
    }
}

impl Claim {
    /// Summarizes a PVC.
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
    let zones = volume
        .label("topology.kubernetes.io/zone")
        .or(volume.label("failure-domain.beta.kubernetes.io/zone"));
    let (driver, handle) = migration::disk_of(spec, zones.unwrap_or_default())?;
    Some((driver.into(), handle))
}

impl Volume {
    /// Summarizes a PersistentVolume.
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
            nodes: RequiredNodeAffinity::new(spec.node_affinity().required()),
            csi: csi_disk(tree),
            is_available: volume.status().phase() == "Available",
            is_deleted: volume.metadata().deletion_timestamp().is_set(),
        }
    }

    /// Whether the volume's `claimRef` names this PVC, so that it is bound or pre-bound to it.
    pub fn is_for(&self, claim: &Claim) -> bool {
        self.claim.as_ref().is_some_and(|bound| {
            bound.namespace == claim.id.namespace
                && bound.name == claim.id.name
                && (bound.uid.is_empty() || bound.uid == claim.id.uid)
        })
    }

    /// Returns a reason if the volume cannot satisfy the PVC, even where a user has chosen it by
    /// name.
    pub fn mismatch_reason(&self, claim: &Claim) -> Option<&'static str> {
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

    /// Whether the volume is free, and matches the PVC's class, terms and selector.
    pub fn is_available_for(&self, claim: &Claim) -> bool {
        self.claim.is_none()
            && self.is_available
            && self.terms.class == claim.terms.class
            && self.mismatch_reason(claim).is_none()
            && claim.selector.matches(|key| self.labels[key].as_str())
    }
}

/// The name of the PVC behind a pod's volume: the one that it names, or the one generated for an
/// ephemeral volume.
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

/// The names of the PVCs behind all of a pod's volumes.
pub fn claim_names(pod: &Value) -> impl Iterator<Item = Str> {
    core::Pod::of(pod)
        .spec()
        .volumes()
        .iter()
        .filter_map(|volume| claim_name(pod.name(), volume))
}
