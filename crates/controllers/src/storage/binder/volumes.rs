//! A volume's phase, and its release.

use skeg_client::resources::PERSISTENT_VOLUMES;
use skeg_client::{Key, Result};
use skeg_kinds::storage::matching::{BOUND_BY_CONTROLLER, Claim, Volume};
use skeg_kinds::storage::migration::MIGRATED_TO;
use skeg_object::{Str, Value};
use skeg_schema::View;
use skeg_schema::api::core::v1::{PersistentVolume, PersistentVolumeMut};

use super::Binder;

const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
const IN_TREE_FINALIZER: &str = "kubernetes.io/pv-controller";

impl Binder {
    pub(super) async fn reconcile_volume(&self, key: &Key) -> Result<()> {
        let Some(mut tree) = self.volumes.get(key).map(|volume| volume.tree()) else {
            return Ok(());
        };
        let provisioner = tree.annotation(PROVISIONED_BY).map(Str::from);
        if self.mark_migrated(&mut tree, provisioner) {
            // That finalizer was the in-tree plugin's, and the driver would never remove it.
            PersistentVolumeMut::of(&mut tree)
                .metadata()
                .finalizers()
                .retain(|known| known != IN_TREE_FINALIZER);
            return self.client.update(PERSISTENT_VOLUMES, tree).await.map(drop);
        }
        let volume = Volume::new(&tree);
        let Some(id) = volume.claim.as_ref().filter(|id| !id.uid.is_empty()) else {
            return self.set_phase(&mut tree, "Available", "").await;
        };
        let Some(claim) = self
            .claims
            .find(&id.namespace, &id.name)
            .filter(|claim| claim.uid == id.uid)
        else {
            return self.release(tree).await;
        };
        let claim = Claim::new(&claim.tree());
        if claim.volume == volume.name {
            return self.set_phase(&mut tree, "Bound", "").await;
        }
        if claim.volume.is_empty() {
            let unfit = volume
                .shortcoming(&claim)
                .map(|why| format!("Cannot bind to claim {}: {why}", id.name));
            if let Some(message) = unfit {
                self.recorder.warning(&tree, "VolumeMismatch", message);
            }
            return Ok(());
        }
        // The claim has taken another volume.
        let policy = PersistentVolume::of(&tree)
            .spec()
            .persistent_volume_reclaim_policy();
        if tree.annotation(PROVISIONED_BY).is_some() && policy == "Delete" {
            return self.release(tree).await;
        }
        let mut edit = PersistentVolumeMut::of(&mut tree);
        match edit.metadata().annotations().remove(BOUND_BY_CONTROLLER) {
            Some(_) => edit.spec().claim_ref().clear(),
            None => edit.spec().claim_ref().edit().uid().clear(),
        }
        self.client.update(PERSISTENT_VOLUMES, tree).await.map(drop)
    }

    /// A provisioner deletes its released volumes. No one else can.
    async fn release(&self, mut tree: Value) -> Result<()> {
        let volume = PersistentVolume::of(&tree);
        let has_deleter = volume.spec().csi().is_set()
            || tree.annotation(MIGRATED_TO).is_some()
            || tree
                .annotation(PROVISIONED_BY)
                .is_some_and(|name| !name.starts_with("kubernetes.io/"));
        let (reason, message) = match volume.spec().persistent_volume_reclaim_policy().get() {
            _ if volume.status().phase() == "Failed" => return Ok(()),
            "Delete" if !has_deleter => (
                "VolumeFailedDelete",
                "No provisioner made this volume, so none deletes it",
            ),
            "Recycle" => ("VolumeFailedRecycle", "Skeg does not recycle volumes"),
            _ => return self.set_phase(&mut tree, "Released", "").await,
        };
        self.set_phase(&mut tree, "Failed", message).await?;
        self.recorder.warning(&tree, reason, message);
        Ok(())
    }

    pub(super) async fn set_phase(
        &self,
        volume: &mut Value,
        phase: &str,
        message: &str,
    ) -> Result<()> {
        if PersistentVolume::of(volume).status().phase() != phase {
            let mut edit = PersistentVolumeMut::of(volume);
            edit.status().phase().set(phase);
            edit.status().message().set(message);
            *volume = self
                .client
                .update_status(PERSISTENT_VOLUMES, volume.take())
                .await?;
        }
        Ok(())
    }
}
