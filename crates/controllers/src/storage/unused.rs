//! Keeps the `Unused` condition of each bound PVC, whose `lastTransitionTime` tells since when no
//! pod has needed it. Upstream's PVC protection controller does this too.

use skeg_client::resources::{PERSISTENT_VOLUME_CLAIMS, PODS};
use skeg_client::{Change, Key, unless_gone};
use skeg_kinds::conditions::{self, Condition};
use skeg_release::Feature;
use skeg_runtime::{Action, Clock, Controller};
use skeg_schema::api::core::v1::PersistentVolumeClaim;

use super::{BY_CLAIM, claim_keys, has_claims};
use crate::Context;

const UNUSED: Condition<'static> = Condition {
    kind: "Unused",
    holds: true,
    reason: "NoPodsUsingPVC",
    message: "No pods are currently referencing this PVC",
};
const USED: Condition<'static> = Condition {
    holds: false,
    reason: "PodUsingPVC",
    message: "A pod is currently referencing this PVC",
    ..UNUSED
};

pub(super) async fn run(context: &Context) {
    if !context.is_enabled(Feature::PersistentVolumeClaimUnusedSinceTime) {
        return;
    }
    let claims = context.informer(PERSISTENT_VOLUME_CLAIMS);
    let pods = context.informer(PODS);
    let reconcile = async |key: Key| {
        let Some(entry) = claims.get(&key).filter(|claim| !claim.is_deleted) else {
            return Ok(Action::await_change());
        };
        let mut claim = entry.tree();
        // A pod that still waits for a node counts too.
        let users = pods.by_index(&BY_CLAIM, &key.to_string());
        let is_unused = users.iter().all(|pod| pod.has_finished());
        let is_bound = PersistentVolumeClaim::of(&claim).status().phase() == "Bound";
        // A PVC that has been in use since it was bound gets no condition.
        if is_bound && is_unused != conditions::holds(&claim, UNUSED.kind) {
            let condition = if is_unused { UNUSED } else { USED };
            condition.set(&mut claim, Clock::now());
            unless_gone(
                context
                    .client
                    .update_status(PERSISTENT_VOLUME_CLAIMS, claim)
                    .await,
            )?;
        }
        Ok(Action::await_change())
    };
    Controller::new("pvc_unused")
        .watch(&claims)
        .watch_with(&pods, claims_of_pod_that_came_or_ended)
        .run(reconcile)
        .await;
}

fn claims_of_pod_that_came_or_ended(change: &Change) -> Vec<Key> {
    let [was_user, is_user] =
        [&change.old, &change.new].map(|pod| pod.as_ref().is_some_and(|pod| !pod.has_finished()));
    if was_user == is_user || !has_claims(change.entry()) {
        return Vec::new();
    }
    claim_keys(&change.entry().tree()).collect()
}
