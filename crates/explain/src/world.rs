//! A copy's objects at one moment. Each resource is decoded when it is first asked for.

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
use skeg_object::{Str, Value, split_api_version};
use skeg_registry::{Object, Registry};
use skeg_scheduler::{Profile, Snapshot};
use skeg_schema::api::core::v1::{Event, NodeMut, Pod, PodMut};

use crate::report::{Code, Finding, Subject};
use crate::source::Contents;

/// Owners may form a circle.
const MAX_OWNERS: usize = 8;

/// Trees by the revision of their object. The worlds of one copy share them, as few objects change
/// in between.
pub(crate) type Decoded = Rc<RefCell<HashMap<u64, Rc<Value>>>>;

/// A namespace, and a label's key and value.
type Label = [Str; 3];

pub(crate) struct World {
    pub tables: Vec<Table>,
    pub profile: Profile,
    unseen: BTreeSet<Str>,
    /// The pods, ReplicaSets and Jobs, by the uid of their controller.
    children: OnceCell<HashMap<Str, Vec<(&'static Resource, Key)>>>,
    /// The warnings about each uid, the latest first.
    warnings: OnceCell<HashMap<Str, Vec<Key>>>,
    /// The workloads that each object controls, directly or through others.
    workloads: OnceCell<HashMap<Subject, Vec<(&'static Resource, Key)>>>,
    /// The budgets by one label that each selects on. One that names none is under the empty label.
    budgets: OnceCell<HashMap<Label, Vec<Key>>>,
    scheduling: OnceCell<RefCell<Snapshot>>,
}

pub(crate) struct Table {
    pub resource: Arc<skeg_registry::Resource>,
    /// By their keys in the store.
    pub stored: BTreeMap<Arc<str>, Object>,
    trees: OnceCell<BTreeMap<Key, Rc<Value>>>,
    by_label: OnceCell<HashMap<Label, Vec<Key>>>,
    decoded: Decoded,
}

impl Table {
    fn trees(&self) -> &BTreeMap<Key, Rc<Value>> {
        self.trees.get_or_init(|| {
            let mut decoded = self.decoded.borrow_mut();
            let trees = self.stored.values().map(|object| {
                decoded
                    .entry(object.revision())
                    .or_insert_with(|| object.tree().unwrap_or_default().into())
                    .clone()
            });
            trees.map(|tree| (Key::of(&tree), tree)).collect()
        })
    }

    pub(crate) fn objects(&self) -> impl Iterator<Item = &Value> {
        self.trees().values().map(Rc::as_ref)
    }

    pub(crate) fn get(&self, namespace: &str, name: &str) -> Option<&Value> {
        self.trees().get(&Key::new(namespace, name)).map(Rc::as_ref)
    }

    pub(crate) fn within<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Value> {
        let from = self.trees().range(Key::new(namespace, "")..);
        from.take_while(move |(key, _)| key.namespace == namespace)
            .map(|(_, object)| &**object)
    }
}

fn labels_in<'a>(namespace: &'a str, labels: &'a Value) -> impl Iterator<Item = Label> {
    labels
        .entries()
        .map(move |(key, value)| [namespace, key, value.text()].map(Str::from))
}

/// Each that is served, in each of its versions, the preferred first.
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

pub(crate) fn controller_of(object: &Value) -> Option<&Value> {
    object["metadata"]["ownerReferences"]
        .items()
        .iter()
        .find(|owner| owner["controller"].as_bool() == Some(true))
}

pub(crate) fn is_deleted(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub(crate) fn has_ended(pod: &Value) -> bool {
    matches!(Pod::of(pod).status().phase().get(), "Succeeded" | "Failed")
}

pub(crate) fn node_name(pod: &Value) -> &str {
    Pod::of(pod).spec().node_name().get()
}

/// Whether it belongs to its node, so that a drain leaves it alone.
pub(crate) fn is_fixture(pod: &Value) -> bool {
    controller_of(pod).is_some_and(|owner| owner.kind() == DAEMON_SETS.kind)
        || pod
            .annotation(skeg_kinds::core::pod::MIRROR_ANNOTATION)
            .is_some()
}

impl World {
    pub(crate) fn of(registry: &Registry, source: &Contents, decoded: &Decoded) -> Self {
        let resources = resources(registry)
            .filter(|it| !it.storage_api_version.is_empty() && it.group != "events.k8s.io");
        let tables = resources
            .unique_by(|it| (it.group.clone(), it.plural.clone()))
            .map(|resource| {
                let snapshot = resource.collection().snapshot();
                let stored = snapshot
                    .iter()
                    .map(|record| (record.key.clone(), Object::from(&**record)))
                    .collect();
                Table {
                    resource,
                    stored,
                    trees: OnceCell::new(),
                    by_label: OnceCell::new(),
                    decoded: decoded.clone(),
                }
            });
        let (children, warnings, workloads, budgets, scheduling) = Default::default();
        let profile = source.profile;
        let unseen = source.unseen.clone();
        Self {
            tables: tables.collect(),
            profile,
            unseen,
            children,
            warnings,
            workloads,
            budgets,
            scheduling,
        }
    }

    /// Whether an object of this resource that is not here is known not to exist.
    pub(crate) fn knows(&self, resource: &Resource) -> bool {
        !self.unseen.contains(&resource.kind)
    }

    pub(crate) fn table(&self, group: &str, kind: &str) -> Option<&Table> {
        self.tables
            .iter()
            .find(|table| table.resource.kind == kind && table.resource.group == group)
    }

    pub(crate) fn all(&self, resource: &Resource) -> impl Iterator<Item = &Value> + use<'_> {
        self.table(resource.group(), &resource.kind)
            .into_iter()
            .flat_map(|table| table.objects())
    }

    pub(crate) fn within<'a>(
        &'a self,
        resource: &Resource,
        namespace: &'a str,
    ) -> impl Iterator<Item = &'a Value> + use<'a> {
        self.table(resource.group(), &resource.kind)
            .into_iter()
            .flat_map(move |table| table.within(namespace))
    }

