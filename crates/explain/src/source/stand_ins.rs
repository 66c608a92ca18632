//! Makes a source's objects into a cluster that is at rest: nothing in it may look lost, out of
//! date or due.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;
use skeg_client::Owner;
use skeg_kinds::conditions;
use skeg_kinds::simulation::{AS_IS, MARK, Unseen};
use skeg_kinds::storage::matching::{BIND_COMPLETED, claim_names};
use skeg_object::{Str, Time, Value, split_api_version, value};
use skeg_schema::api::core::v1::{PersistentVolumeClaim, Pod, PodTemplate};
use skeg_schema::{View, builtin};

use super::Contents;
use crate::world::controller_of;

const REVISION_LABEL: &str = "controller-revision-hash";
const TEMPLATE_LABEL: &str = "pod-template-hash";

type StandIns = fn(&Objects<'_>) -> Vec<Value>;

/// For each kind, what makes the objects of it that others name. A later one sees what the earlier
/// have made.
const STAND_INS: [(&str, StandIns); 6] = [
    ("ReplicaSet", replica_sets),
    ("ControllerRevision", revisions),
    ("PriorityClass", priority_classes),
    ("PersistentVolumeClaim", claims),
    ("PersistentVolume", volumes),
    ("Namespace", namespaces),
];

/// Gives the objects to import.
pub(crate) fn prepare(contents: &mut Contents) -> (Vec<Value>, Unseen) {
    let mut objects = std::mem::take(&mut contents.objects);
    for object in objects.iter_mut() {
        identify(object, &contents.namespace);
    }
    for (kind, make) in STAND_INS
        .into_iter()
        .filter(|(kind, _)| contents.unseen.contains(*kind))
    {
        let known = Objects::of(&objects);
        let mut taken: HashSet<(Str, Str)> = known
            .all(kind)
            .map(|it| (it.namespace().into(), it.name().into()))
            .collect();
        let made = make(&known)
            .into_iter()
            .filter(|it| taken.insert((it.namespace().into(), it.name().into())));
        for mut object in made.collect_vec() {
            object.set("kind", kind);
            identify(&mut object, "");
            objects.push(object);
        }
    }
    objects.iter_mut().for_each(put_to_rest);
    let uids: HashSet<_> = objects.iter().map(Value::uid).collect();
    let owners = objects
        .iter()
        .flat_map(|object| object["metadata"]["ownerReferences"].items());
    let owners = owners
        .map(|owner| owner["uid"].text())
        .filter(|uid| !uids.contains(uid))
        .map(Str::from)
        .collect();
    (
        objects,
        Unseen {
            kinds: contents.unseen.clone(),
            owners,
        },
    )
}

/// Gives an object what every stored one has, and one from an older cluster a version that is still
/// served.
fn identify(object: &mut Value, namespace: &str) {
    let group = split_api_version(object.api_version()).0;
    let kind = object.kind();
    let versions = || {
        builtin::resources()
            .iter()
            .filter(|it| it.group == group && it.kind == kind)
    };
    if let Some(served) = versions()
        .find(|it| it.api_version == object.api_version())
        .or_else(|| versions().next_back())
    {
        object.set("apiVersion", served.api_version);
        if served.namespaced && object.namespace().is_empty() {
            object.entry("metadata").set("namespace", namespace);
        }
    }
    if object.uid().is_empty() {
        object
            .entry("metadata")
            .set("uid", uuid::Uuid::new_v4().to_string());
        object
            .entry("metadata")
            .set("creationTimestamp", Time::now());
    }
}

fn put_to_rest(object: &mut Value) {
    let is_kept = match (object.api_version(), object.kind()) {
        ("v1", "Node") => return simulate(object),
        ("apps/v1", "ControllerRevision") => return fill_in_template(object),
        // Its deadline would pass as the copy starts.
        ("batch/v1", "Job")
            if object["spec"]["activeDeadlineSeconds"].as_int().is_some()
                && object["status"]["active"].as_int().is_some() =>
        {
            return object.entry("status").set("startTime", Time::now());
        }
        ("v1", "Pod") => {
            let pod = Pod::of(object);
            let is_leaving = pod
                .metadata()
                .deletion_timestamp()
                .opt()
                .is_some_and(|end| end > Time::now());
            pod.status().phase().is_set() && !pod.spec().node_name().is_empty() && !is_leaving
        }
        ("v1", "PersistentVolumeClaim") => {
            let is_asked_for = object
                .annotation("volume.kubernetes.io/storage-provisioner")
                .is_some();
            is_asked_for && PersistentVolumeClaim::of(object).status().phase() == "Pending"
        }
        _ => false,
    };
    if is_kept {
        let metadata = object.entry("metadata");
        let generation = metadata["generation"].as_int().unwrap_or(0).max(1);
        metadata.set("generation", generation);
        metadata
            .entry("annotations")
            .set(AS_IS, generation.to_string());
    }
}

/// Its owner's template gets the defaults of 1.34, and the two must stay equal.
fn fill_in_template(revision: &mut Value) {
    let mut holder = revision["data"]["spec"].clone();
    if holder["template"]["spec"].as_map().is_some()
        && PodTemplate::schema().conform(&mut holder).is_ok()
    {
        skeg_kinds::strategy("v1", "PodTemplate").default(&mut holder);
        revision
            .entry("data")
            .entry("spec")
            .entry("template")
            .set("spec", &holder["template"]["spec"]);
    }
}

fn simulate(node: &mut Value) {
    let is_silent =
        conditions::find(node, "Ready").is_some_and(|ready| ready["status"] == "Unknown");
    let metadata = node.entry("metadata");
    metadata.entry("annotations").make_map().extend(
        [(MARK, "true")]
            .into_iter()
            .chain(is_silent.then_some(("sim.skeg.dev/silent", "true"))),
    );
    // The simulator yields to a kubelet that has written a node's status.
    let writers = metadata
        .get_mut("managedFields")
        .and_then(Value::as_list_mut);
    if let Some(writers) = writers {
        writers.retain(|writer| writer["subresource"] != "status");
    }
}

struct Objects<'a> {
    by_kind: BTreeMap<&'a str, Vec<&'a Value>>,
    /// By the uid of their controller.
    pods: BTreeMap<&'a str, Vec<&'a Value>>,
}

