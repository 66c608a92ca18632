//! Storage is not deleted while in use, and grows only where its class allows.

use async_trait::async_trait;
use skeg_kinds::core::claim::class_of;
use skeg_object::Value;
use skeg_registry::{Admission, Attempt};
use skeg_schema::api::core::v1::PersistentVolumeClaim;
use skeg_schema::api::meta::v1::PartialObjectMetadataMut;
use skeg_schema::api::storage::v1::StorageClass;

use crate::{Result, creates, fetch, updates};

pub(crate) struct InUseProtection;

fn protection(attempt: &Attempt<'_>) -> Option<&'static str> {
    let finalizers = [
        ("", "persistentvolumeclaims", "kubernetes.io/pvc-protection"),
        ("", "persistentvolumes", "kubernetes.io/pv-protection"),
        (
            "storage.k8s.io",
            "volumeattributesclasses",
            "kubernetes.io/vac-protection",
        ),
    ];
    finalizers
        .into_iter()
        .find(|(group, plural, _)| creates(attempt, group, plural))
        .map(|(.., finalizer)| finalizer)
}

#[async_trait]
impl Admission for InUseProtection {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        protection(attempt).is_some()
    }

    async fn mutate(&self, attempt: &Attempt<'_>, object: Option<&mut Value>) -> Result<()> {
        if let Some((mut object, finalizer)) = object
            .map(PartialObjectMetadataMut::of)
            .zip(protection(attempt))
            && !object.view().metadata().finalizers().contains(finalizer)
        {
            object.metadata().finalizers().push(finalizer);
        }
        Ok(())
    }
}

pub(crate) struct ClaimResize;

#[async_trait]
impl Admission for ClaimResize {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        updates(attempt, "", "persistentvolumeclaims")
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        let size = |claim| {
            PersistentVolumeClaim::of(claim)
                .spec()
                .resources()
                .requests()
                .get("storage")
                .get()
        };
        let Some((claim, old)) = object
            .zip(attempt.old)
            .filter(|&(claim, old)| size(claim) > size(old))
        else {
            return Ok(());
        };
        if PersistentVolumeClaim::of(old).status().phase() != "Bound" {
            return Err(attempt.forbidden("Only bound persistent volume claims can be expanded"));
        }
        let class = fetch(
            attempt,
            "storage.k8s.io/v1",
            "storageclasses",
            "",
            class_of(claim),
        )
        .await
        .unwrap_or_default();
        if class_of(claim) == class_of(old)
            && StorageClass::of(&class).allow_volume_expansion().get()
        {
            return Ok(());
        }
        Err(attempt.forbidden("only dynamically provisioned pvc can be resized and the storageclass that provisions it must have allowVolumeExpansion"))
    }
}