    pub(crate) fn get(&self, resource: &Resource, namespace: &str, name: &str) -> Option<&Value> {
        self.table(resource.group(), &resource.kind)?
            .get(namespace, name)
    }

    pub(crate) fn find(&self, subject: &Subject) -> Option<&Value> {
        let table = self.table(&subject.group, &subject.kind)?;
        let namespace = if table.resource.namespaced {
            &subject.namespace
        } else {
            ""
        };
        table.get(namespace, &subject.name)
    }

    pub(crate) fn node_of(&self, pod: &Value) -> Option<&Value> {
        self.get(NODES, "", node_name(pod))
    }

    /// The objects in a namespace that have all these labels.
    pub(crate) fn labelled<'a>(
        &'a self,
        resource: &Resource,
        namespace: &'a str,
        labels: &Value,
    ) -> Vec<&'a Value> {
        let Some(table) = self.table(resource.group(), &resource.kind) else {
            return Vec::new();
        };
        let index = table.by_label.get_or_init(|| {
            let entries = table.trees().iter().flat_map(|(key, object)| {
                labels_in(&key.namespace, &object["metadata"]["labels"])
                    .map(|label| (label, key.clone()))
            });
            entries.into_group_map()
        });
        let holders = labels_in(namespace, labels)
            .map(|label| index.get(&label).map_or(&[][..], Vec::as_slice));
        let Some(fewest) = holders.min_by_key(|keys| keys.len()) else {
            return table.within(namespace).collect();
        };
        let candidates = fewest
            .iter()
            .filter_map(|key| table.get(&key.namespace, &key.name));
        candidates
            .filter(|object| {
                labels
                    .entries()
                    .all(|(key, value)| object.label(key) == value.as_str())
            })
            .collect()
    }

    /// The budgets that may cover a pod, by name.
    pub(crate) fn budgets_beside<'a>(&'a self, pod: &'a Value) -> impl Iterator<Item = &'a Value> {
        let no_label = |object: &Value| [object.namespace(), "", ""].map(Str::from);
        let index = self.budgets.get_or_init(|| {
            let entries = self.all(POD_DISRUPTION_BUDGETS).map(|budget| {
                let label = labels_in(
                    budget.namespace(),
                    &budget["spec"]["selector"]["matchLabels"],
                )
                .last();
                (label.unwrap_or_else(|| no_label(budget)), Key::of(budget))
            });
            entries.into_group_map()
        });
        let labels = labels_in(pod.namespace(), &pod["metadata"]["labels"]).chain([no_label(pod)]);
        let keys = labels
            .filter_map(|label| index.get(&label))
            .flatten()
            .sorted();
        keys.filter_map(|key| self.get(POD_DISRUPTION_BUDGETS, &key.namespace, &key.name))
    }

    /// The Deployments, StatefulSets, DaemonSets and Jobs that it controls, directly or through
    /// others.
    pub(crate) fn workloads_of(&self, owner: &Value) -> Vec<&Value> {
        let index = self.workloads.get_or_init(|| {
            let mut index = HashMap::<_, Vec<_>>::new();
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
        let workloads = index.get(&Subject::of(owner)).into_iter().flatten();
        workloads
            .filter_map(|(resource, key)| self.get(resource, &key.namespace, &key.name))
            .collect()
    }

    /// The pods, ReplicaSets and Jobs that it controls.
    pub(crate) fn children(&self, owner: &Value) -> Vec<&Value> {
        let index = self.children.get_or_init(|| {
            let all = [PODS, REPLICA_SETS, JOBS]
                .into_iter()
                .flat_map(|of| self.all(of).map(move |child| (of, child)));
            all.filter_map(|(of, child)| {
                Some((
                    controller_of(child)?["uid"].text().into(),
                    (of, Key::of(child)),
                ))
            })
            .into_group_map()
        });
        let children = index.get(owner.uid()).into_iter().flatten();
        children
            .filter_map(|(resource, key)| self.get(resource, &key.namespace, &key.name))
            .collect()
    }

    /// The pods that it controls, directly or through others.
    pub(crate) fn pods_of<'a>(&'a self, owner: &'a Value) -> Vec<&'a Value> {
        let mut level = vec![owner];
        for _ in 0..2 {
            level = level
                .into_iter()
                .flat_map(|it| {
                    if it.kind() == PODS.kind {
                        vec![it]
                    } else {
                        self.children(it)
                    }
                })
                .collect();
        }
        level
            .into_iter()
            .filter(|it| it.kind() == PODS.kind)
            .collect()
    }

    pub(crate) fn owners(&self, object: &Value) -> Vec<Subject> {
        let above = |object: &Value| {
            let owner = controller_of(object)?;
            let group = split_api_version(owner.api_version()).0.into();
            let kind = owner.kind().into();
            let named = Subject {
                group,
                kind,
                namespace: object.namespace().into(),
                name: owner["name"].text().into(),
            };
            Some(self.find(&named).map_or(named, Subject::of))
        };
        std::iter::successors(above(object), |owner| above(self.find(owner)?))
            .take(MAX_OWNERS)
            .collect()
    }

    pub(crate) fn finding(&self, code: Code, object: &Value, cause: impl Display) -> Finding {
        Finding {
            owners: self.owners(object),
            ..Finding::new(code, object, cause)
        }
    }

    /// The reason and message of the latest warning of each reason, the latest first.
    pub(crate) fn warnings(&self, object: &Value) -> impl Iterator<Item = (&str, &str)> + use<'_> {
        let index = self.warnings.get_or_init(|| {
            let time = |event: &Value| {
                ["lastTimestamp", "eventTime"]
                    .map(|field| event[field].text().to_owned())
                    .into_iter()
                    .max()
            };
            let warnings = self
                .all(EVENTS)
                .filter(|event| Event::of(event).r#type() == "Warning");
            let warnings = warnings.sorted_by_cached_key(|event| time(event)).rev();
            warnings
                .map(|event| {
                    (
                        Event::of(event).involved_object().uid().get().into(),
                        Key::of(event),
                    )
                })
                .into_group_map()
        });
        let events = index
            .get(object.uid())
            .into_iter()
            .flatten()
            .filter_map(|key| self.get(EVENTS, &key.namespace, &key.name));
        events
            .map(|event| {
                (
                    Event::of(event).reason().get(),
                    Event::of(event).message().get(),
                )
            })
            .unique_by(|it| it.0)
    }

    fn scheduling(&self) -> &RefCell<Snapshot> {
        self.scheduling.get_or_init(|| {
            let mut snapshot = Snapshot::default();
            for object in Snapshot::resources().flat_map(|resource| self.all(resource)) {
                snapshot.insert(object);
            }
            RefCell::new(snapshot)
        })
    }

    /// Asks what the scheduler would make of a pod, were it new. With `is_drained`, its node counts
    /// as cordoned.
    pub(crate) fn reschedule<T>(
        &self,
        pod: &Value,
        is_drained: bool,
        ask: impl FnOnce(&Value, &Snapshot) -> T,
    ) -> T {
        self.reschedule_all(
            &[pod],
            self.node_of(pod).filter(|_| is_drained),
            |new, snapshot| ask(&new[0], snapshot),
        )
    }

    /// The same for several. `ask` may place them; the snapshot is put back afterwards.
    pub(crate) fn reschedule_all<T>(
        &self,
        pods: &[&Value],
        drained: Option<&Value>,
        ask: impl FnOnce(Vec<Value>, &mut Snapshot) -> T,
    ) -> T {
        let mut snapshot = self.scheduling().borrow_mut();
        let mut new = pods.iter().copied().cloned().collect_vec();
        for pod in &mut new {
            PodMut::of(pod).spec().node_name().set("");
            pod.remove("status");
            snapshot.insert(pod);
        }
        if let Some(mut node) = drained.cloned() {
            NodeMut::of(&mut node).spec().unschedulable().set(true);
            snapshot.insert(&node);
        }
        let answer = ask(new, &mut snapshot);
        for object in pods.iter().chain(&drained) {
            snapshot.insert(object);
        }
        answer
    }
}
