//! A disk is what gets attached to a node: one volume of one CSI driver. Several PVs may name the
//! same disk.

use std::fmt;

use sha2::{Digest, Sha256};
use skeg_client::{Entry, Indexer};
use skeg_kinds::storage::matching::Volume;
use skeg_object::Str;

const UNIQUE_NAME_PREFIX: &str = "kubernetes.io/csi/";

/// Finds PVs by the unique name of their disk.
pub(super) static BY_DISK: Indexer = Indexer {
    name: "disk",
    terms: |volume| Vec::from_iter(Disk::of(volume).map(|disk| disk.to_string().into())),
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
