//! Simulated volumes. This acts as a CSI driver's provisioner and resizer do, and leaves binding to
//! the controller.

use std::collections::HashSet;

use skeg_client::resources::{
    CSI_DRIVERS, PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, STORAGE_CLASSES,
};
use skeg_client::{Client, Informer, Key, Resource, Result};
use skeg_kinds::simulation::{MARK, is_left_as_is, is_simulated};
use skeg_object::{Value, value};
use skeg_runtime::{Action, Controller, EventRecorder};
use skeg_schema::View;
use skeg_schema::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use skeg_schema::api::storage::v1::StorageClass;

use crate::Simulator;
use crate::fleet::is_real_arrival;

const DRIVER: &str = "sim.skeg.dev";
const CLASS: &str = "standard";
const IS_DEFAULT: &str = "storageclass.kubernetes.io/is-default-class";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
const ZONE: &str = "topology.kubernetes.io/zone";

pub(crate) async fn keep_class(simulator: Simulator) {
    let mut simulated = HashSet::new();
    // Only with the first simulated node, so that a class that someone deleted stays away.
    let controller =
        Controller::new("simulated-storage-class").watch_with(&simulator.fleet.nodes, |change| {
            let key = &change.entry().key;
            let is_simulated = is_simulated(change.new_tree());
            let is_news = if is_simulated {
                simulated.insert(key.clone())
            } else {
                simulated.remove(key)
            };
            Vec::from_iter((is_news && is_simulated && simulated.len() == 1).then(Key::default))
        });
    controller
        .run(async |_| {
            install_class(&simulator)
                .await
                .map(|()| Action::await_change())
        })
        .await;
}

/// Beside real nodes, a claim that names no class is a real pod's, and must not get a volume that
/// holds nothing.
pub(crate) async fn give_up_default(simulator: Simulator) {
    let classes = simulator.informer(STORAGE_CLASSES);
    let controller = Controller::new("simulated-default-class")
        .watch_with(&simulator.fleet.nodes, |change| {
            Vec::from_iter(is_real_arrival(change).then(Key::default))
        })
        .watch_with(&classes, |change| {
            Vec::from_iter(change.old.is_none().then(Key::default))
        });
    let reconcile = async |_| {
        let Some(entry) = classes.find("", CLASS) else {
            return Ok(Action::await_change());
        };
        let class = entry.tree();
        simulator.fleet.count().await;
        let is_our_default =
            class["provisioner"] == DRIVER && class.annotation(IS_DEFAULT) == Some("true");
        if is_our_default && simulator.fleet.runs_real_pods() {
            let patch = value!({"metadata": {"annotations": {IS_DEFAULT: "false"}}});
            simulator
                .client
                .merge(STORAGE_CLASSES, &entry.key, "", patch)
                .await?;
        }
        Ok(Action::await_change())
    };
    controller.run(reconcile).await;
}

/// The class is the default unless another is, or the cluster has real nodes.
pub(crate) async fn install_class(simulator: &Simulator) -> Result<()> {
    let has_copied_classes = simulator.unseen.is_some() && !simulator.cannot_see(STORAGE_CLASSES);
    if has_copied_classes || !simulator.fleet.has_simulated() {
        return Ok(());
    }
    let classes = simulator.informer(STORAGE_CLASSES);
    classes.filled().await;
    let has_default = classes
        .all()
        .iter()
        .any(|class| class.tree().annotation(IS_DEFAULT) == Some("true"));
    simulator.fleet.count().await;
    let is_default =
        !has_default && !simulator.fleet.runs_real_pods() && !simulator.fleet.has_reserved();
    let mut class =
        value!({"metadata": {"name": CLASS}, "provisioner": DRIVER, "allowVolumeExpansion": true});
    class
        .entry("metadata")
        .entry("annotations")
        .set(IS_DEFAULT, is_default.to_string());
    let driver = value!({"metadata": {"name": DRIVER}, "spec": {"attachRequired": false}});
    let client = &simulator.client;
    tokio::try_join!(
        ensure(client, CSI_DRIVERS, driver),
        ensure(client, STORAGE_CLASSES, class)
    )
    .map(drop)
}

async fn ensure(client: &Client, resource: &Resource, object: Value) -> Result<()> {
    match client.create(resource, object).await {
        Err(error) if error.reason != "AlreadyExists" => Err(error),
        _ => Ok(()),
    }
}

struct Provisioner {
    simulator: Simulator,
    recorder: EventRecorder,
    claims: Informer,
    classes: Informer,
    volumes: Informer,
}

pub(crate) async fn provision(simulator: Simulator) {
    let [claims, classes, volumes] = [
        PERSISTENT_VOLUME_CLAIMS,
        STORAGE_CLASSES,
        PERSISTENT_VOLUMES,
    ]
    .map(|it| simulator.informer(it));
    let provisioner = Provisioner {
        recorder: simulator.recorder(DRIVER),
        simulator,
        claims,
        classes,
        volumes,
    };
    let controller = Controller::new("simulated-volumes")
        .watch(&provisioner.claims)
        .watch_with(&provisioner.classes, |_| {
            provisioner
                .claims
                .all()
                .iter()
                .map(|it| it.key.clone())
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
        outcome
            .map(|()| Action::await_change())
            .inspect_err(|error| self.recorder.warning(&claim, failure, &error.message))
    }

    async fn create(&self, claim: &Value) -> Result<()> {
        let spec = PersistentVolumeClaim::of(claim).spec();
        let name = format!("pvc-{}", claim.uid());
        let class = claim
            .annotation("volume.beta.kubernetes.io/storage-class")
            .or(spec.storage_class_name().opt());
        let asked = claim.annotation("volume.kubernetes.io/storage-provisioner");
        let is_asked =
            asked.is_some_and(|driver| driver == DRIVER || self.simulator.unseen.is_some());
        let class = self
            .classes
            .find("", class.unwrap_or_default())
            .filter(|_| is_asked);
        let Some(tree) = class
            .filter(|_| self.volumes.find("", &name).is_none())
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
                terms.extend(
                    zone.map(|zone| value!({"key": ZONE, "operator": "In", "values": [zone]})),
                );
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
                    "apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": (claim.namespace()),
                    "name": (claim.name()), "uid": (claim.uid()), "resourceVersion": (claim.resource_version()),
                },
            },
        });
        volume
            .entry("metadata")
            .entry("annotations")
            .set(PROVISIONED_BY, DRIVER);
        ensure(&self.simulator.client, PERSISTENT_VOLUMES, volume).await?;
        self.recorder.normal(
            claim,
            "ProvisioningSucceeded",
            format_args!("Successfully provisioned volume {name}"),
        );
        Ok(())
    }

    /// Gives a bound volume the size and the attributes that its claim asks for.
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
        let Some(volume) =
            volume.filter(|it| PersistentVolume::of(&it.tree()).spec().csi().driver() == DRIVER)
        else {
            return Ok(());
        };
        let capacity = value!({"storage": (if grows { wanted.value() } else { size.value() })});
        let spec =
            value!({"capacity": (&capacity), "volumeAttributesClassName": (attributes.value())});
        client
            .merge(PERSISTENT_VOLUMES, &volume.key, "", value!({"spec": spec}))
            .await?;
        let status = value!({"capacity": capacity, "currentVolumeAttributesClassName": (attributes.value())});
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

/// Deletes a volume that its claim has released, if its policy says so.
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
