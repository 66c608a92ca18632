//! The `storage.k8s.io` group: StorageClasses, VolumeAttachments and the CSI kinds. It also holds
//! the matching of PVCs to PersistentVolumes, and CSI migration.

mod attachment;
mod classes;
mod csi;
pub mod matching;
pub mod migration;

pub(crate) use attachment::VolumeAttachments;
pub use classes::is_default_class;
pub(crate) use classes::{StorageClasses, VolumeAttributesClasses};
pub(crate) use csi::{CsiDrivers, CsiNodes, CsiStorageCapacities};
use skeg_object::Errors;
use skeg_schema::{Dict, Text, View};

/// Limits the total size of the keys and values that are passed to or from a CSI driver.
fn validate_size(parameters: Dict<'_, Text<'_>>, errors: &mut Errors) {
    const MAX_SIZE: usize = 256 * 1024;
    let size: usize = parameters
        .strs()
        .map(|(key, value)| key.len() + value.len())
        .sum();
    if size > MAX_SIZE {
        errors.push(parameters.too_long(MAX_SIZE));
    }
}
