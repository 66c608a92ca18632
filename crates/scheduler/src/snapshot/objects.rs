//! The objects besides nodes and pods that bear on where a pod goes.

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
use skeg_schema::api::resource::v1::DeviceClass;
use skeg_schema::api::storage::v1::{
    CSIDriver, CSINode, CSIStorageCapacity, StorageClass, VolumeAttachment,
};

use super::family::selector;
use crate::reasons::Topics;
use crate::rules::devices::{DeviceClaim, Slice};

pub(crate) struct Table<T>(BTreeMap<Key, T>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: PartialEq> Table<T> {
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

/// Declares each table with its resource, what a change to it may help, and how an object is
/// projected.
macro_rules! tables {
    ($($(#[$doc:meta])* $name:ident: $item:ty = $resource:ident, $topics:ident, $project:expr;)*) => {
        #[derive(Default)]
        pub(crate) struct Objects {
            $($(#[$doc])* pub $name: Table<$item>,)*
        }

        impl Objects {
            pub(crate) fn resources() -> Vec<&'static Resource> {
                vec![$($resource),*]
            }

            pub(super) fn apply(&mut self, kind: &str, key: &Key, object: &Value) -> Topics {
                $(if kind == $resource.kind {
                    return Topics::$topics.when(self.$name.set(key, object, $project));
                })*
                Topics::NONE
            }
        }
    };
}

tables! {
    /// Their labels.
    namespaces: Value = NAMESPACES, NEIGHBOURS, |tree| Namespace::of(tree).metadata().labels().value().cloned();
    services: LabelSelector = SERVICES, NONE, plain_selector;
    replication_controllers: LabelSelector = REPLICATION_CONTROLLERS, NONE, plain_selector;
    replica_sets: LabelSelector = REPLICA_SETS, NONE, |tree| selector(ReplicaSet::of(tree).spec().selector());
    stateful_sets: LabelSelector = STATEFUL_SETS, NONE, |tree| selector(ReplicaSet::of(tree).spec().selector());
    budgets: Budget = POD_DISRUPTION_BUDGETS, NONE, Budget::new;
    claims: Claim = PERSISTENT_VOLUME_CLAIMS, STORAGE, |tree| Some(Claim::new(tree));
    volumes: Volume = PERSISTENT_VOLUMES, STORAGE, |tree| Some(Volume::new(tree));
    classes: Class = STORAGE_CLASSES, STORAGE, |tree| Some(Class::new(tree));
    /// The CSI drivers that publish how much they can provision.
    metered_drivers: () = CSI_DRIVERS, STORAGE,
        |tree| CSIDriver::of(tree).spec().storage_capacity().get().then_some(());
    capacities: Capacity = CSI_STORAGE_CAPACITIES, STORAGE, Capacity::new;
    /// How many volumes of each driver a node can take.
    volume_limits: Vec<(Str, i64)> = CSI_NODES, STORAGE, volume_limits;
    /// A node and a volume.
    attachments: (Str, Str) = VOLUME_ATTACHMENTS, STORAGE, attachment;
    /// Their specs.
    device_classes: Value = DEVICE_CLASSES, DEVICES, |tree| Some(DeviceClass::of(tree).spec().to_value());
    device_claims: DeviceClaim = RESOURCE_CLAIMS, DEVICES, |tree| Some(DeviceClaim::new(tree));
    slices: Slice = RESOURCE_SLICES, DEVICES, |tree| Some(Slice::new(tree));
}

impl Objects {
    pub(super) fn namespace_labels(&self, name: &str) -> &Value {
        self.namespaces.get("", name).unwrap_or(&Value::Null)
    }
}

fn plain_selector(tree: &Value) -> Option<LabelSelector> {
    LabelSelector::from_value(
        &value!({"matchLabels": (Service::of(tree).spec().selector().value()?)}),
    )
    .ok()
}

fn volume_limits(tree: &Value) -> Option<Vec<(Str, i64)>> {
    let drivers = CSINode::of(tree).spec().drivers().iter();
    Some(
        drivers
            .filter_map(|driver| {
                Some((
                    driver.name().get().into(),
                    driver.allocatable().count().opt()?,
                ))
            })
            .collect(),
    )
}

fn attachment(tree: &Value) -> Option<(Str, Str)> {
    let spec = VolumeAttachment::of(tree).spec();
    Some((
        spec.node_name().get().into(),
        spec.source().persistent_volume_name().opt()?.into(),
    ))
}

#[derive(PartialEq)]
pub(crate) struct Budget {
    pub selector: LabelSelector,
    pub allowed: i64,
    /// The pods whose eviction it has counted already.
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

#[derive(PartialEq)]
pub(crate) struct Class {
    pub provisioner: Str,
    pub waits_for_pod: bool,
    /// Alternatives, each with the values that it allows for some labels.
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

#[derive(PartialEq)]
pub(crate) struct Capacity {
    pub class: Str,
    pub nodes: LabelSelector,
    pub largest_volume: Quantity,
}

impl Capacity {
    fn new(tree: &Value) -> Option<Self> {
        let capacity = CSIStorageCapacity::of(tree);
        Some(Self {
            class: capacity.storage_class_name().get().into(),
            nodes: selector(capacity.node_topology())?,
            largest_volume: capacity
                .maximum_volume_size()
                .opt()
                .or(capacity.capacity().opt())?,
        })
    }
}