impl<'a> Objects<'a> {
    fn of(objects: &'a [Value]) -> Self {
        let by_kind = BTreeMap::from_iter(objects.iter().into_group_map_by(|object| object.kind()));
        let pods = by_kind.get("Pod").into_iter().flatten();
        let pods = pods
            .filter_map(|&pod| Some((controller_of(pod)?["uid"].text(), pod)))
            .into_group_map();
        Self {
            by_kind,
            pods: pods.into_iter().collect(),
        }
    }

    fn all(&self, kind: &str) -> impl Iterator<Item = &'a Value> {
        self.by_kind.get(kind).into_iter().flatten().copied()
    }
}

/// Without them a Deployment would make its pods again, and an evicted pod would not be replaced.
fn replica_sets(objects: &Objects<'_>) -> Vec<Value> {
    let deployments: BTreeMap<_, _> = objects
        .all("Deployment")
        .map(|it| ((it.namespace(), it.name()), it))
        .collect();
    let sets = objects.pods.values().filter_map(|pods| {
        let pod = pods[0];
        let owner = controller_of(pods[0]).filter(|owner| owner.kind() == "ReplicaSet")?;
        let name = owner["name"].text();
        let hash = pod.label(TEMPLATE_LABEL);
        let deployment = hash.and_then(|hash| name.strip_suffix(hash)?.strip_suffix('-'));
        let deployment = deployment.and_then(|name| deployments.get(&(pod.namespace(), name)));
        let mut template = deployment.map_or_else(|| template_of(pod), |it| it["spec"]["template"].clone());
        hash.inspect(|&hash| template.entry("metadata").entry("labels").set(TEMPLATE_LABEL, hash));
        let is_active = |pod: &&&Value| {
            let pod = Pod::of(pod);
            !pod.metadata().deletion_timestamp().is_set()
                && !matches!(pod.status().phase().get(), "Succeeded" | "Failed")
        };
        let labels = template["metadata"]["labels"].clone();
        let replicas = pods.iter().filter(is_active).count() as i64;
        let owners: Value = deployment.iter().map(|it| Owner::reference(it)).collect();
        Some(value!({
            "apiVersion": "apps/v1",
            "metadata": {
                "namespace": (pod.namespace()), "name": name, "uid": (&owner["uid"]), "labels": (&labels),
                "ownerReferences": owners,
            },
            "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template},
        }))
    });
    sets.collect()
}

