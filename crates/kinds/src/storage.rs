//! The `storage.k8s.io` group: StorageClasses, VolumeAttachments and the CSI kinds. It also holds
//! the matching of PVCs to PersistentVolumes, and CSI migration.

mod attachment;
mod classes;
mod csi;
pub mod matching;
pub mod migration;

pub use classes::is_default_class;
use skeg_object::Errors;
use skeg_release::{Minor, Release};
use skeg_schema::{Dict, Text, View};

use crate::{Plain, Strategy};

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

/// Returns the strategy of one of the group's kinds.
pub(crate) fn strategy(kind: &str) -> &'static dyn Strategy {
    match kind {
        "CSIDriver" => &csi::CsiDrivers,
        "CSINode" => &csi::CsiNodes,
        "CSIStorageCapacity" => &csi::CsiStorageCapacities,
        "StorageClass" => &classes::StorageClasses,
        "VolumeAttachment" => &attachment::VolumeAttachments,
        "VolumeAttributesClass" => &classes::VolumeAttributesClasses,
        _ => &Plain,
    }
}

/// Validates the name of a CSI or DRA driver. Since 1.35, an empty one gets a single error.
pub(crate) fn validate_csi_driver_name(name: Text<'_>, release: Release, errors: &mut Errors) {
    if name.is_empty() && release.is_at_least(Minor::V1_35) {
        errors.push(name.required(""));
    } else {
        crate::core::pod::validate_csi_driver_name(name, errors);
    }
}
