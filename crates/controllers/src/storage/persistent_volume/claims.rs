//! The binder's reconcile of a PVC, like upstream's `syncClaim`: find it a PV, have one
//! provisioned, or finish a binding.

use std::cmp::Reverse;

use skeg_client::resources::{PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES};
use skeg_client::{Entry, Key, Result};
use skeg_kinds::core::claim::CLASS_ANNOTATION;
use skeg_kinds::storage::is_default_class;
use skeg_kinds::storage::matching::{
    BIND_COMPLETED, BOUND_BY_CONTROLLER, Claim, NO_PROVISIONER, Volume,
};
use skeg_kinds::storage::migration::{self, MIGRATED_TO};
use skeg_object::{Str, Value};
use skeg_schema::View;
use skeg_schema::api::core::v1::{
    PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimMut, PersistentVolumeMut, Pod,
};
use skeg_schema::api::storage::v1::StorageClass;

use super::PersistentVolumeController;

const PROVISIONER_ANNOTATIONS: [&str; 2] = [
    "volume.kubernetes.io/storage-provisioner",
    "volume.beta.kubernetes.io/storage-provisioner",
];
/// The annotation with the size of the file system on a PV that has since been expanded.
const SIZE_BEFORE_GROWTH: &str = "volume.alpha.kubernetes.io/pre-resize-capacity";

impl PersistentVolumeController {
    pub(super) async fn reconcile_claim(&self, key: &Key) -> Result<()> {
        let Some(entry) = self.claims.get(key) else {
            return Ok(());
        };
        let mut tree = entry.tree();
        let provisioner = PROVISIONER_ANNOTATIONS
            .iter()
            .find_map(|key| tree.annotation(key))
            .map(Str::from);
        if self.mark_migrated(&mut tree, provisioner) {
            self.client.update(PERSISTENT_VOLUME_CLAIMS, tree).await?;
            return Ok(());
        }
        let claim = Claim::new(&tree);
        let was_bound = tree.annotation(BIND_COMPLETED).is_some();
        if claim.volume.is_empty() && !was_bound {
            return self.find_volume(&entry, tree, &claim).await;
        }
        let name = &claim.volume;
        let Some(named) = self.volumes.find("", name).map(|volume| volume.tree()) else {
            if was_bound {
                self.mark_lost(
                    tree,
                    "ClaimLost",
                    "Its volume has gone, and with it the data",
                )
                .await?;
            }
            return Ok(());
        };
        let volume = Volume::new(&named);
        let other_class =
            (volume.terms.class != claim.terms.class).then_some("it has another storageClassName");
        match (
            &volume.claim,
            volume.mismatch_reason(&claim).or(other_class),
        ) {
            (None, Some(why)) if !was_bound => {
                self.recorder.warning(
                    &tree,
                    "VolumeMismatch",
                    format_args!("Cannot bind to volume {name}: {why}"),
                );
            }
            (Some(_), _) if !volume.is_for(&claim) && was_bound => {
                self.mark_lost(
                    tree,
                    "ClaimMisbound",
                    "Its volume is bound to another claim",
                )
                .await?;
            }
            (Some(_), _) if !volume.is_for(&claim) => {
                self.recorder.warning(
                    &tree,
                    "FailedBinding",
                    format_args!("Volume {name} is bound to another claim"),
                );
            }
            _ => self.bind(named, tree).await?,
        }
        Ok(())
    }

