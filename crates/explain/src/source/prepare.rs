//! Makes a source's objects into a cluster that is at rest: nothing in it may look lost, out of
//! date or due, or the copy's controllers would act before anyone has changed anything.
//!
//! The objects are not validated yet, and the copy's import reports those that are malformed.

use std::collections::HashSet;

use skeg_kinds::simulation::{AS_IS, MARK, Unseen};
use skeg_object::{Str, Time, Value, split_api_version};
use skeg_release::Release;
use skeg_schema::api::batch::v1::Job;
use skeg_schema::api::core::v1::{PersistentVolumeClaim, Pod, PodTemplate};
use skeg_schema::api::meta::v1::ManagedFieldsEntry;
use skeg_schema::{View, builtin};

use super::{Contents, stand_ins};
use crate::objects::{condition, metadata};

/// Takes the objects out of `contents`. Returns them ready to import, with what the copy's
/// controllers must not take for missing.
pub(crate) fn prepare(contents: &mut Contents, release: Release) -> (Vec<Value>, Unseen) {
    let served: Vec<_> = builtin::served(release).collect();
    let mut objects = std::mem::take(&mut contents.objects);
    for object in &mut objects {
        fill_system_fields(object, &served, &contents.namespace);
    }
    for (kind, make) in stand_ins::BY_KIND {
        if contents.unseen.contains(kind) {
            for mut stand_in in stand_ins::missing(kind, make, &objects) {
                fill_system_fields(&mut stand_in, &served, "");
                objects.push(stand_in);
            }
        }
    }
    for object in &mut objects {
        put_to_rest(object, release);
    }
    let unseen = Unseen {
        kinds: contents.unseen.clone(),
        owners: absent_owners(&objects).collect(),
    };
    (objects, unseen)
}

/// The uids that owner references name and no object has.
fn absent_owners(objects: &[Value]) -> impl Iterator<Item = Str> {
    let uids: HashSet<_> = objects.iter().map(Value::uid).collect();
    objects
        .iter()
        .flat_map(|object| metadata(object).owner_references())
        .map(|owner| owner.uid().get())
        .filter(move |uid| !uids.contains(uid))
        .map(Str::from)
}

/// Gives an object the namespace, uid and creationTimestamp that every stored one has. One from an
/// older cluster gets an apiVersion that is still served.
fn fill_system_fields(object: &mut Value, served: &[builtin::Resource], default_namespace: &str) {
    if let Some(resource) = served_resource(served, object) {
        object.set("apiVersion", resource.api_version);
        if resource.namespaced && object.namespace().is_empty() {
            object.entry("metadata").set("namespace", default_namespace);
        }
    }
    if object.uid().is_empty() {
        let metadata = object.entry("metadata");
        metadata.set("uid", uuid::Uuid::new_v4().to_string());
        metadata.set("creationTimestamp", Time::now());
    }
}

/// The built-in resource of an object's group and kind, in the object's version if that is served.
fn served_resource<'a>(
    served: &'a [builtin::Resource],
    object: &Value,
) -> Option<&'a builtin::Resource> {
    let (group, _) = split_api_version(object.api_version());
    let mut versions = served
        .iter()
        .filter(|resource| resource.group == group && resource.kind == object.kind());
    let same_version = versions
        .clone()
        .find(|resource| resource.api_version == object.api_version());
    same_version.or_else(|| versions.next_back())
}

fn put_to_rest(object: &mut Value, release: Release) {
    match (object.api_version(), object.kind()) {
        ("v1", "Node") => mark_as_simulated(object),
        ("apps/v1", "ControllerRevision") => default_template(object, release),
        // Otherwise the Job's deadline would pass as the copy starts.
        ("batch/v1", "Job") if runs_against_deadline(Job::of(object)) => {
            object.entry("status").set("startTime", Time::now());
        }
        ("v1", "Pod") if has_kubelets_status(Pod::of(object)) => keep_as_is(object),
        ("v1", "PersistentVolumeClaim") if awaits_provisioner(object) => keep_as_is(object),
        _ => {}
    }
}

fn runs_against_deadline(job: Job<'_>) -> bool {
    job.spec().active_deadline_seconds().is_set() && job.status().active().is_set()
}

/// Whether a pod has a node and a status. One that is within its grace period does not count, so
/// that the simulator lets it go.
fn has_kubelets_status(pod: Pod<'_>) -> bool {
    let deadline = pod.metadata().deletion_timestamp().opt();
    let is_stopping = deadline.is_some_and(|deadline| deadline > Time::now());
    pod.status().phase().is_set() && !pod.spec().node_name().is_empty() && !is_stopping
}

fn awaits_provisioner(claim: &Value) -> bool {
    claim
        .annotation("volume.kubernetes.io/storage-provisioner")
        .is_some()
        && PersistentVolumeClaim::of(claim).status().phase() == "Pending"
}

/// Tells the simulator to leave an object's status alone until its generation changes.
fn keep_as_is(object: &mut Value) {
    let generation = metadata(object).generation().get().max(1);
    let metadata = object.entry("metadata");
    metadata.set("generation", generation);
    metadata
        .entry("annotations")
        .set(AS_IS, generation.to_string());
}

/// Applies this release's defaults to the pod template in a ControllerRevision. Its owner's
/// template gets them on import, and the two must stay equal.
fn default_template(revision: &mut Value, release: Release) {
    // A revision's `data.spec` has a `template`, as a PodTemplate has.
    let mut holder = revision["data"]["spec"].clone();
    if holder["template"]["spec"].as_map().is_some()
        && PodTemplate::schema().conform(&mut holder).is_ok()
    {
        skeg_kinds::strategy("v1", "PodTemplate").default(&mut holder, release);
        let template = revision.entry("data").entry("spec").entry("template");
        template.set("spec", &holder["template"]["spec"]);
    }
}

/// Hands a node to the simulator. One whose kubelet had fallen silent stays silent.
fn mark_as_simulated(node: &mut Value) {
    let is_silent = condition(node, "Ready").is_some_and(|ready| ready.status() == "Unknown");
    let metadata = node.entry("metadata");
    let annotations = metadata.entry("annotations");
    annotations.set(MARK, "true");
    if is_silent {
        annotations.set("sim.skeg.dev/silent", "true");
    }
    // The simulator yields to a kubelet that has written a node's status.
    if let Some(Value::List(entries)) = metadata.get_mut("managedFields") {
        entries.retain(|entry| ManagedFieldsEntry::of(entry).subresource() != "status");
    }
}
