//! Questions about a single object that many parts of this crate ask.

use skeg_client::resources::{DAEMON_SETS, NODES};
use skeg_kinds::conditions;
use skeg_kinds::core::pod::MIRROR_ANNOTATION;
use skeg_object::Value;
use skeg_schema::api::core::v1::{Node, Pod};
use skeg_schema::api::meta::v1::{Condition, ObjectMeta, OwnerReference};
use skeg_schema::{View, builtin};

use crate::report::ObjectRef;

/// The metadata of an object of any kind.
pub(crate) fn metadata(object: &Value) -> ObjectMeta<'_> {
    ObjectMeta::of(&object["metadata"])
}

/// The owner reference that has `controller: true`.
pub(crate) fn controller_of(object: &Value) -> Option<OwnerReference<'_>> {
    let mut owners = metadata(object).owner_references().iter();
    owners.find(|owner| owner.controller().get())
}

/// The condition of this type in the status of an object of any kind.
pub(crate) fn condition<'a>(object: &'a Value, r#type: &str) -> Option<Condition<'a>> {
    conditions::find(object, r#type).map(Condition::of)
}

/// Whether the object has a deletionTimestamp.
pub(crate) fn is_terminating(object: &Value) -> bool {
    metadata(object).deletion_timestamp().is_set()
}

/// Whether the pod's phase is `Succeeded` or `Failed`.
pub(crate) fn has_ended(pod: &Value) -> bool {
    matches!(Pod::of(pod).status().phase().get(), "Succeeded" | "Failed")
}

/// Whether the pod has neither ended nor been deleted, as in upstream's `IsPodActive`.
pub(crate) fn is_active(pod: &Value) -> bool {
    !is_terminating(pod) && !has_ended(pod)
}

/// The pod's node, or an empty text if it has none.
pub(crate) fn node_name(pod: &Value) -> &str {
    Pod::of(pod).spec().node_name().get()
}

/// Whether a drain leaves the pod alone, as it is a DaemonSet's pod or a mirror pod.
pub(crate) fn is_ignored_by_drain(pod: &Value) -> bool {
    controller_of(pod).is_some_and(|owner| owner.kind().get() == DAEMON_SETS.kind)
        || pod.annotation(MIRROR_ANNOTATION).is_some()
}

/// Whether the object is a node that is marked as unschedulable.
pub(crate) fn is_cordoned(object: &Value) -> bool {
    object.kind() == NODES.kind && Node::of(object).spec().unschedulable().get()
}

/// What goes with an object of a kind that holds data, as the end of a sentence.
pub(crate) fn what_deletion_loses(object: &Value) -> Option<&'static str> {
    match (object.api_version(), object.kind()) {
        ("v1", "Namespace") => Some("every object in it"),
        ("v1", "PersistentVolume" | "PersistentVolumeClaim") => Some("the volume's data"),
        ("apiextensions.k8s.io/v1", "CustomResourceDefinition") => Some("every object of its kind"),
        (api_version, kind) if builtin::by_kind(api_version, kind).is_none() => {
            Some("whatever its operator keeps for it")
        }
        _ => None,
    }
}

/// Whether this is one of the objects that every namespace gets.
pub(crate) fn is_namespace_default(object: &Value) -> bool {
    matches!(
        (object.kind(), object.name()),
        ("ConfigMap", "kube-root-ca.crt") | ("ServiceAccount", "default")
    )
}

/// Whether an owner is one of the kinds of `apps` and `batch`, or a ReplicationController.
pub(crate) fn is_workload(reference: &ObjectRef) -> bool {
    match reference.group.as_str() {
        "" => reference.kind == "ReplicationController",
        "apps" => reference.kind != "ControllerRevision",
        group => group == "batch",
    }
}