    /// Handles a PVC that names no PV. It gets one that is reserved for it, or else a free one, or
    /// else one from its StorageClass.
    async fn find_volume(&self, entry: &Entry, tree: Value, claim: &Claim) -> Result<()> {
        let reserved: Vec<Str> = self
            .index
            .lock()
            .reserved_for(&entry.key)
            .cloned()
            .collect();
        let mut reserved = reserved
            .iter()
            .filter_map(|name| self.volumes.find("", name))
            .map(|volume| volume.tree());
        let suits =
            |volume: Volume| volume.is_for(claim) && volume.mismatch_reason(claim).is_none();
        if let Some(volume) = reserved.find(|volume| suits(Volume::new(volume))) {
            return self.bind(volume, tree).await;
        }
        let class = self
            .classes
            .find("", &claim.terms.class)
            .map(|class| class.tree());
        let waits_for_pod = class
            .iter()
            .any(|class| StorageClass::of(class).volume_binding_mode() == "WaitForFirstConsumer");
        if !waits_for_pod && let Some(name) = self.choose(claim) {
            let volume = self.volumes.find("", &name).map(|volume| volume.tree());
            let outcome = match volume.filter(|volume| Volume::new(volume).is_available_for(claim))
            {
                Some(volume) => self.bind(volume, tree).await,
                None => Err(skeg_object::Status::modified(
                    skeg_object::GroupName::new("", &PERSISTENT_VOLUMES.plural),
                    &name,
                )),
            };
            self.index.lock().chosen.remove(&name);
            return outcome;
        }
        match class {
            Some(_) if waits_for_pod && claim.selected_node.is_empty() => {
                self.explain_wait(entry, &tree)
            }
            Some(class) => {
                self.request_volume(tree, StorageClass::of(&class).provisioner().get())
                    .await?
            }
            None if claim.terms.class.is_empty() => self.give_default_class(tree).await?,
            None => {
                let why = format!(
                    "storageclass.storage.k8s.io {:?} not found",
                    claim.terms.class
                );
                self.recorder.warning(&tree, "ProvisioningFailed", why);
            }
        }
        Ok(())
    }

    /// Chooses the free PV that wastes the least: in access modes, and then in size.
    fn choose(&self, claim: &Claim) -> Option<Str> {
        let mut index = self.index.lock();
        let open = index.free.values().filter(|volume| {
            volume.is_available_for(claim) && !index.chosen.contains(&volume.name)
        });
        let name = open
            .min_by_key(|volume| (volume.terms.modes.len(), volume.terms.size))?
            .name
            .clone();
        index.chosen.insert(name.clone());
        Some(name)
    }

    /// Records an Event that says what a `WaitForFirstConsumer` PVC is waiting for.
    fn explain_wait(&self, entry: &Entry, tree: &Value) {
        let users = crate::storage::pods_using(&self.pods, entry);
        match users
            .iter()
            .find(|pod| Pod::of(pod).spec().node_name().is_empty())
        {
            Some(pod) => self.recorder.normal(
                tree,
                "WaitForPodScheduled",
                format_args!("waiting for pod {} to be scheduled", pod.name()),
            ),
            None => self.recorder.normal(
                tree,
                "WaitForFirstConsumer",
                "waiting for first consumer to be created before binding",
            ),
        }
    }

    /// Gives the default StorageClass to a PVC that was created while there was none. A PVC whose
    /// `storageClassName` is set but empty wants no class.
    async fn give_default_class(&self, mut tree: Value) -> Result<()> {
        let is_unset = !PersistentVolumeClaim::of(&tree)
            .spec()
            .storage_class_name()
            .is_set();
        let defaults = self
            .classes
            .all()
            .into_iter()
            .map(|class| class.tree())
            .filter(is_default_class);
        let newest = defaults.min_by_key(|class| {
            Reverse(
                StorageClass::of(class)
                    .metadata()
                    .creation_timestamp()
                    .opt(),
            )
        });
        match newest.filter(|_| is_unset && tree.annotation(CLASS_ANNOTATION).is_none()) {
            Some(class) => {
                PersistentVolumeClaimMut::of(&mut tree)
                    .spec()
                    .storage_class_name()
                    .set(class.name());
                self.client.update(PERSISTENT_VOLUME_CLAIMS, tree).await?;
            }
            None => self.recorder.normal(
                &tree,
                "FailedBinding",
                "No volume fits this claim, and it has no storage class",
            ),
        }
        Ok(())
    }

