//! The three protection controllers. Each keeps a finalizer on PVCs, PVs or
//! VolumeAttributesClasses, and removes it from a deleted object once that is no longer in use.

use skeg_client::resources::{
    PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, PODS, VOLUME_ATTRIBUTES_CLASSES,
};
use skeg_client::{Change, Entry, Key};
use skeg_kinds::storage::matching::claim_name;
use skeg_object::Value;
use skeg_runtime::Controller;
use skeg_schema::View;
use skeg_schema::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};

use crate::Context;
use crate::protection::protect;

pub(crate) async fn run_for_volumes(context: Context) {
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

pub(crate) async fn run_for_claims(context: Context) {
    let pods = context.informer(PODS);
    let controller = Controller::new("pvcprotection").watch_with(&pods, |change| {
        let is_going = change.is_removal() || change.entry().is_deleted;
        if !is_going || !super::has_claims(change.entry()) {
            return Vec::new();
        }
        super::claim_keys(change.old_tree()).collect()
    });
    let is_used = |claim: &Entry| {
        super::pods_using(&pods, claim)
            .iter()
            .any(|pod| keeps_in_use(pod, claim))
    };
    let finalizer = "kubernetes.io/pvc-protection";
    tokio::join!(
        protect(
            &context,
            PERSISTENT_VOLUME_CLAIMS,
            finalizer,
            controller,
            is_used
        ),
        super::unused::run(&context)
    );
}

/// Whether a pod keeps a PVC in use. Only a bound pod does. One that has stopped lets go of its
/// ephemeral PVCs, as its own deletion may wait for theirs.
fn keeps_in_use(tree: &Value, claim: &Entry) -> bool {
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

/// The VolumeAttributesClasses that a PVC or a PV names. Both have the same field in their spec.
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

pub(crate) async fn run_for_attributes_classes(context: Context) {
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
        let mut candidates = users
            .iter()
            .flat_map(|users| users.all())
            .filter(|user| user.mentions(&class.key.name));
        candidates.any(|user| attribute_classes_of(&user.tree()).any(|name| name == class.key.name))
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
