//! Makes up the objects that a partial source leaves out, and that its other objects name.
//!
//! A dump of Deployments and pods has no ReplicaSets, for example. The pods' owner references tell
//! enough about them for the copy's controllers to find everything in order.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;
use skeg_client::{Key, Owner};
use skeg_kinds::storage::matching::{BIND_COMPLETED, claim_names};
use skeg_object::{Value, value};
use skeg_schema::View;
use skeg_schema::api::apps::v1::{Deployment, StatefulSet};
use skeg_schema::api::core::v1::{PersistentVolumeClaim, Pod};

use crate::objects::{controller_of, is_active, metadata, node_name};

const REVISION_LABEL: &str = "controller-revision-hash";
const TEMPLATE_LABEL: &str = "pod-template-hash";

/// Makes the objects of one kind that other objects name.
pub(super) type Make = fn(&Index<'_>) -> Vec<Value>;

/// The kinds that have stand-ins, in the order to make them in: a later one builds on the earlier.
pub(super) const BY_KIND: [(&str, Make); 6] = [
    ("ReplicaSet", replica_sets),
    ("ControllerRevision", revisions),
    ("PriorityClass", priority_classes),
    ("PersistentVolumeClaim", claims),
    ("PersistentVolume", volumes),
    ("Namespace", namespaces),
];

/// The stand-ins of one kind, without those whose name one of `objects` has.
pub(super) fn missing(kind: &str, make: Make, objects: &[Value]) -> Vec<Value> {
    let index = Index::of(objects);
    let mut taken: HashSet<Key> = index.all(kind).map(Key::of).collect();
    let mut stand_ins = make(&index);
    stand_ins.retain(|stand_in| taken.insert(Key::of(stand_in)));
    for stand_in in &mut stand_ins {
        stand_in.set("kind", kind);
    }
    stand_ins
}

/// The objects that there are so far.
pub(super) struct Index<'a> {
    by_kind: BTreeMap<&'a str, Vec<&'a Value>>,
    /// The pods, by the uid of their controller.
    pods_by_controller: BTreeMap<&'a str, Vec<&'a Value>>,
}

impl<'a> Index<'a> {
    fn of(objects: &'a [Value]) -> Self {
        let mut by_kind = BTreeMap::<_, Vec<_>>::new();
        let mut pods_by_controller = BTreeMap::<_, Vec<_>>::new();
        for object in objects {
            by_kind.entry(object.kind()).or_default().push(object);
            if object.kind() == "Pod"
                && let Some(controller) = controller_of(object)
            {
                pods_by_controller
                    .entry(controller.uid().get())
                    .or_default()
                    .push(object);
            }
        }
        Self {
            by_kind,
            pods_by_controller,
        }
    }

    fn all(&self, kind: &str) -> impl Iterator<Item = &'a Value> {
        self.by_kind.get(kind).into_iter().flatten().copied()
    }
}

/// Without ReplicaSets, a Deployment would create its pods again, and an evicted pod would not be
/// replaced.
fn replica_sets(index: &Index<'_>) -> Vec<Value> {
    let deployments = index
        .all("Deployment")
        .map(|deployment| (Key::of(deployment), deployment))
        .collect();
    let siblings = index.pods_by_controller.values();
    siblings
        .filter_map(|pods| replica_set(pods, &deployments))
        .collect()
}

/// The ReplicaSet that controls these pods, if one does.
fn replica_set(pods: &[&Value], deployments: &BTreeMap<Key, &Value>) -> Option<Value> {
    let pod = pods[0];
    let controller = controller_of(pod).filter(|owner| owner.kind() == "ReplicaSet")?;
    let name = controller.name().get();
    let hash = pod.label(TEMPLATE_LABEL);
    // A Deployment names its ReplicaSets `DEPLOYMENT-HASH`.
    let deployment = hash
        .and_then(|hash| name.strip_suffix(hash)?.strip_suffix('-'))
        .and_then(|deployment| {
            deployments
                .get(&Key::new(pod.namespace(), deployment))
                .copied()
        });
    let mut template = match deployment {
        Some(deployment) => Deployment::of(deployment).spec().template().to_value(),
        None => template_of(pod),
    };
    if let Some(hash) = hash {
        template
            .entry("metadata")
            .entry("labels")
            .set(TEMPLATE_LABEL, hash);
    }
    let labels = metadata(&template).labels().to_value();
    let replicas = pods.iter().filter(|pod| is_active(pod)).count() as i64;
    let owners: Value = deployment.into_iter().map(Owner::reference).collect();
    Some(value!({
        "apiVersion": "apps/v1",
        "metadata": {
            "namespace": (pod.namespace()),
            "name": name,
            "uid": (controller.uid().to_value()),
            "labels": (&labels),
            "ownerReferences": owners,
        },
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template},
    }))
}

