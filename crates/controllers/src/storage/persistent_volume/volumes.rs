//! The binder's reconcile of a PV, like upstream's `syncVolume`: its phase, and its reclaim policy
//! once its PVC is gone.

use skeg_client::resources::PERSISTENT_VOLUMES;
use skeg_client::{Key, Result};
use skeg_kinds::storage::matching::{BOUND_BY_CONTROLLER, Claim, Volume};
use skeg_kinds::storage::migration::MIGRATED_TO;
use skeg_object::{Str, Value};
use skeg_schema::View;
use skeg_schema::api::core::v1::{PersistentVolume, PersistentVolumeMut};

use super::PersistentVolumeController;

const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
const IN_TREE_FINALIZER: &str = "kubernetes.io/pv-controller";

impl PersistentVolumeController {
    pub(super) async fn reconcile_volume(&self, key: &Key) -> Result<()> {
        let Some(mut tree) = self.volumes.get(key).map(|volume| volume.tree()) else {
            return Ok(());
        };
        let provisioner = tree.annotation(PROVISIONED_BY).map(Str::from);
        if self.mark_migrated(&mut tree, provisioner) {
            // This finalizer was the in-tree plugin's, and the CSI driver would never remove it.
            PersistentVolumeMut::of(&mut tree)
                .metadata()
                .finalizers()
                .retain(|finalizer| finalizer != IN_TREE_FINALIZER);
            self.client.update(PERSISTENT_VOLUMES, tree).await?;
            return Ok(());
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
            if let Some(why) = volume.mismatch_reason(&claim) {
                let message = format!("Cannot bind to claim {}: {why}", id.name);
                self.recorder.warning(&tree, "VolumeMismatch", message);
            }
            return Ok(());
        }
        // The PVC is bound to another PV. A PV that a user reserved for it stays reserved, by name.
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
        self.client.update(PERSISTENT_VOLUMES, tree).await?;
        Ok(())
    }

    /// Sets a PV's phase to `Released`, after which its provisioner may delete it. The phase is
    /// `Failed` if nothing can carry out its reclaim policy.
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
