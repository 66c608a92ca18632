//! The attach/detach controller. It creates a VolumeAttachment for each CSI volume and each node
//! whose pods use it, and lists the volume in the node's `volumesAttached` once it is there.
//!
//! A volume is detached only when its pods have stopped, and its node has unmounted it or has been
//! given up. The work queue's keys are [`Disk`]s. For each, the desired state is its [`Demand`]s,
//! and the actual state is in `memory`.

mod disk;
mod memory;
mod triggers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use skeg_client::resources::{
    CSI_DRIVERS, NODES, PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, PODS, VOLUME_ATTACHMENTS,
};
use skeg_client::{Client, Entry, Indexer, Informer, Key, Result};
use skeg_kinds::conditions;
use skeg_kinds::storage::matching::Volume;
use skeg_kinds::storage::migration;
use skeg_object::{Str, Value, value};
use skeg_runtime::{Action, EventRecorder};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Node, NodeMut, PersistentVolumeClaim, PersistentVolumeSpec, Pod};
use skeg_schema::api::storage::v1::{CSIDriver, VolumeAttachment};
use tokio::time::Instant;

use self::disk::{ATTACHMENTS_BY_INLINE_DISK, BY_DISK, Disk, PODS_BY_INLINE_DISK};
use self::memory::{Attached, Memory};
use crate::Context;

/// A kubelet sets this annotation on its Node if it leaves attaching to this controller.
const MANAGED: &str = "volumes.kubernetes.io/controller-managed-attach-detach";
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// How long a node that is not ready, or was deleted, gets to unmount a volume.
const UNMOUNT_TIMEOUT: Duration = Duration::from_secs(360);
const MAX_BACKOFF: Duration = Duration::from_secs(120);

/// Finds VolumeAttachments by the name of their node.
static BY_NODE: Indexer = Indexer {
    name: "node",
    terms: |attachment| vec![node_of(attachment)],
};
/// Finds VolumeAttachments by the name of their PV.
static BY_VOLUME: Indexer = Indexer {
    name: "volume",
    terms: |attachment| vec![volume_of(attachment)],
};

fn node_of(attachment: &Entry) -> Str {
    VolumeAttachment::of(&attachment.tree())
        .spec()
        .node_name()
        .get()
        .into()
}

fn volume_of(attachment: &Entry) -> Str {
    let tree = attachment.tree();
    let source = VolumeAttachment::of(&tree).spec().source();
    source.persistent_volume_name().get().into()
}

struct AttachDetachController {
    client: Client,
    recorder: EventRecorder,
    attachments: Informer,
    claims: Informer,
    drivers: Informer,
    nodes: Informer,
    pods: Informer,
    volumes: Informer,
    memory: Mutex<Memory>,
}

/// Why a disk should be on a node: these pods use it in this way.
struct Demand {
    source: AttachmentSource,
    pods: Vec<Value>,
}

/// How a pod names a disk: through a PV, or inline.
struct AttachmentSource {
    /// The name of the PV, or of the pod's volume.
    name: Str,
    /// Whether its access modes let several nodes have it.
    allows_many: bool,
    /// The VolumeAttachment's `spec.source`.
    spec: Value,
}

impl AttachmentSource {
    fn of_volume(volume: &Volume) -> Self {
        Self {
            name: volume.name.clone(),
            allows_many: volume.terms.modes.iter().any(|mode| mode.ends_with("Many")),
            spec: value!({"persistentVolumeName": (&volume.name)}),
        }
    }

    fn inline(disk: &Disk, pod: &Value) -> Option<Self> {
        let mut volumes = Pod::of(pod).spec().volumes().iter();
        let volume = volumes.find(|&volume| Disk::of_inline(volume).as_ref() == Some(disk))?;
        let spec = migration::inline_volume_spec(volume)?;
        let allows_many = PersistentVolumeSpec::of(&spec)
            .access_modes()
            .strs()
            .any(|mode| mode.ends_with("Many"));
        Some(Self {
            name: volume.name().get().into(),
            allows_many,
            spec: value!({"inlineVolumeSpec": spec}),
        })
    }
}

pub(crate) async fn run(context: Context) {
    let this = AttachDetachController {
        client: context.client.clone(),
        recorder: context.recorder("attachdetach-controller"),
        attachments: context.informer(VOLUME_ATTACHMENTS),
        claims: context.informer(PERSISTENT_VOLUME_CLAIMS),
        drivers: context.informer(CSI_DRIVERS),
        nodes: context.informer(NODES),
        pods: context.informer(PODS),
        volumes: context.informer(PERSISTENT_VOLUMES),
        memory: Mutex::default(),
    };
    this.controller()
        .with_max_backoff(MAX_BACKOFF)
        .run(|disk| this.reconcile(disk))
        .await;
}

fn is_managed(node: &Value) -> bool {
    node.annotation(MANAGED).is_some()
}

fn is_out_of_service(node: &Value) -> bool {
    Node::of(node)
        .spec()
        .taints()
        .iter()
        .any(|taint| taint.key() == OUT_OF_SERVICE)
}

