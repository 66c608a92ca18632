//! Finalizers that keep claims, volumes and attribute classes while they are in use.

use skeg_client::resources::{
    PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, PODS, VOLUME_ATTRIBUTES_CLASSES,
};
use skeg_client::{Change, Entry, Key, Resource, unless_gone};
use skeg_kinds::storage::matching::claim_name;
use skeg_object::Value;
use skeg_runtime::{Action, Controller};
use skeg_schema::View;
use skeg_schema::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};

use crate::Context;

/// `controller` hears of the end of each use.
async fn protect(
    context: &Context,
    resource: &Resource,
    finalizer: &str,
    controller: Controller<'_>,
    is_used: impl Fn(&Entry) -> bool,
) {
    let objects = context.informer(resource);
    let reconcile = async |key: Key| {
        let Some(entry) = objects.get(&key) else {
            return Ok(Action::await_change());
        };
        let is_held = entry.has_finalizer(finalizer);
        if is_held != (!entry.is_deleted || (is_held && is_used(&entry))) {
            // These controllers may update, but not patch.
            let others = entry
                .finalizers
                .iter()
                .map(|known| known.as_str())
                .filter(|known| *known != finalizer);
            let mut tree = entry.tree();
            tree.entry("metadata").set(
                "finalizers",
                Value::from_iter(others.chain((!is_held).then_some(finalizer))),
            );
            unless_gone(context.client.update(resource, tree).await)?;
        }
        Ok(Action::await_change())
    };
    controller.watch(&objects).run(reconcile).await;
}

pub(crate) async fn volumes(context: Context) {
    let is_bound =
        |volume: &Entry| PersistentVolume::of(&volume.tree()).status().phase() == "Bound";
    protect(
        &context,
        PERSISTENT_VOLUMES,
        "kubernetes.io/pv-protection",
        Controller::new("pvprotection"),
        is_bound,
    )
    .await;
}

pub(crate) async fn claims(context: Context) {
    let pods = context.informer(PODS);
    let controller =
        Controller::new("pvcprotection").watch_with(&pods, |change| match &change.new {
            Some(pod) if !pod.is_deleted => Vec::new(),
            _ if !super::has_claims(change.entry()) => Vec::new(),
            _ => super::claim_keys(change.old_tree()).collect(),
        });
    let is_used = |claim: &Entry| {
        super::users(&pods, claim)
            .iter()
            .any(|pod| holds(pod, claim))
    };
    protect(
        &context,
        PERSISTENT_VOLUME_CLAIMS,
        "kubernetes.io/pvc-protection",
        controller,
        is_used,
    )
    .await;
}

/// A pod that has stopped lets go of its ephemeral claims, as its own deletion may wait for theirs.
fn holds(tree: &Value, claim: &Entry) -> bool {
    let pod = Pod::of(tree);
    let has_stopped = pod.metadata().deletion_grace_period_seconds().opt() == Some(0);
    let keeps_ephemeral = !has_stopped
        && claim
            .controller()
            .is_some_and(|owner| owner.uid == tree.uid());
    let mut uses = pod
        .spec()
        .volumes()
        .iter()
        .filter(|&volume| claim_name(tree.name(), volume).as_ref() == Some(&claim.key.name));
    !pod.spec().node_name().is_empty()
        && uses.any(|volume| keeps_ephemeral || !volume.ephemeral().is_set())
}

/// The attribute classes that a claim or a volume names.
fn attribute_classes_of(tree: &Value) -> impl Iterator<Item = &str> {
    let spec = PersistentVolumeClaim::of(tree).spec();
    let status = PersistentVolumeClaim::of(tree).status();
    let target = status
        .modify_volume_status()
        .target_volume_attributes_class_name();
    [
        spec.volume_attributes_class_name(),
        status.current_volume_attributes_class_name(),
        target,
    ]
    .into_iter()
    .filter_map(|name| name.opt())
}

pub(crate) async fn attribute_classes(context: Context) {
    let users =
        [PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES].map(|resource| context.informer(resource));
    let named_before = |change: &Change| {
        attribute_classes_of(change.old_tree())
            .map(|name| Key::new("", name))
            .collect()
    };
    let controller = Controller::new("vacprotection")
        .watch_with(&users[0], named_before)
        .watch_with(&users[1], named_before);
    let is_used = |class: &Entry| {
        let mut near = users
            .iter()
            .flat_map(|users| users.all())
            .filter(|user| user.mentions(&class.key.name));
        near.any(|user| attribute_classes_of(&user.tree()).any(|name| name == class.key.name))
    };
    protect(
        &context,
        VOLUME_ATTRIBUTES_CLASSES,
        "kubernetes.io/vac-protection",
        controller,
        is_used,
    )
    .await;
}
