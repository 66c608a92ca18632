//! Keeps a deleted PodGroup until none of its pods runs or waits to run.

use std::sync::Arc;

use skeg_client::resources::{POD_GROUPS, PODS};
use skeg_client::{Entry, Indexer, Informer, Key, pod_group_of};
use skeg_object::Str;
use skeg_runtime::Controller;

use crate::Context;
use crate::protection::protect;

const FINALIZER: &str = "scheduling.k8s.io/podgroup-protection";

/// Finds the unfinished pods of a group, by the group's `namespace/name`.
static BY_GROUP: Indexer = Indexer {
    name: "pod-group",
    terms: |pod| {
        let group = active_group_of(pod);
        Vec::from_iter(group.map(|group| Str::from(group.to_string())))
    },
};

fn active_group_of(pod: &Entry) -> Option<Key> {
    if pod.has_finished() || !pod.mentions("podGroupName") {
        return None;
    }
    pod_group_of(&pod.tree())
}

/// The pods of a PodGroup that run or wait to run.
pub(crate) fn active_pods_of(pods: &Informer, group: &Key) -> Vec<Arc<Entry>> {
    pods.by_index(&BY_GROUP, &group.to_string())
}

pub(crate) async fn run(context: Context) {
    let resource = context.once_served(POD_GROUPS).await;
    let pods = context.informer(PODS);
    let controller = Controller::new("podgroupprotection").watch_with(&pods, |change| {
        // A pod's group never changes, so only the pod's end can free it.
        let has_ended = change.is_removal() || change.entry().has_finished();
        let ended = change.old.as_deref().filter(|_| has_ended);
        Vec::from_iter(ended.and_then(active_group_of))
    });
    let is_used = |group: &Entry| !active_pods_of(&pods, &group.key).is_empty();
    protect(&context, &resource, FINALIZER, controller, is_used).await;
}
