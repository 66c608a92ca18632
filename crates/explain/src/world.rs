//! A copy's objects at one moment, with the indexes that a diagnosis needs.
//!
//! `Replica::world` takes a [`World`] from the store. Each resource is decoded, and each index is
//! built, when it is first asked for, so that a question about one pod does not decode a whole
//! cluster.

mod scheduling;

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;

use itertools::Itertools;
use skeg_client::resources::{
    DAEMON_SETS, DEPLOYMENTS, EVENTS, JOBS, NODES, POD_DISRUPTION_BUDGETS, PODS, REPLICA_SETS,
    STATEFUL_SETS,
};
use skeg_client::{Key, Resource};
use skeg_object::{Status, Str, Value, split_api_version};
use skeg_registry::{Object, Registry};
use skeg_release::Release;
use skeg_scheduler::{Profile, Snapshot};
use skeg_schema::api::core::v1::Event;
use skeg_schema::api::policy::v1::PodDisruptionBudget;
use skeg_schema::{Dict, Text};

use crate::objects::{controller_of, metadata, node_name};
use crate::report::{Code, Commands, Finding, ObjectRef, is_ignored_by};
use crate::source::Contents;

/// How many controllers are followed upwards, as owner references may form a circle.
const MAX_OWNERS: usize = 8;

/// Decoded objects by their revision. The worlds of one copy share them, as few objects change in
/// between.
pub(crate) type Decoded = Rc<RefCell<HashMap<u64, Rc<Value>>>>;

/// A map of labels, as in an object's metadata or a selector's `matchLabels`.
pub(crate) type Labels<'a> = Dict<'a, Text<'a>>;

/// A label within a namespace: the key of the label indexes.
#[derive(PartialEq, Eq, Hash)]
struct Label {
    namespace: Str,
    key: Str,
    value: Str,
}

impl Label {
    fn new(namespace: &str, key: &str, value: &str) -> Self {
        Self {
            namespace: namespace.into(),
            key: key.into(),
            value: value.into(),
        }
    }

    fn all<'a>(namespace: &'a str, labels: Labels<'a>) -> impl Iterator<Item = Self> {
        labels
            .strs()
            .map(move |(key, value)| Self::new(namespace, key, value))
    }

    /// The key for the PodDisruptionBudgets that have no `matchLabels`.
    fn none(namespace: &str) -> Self {
        Self::new(namespace, "", "")
    }
}

