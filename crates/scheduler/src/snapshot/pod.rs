//! The scheduler's projection of a pod, like upstream's `PodInfo`: what it takes of its node, and
//! what it means to other pods.

use std::sync::Arc;

use skeg_client::{Key, pod_group_of};
use skeg_kinds::conditions;
use skeg_kinds::core::pod::is_sidecar;
use skeg_kinds::core::pod::resources::{self, Side};
use skeg_kinds::storage::matching::claim_names;
use skeg_kinds::storage::migration;
use skeg_object::{Str, Time, Value, value};
use skeg_schema::api::core::v1::{self as core, Container, ContainerStatus, PodCondition, PodSpec};
use skeg_schema::{List, View};

use super::amounts::Amounts;
use super::family::Family;

pub(crate) const PREEMPTED: &str = "PreemptionByScheduler";
/// What scoring presumes of a container that requests none of these, like upstream's non-zero
/// requests.
const PRESUMED: [(&str, &str); 2] = [("cpu", "100m"), ("memory", "200Mi")];

#[derive(Clone)]
pub(crate) struct Pod {
    pub key: Key,
    pub uid: Str,
    pub family: Arc<Family>,
    /// Its PodGroup.
    pub group: Option<Box<Key>>,
    pub priority: i64,
    pub started: Option<Time>,
    /// Whether the pod is terminating because it was preempted.
    pub is_preempted: bool,
    pub requests: Amounts,
    /// Its requests, with [`PRESUMED`] filled in.
    pub presumed: Amounts,
    pub ports: Box<[Port]>,
    /// The names of its PVCs.
    pub claims: Box<[Str]>,
    pub disks: Box<[Disk]>,
    /// The CSI driver and volume handle of each in-tree disk that it names inline.
    pub migrated_disks: Box<[(&'static str, Str)]>,
}

/// A host port.
#[derive(Clone)]
pub(crate) struct Port {
    /// The host IP. It is empty for every address of the node.
    address: Str,
    protocol: Str,
    number: i64,
}

/// A disk that a pod names in an in-tree volume. Only pods that mount it read-only can share it.
#[derive(Clone)]
pub(crate) struct Disk {
    id: String,
    is_shared: bool,
}

impl Pod {
    pub(crate) fn new(tree: &Value) -> Self {
        let pod = core::Pod::of(tree);
        let family = Family::new(tree);
        let spec = pod.spec();
        let disruption = conditions::find(tree, "DisruptionTarget")
            .map(PodCondition::of)
            .filter(|condition| condition.status() == "True");
        let running = spec
            .init_containers()
            .iter()
            .filter(|&container| is_sidecar(container))
            .chain(spec.containers());
        Self {
            key: Key::of(tree),
            uid: tree.uid().into(),
            group: pod_group_of(tree).map(Box::new),
            priority: spec.priority().get(),
            started: pod.status().start_time().opt(),
            is_preempted: family.is_deleted
                && disruption.is_some_and(|condition| condition.reason() == PREEMPTED),
            family: Arc::new(family),
            requests: requests(tree, &[]),
            presumed: requests(tree, &PRESUMED),
            ports: running
                .flat_map(|container| container.ports())
                .filter_map(Port::new)
                .collect(),
            claims: claim_names(tree).collect(),
            disks: spec.volumes().iter().flat_map(Disk::of).collect(),
            migrated_disks: spec
                .volumes()
                .iter()
                .filter_map(migration::inline_disk_of)
                .collect(),
        }
    }

    pub(crate) fn claim_keys(&self) -> impl Iterator<Item = Key> {
        self.claims
            .iter()
            .map(|name| Key::new(&self.key.namespace, name))
    }
}

/// A pod's total requests, with `defaults` for what a container does not request. While a container
/// is being resized, it counts with the greater of what it has and what it wants.
fn requests(tree: &Value, defaults: &[(&str, &str)]) -> Amounts {
    let spec = core::Pod::of(tree).spec();
    let status = core::Pod::of(tree).status();
    let is_refused = conditions::find(tree, "PodResizePending")
        .is_some_and(|resize| PodCondition::of(resize).reason() == "Infeasible");
    let effective = |container: Container<'_>, statuses: List<'_, ContainerStatus<'_>>| {
        let status = statuses
            .iter()
            .find(|status| status.name().same(container.name()) && status.resources().is_set());
        let wanted = (!is_refused || status.is_none()).then(|| container.resources().requests());
        let held = status
            .into_iter()
            .flat_map(|status| [status.resources().requests(), status.allocated_resources()]);
        let mut totals = resources::Totals::new();
        for (name, amount) in wanted.into_iter().chain(held).flat_map(|list| list.iter()) {
            totals
                .entry(name.into())
                .and_modify(|total| *total = amount.get().max(*total))
                .or_insert(amount.get());
        }
        let missing = defaults
            .iter()
            .filter(|(name, _)| !totals.contains_key(*name));
        let mut list: skeg_object::Map = missing.copied().collect();
        list.extend(totals);
        value!({
            "restartPolicy": (container.restart_policy().to_value()),
            "resources": {"requests": (Value::Map(list))},
        })
    };
    let all = |list: List<'_, Container<'_>>, statuses| {
        Value::from_iter(list.iter().map(|one| effective(one, statuses)))
    };
    let spec = value!({
        "containers": (all(spec.containers(), status.container_statuses())),
        "initContainers": (all(spec.init_containers(), status.init_container_statuses())),
        "overhead": (spec.overhead().to_value()), "resources": (spec.resources().to_value()),
    });
    let mut totals = resources::of_pod(PodSpec::of(&spec), Side::Requests);
    // The same goes for pod-level requests, whose status includes the overhead.
    for (name, _) in PodSpec::of(&spec).resources().requests().iter() {
        let held = [status.resources().requests(), status.allocated_resources()];
        let amounts = held.into_iter().flat_map(|list| list.iter());
        let own = amounts.filter(|(other, _)| *other == name);
        if let Some(held) = own.map(|(_, amount)| amount.get()).max()
            && let Some(total) = totals.get_mut(name)
        {
            *total = if is_refused { held } else { held.max(*total) };
        }
    }
    Amounts::new(totals.iter().map(|(name, amount)| (&**name, *amount)))
}

impl Port {
    fn new(port: core::ContainerPort<'_>) -> Option<Self> {
        let address = port
            .host_ip()
            .opt()
            .filter(|address| *address != "0.0.0.0")
            .unwrap_or_default()
            .into();
        Some(Self {
            address,
            protocol: port.protocol().opt().unwrap_or("TCP").into(),
            number: port.host_port().opt()?,
        })
    }

