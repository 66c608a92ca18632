//! Simulated volumes. This does the work of a CSI driver's provisioner and resizer, and leaves the
//! binding to the PersistentVolume controller.

use skeg_client::resources::{PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, STORAGE_CLASSES};
use skeg_client::{Informer, Key, Result};
use skeg_kinds::simulation::{MARK, is_left_as_is};
use skeg_object::{Value, value};
use skeg_runtime::{Action, Controller, EventRecorder};
use skeg_schema::View;
use skeg_schema::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use skeg_schema::api::storage::v1::StorageClass;

use crate::Simulator;
use crate::storage_class::{DRIVER, create_unless_exists};

const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
const ZONE: &str = "topology.kubernetes.io/zone";

struct Provisioner {
    simulator: Simulator,
    recorder: EventRecorder,
    claims: Informer,
    classes: Informer,
    volumes: Informer,
}

/// Creates and changes the PersistentVolumes of the PVCs that ask for simulated storage.
pub(crate) async fn provision(simulator: Simulator) {
    let provisioner = Provisioner {
        recorder: simulator.recorder(DRIVER),
        claims: simulator.informer(PERSISTENT_VOLUME_CLAIMS),
        classes: simulator.informer(STORAGE_CLASSES),
        volumes: simulator.informer(PERSISTENT_VOLUMES),
        simulator,
    };
    let controller = Controller::new("simulated-volumes")
        .watch(&provisioner.claims)
        .watch_with(&provisioner.classes, |_| {
            provisioner
                .claims
                .all()
                .iter()
                .map(|claim| claim.key.clone())
                .collect()
        })
        .watch_with(&provisioner.volumes, |change| {
            let claim = PersistentVolume::of(change.new_tree())
                .spec()
                .claim_ref()
                .present();
            Vec::from_iter(claim.map(|claim| Key::new(claim.namespace().get(), claim.name().get())))
        });
    controller.run(|key| provisioner.reconcile(key)).await;
}

impl Provisioner {
    async fn reconcile(&self, key: Key) -> Result<Action> {
        let claim = self
            .claims
            .get(&key)
            .filter(|claim| !claim.is_deleted)
            .map(|claim| claim.tree());
        let Some(claim) = claim.filter(|claim| !is_left_as_is(claim)) else {
            return Ok(Action::await_change());
        };
        let (outcome, failure) = match PersistentVolumeClaim::of(&claim).spec().volume_name().get()
        {
            "" => (self.create(&claim).await, "ProvisioningFailed"),
            volume => (self.modify(&claim, volume).await, "VolumeResizeFailed"),
        };
        if let Err(error) = outcome {
            self.recorder.warning(&claim, failure, &error.message);
            return Err(error);
        }
        Ok(Action::await_change())
    }