/// An index from something to objects of several resources.
type Index<K> = HashMap<K, Vec<(&'static Resource, Key)>>;

/// Every object of a copy.
pub(crate) struct World {
    pub tables: Vec<Table>,
    /// The profile of the source's scheduler.
    pub profile: Profile,
    /// Spells the commands in fixes.
    pub commands: Commands,
    release: Release,
    /// Why the copy's admission last refused a pod, by the uid of the pod's controller.
    pub pod_refusals: HashMap<Str, Status>,
    /// Whether it had nodes before a change, so that its pods are meant to run.
    pub had_nodes: bool,
    /// Whether it stands for any cluster, so that it has no nodes and binds no claims.
    pub is_offline: bool,
    /// The source's minor version, which may not be that of the copy.
    pub source_minor: u8,
    /// The kinds of which the source may have objects that were not read.
    unseen: BTreeSet<Str>,
    /// The pods, ReplicaSets and Jobs, by the uid of their controller.
    children: OnceCell<Index<Str>>,
    /// The Warning Events, by the uid of the object that they are about, the latest first.
    warnings: OnceCell<HashMap<Str, Vec<Key>>>,
    /// The workloads that each object controls, directly or through others.
    workloads: OnceCell<Index<ObjectRef>>,
    /// The PodDisruptionBudgets, each under one of the labels that it selects on.
    budgets: OnceCell<HashMap<Label, Vec<Key>>>,
    /// The cluster as the scheduler sees it.
    scheduling: OnceCell<RefCell<Snapshot>>,
}

/// The objects of one resource.
pub(crate) struct Table {
    pub resource: Arc<skeg_registry::Resource>,
    /// The objects before decoding, by their keys in the store.
    pub stored: BTreeMap<Arc<str>, Object>,
    trees: OnceCell<BTreeMap<Key, Rc<Value>>>,
    by_label: OnceCell<HashMap<Label, Vec<Key>>>,
    decoded: Decoded,
}

impl Table {
    fn new(resource: Arc<skeg_registry::Resource>, decoded: &Decoded) -> Self {
        let snapshot = resource.collection().snapshot();
        let stored = snapshot
            .iter()
            .map(|record| (record.key.clone(), Object::from(&**record)))
            .collect();
        Self {
            resource,
            stored,
            trees: OnceCell::new(),
            by_label: OnceCell::new(),
            decoded: decoded.clone(),
        }
    }

    fn trees(&self) -> &BTreeMap<Key, Rc<Value>> {
        self.trees.get_or_init(|| {
            let mut decoded = self.decoded.borrow_mut();
            let trees = self.stored.values().map(|object| {
                let tree = decoded
                    .entry(object.revision())
                    .or_insert_with(|| decode(object).into());
                (Key::of(tree), tree.clone())
            });
            trees.collect()
        })
    }

    fn by_label(&self) -> &HashMap<Label, Vec<Key>> {
        self.by_label.get_or_init(|| {
            let mut index = HashMap::<_, Vec<_>>::new();
            for (key, object) in self.trees() {
                for label in Label::all(&key.namespace, metadata(object).labels()) {
                    index.entry(label).or_default().push(key.clone());
                }
            }
            index
        })
    }

    /// Every object, in the order of namespace and name.
    pub(crate) fn objects(&self) -> impl Iterator<Item = &Value> {
        self.trees().values().map(Rc::as_ref)
    }

    pub(crate) fn get(&self, namespace: &str, name: &str) -> Option<&Value> {
        self.trees().get(&Key::new(namespace, name)).map(Rc::as_ref)
    }

    /// The objects in one namespace.
    pub(crate) fn within<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Value> {
        let from = self.trees().range(Key::new(namespace, "")..);
        from.take_while(move |(key, _)| key.namespace == namespace)
            .map(|(_, object)| &**object)
    }
}

/// Decodes an object of the copy. Its store is in memory and holds only JSON that this process
/// encoded, so a failure is a bug; it is logged, and the object reads as null.
pub(crate) fn decode(object: &Object) -> Value {
    object.tree().unwrap_or_else(|error| {
        tracing::error!(%error, "an object of the copy cannot be decoded");
        Value::Null
    })
}

/// Every resource that is served, in each of its versions, the preferred version first.
pub(crate) fn resources(
    registry: &Registry,
) -> impl Iterator<Item = Arc<skeg_registry::Resource>> + use<> {
    registry
        .catalog()
        .groups()
        .into_iter()
        .flat_map(|group| group.versions)
        .flat_map(|(_, resources)| resources)
}

/// The reason and message of a Warning Event. It is printed as `reason: message`.
#[derive(Clone, Copy)]
pub(crate) struct WarningEvent<'a> {
    pub reason: &'a str,
    pub message: &'a str,
    pub last_seen: Option<skeg_object::Time>,
}

impl Display for WarningEvent<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.reason, self.message)
    }
}

impl World {
    /// Takes the objects that the registry holds now.
    pub(crate) fn of(registry: &Registry, source: &Contents, decoded: &Decoded) -> Self {
        // `events.k8s.io` serves the core group's Events a second time.
        let tables = resources(registry)
            .filter(|resource| !resource.storage_api_version.is_empty())
            .filter(|resource| resource.group != "events.k8s.io")
            .unique_by(|resource| (resource.group.clone(), resource.plural.clone()))
            .map(|resource| Table::new(resource, decoded));
        Self {
            tables: tables.collect(),
            profile: source.profile,
            commands: source.commands.clone(),
            release: registry.release(),
            pod_refusals: HashMap::new(),
            had_nodes: false,
            is_offline: source.is_offline,
            source_minor: source.minor,
            unseen: source.unseen.clone(),
            children: OnceCell::new(),
            warnings: OnceCell::new(),
            workloads: OnceCell::new(),
            budgets: OnceCell::new(),
            scheduling: OnceCell::new(),
        }
    }

    /// Whether all the source's objects of this resource were read, so that one that is not here
    /// does not exist.
    pub(crate) fn knows(&self, resource: &Resource) -> bool {
        !self.unseen.contains(&resource.kind)
    }

    /// Whether the source is known not to have an object.
    pub(crate) fn lacks(&self, reference: &ObjectRef) -> bool {
        self.table(&reference.group, &reference.kind).is_some()
            && !self.unseen.contains(&reference.kind)
            && self.find(reference).is_none()
    }