    pub(crate) fn conflicts_with(&self, other: &Self) -> bool {
        self.number == other.number
            && self.protocol == other.protocol
            && (self.address == other.address
                || self.address.is_empty()
                || other.address.is_empty())
    }
}

impl Disk {
    fn of(volume: core::Volume<'_>) -> Vec<Self> {
        let mut disks = Vec::new();
        let mut add = |id, is_shared| disks.push(Self { id, is_shared });
        let gce = volume.gce_persistent_disk();
        if let Some(name) = gce.pd_name().opt() {
            add(format!("gce {name}"), gce.read_only().get());
        }
        if let Some(id) = volume.aws_elastic_block_store().volume_id().opt() {
            add(format!("ebs {id}"), false);
        }
        let iscsi = volume.iscsi();
        if let Some(iqn) = iscsi.iqn().opt() {
            add(format!("iscsi {iqn}"), iscsi.read_only().get());
        }
        let rbd = volume.rbd();
        for monitor in rbd.monitors().strs() {
            let id = format!("rbd {monitor} {} {}", rbd.pool().get(), rbd.image().get());
            add(id, rbd.read_only().get());
        }
        disks
    }

    pub(crate) fn conflicts_with(&self, other: &Self) -> bool {
        self.id == other.id && !(self.is_shared && other.is_shared)
    }
}