/// A pod template that gives pods like this one.
fn template_of(pod: &Value) -> Value {
    let mut spec = Pod::of(pod).spec().to_value();
    spec.make_map()
        .retain(|field, _| !matches!(field, "nodeName" | "ephemeralContainers"));
    value!({"metadata": {"labels": (metadata(pod).labels().to_value())}, "spec": spec})
}

/// Without ControllerRevisions, the pods of a DaemonSet or StatefulSet would count as out of date,
/// since upstream's hash of their template is not Skeg's.
fn revisions(index: &Index<'_>) -> Vec<Value> {
    let owners = index.all("DaemonSet").chain(index.all("StatefulSet"));
    owners
        .filter_map(|owner| current_revision(index, owner))
        .collect()
}

/// The ControllerRevision that holds a workload's template, under the hash of its newest pods.
fn current_revision(index: &Index<'_>, owner: &Value) -> Option<Value> {
    let pods = index.pods_by_controller.get(owner.uid())?;
    let newest = pods
        .iter()
        .max_by_key(|pod| metadata(pod).creation_timestamp().opt())?;
    // A DaemonSet has its template in the same place, and no `updateRevision`.
    let workload = StatefulSet::of(owner);
    let hash = workload
        .status()
        .update_revision()
        .opt()
        .or(newest.label(REVISION_LABEL))?;
    let name = match owner.kind() {
        "DaemonSet" => format!("{}-{hash}", owner.name()),
        _ => hash.to_owned(),
    };
    let template = workload.spec().template();
    let mut labels = template.metadata().labels().to_value();
    labels.set(REVISION_LABEL, hash);
    Some(value!({
        "apiVersion": "apps/v1",
        "metadata": {
            "namespace": (owner.namespace()),
            "name": name,
            "labels": labels,
            "ownerReferences": [(Owner::reference(owner))],
        },
        "revision": 1,
        "data": {"spec": {"template": (template.to_value())}},
    }))
}

/// Without its PriorityClass, admission would refuse a pod's replacement.
fn priority_classes(index: &Index<'_>) -> Vec<Value> {
    let specs = index
        .all("Pod")
        .map(|pod| Pod::of(pod).spec())
        .filter(|spec| !spec.priority_class_name().is_empty())
        .unique_by(|spec| spec.priority_class_name().get());
    let classes = specs.map(|spec| {
        value!({
            "apiVersion": "scheduling.k8s.io/v1",
            "metadata": {"name": (spec.priority_class_name().get())},
            "value": (spec.priority().get()),
            "preemptionPolicy": (spec.preemption_policy().to_value()),
        })
    });
    classes.collect()
}

/// A pod that has a node must have had its PVCs, and they must have been bound.
fn claims(index: &Index<'_>) -> Vec<Value> {
    let mut claims = Vec::new();
    for pod in index.all("Pod").filter(|pod| !node_name(pod).is_empty()) {
        let namespace = pod.namespace();
        for name in claim_names(pod) {
            let volume = format!("{namespace}.{name}");
            claims.push(value!({
                "apiVersion": "v1",
                "metadata": {
                    "namespace": namespace,
                    "name": name,
                    "annotations": {BIND_COMPLETED: "yes"},
                },
                "spec": {
                    "accessModes": ["ReadWriteMany"],
                    "resources": {"requests": {"storage": "1"}},
                    "volumeName": volume,
                },
                "status": {"phase": "Bound"},
            }));
        }
    }
    claims
}

/// Each bound PVC gets a PersistentVolume that fits any node.
fn volumes(index: &Index<'_>) -> Vec<Value> {
    let claims = index.all("PersistentVolumeClaim");
    let bound = claims.filter(|claim| PersistentVolumeClaim::of(claim).status().phase() == "Bound");
    let volumes = bound.map(|claim| {
        let spec = PersistentVolumeClaim::of(claim).spec();
        value!({
            "apiVersion": "v1",
            "metadata": {"name": (spec.volume_name().get())},
            "spec": {
                "accessModes": (spec.access_modes().to_value()),
                "capacity": (spec.resources().requests().to_value()),
                "storageClassName": (spec.storage_class_name().to_value()),
                "volumeMode": (spec.volume_mode().value().cloned()),
                "hostPath": {"path": "/stand-in"},
                "claimRef": {
                    "namespace": (claim.namespace()),
                    "name": (claim.name()),
                    "uid": (claim.uid()),
                },
            },
            "status": {"phase": "Bound"},
        })
    });
    volumes.collect()
}

/// Every namespace that an object is in.
fn namespaces(index: &Index<'_>) -> Vec<Value> {
    let objects = index.by_kind.values().flatten();
    let names = objects
        .map(|object| object.namespace())
        .filter(|name| !name.is_empty());
    let namespaces = names.unique().map(|name| {
        value!({
            "apiVersion": "v1",
            "metadata": {"name": name},
            "spec": {"finalizers": ["kubernetes"]},
        })
    });
    namespaces.collect()
}
