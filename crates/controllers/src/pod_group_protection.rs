//! Keeps a deleted PodGroup until none of its pods runs or waits to run.

use skeg_client::resources::{POD_GROUPS, PODS};
use skeg_client::{Entry, Indexer, Key};
use skeg_object::{Str, Value};
use skeg_runtime::Controller;
use skeg_schema::api::core::v1::Pod;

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

fn group_of(pod: &Value) -> Option<Key> {
    let group = Pod::of(pod).spec().scheduling_group();
    Some(Key::new(pod.namespace(), group.pod_group_name().opt()?))
}

fn active_group_of(pod: &Entry) -> Option<Key> {
    if pod.has_finished() || !pod.mentions("podGroupName") {
        return None;
    }
    group_of(&pod.tree())
}

pub(crate) async fn run(context: Context) {
    let resource = context.once_served(POD_GROUPS).await;
    let pods = context.informer(PODS);
    let controller = Controller::new("podgroupprotection").watch_with(&pods, |change| {
        Vec::from_iter(change.old.as_deref().and_then(active_group_of))
    });
    let is_used = |group: &Entry| !pods.by_index(&BY_GROUP, &group.key.to_string()).is_empty();
    protect(&context, &resource, FINALIZER, controller, is_used).await;
}