    /// Creates the PersistentVolume for a PVC, once the binder has asked this provisioner for one.
    /// Only simulated nodes can reach it.
    async fn create(&self, claim: &Value) -> Result<()> {
        let spec = PersistentVolumeClaim::of(claim).spec();
        let name = format!("pvc-{}", claim.uid());
        let class = claim
            .annotation("volume.beta.kubernetes.io/storage-class")
            .or(spec.storage_class_name().opt());
        let asked = claim.annotation("volume.kubernetes.io/storage-provisioner");
        let is_asked = asked.is_some_and(|driver| driver == DRIVER || self.simulator.is_in_copy());
        if !is_asked || self.volumes.find("", &name).is_some() {
            return Ok(());
        }
        let Some(tree) = self
            .classes
            .find("", class.unwrap_or_default())
            .map(|class| class.tree())
        else {
            return Ok(());
        };
        let class = StorageClass::of(&tree);
        let fleet = &self.simulator.fleet;
        let mut terms = vec![value!({"key": MARK, "operator": "In", "values": ["true"]})];
        match claim.annotation("volume.kubernetes.io/selected-node") {
            None if class.volume_binding_mode() == "WaitForFirstConsumer" => return Ok(()),
            None => {}
            Some(node) if fleet.machine(node).is_none() => {
                let why =
                    format!("node {node} is not simulated, so it cannot mount a simulated volume");
                return Err(skeg_object::Status::bad_request(why));
            }
            Some(node) => {
                let zone = fleet
                    .nodes
                    .find("", node)
                    .and_then(|node| node.labels().get(ZONE).cloned());
                if let Some(zone) = zone {
                    terms.push(value!({"key": ZONE, "operator": "In", "values": [zone]}));
                }
            }
        }
        let mut volume = value!({
            "metadata": {"name": (name.as_str())},
            "spec": {
                "capacity": {"storage": (spec.resources().requests().get("storage").value())},
                "accessModes": (spec.access_modes().value()),
                "volumeMode": (spec.volume_mode().value()),
                "volumeAttributesClassName": (spec.volume_attributes_class_name().value()),
                "storageClassName": (tree.name()),
                "persistentVolumeReclaimPolicy": (class.reclaim_policy().value()),
                "mountOptions": (class.mount_options().value()),
                "csi": {"driver": DRIVER, "volumeHandle": (name.as_str())},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": terms}]}},
                "claimRef": {
                    "apiVersion": "v1",
                    "kind": "PersistentVolumeClaim",
                    "namespace": (claim.namespace()),
                    "name": (claim.name()),
                    "uid": (claim.uid()),
                    "resourceVersion": (claim.resource_version()),
                },
            },
        });
        volume
            .entry("metadata")
            .entry("annotations")
            .set(PROVISIONED_BY, DRIVER);
        create_unless_exists(&self.simulator.client, PERSISTENT_VOLUMES, volume).await?;
        self.recorder.normal(
            claim,
            "ProvisioningSucceeded",
            format_args!("Successfully provisioned volume {name}"),
        );
        Ok(())
    }

    /// Gives a bound volume the size and the VolumeAttributesClass that its PVC asks for.
    async fn modify(&self, tree: &Value, volume: &str) -> Result<()> {
        let claim = PersistentVolumeClaim::of(tree);
        let client = &self.simulator.client;
        let wanted = claim.spec().resources().requests().get("storage");
        let size = claim.status().capacity().get("storage");
        let grows = wanted.get() > size.get();
        let attributes = claim.spec().volume_attributes_class_name();
        let is_due =
            grows || !attributes.same(claim.status().current_volume_attributes_class_name());
        let volume = self
            .volumes
            .find("", volume)
            .filter(|_| is_due && claim.status().phase() == "Bound");
        let Some(volume) = volume
            .filter(|volume| PersistentVolume::of(&volume.tree()).spec().csi().driver() == DRIVER)
        else {
            return Ok(());
        };
        let capacity = value!({"storage": (if grows { wanted.value() } else { size.value() })});
        let spec =
            value!({"capacity": (&capacity), "volumeAttributesClassName": (attributes.value())});
        client
            .merge(PERSISTENT_VOLUMES, &volume.key, "", value!({"spec": spec}))
            .await?;
        let status = value!({
            "capacity": capacity,
            "currentVolumeAttributesClassName": (attributes.value()),
        });
        client
            .merge(
                PERSISTENT_VOLUME_CLAIMS,
                &Key::of(tree),
                "status",
                value!({"status": status}),
            )
            .await?;
        let reason = if grows {
            "VolumeResizeSuccessful"
        } else {
            "VolumeModifySuccessful"
        };
        self.recorder
            .normal(tree, reason, format_args!("Changed volume {}", volume.key));
        Ok(())
    }
}

/// Deletes each simulated volume that is `Released`, if its reclaim policy is `Delete`.
pub(crate) async fn reclaim(simulator: Simulator) {
    let volumes = simulator.informer(PERSISTENT_VOLUMES);
    let reconcile = async |key: Key| {
        let Some(entry) = volumes.get(&key).filter(|volume| !volume.is_deleted) else {
            return Ok(Action::await_change());
        };
        let tree = entry.tree();
        let volume = PersistentVolume::of(&tree);
        let is_ours = tree.annotation(PROVISIONED_BY) == Some(DRIVER);
        if is_ours
            && volume.status().phase() == "Released"
            && volume.spec().persistent_volume_reclaim_policy() == "Delete"
        {
            simulator.client.delete(PERSISTENT_VOLUMES, &entry).await?;
        }
        Ok(Action::await_change())
    };
    Controller::new("simulated-volume-deletion")
        .watch(&volumes)
        .run(reconcile)
        .await;
}
