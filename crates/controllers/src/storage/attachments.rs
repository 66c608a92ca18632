//! A CSI volume has a VolumeAttachment for each node whose pods use it, and the node's status says when it is there.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use skeg_client::resources::{CSI_DRIVERS, NODES, PODS, VOLUME_ATTACHMENTS, VOLUME_CLAIMS, VOLUMES};
use skeg_client::{Change, Client, Controller, Entry, Informer, Key, Next, Recorder, Result};
use skeg_kinds::conditions;
use skeg_kinds::storage::matching::Volume;
use skeg_object::{Str, Value, value};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Node, NodeMut, PersistentVolumeClaim, Pod};
use skeg_schema::api::storage::v1::{CSIDriver, VolumeAttachment};
use tokio::time::Instant;

use crate::Context;

/// A kubelet sets this if it leaves attaching to this controller.
const MANAGED: &str = "volumes.kubernetes.io/controller-managed-attach-detach";
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// A node's status calls a volume this, its driver, `^` and its handle.
const PREFIX: &str = "kubernetes.io/csi/";
/// How long a node that is not ready gets to unmount a volume.
const UNMOUNT_TIMEOUT: Duration = Duration::from_secs(360);

struct Attacher {
    client: Client,
    recorder: Recorder,
    attachments: Informer,
    claims: Informer,
    drivers: Informer,
    nodes: Informer,
    pods: Informer,
    volumes: Informer,
    /// Since when each attachment, by uid, has had no pod.
    unwanted: Mutex<HashMap<Str, Instant>>,
}

pub(crate) async fn run(context: Context) {
    let [attachments, claims, drivers, nodes, pods, volumes] =
        [VOLUME_ATTACHMENTS, VOLUME_CLAIMS, CSI_DRIVERS, NODES, PODS, VOLUMES].map(|it| context.informer(it));
    let (client, recorder) = (context.client.clone(), context.recorder("attachdetach-controller"));
    let this =
        Attacher { client, recorder, attachments, claims, drivers, nodes, pods, volumes, unwanted: Mutex::default() };
    let both = |change: &Change, volume: fn(&Value) -> Option<Key>| {
        [change.old_tree(), change.new_tree()].into_iter().filter_map(volume).collect()
    };
    Controller::new(context.name)
        .watch(&this.volumes)
        .watch_with(&this.claims, |change| both(change, claimed_volume))
        .watch_with(&this.attachments, |change| {
            if change.new.is_none() {
                this.unwanted.lock().remove(&change.entry().uid);
            }
            both(change, attached_volume)
        })
        .watch_with(&this.drivers, |_| this.volumes.all().iter().map(|volume| volume.key.clone()).collect())
        .watch_with(&this.nodes, |change| this.hear_node(change))
        .watch_with(&this.pods, |change| match (&change.old, &change.new) {
            (Some(old), Some(new))
                if old.node() == new.node() && old.field("status.phase") == new.field("status.phase") =>
            {
                Vec::new()
            }
            _ => this.volumes_of(change.entry()),
        })
        .run(|key| this.reconcile(key))
        .await;
}

fn claimed_volume(claim: &Value) -> Option<Key> {
    PersistentVolumeClaim::of(claim).spec().volume_name().opt().map(|name| Key::new("", name))
}

fn attached_volume(attachment: &Value) -> Option<Key> {
    VolumeAttachment::of(attachment).spec().source().persistent_volume_name().opt().map(|name| Key::new("", name))
}

/// The kubelet finds an attachment by this name.
fn attachment_name(driver: &str, handle: &str, node: &str) -> String {
    format!("csi-{:x}", Sha256::digest(format!("{handle}{driver}{node}")))
}

fn is_managed(node: &Value) -> bool {
    node.annotation(MANAGED).is_some()
}

fn is_out_of_service(node: &Value) -> bool {
    Node::of(node).spec().taints().iter().any(|taint| taint.key() == OUT_OF_SERVICE)
}

impl Attacher {
    fn volumes_of(&self, pod: &Entry) -> Vec<Key> {
        if pod.node().is_empty() || !(pod.mentions("persistentVolumeClaim") || pod.mentions("volumeClaimTemplate")) {
            return Vec::new();
        }
        super::claim_keys(&pod.tree()).filter_map(|key| claimed_volume(&self.claims.get(&key)?.tree())).collect()
    }

    fn hear_node(&self, change: &Change) -> Vec<Key> {
        let facts = |node: &Value| {
            let status = Node::of(node).status();
            let volumes = (status.volumes_in_use().to_value(), status.volumes_attached().to_value());
            is_managed(node).then(|| (volumes, is_out_of_service(node), conditions::holds(node, "Ready")))
        };
        if facts(change.old_tree()) == facts(change.new_tree()) {
            return Vec::new();
        }
        let name = &change.entry().key.name;
        let attachments = self.attachments.all().into_iter().filter(|attachment| attachment.mentions(name));
        let wanted = self.pods.on_node(name).into_iter().flat_map(|pod| self.volumes_of(&pod));
        attachments.filter_map(|attachment| attached_volume(&attachment.tree())).chain(wanted).collect()
    }

    fn node(&self, name: &str) -> Value {
        self.nodes.find("", name).map(|node| node.tree()).unwrap_or_default()
    }

