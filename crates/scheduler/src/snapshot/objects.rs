//! The objects besides nodes and pods that bear on where a pod goes, each reduced to what the
//! plugins read of it.

use std::collections::BTreeMap;

use skeg_client::resources::*;
use skeg_client::{Key, Resource};
use skeg_kinds::storage::matching::{Claim, Volume};
use skeg_object::selector::LabelSelector;
use skeg_object::{Quantity, Str, Value, value};
use skeg_schema::View;
use skeg_schema::api::apps::v1::ReplicaSet;
use skeg_schema::api::core::v1::{Namespace, Service};
use skeg_schema::api::policy::v1::PodDisruptionBudget;
use skeg_schema::api::resource::v1::DeviceTaintRule;
use skeg_schema::api::storage::v1::{
    CSIDriver, CSINode, CSIStorageCapacity, StorageClass, VolumeAttachment,
};

use super::family::selector;
use crate::cluster_events::ClusterEvents;
use crate::plugins::dynamic_resources::{DeviceClaim, Slice};
use crate::pod_group::PodGroup;

/// The projections of one kind's objects.
pub(crate) struct Table<T>(BTreeMap<Key, T>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: PartialEq> Table<T> {
    /// Stores an object's projection, or removes it if `object` is null or `project` gives none.
    /// Returns whether that changed anything.
    fn set(
        &mut self,
        key: &Key,
        object: &Value,
        project: impl FnOnce(&Value) -> Option<T>,
    ) -> bool {
        let new = Some(object)
            .filter(|object| !object.is_null())
            .and_then(project);
        let differs = self.0.get(key) != new.as_ref();
        match new {
            Some(new) => self.0.insert(key.clone(), new),
            None => self.0.remove(key),
        };
        differs
    }

    pub(crate) fn get(&self, namespace: &str, name: &str) -> Option<&T> {
        self.0.get(&Key::new(namespace, name))
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &T> + Clone {
        self.0.values()
    }

    pub(crate) fn in_namespace<'a>(
        &'a self,
        namespace: &'a str,
    ) -> impl Iterator<Item = (&'a Key, &'a T)> {
        self.0
            .range(Key::new(namespace, "")..)
            .take_while(move |(key, _)| key.namespace == namespace)
    }
}

/// Declares [`Objects`]. Each line has a table's name and type, its resource, the cluster event
/// that a change to it is, and the function that projects an object.
macro_rules! tables {
    ($(
        $(#[$doc:meta])* $name:ident: $item:ty = $resource:ident, $event:ident, $project:expr;
    )*) => {
        #[derive(Default)]
        pub(crate) struct Objects {
            $($(#[$doc])* pub $name: Table<$item>,)*
        }

        impl Objects {
            pub(crate) fn resources() -> Vec<&'static Resource> {
                vec![$($resource),*]
            }

            pub(super) fn apply(&mut self, kind: &str, key: &Key, object: &Value) -> ClusterEvents {
                $(if kind == $resource.kind {
                    return ClusterEvents::$event.when(self.$name.set(key, object, $project));
                })*
                ClusterEvents::NONE
            }
        }
    };
}

tables! {
    /// The labels of each namespace.
    namespaces: Value = NAMESPACES, PODS_CHANGED,
        |tree| Namespace::of(tree).metadata().labels().value().cloned();
    services: LabelSelector = SERVICES, NONE, plain_selector;
    replication_controllers: LabelSelector = REPLICATION_CONTROLLERS, NONE, plain_selector;
    replica_sets: LabelSelector = REPLICA_SETS, NONE, workload_selector;
    stateful_sets: LabelSelector = STATEFUL_SETS, NONE, workload_selector;
    budgets: Budget = POD_DISRUPTION_BUDGETS, NONE, Budget::new;
    claims: Claim = PERSISTENT_VOLUME_CLAIMS, STORAGE, |tree| Some(Claim::new(tree));
    volumes: Volume = PERSISTENT_VOLUMES, STORAGE, |tree| Some(Volume::new(tree));
    classes: Class = STORAGE_CLASSES, STORAGE, |tree| Some(Class::new(tree));
    drivers: Driver = CSI_DRIVERS, STORAGE, |tree| Some(Driver::new(tree));
    capacities: Capacity = CSI_STORAGE_CAPACITIES, STORAGE, Capacity::new;
    /// The CSI drivers on each node, with how many of their volumes it can attach.
    node_drivers: Vec<(Str, Option<i64>)> = CSI_NODES, STORAGE, |tree| Some(node_drivers(tree));
    /// The name of each attachment's node, and of its PersistentVolume.
    attachments: (Str, Str) = VOLUME_ATTACHMENTS, STORAGE, attachment;
    device_classes: Value = DEVICE_CLASSES, DEVICES, |tree| Some(tree.clone());
    /// The spec of each DeviceTaintRule.
    device_taint_rules: Value = DEVICE_TAINT_RULES, DEVICES,
        |tree| DeviceTaintRule::of(tree).spec().value().cloned();
    device_claims: DeviceClaim = RESOURCE_CLAIMS, DEVICES, |tree| Some(DeviceClaim::new(tree));
    slices: Slice = RESOURCE_SLICES, DEVICES, |tree| Some(Slice::new(tree));
    pod_groups: PodGroup = POD_GROUPS, POD_GROUPS, |tree| Some(PodGroup::new(tree));
}

impl Objects {
    pub(super) fn namespace_labels(&self, name: &str) -> &Value {
        self.namespaces.get("", name).unwrap_or(&Value::Null)
    }
}

/// The selector of a Service or a ReplicationController, which is a plain map of labels.
fn plain_selector(tree: &Value) -> Option<LabelSelector> {
    let labels = Service::of(tree).spec().selector().value()?;
    LabelSelector::from_value(&value!({"matchLabels": labels})).ok()
}

fn workload_selector(tree: &Value) -> Option<LabelSelector> {
    selector(ReplicaSet::of(tree).spec().selector())
}

fn node_drivers(tree: &Value) -> Vec<(Str, Option<i64>)> {
    let drivers = CSINode::of(tree).spec().drivers().iter();
    drivers
        .map(|driver| {
            (
                driver.name().get().into(),
                driver.allocatable().count().opt(),
            )
        })
        .collect()
}

fn attachment(tree: &Value) -> Option<(Str, Str)> {
    let spec = VolumeAttachment::of(tree).spec();
    Some((
        spec.node_name().get().into(),
        spec.source().persistent_volume_name().opt()?.into(),
    ))
}

/// A PodDisruptionBudget.
#[derive(PartialEq)]
pub(crate) struct Budget {
    pub selector: LabelSelector,
    pub allowed: i64,
    /// The pods whose eviction the budget has counted already.
    pub disrupted: Vec<Str>,
}

impl Budget {
    fn new(tree: &Value) -> Option<Self> {
        let budget = PodDisruptionBudget::of(tree);
        Some(Self {
            selector: selector(budget.spec().selector()).filter(|selector| !selector.is_empty())?,
            allowed: budget.status().disruptions_allowed().get(),
            disrupted: budget
                .status()
                .disrupted_pods()
                .keys()
                .map(Str::from)
                .collect(),
        })
    }
}

/// A StorageClass.
#[derive(PartialEq)]
pub(crate) struct Class {
    pub provisioner: Str,
    /// Whether its binding mode is `WaitForFirstConsumer`.
    pub waits_for_pod: bool,
    /// Its `allowedTopologies`: alternatives, each with the values that it allows for some labels.
    pub topologies: Vec<Vec<(Str, Vec<Str>)>>,
}

impl Class {
    fn new(tree: &Value) -> Self {
        let class = StorageClass::of(tree);
        let topologies = class.allowed_topologies().iter().map(|term| {
            let labels = term.match_label_expressions().iter();
            labels
                .map(|label| {
                    (
                        label.key().get().into(),
                        label.values().strs().map(Str::from).collect(),
                    )
                })
                .collect()
        });
        Self {
            provisioner: class.provisioner().get().into(),
            waits_for_pod: class.volume_binding_mode() == "WaitForFirstConsumer",
            topologies: topologies.collect(),
        }
    }
}

/// A CSIDriver.
#[derive(PartialEq)]
pub(crate) struct Driver {
    /// Whether it publishes CSIStorageCapacity objects.
    pub publishes_capacity: bool,
    /// Whether a pod with one of its volumes may go only to a node whose CSINode lists it.
    pub must_be_installed: bool,
}

impl Driver {
    fn new(tree: &Value) -> Self {
        let spec = CSIDriver::of(tree).spec();
        Self {
            publishes_capacity: spec.storage_capacity().get(),
            must_be_installed: spec.prevent_pod_scheduling_if_missing().get(),
        }
    }
}

/// A CSIStorageCapacity.
#[derive(PartialEq)]
pub(crate) struct Capacity {
    pub class: Str,
    pub nodes: LabelSelector,
    pub largest_volume: Quantity,
    /// The room for all new volumes together, if the driver tells it.
    pub total: Option<Quantity>,
}

impl Capacity {
    fn new(tree: &Value) -> Option<Self> {
        let capacity = CSIStorageCapacity::of(tree);
        Some(Self {
            class: capacity.storage_class_name().get().into(),
            nodes: selector(capacity.node_topology())?,
            total: capacity.capacity().opt(),
            largest_volume: capacity
                .maximum_volume_size()
                .opt()
                .or(capacity.capacity().opt())?,
        })
    }
}