/// The disks in a node's `volumesAttached`, which this controller writes.
fn listed_disks(node: &Value) -> impl Iterator<Item = Disk> {
    Node::of(node)
        .status()
        .volumes_attached()
        .iter()
        .filter_map(|volume| Disk::parse(volume.name().get()))
}

/// The disks in a node's `volumesInUse`, which its kubelet writes.
fn mounted_disks(node: &Value) -> impl Iterator<Item = Disk> {
    Node::of(node)
        .status()
        .volumes_in_use()
        .strs()
        .filter_map(Disk::parse)
}

/// Whether a pod runs no container, and never will again.
fn has_stopped(pod: &Value) -> bool {
    let status = Pod::of(pod).status();
    let all = [
        status.init_container_statuses(),
        status.container_statuses(),
        status.ephemeral_container_statuses(),
    ];
    let is_idle = all.into_iter().flatten().all(|container| {
        container.state().terminated().is_set() || container.state().waiting().is_set()
    });
    let is_deleted = Pod::of(pod).metadata().deletion_timestamp().is_set();
    matches!(status.phase().get(), "Succeeded" | "Failed") || (is_deleted && is_idle)
}

impl AttachDetachController {
    /// The parsed Node, or null if there is none of this name.
    fn node(&self, name: &str) -> Value {
        self.nodes
            .find("", name)
            .map(|node| node.tree())
            .unwrap_or_default()
    }

    fn attachment(&self, disk: &Disk, node: &str) -> Option<Arc<Entry>> {
        self.attachments.find("", &disk.attachment_name(node))
    }

    async fn reconcile(&self, disk: Disk) -> Result<Action> {
        let volumes = self.volumes.by_index(&BY_DISK, &disk.to_string());
        let volumes: Vec<_> = volumes
            .iter()
            .map(|volume| Volume::new(&volume.tree()))
            .collect();
        let demands = self.demands(&disk, &volumes);
        let mut attached = self.attached(&disk, &volumes);
        for (node, state) in &mut attached {
            self.observe(node, state, demands.get(node));
        }
        self.memory.lock().set(&disk, attached.clone());

        let mut action = Action::await_change();
        for (node, state) in &attached {
            action = action.min(self.detach_if_safe(&disk, node, state).await?);
        }
        self.attach_all(&disk, &demands, attached.keys().next())
            .await?;
        Ok(action)
    }