    pub(crate) fn table(&self, group: &str, kind: &str) -> Option<&Table> {
        self.tables
            .iter()
            .find(|table| table.resource.kind == kind && table.resource.group == group)
    }

    fn table_of(&self, resource: &Resource) -> Option<&Table> {
        self.table(resource.group(), &resource.kind)
    }

    /// The objects of a resource, in all namespaces.
    pub(crate) fn all(&self, resource: &Resource) -> impl Iterator<Item = &Value> + use<'_> {
        self.table_of(resource).into_iter().flat_map(Table::objects)
    }

    /// The objects of a resource in one namespace.
    pub(crate) fn within<'a>(
        &'a self,
        resource: &Resource,
        namespace: &'a str,
    ) -> impl Iterator<Item = &'a Value> + use<'a> {
        self.table_of(resource)
            .into_iter()
            .flat_map(move |table| table.within(namespace))
    }

    pub(crate) fn get(&self, resource: &Resource, namespace: &str, name: &str) -> Option<&Value> {
        self.table_of(resource)?.get(namespace, name)
    }

    /// The object that a reference names. For a cluster-scoped kind, its namespace is ignored.
    pub(crate) fn find(&self, reference: &ObjectRef) -> Option<&Value> {
        let table = self.table(&reference.group, &reference.kind)?;
        let namespace = if table.resource.namespaced {
            &reference.namespace
        } else {
            ""
        };
        table.get(namespace, &reference.name)
    }

    /// Whether a CRD defines the object's kind.
    pub(crate) fn is_custom(&self, object: &Value) -> bool {
        let (group, _) = split_api_version(object.api_version());
        self.table(group, object.kind())
            .is_some_and(|table| table.resource.is_custom())
    }

    pub(crate) fn has_nodes(&self) -> bool {
        self.all(NODES).next().is_some()
    }

    pub(crate) fn node_of(&self, pod: &Value) -> Option<&Value> {
        self.get(NODES, "", node_name(pod))
    }

    /// The objects in a namespace that have all these labels.
    pub(crate) fn labelled<'a>(
        &'a self,
        resource: &Resource,
        namespace: &'a str,
        labels: Labels<'_>,
    ) -> Vec<&'a Value> {
        let Some(table) = self.table_of(resource) else {
            return Vec::new();
        };
        let index = table.by_label();
        let holders = Label::all(namespace, labels)
            .map(|label| index.get(&label).map_or(&[][..], Vec::as_slice));
        let Some(holders_of_rarest) = holders.min_by_key(|keys| keys.len()) else {
            return table.within(namespace).collect();
        };
        holders_of_rarest
            .iter()
            .filter_map(|key| table.get(&key.namespace, &key.name))
            .filter(|object| {
                labels
                    .strs()
                    .all(|(key, value)| object.label(key) == Some(value))
            })
            .collect()
    }

    /// The PodDisruptionBudgets that may cover a pod, in the order of their names. The caller
    /// still has to match their whole selectors.
    pub(crate) fn candidate_budgets<'a>(
        &'a self,
        pod: &'a Value,
    ) -> impl Iterator<Item = &'a Value> {
        let index = self.budgets.get_or_init(|| {
            let entries = self.all(POD_DISRUPTION_BUDGETS).map(|budget| {
                let namespace = budget.namespace();
                let selector = PodDisruptionBudget::of(budget).spec().selector();
                let label = Label::all(namespace, selector.match_labels()).last();
                (
                    label.unwrap_or_else(|| Label::none(namespace)),
                    Key::of(budget),
                )
            });
            entries.into_group_map()
        });
        Label::all(pod.namespace(), metadata(pod).labels())
            .chain([Label::none(pod.namespace())])
            .filter_map(|label| index.get(&label))
            .flatten()
            .sorted()
            .filter_map(|key| self.get(POD_DISRUPTION_BUDGETS, &key.namespace, &key.name))
    }

    /// The Deployments, StatefulSets, DaemonSets and Jobs that `owner` controls, directly or
    /// through others.
    pub(crate) fn workloads_of(&self, owner: &Value) -> Vec<&Value> {
        let index = self.workloads.get_or_init(|| {
            let mut index = Index::new();
            for resource in [DEPLOYMENTS, STATEFUL_SETS, DAEMON_SETS, JOBS] {
                for workload in self.all(resource) {
                    for owner in self.owners(workload).into_iter().unique() {
                        index
                            .entry(owner)
                            .or_default()
                            .push((resource, Key::of(workload)));
                    }
                }
            }
            index
        });
        let workloads = index.get(&ObjectRef::of(owner)).into_iter().flatten();
        workloads
            .filter_map(|(resource, key)| self.get(resource, &key.namespace, &key.name))
            .collect()
    }

    /// Decodes the pods, ReplicaSets and Jobs and indexes them by controller, unless that is done.
    pub(crate) fn index_children(&self) -> &Index<Str> {
        self.children.get_or_init(|| {
            let mut index = Index::new();
            for resource in [PODS, REPLICA_SETS, JOBS] {
                for child in self.all(resource) {
                    if let Some(controller) = controller_of(child) {
                        let uid = Str::from(controller.uid().get());
                        index
                            .entry(uid)
                            .or_default()
                            .push((resource, Key::of(child)));
                    }
                }
            }
            index
        })
    }

    /// The pods, ReplicaSets and Jobs that `owner` controls directly.
    pub(crate) fn children(&self, owner: &Value) -> Vec<&Value> {
        let children = self.index_children().get(owner.uid()).into_iter().flatten();
        children
            .filter_map(|(resource, key)| self.get(resource, &key.namespace, &key.name))
            .collect()
    }

    /// The pods that `owner` controls, directly or through a ReplicaSet or Job. A pod gives itself.
    pub(crate) fn pods_of<'a>(&'a self, owner: &'a Value) -> Vec<&'a Value> {
        let is_pod = |object: &Value| object.kind() == PODS.kind;
        if is_pod(owner) {
            return vec![owner];
        }
        let mut pods = Vec::new();
        for child in self.children(owner) {
            if is_pod(child) {
                pods.push(child);
            } else {
                pods.extend(
                    self.children(child)
                        .into_iter()
                        .filter(|object| is_pod(object)),
                );
            }
        }
        pods
    }

    /// The object's controller, that one's controller, and so on.
    pub(crate) fn owners(&self, object: &Value) -> Vec<ObjectRef> {
        let controller = |object: &Value| {
            let owner = controller_of(object)?;
            let (group, _) = split_api_version(owner.api_version().get());
            let reference = ObjectRef {
                group: group.into(),
                kind: owner.kind().get().into(),
                namespace: object.namespace().into(),
                name: owner.name().get().into(),
            };
            // An owner reference does not say whether its owner has a namespace.
            Some(self.find(&reference).map_or(reference, ObjectRef::of))
        };
        std::iter::successors(controller(object), |owner| controller(self.find(owner)?))
            .take(MAX_OWNERS)
            .collect()
    }

    /// A finding that also names the object's owners.
    pub(crate) fn finding(&self, code: Code, object: &Value, cause: impl Display) -> Finding {
        let mut finding = Finding::new(code, object, cause);
        finding.owners = self.owners(object);
        let mut owners = finding.owners.iter().filter_map(|owner| self.find(owner));
        finding.is_ignored |= owners.any(|owner| is_ignored_by(owner, code));
        finding
    }

    /// The latest Warning Event of each reason about an object, the latest first.
    pub(crate) fn warnings(
        &self,
        object: &Value,
    ) -> impl Iterator<Item = WarningEvent<'_>> + use<'_> {
        let index = self.warnings.get_or_init(|| {
            self.all(EVENTS)
                .filter(|event| Event::of(event).r#type() == "Warning")
                .sorted_by_cached_key(|event| last_seen(Event::of(event)))
                .rev()
                .map(|event| {
                    let uid = Event::of(event).involved_object().uid().get();
                    (uid.into(), Key::of(event))
                })
                .into_group_map()
        });
        let keys = index.get(object.uid()).into_iter().flatten();
        keys.filter_map(|key| self.get(EVENTS, &key.namespace, &key.name))
            .map(Event::of)
            .map(|event| WarningEvent {
                reason: event.reason().get(),
                message: event.message().get(),
                last_seen: last_seen(event),
            })
            .unique_by(|warning| warning.reason)
    }
}

/// When an Event last occurred. The old API sets `lastTimestamp`, and the new one `eventTime`.
fn last_seen(event: Event<'_>) -> Option<skeg_object::Time> {
    event.last_timestamp().opt().max(event.event_time().opt())
}