    /// Asks an external provisioner for a PV, by naming it in an annotation of the PVC.
    async fn request_volume(&self, mut tree: Value, provisioner: &str) -> Result<()> {
        // In a sealed copy of a cluster, the simulator stands in for every provisioner under its
        // own name.
        let migrated_to = migration::driver_for(provisioner).filter(|_| !self.is_copy);
        let provisioner = migrated_to.unwrap_or(provisioner);
        if provisioner.starts_with("kubernetes.io/")
            && (!self.is_copy || provisioner == NO_PROVISIONER)
        {
            let why = format!(
                "No volume fits this claim, and {provisioner} cannot make one: use a CSI driver"
            );
            self.recorder.warning(&tree, "ProvisioningFailed", why);
        } else if tree.annotation(PROVISIONER_ANNOTATIONS[0]) != Some(provisioner) {
            let mut edit = PersistentVolumeClaimMut::of(&mut tree);
            for key in PROVISIONER_ANNOTATIONS.iter() {
                edit.metadata().annotations().insert(key, provisioner);
            }
            if let Some(driver) = migrated_to {
                edit.metadata().annotations().insert(MIGRATED_TO, driver);
            }
            let tree = self.client.update(PERSISTENT_VOLUME_CLAIMS, tree).await?;
            let note = format!(
                "Waiting for the provisioner {provisioner}, or an administrator, to create a volume"
            );
            self.recorder.normal(&tree, "ExternalProvisioning", note);
        }
        Ok(())
    }

    /// Makes those of the four writes of a binding that are still missing.
    async fn bind(&self, mut volume: Value, mut claim: Value) -> Result<()> {
        let offered = Volume::new(&volume);
        let wanted = Claim::new(&claim);
        if offered.claim.as_ref() != Some(&wanted.id) {
            let mut edit = PersistentVolumeMut::of(&mut volume);
            edit.spec()
                .claim_ref()
                .set(wanted.id.to_value(&wanted.version));
            if !offered.is_for(&wanted) {
                edit.metadata()
                    .annotations()
                    .insert(BOUND_BY_CONTROLLER, "yes");
            }
            volume = self.client.update(PERSISTENT_VOLUMES, volume).await?;
        }
        self.set_phase(&mut volume, "Bound", "").await?;
        if !wanted.is_bound {
            let mut edit = PersistentVolumeClaimMut::of(&mut claim);
            edit.spec().volume_name().set(&offered.name);
            edit.metadata().annotations().insert(BIND_COMPLETED, "yes");
            if wanted.volume.is_empty() {
                edit.metadata()
                    .annotations()
                    .insert(BOUND_BY_CONTROLLER, "yes");
            }
            claim = self.client.update(PERSISTENT_VOLUME_CLAIMS, claim).await?;
        }
        let spec = PersistentVolume::of(&volume).spec();
        let old = PersistentVolumeClaim::of(&claim).status();
        let mut changed = claim.clone();
        let mut edit = PersistentVolumeClaimMut::of(&mut changed);
        edit.status().access_modes().copy_from(spec.access_modes());
        // Once the PVC is bound, its capacity and attributes are for the resizer to report.
        if old.phase() != "Bound" {
            edit.status().phase().set("Bound");
            edit.status().capacity().copy_from(spec.capacity());
            if let Some(size) = volume
                .annotation(SIZE_BEFORE_GROWTH)
                .and_then(|size| size.parse::<skeg_object::Quantity>().ok())
            {
                edit.status().capacity().insert("storage", size);
            }
            if old.phase() == "Pending" {
                edit.status()
                    .current_volume_attributes_class_name()
                    .copy_from(spec.volume_attributes_class_name());
            }
        }
        if changed != claim {
            self.client
                .update_status(PERSISTENT_VOLUME_CLAIMS, changed)
                .await?;
        }
        Ok(())
    }

    /// Sets a PVC's phase to `Lost`, with a warning.
    async fn mark_lost(&self, mut claim: Value, reason: &str, message: &str) -> Result<()> {
        if PersistentVolumeClaim::of(&claim).status().phase() != "Lost" {
            let mut edit = PersistentVolumeClaimMut::of(&mut claim);
            edit.status().phase().set("Lost");
            edit.status().access_modes().clear();
            edit.status().capacity().clear();
            edit.status().current_volume_attributes_class_name().clear();
            let claim = self
                .client
                .update_status(PERSISTENT_VOLUME_CLAIMS, claim)
                .await?;
            self.recorder.warning(&claim, reason, message);
        }
        Ok(())
    }
}