    /// Attaches a disk to each node that needs it. `holder` is a node that has it already, which
    /// rules out any other unless the access modes allow many.
    async fn attach_all<'a>(
        &self,
        disk: &Disk,
        demands: &'a BTreeMap<Str, Demand>,
        mut holder: Option<&'a Str>,
    ) -> Result<()> {
        for (node, demand) in demands {
            let volume = &demand.source.name;
            if let Some(attachment) = self.attachment(disk, node) {
                self.report(disk, &attachment, demand).await?;
            } else if !demand.source.allows_many
                && let Some(other) = holder
            {
                let why = format!(
                    "Multi-Attach error for volume {volume:?}: it is attached to node {other}"
                );
                for pod in &demand.pods {
                    self.recorder.warning(pod, "FailedAttachVolume", &why);
                }
            } else if is_managed(&self.node(node)) {
                let attachment = value!({
                    "metadata": {"name": (disk.attachment_name(node))},
                    "spec": {
                        "attacher": (&disk.driver),
                        "nodeName": node,
                        "source": (&demand.source.spec),
                    },
                });
                self.client.create(VOLUME_ATTACHMENTS, attachment).await?;
                holder = Some(node);
            }
        }
        Ok(())
    }

    /// The desired state of a disk, by node. A pod on a deleted node still counts until it is
    /// removed.
    fn demands(&self, disk: &Disk, volumes: &[Volume]) -> BTreeMap<Str, Demand> {
        let mut demands = BTreeMap::new();
        let driver = self
            .drivers
            .find("", &disk.driver)
            .map(|driver| driver.tree())
            .unwrap_or_default();
        if CSIDriver::of(&driver).spec().attach_required().opt() == Some(false) {
            return demands;
        }
        let mut add = |pod: Value, source: AttachmentSource| {
            let name = Str::from(Pod::of(&pod).spec().node_name().get());
            let node = self.node(&name);
            if !name.is_empty() && !has_stopped(&pod) && (node.is_null() || is_managed(&node)) {
                let demand = demands.entry(name).or_insert(Demand {
                    source,
                    pods: Vec::new(),
                });
                demand.pods.push(pod);
            }
        };
        for volume in volumes {
            let Some(claim) = self.bound_claim(volume) else {
                continue;
            };
            for pod in super::pods_using(&self.pods, &claim) {
                add(pod, AttachmentSource::of_volume(volume));
            }
        }
        for pod in self.pods.by_index(&PODS_BY_INLINE_DISK, &disk.to_string()) {
            let pod = pod.tree();
            if let Some(source) = AttachmentSource::inline(disk, &pod) {
                add(pod, source);
            }
        }
        demands
    }

    fn bound_claim(&self, volume: &Volume) -> Option<Arc<Entry>> {
        let id = volume.claim.as_ref()?;
        let claim = self
            .claims
            .find(&id.namespace, &id.name)
            .filter(|claim| claim.uid == id.uid)?;
        let is_bound = PersistentVolumeClaim::of(&claim.tree())
            .spec()
            .volume_name()
            == volume.name.as_str();
        is_bound.then_some(claim)
    }

    /// The actual state of a disk, by node. A node has the disk if there is a VolumeAttachment, or,
    /// if somebody has deleted that, if its status still lists the disk.
    fn attached(&self, disk: &Disk, volumes: &[Volume]) -> BTreeMap<Str, Attached> {
        let mut attached = self.memory.lock().get(disk);
        let of_volumes = volumes
            .iter()
            .flat_map(|volume| self.attachments.by_index(&BY_VOLUME, &volume.name));
        let inline = self
            .attachments
            .by_index(&ATTACHMENTS_BY_INLINE_DISK, &disk.to_string());
        for attachment in of_volumes.chain(inline) {
            attached.entry(node_of(&attachment)).or_default();
        }
        attached.retain(|node, _| {
            self.attachment(disk, node).is_some()
                || listed_disks(&self.node(node)).any(|listed| listed == *disk)
        });
        attached
    }

    /// Updates what is remembered of a disk on a node: which pods need it, or since when none has.
    fn observe(&self, node_name: &str, state: &mut Attached, demand: Option<&Demand>) {
        let still_runs = |(key, uid): &(Key, Str)| {
            self.pods
                .get(key)
                .is_some_and(|pod| pod.uid == uid && !has_stopped(&pod.tree()))
        };
        match demand {
            Some(demand) => {
                state.pods = demand
                    .pods
                    .iter()
                    .map(|pod| (Key::of(pod), pod.uid().into()))
                    .collect()
            }
            None => state.pods.retain(still_runs),
        }
        if self.nodes.find("", node_name).is_some() {
            state.was_unmounted_at_removal = false;
        }
        if state.pods.is_empty() {
            state.unwanted_since.get_or_insert_with(Instant::now);
        } else {
            state.unwanted_since = None;
        }
    }

    /// Passes on what the CSI driver has written into a VolumeAttachment: a success to the node's
    /// status, and either outcome to the pods as an Event.
    async fn report(&self, disk: &Disk, attachment: &Entry, demand: &Demand) -> Result<()> {
        let tree = attachment.tree();
        let status = VolumeAttachment::of(&tree).status();
        let mut node = self.node(VolumeAttachment::of(&tree).spec().node_name().get());
        let is_listed = listed_disks(&node).any(|listed| listed == *disk);
        let volume = &demand.source.name;
        if status.attached().get() && !is_listed && !attachment.is_deleted && !node.is_null() {
            NodeMut::of(&mut node)
                .status()
                .volumes_attached()
                .push(value!({"name": (disk.to_string()), "devicePath": ""}));
            self.client.update_status(NODES, node).await?;
            for pod in &demand.pods {
                self.recorder.normal(
                    pod,
                    "SuccessfulAttachVolume",
                    format_args!("Attached volume {volume}"),
                );
            }
        } else if let Some(why) = status.attach_error().message().opt() {
            for pod in &demand.pods {
                self.recorder.warning(
                    pod,
                    "FailedAttachVolume",
                    format_args!("Cannot attach volume {volume}: {why}"),
                );
            }
        }
        Ok(())
    }

    /// Detaches a disk that no pod on the node needs, if the node has unmounted it, is out of
    /// service, or is not ready and has had its time. Returns a requeue while that time runs.
    async fn detach_if_safe(
        &self,
        disk: &Disk,
        node_name: &str,
        state: &Attached,
    ) -> Result<Action> {
        let mut node = self.node(node_name);
        if !node.is_null() && !is_managed(&node) {
            return Ok(Action::await_change());
        }
        let attachment = self
            .attachment(disk, node_name)
            .filter(|attachment| !attachment.is_deleted);
        if attachment.is_some() {
            let Some(unwanted_since) = state.unwanted_since else {
                return Ok(Action::await_change());
            };
            let is_unmounted = if node.is_null() {
                state.was_unmounted_at_removal
            } else {
                !mounted_disks(&node).any(|mounted| mounted == *disk)
            };
            if !is_unmounted && !is_out_of_service(&node) {
                match UNMOUNT_TIMEOUT.checked_sub(unwanted_since.elapsed()) {
                    Some(left) => return Ok(Action::requeue(left)),
                    None if conditions::holds(&node, "Ready") => return Ok(Action::await_change()),
                    None => {}
                }
            }
        }
        // The node's status is changed first. That write fails if the kubelet has started to use
        // the disk meanwhile.
        if listed_disks(&node).any(|listed| listed == *disk) {
            let unique_name = disk.to_string();
            NodeMut::of(&mut node)
                .status()
                .volumes_attached()
                .retain(|volume| volume.name() != unique_name.as_str());
            self.client.update_status(NODES, node).await?;
        }
        if let Some(attachment) = attachment {
            self.client.delete(VOLUME_ATTACHMENTS, &attachment).await?;
        }
        Ok(Action::await_change())
    }
}