    /// The pods that need a volume attached, by node.
    fn demand(&self, volume: &Volume) -> BTreeMap<Str, Vec<Value>> {
        let driver = volume
            .csi
            .as_ref()
            .map(|(driver, _)| self.drivers.find("", driver).map(|it| it.tree()).unwrap_or_default());
        let is_attached =
            driver.is_some_and(|driver| CSIDriver::of(&driver).spec().attach_required().opt() != Some(false));
        let claim = volume.claim.as_ref().filter(|_| is_attached).and_then(|id| {
            let claim = self.claims.find(&id.namespace, &id.name).filter(|claim| claim.uid == id.uid)?;
            claimed_volume(&claim.tree()).filter(|bound| bound.name == volume.name).map(|_| claim)
        });
        let mut demand = BTreeMap::<Str, Vec<Value>>::new();
        for pod in claim.iter().flat_map(|claim| super::users(&self.pods, claim)) {
            let (node, phase) = (Pod::of(&pod).spec().node_name().get(), Pod::of(&pod).status().phase().get());
            if !matches!(phase, "Succeeded" | "Failed") && is_managed(&self.node(node)) {
                demand.entry(node.into()).or_default().push(pod);
            }
        }
        demand
    }

    async fn reconcile(&self, key: Key) -> Result<Next> {
        let volume = self.volumes.get(&key).map(|volume| Volume::new(&volume.tree()));
        let demand = volume.as_ref().map(|volume| self.demand(volume)).unwrap_or_default();
        let (mut next, mut occupied) = (Next::Never, Vec::<Str>::new());
        let near: Vec<_> =
            self.attachments.all().into_iter().filter(|attachment| attachment.mentions(&key.name)).collect();
        for entry in near {
            let tree = entry.tree();
            let node = VolumeAttachment::of(&tree).spec().node_name().get();
            if attached_volume(&tree).as_ref() != Some(&key) {
                continue;
            }
            occupied.push(node.into());
            if demand.contains_key(node) && !entry.is_deleted {
                self.unwanted.lock().remove(&entry.uid);
            } else {
                next = next.min(self.detach(&entry, self.node(node)).await?);
            }
        }
        let Some((volume, (driver, handle))) = volume.as_ref().and_then(|it| Some((it, it.csi.as_ref()?))) else {
            return Ok(next);
        };
        let is_shared = volume.terms.modes.iter().any(|mode| mode.ends_with("Many"));
        for (node, pods) in &demand {
            let name = attachment_name(driver, handle, node);
            match (self.attachments.find("", &name), occupied.first().filter(|_| !is_shared)) {
                (Some(attachment), _) => self.report(&attachment, format!("{PREFIX}{driver}^{handle}"), pods).await?,
                (None, Some(other)) => {
                    let why =
                        format!("Multi-Attach error for volume {:?}: it is attached to node {other}", volume.name);
                    pods.iter().for_each(|pod| self.recorder.warning(pod, "FailedAttachVolume", &why));
                }
                (None, None) => {
                    let spec = value!({
                        "attacher": driver, "nodeName": node, "source": {"persistentVolumeName": (&volume.name)},
                    });
                    self.client.create(VOLUME_ATTACHMENTS, value!({"metadata": {"name": name}, "spec": spec})).await?;
                    occupied.push(node.clone());
                }
            }
        }
        Ok(next)
    }

    /// Passes on what the driver says: success to the node, and either outcome to the pods.
    async fn report(&self, attachment: &Entry, unique_name: String, pods: &[Value]) -> Result<()> {
        let tree = attachment.tree();
        let (spec, status) = (VolumeAttachment::of(&tree).spec(), VolumeAttachment::of(&tree).status());
        let (mut node, volume) = (self.node(spec.node_name().get()), spec.source().persistent_volume_name().get());
        let is_listed = Node::of(&node).status().volumes_attached().iter().any(|it| it.name() == unique_name.as_str());
        if status.attached().get() && !is_listed && !attachment.is_deleted {
            NodeMut::of(&mut node).status().volumes_attached().push(value!({"name": unique_name, "devicePath": ""}));
            self.client.update_status(NODES, node).await?;
            pods.iter().for_each(|pod| {
                self.recorder.normal(pod, "SuccessfulAttachVolume", format_args!("Attached volume {volume}"))
            });
        } else if let Some(why) = status.attach_error().message().opt() {
            let message = format!("Cannot attach volume {volume}: {why}");
            pods.iter().for_each(|pod| self.recorder.warning(pod, "FailedAttachVolume", &message));
        }
        Ok(())
    }

    /// The node's status is changed first. That write fails if the kubelet has started to use the volume meanwhile.
    async fn detach(&self, attachment: &Entry, mut node: Value) -> Result<Next> {
        let node_name = node.name().to_owned();
        let is_this = |unique_name: &str| {
            let parts = unique_name.strip_prefix(PREFIX).and_then(|rest| rest.split_once('^'));
            parts.is_some_and(|(driver, handle)| attachment_name(driver, handle, &node_name) == attachment.key.name)
        };
        if !node.is_null() && !is_managed(&node) {
            return Ok(Next::Never);
        }
        let status = Node::of(&node).status();
        if status.volumes_in_use().strs().any(is_this) && !attachment.is_deleted && !is_out_of_service(&node) {
            let waited = self.unwanted.lock().entry(attachment.uid.clone()).or_insert_with(Instant::now).elapsed();
            match UNMOUNT_TIMEOUT.checked_sub(waited) {
                Some(left) => return Ok(Next::After(left)),
                None if conditions::holds(&node, "Ready") => return Ok(Next::Never),
                None => {}
            }
        }
        if status.volumes_attached().iter().any(|volume| is_this(volume.name().get())) {
            NodeMut::of(&mut node).status().volumes_attached().retain(|volume| !is_this(volume.name().get()));
            self.client.update_status(NODES, node).await?;
        }
        if !attachment.is_deleted {
            self.client.delete(VOLUME_ATTACHMENTS, attachment).await?;
        }
        Ok(Next::Never)
    }
}