fn template_of(pod: &Value) -> Value {
    let mut spec = pod["spec"].clone();
    spec.make_map()
        .retain(|field, _| !["nodeName", "ephemeralContainers"].contains(&field));
    value!({"metadata": {"labels": (&pod["metadata"]["labels"])}, "spec": spec})
}

/// Without them the pods of a DaemonSet or StatefulSet would count as out of date, as upstream
/// hashed their template.
fn revisions(objects: &Objects<'_>) -> Vec<Value> {
    let revisions = objects.all("DaemonSet").chain(objects.all("StatefulSet")).filter_map(|owner| {
        let newest =
            objects.pods.get(owner.uid())?.iter().max_by_key(|pod| pod["metadata"]["creationTimestamp"].text())?;
        let hash = owner["status"]["updateRevision"].as_str().or(newest.label(REVISION_LABEL))?;
        let name = if owner.kind() == "DaemonSet" { format!("{}-{hash}", owner.name()) } else { hash.to_owned() };
        let template = &owner["spec"]["template"];
        let mut labels = template["metadata"]["labels"].clone();
        labels.set(REVISION_LABEL, hash);
        let owners = [Owner::reference(owner)].to_vec();
        Some(value!({
            "apiVersion": "apps/v1",
            "metadata": {"namespace": (owner.namespace()), "name": name, "labels": labels, "ownerReferences": owners},
            "revision": 1, "data": {"spec": {"template": template}},
        }))
    });
    revisions.collect()
}

fn priority_classes(objects: &Objects<'_>) -> Vec<Value> {
    let classes = objects
        .all("Pod")
        .map(|pod| Pod::of(pod).spec())
        .filter(|spec| !spec.priority_class_name().is_empty());
    let classes = classes.unique_by(|spec| spec.priority_class_name().get()).map(|spec| {
        value!({
            "apiVersion": "scheduling.k8s.io/v1", "metadata": {"name": (spec.priority_class_name().get())},
            "value": (spec.priority().get()), "preemptionPolicy": (spec.preemption_policy().to_value()),
        })
    });
    classes.collect()
}

/// A pod that has a node has its claims.
fn claims(objects: &Objects<'_>) -> Vec<Value> {
    let placed = objects
        .all("Pod")
        .filter(|pod| !Pod::of(pod).spec().node_name().is_empty());
    let claims = placed.flat_map(|pod| claim_names(pod).map(|name| (pod.namespace(), name))).map(|(namespace, name)| {
        let volume = format!("{namespace}.{name}");
        value!({
            "apiVersion": "v1",
            "metadata": {"namespace": namespace, "name": name, "annotations": {BIND_COMPLETED: "yes"}},
            "spec": {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1"}}, "volumeName": volume},
            "status": {"phase": "Bound"},
        })
    });
    claims.collect()
}

/// They fit any node.
fn volumes(objects: &Objects<'_>) -> Vec<Value> {
    let bound = objects
        .all("PersistentVolumeClaim")
        .filter(|claim| claim["status"]["phase"] == "Bound");
    let volumes = bound.map(|claim| {
        let spec = &claim["spec"];
        value!({
            "apiVersion": "v1", "metadata": {"name": (&spec["volumeName"])},
            "spec": {
                "accessModes": (&spec["accessModes"]), "capacity": (&spec["resources"]["requests"]),
                "storageClassName": (&spec["storageClassName"]), "volumeMode": (&spec["volumeMode"]),
                "hostPath": {"path": "/stand-in"},
                "claimRef": {"namespace": (claim.namespace()), "name": (claim.name()), "uid": (claim.uid())},
            },
            "status": {"phase": "Bound"},
        })
    });
    volumes.collect()
}

fn namespaces(objects: &Objects<'_>) -> Vec<Value> {
    let names = objects
        .by_kind
        .values()
        .flatten()
        .map(|object| object.namespace())
        .filter(|name| !name.is_empty());
    let spec = value!({"finalizers": ["kubernetes"]});
    names
        .unique()
        .map(|name| value!({"apiVersion": "v1", "metadata": {"name": name}, "spec": (&spec)}))
        .collect()
}
