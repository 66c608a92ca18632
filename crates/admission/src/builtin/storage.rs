//! The plugins StorageObjectInUseProtection and PersistentVolumeClaimResize.

use async_trait::async_trait;
use skeg_kinds::core::claim::class_of;
use skeg_object::{Quantity, Value};
use skeg_registry::{Admission, Attempt};
use skeg_schema::api::core::v1::PersistentVolumeClaim;
use skeg_schema::api::meta::v1::PartialObjectMetadataMut;
use skeg_schema::api::storage::v1::StorageClass;

use crate::{Result, creates, fetch, updates};

/// Gives each new PVC, PersistentVolume and VolumeAttributesClass a finalizer, which a controller
/// removes only once the object is no longer in use.
pub(crate) struct StorageObjectInUseProtection;

/// The finalizer for the object that an attempt creates.
fn finalizer_for(attempt: &Attempt<'_>) -> Option<&'static str> {
    if creates(attempt, "", "persistentvolumeclaims") {
        Some("kubernetes.io/pvc-protection")
    } else if creates(attempt, "", "persistentvolumes") {
        Some("kubernetes.io/pv-protection")
    } else if creates(attempt, "storage.k8s.io", "volumeattributesclasses") {
        Some("kubernetes.io/vac-protection")
    } else {
        None
    }
}

#[async_trait]
impl Admission for StorageObjectInUseProtection {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        finalizer_for(attempt).is_some()
    }

    async fn mutate(&self, attempt: &Attempt<'_>, object: Option<&mut Value>) -> Result<()> {
        if let Some(mut object) = object.map(PartialObjectMetadataMut::of)
            && let Some(finalizer) = finalizer_for(attempt)
            && !object.view().metadata().finalizers().contains(finalizer)
        {
            object.metadata().finalizers().push(finalizer);
        }
        Ok(())
    }
}

/// Lets a PVC grow only if it is bound and its StorageClass has `allowVolumeExpansion`.
pub(crate) struct PersistentVolumeClaimResize;

fn requested_size(claim: &Value) -> Quantity {
    let resources = PersistentVolumeClaim::of(claim).spec().resources();
    resources.requests().get("storage").get()
}

#[async_trait]
impl Admission for PersistentVolumeClaimResize {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        updates(attempt, "", "persistentvolumeclaims")
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        let Some((claim, old)) = object.zip(attempt.old) else {
            return Ok(());
        };
        if requested_size(claim) <= requested_size(old) {
            return Ok(());
        }
        if PersistentVolumeClaim::of(old).status().phase() != "Bound" {
            return Err(attempt.forbidden("Only bound persistent volume claims can be expanded"));
        }
        let name = class_of(claim);
        let class = fetch(attempt, "storage.k8s.io/v1", "storageclasses", "", name).await;
        // A class that cannot be read allows nothing.
        let allows_expansion =
            class.is_ok_and(|class| StorageClass::of(&class).allow_volume_expansion().get());
        if allows_expansion && name == class_of(old) {
            return Ok(());
        }
        Err(attempt.forbidden(
            "only dynamically provisioned pvc can be resized and \
             the storageclass that provisions it must have allowVolumeExpansion",
        ))
    }
}
