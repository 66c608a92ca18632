//! A disk is what gets attached to a node: one volume of one CSI driver. Several PVs may name the
//! same disk.

use std::fmt;

use sha2::{Digest, Sha256};
use skeg_client::{Entry, Indexer};
use skeg_kinds::storage::matching::Volume;
use skeg_kinds::storage::migration;
use skeg_object::Str;
use skeg_schema::api::core::v1::{self as core, Pod};
use skeg_schema::api::storage::v1::VolumeAttachment;

const UNIQUE_NAME_PREFIX: &str = "kubernetes.io/csi/";

/// Finds PVs by the unique name of their disk.
pub(super) static BY_DISK: Indexer = Indexer {
    name: "disk",
    terms: |volume| Vec::from_iter(Disk::of(volume).map(|disk| disk.to_string().into())),
};

/// Finds bound pods by the unique names of the in-tree disks that they name inline.
pub(super) static PODS_BY_INLINE_DISK: Indexer = Indexer {
    name: "inline disk",
    terms: |pod| {
        Disk::inline_in(pod)
            .iter()
            .map(|disk| disk.to_string().into())
            .collect()
    },
};

/// Finds the VolumeAttachments of such disks.
pub(super) static ATTACHMENTS_BY_INLINE_DISK: Indexer = Indexer {
    name: "inline disk",
    terms: |attachment| {
        Vec::from_iter(Disk::of_inline_attachment(attachment).map(|disk| disk.to_string().into()))
    },
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Disk {
    pub driver: Str,
    handle: Str,
}

impl Disk {
    pub(super) fn of(volume: &Entry) -> Option<Self> {
        let (driver, handle) = Volume::new(&volume.tree()).csi?;
        Some(Self { driver, handle })
    }

    /// The in-tree disk that one of a pod's volumes names inline, without a PVC.
    pub(super) fn of_inline(volume: core::Volume<'_>) -> Option<Self> {
        let (driver, handle) = migration::inline_disk_of(volume)?;
        Some(Self {
            driver: driver.into(),
            handle,
        })
    }

    /// The in-tree disks that a pod names inline, once it is bound to a node.
    pub(super) fn inline_in(pod: &Entry) -> Vec<Self> {
        // Each kind of disk has one of these fields. Looking for them spares most pods a parse.
        let id_fields = ["volumeID", "pdName", "diskURI", "volumePath"];
        if pod.node().is_empty() || !pod.mentions_any(&id_fields) {
            return Vec::new();
        }
        let pod = pod.tree();
        Pod::of(&pod)
            .spec()
            .volumes()
            .iter()
            .filter_map(Self::of_inline)
            .collect()
    }

    /// The disk of a VolumeAttachment that has an `inlineVolumeSpec`.
    pub(super) fn of_inline_attachment(attachment: &Entry) -> Option<Self> {
        let attachment = attachment.tree();
        let csi = VolumeAttachment::of(&attachment)
            .spec()
            .source()
            .inline_volume_spec()
            .csi();
        Some(Self {
            driver: csi.driver().opt()?.into(),
            handle: csi.volume_handle().opt()?.into(),
        })
    }

    pub(super) fn parse(unique_name: &str) -> Option<Self> {
        let (driver, handle) = unique_name
            .strip_prefix(UNIQUE_NAME_PREFIX)?
            .split_once('^')?;
        Some(Self {
            driver: driver.into(),
            handle: handle.into(),
        })
    }

    /// The name by which the kubelet finds the VolumeAttachment. One with another name is somebody
    /// else's.
    pub(super) fn attachment_name(&self, node: &str) -> String {
        format!(
            "csi-{:x}",
            Sha256::digest(format!("{}{}{node}", self.handle, self.driver))
        )
    }
}

/// Writes the unique volume name, by which a node's status lists the disk.
impl fmt::Display for Disk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{UNIQUE_NAME_PREFIX}{}^{}", self.driver, self.handle)
    }
}
