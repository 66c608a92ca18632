//! A pod that no running Job will count loses its finalizer, or it could never be deleted.

use skeg_client::resources::{JOBS, PODS};
use skeg_client::{Change, Entry, Informer, Key};
use skeg_runtime::{Action, Controller};

use super::{FINALIZER, ending, is_managed_elsewhere};
use crate::Context;

pub(super) async fn run(context: &Context) {
    let jobs = context.informer(JOBS);
    let pods = context.informer(PODS);
    let tracked = |pod: &Entry| pod.has_finalizer(FINALIZER).then(|| pod.key.clone());
    let hear_job =
        |change: &Change| match change.new.is_none() || ending(change.new_tree()).is_some() {
            true => pods
                .owned_by(&change.entry().uid)
                .iter()
                .filter_map(|pod| tracked(pod))
                .collect(),
            false => Vec::new(),
        };
    let controller = Controller::new("job_orphan_pod")
        .watch_with(&pods, |change| Vec::from_iter(tracked(change.entry())));
    let reconcile = async |key: Key| {
        if let Some(pod) = pods.get(&key).filter(|pod| is_stray(pod, &jobs)) {
            // This fails if a Job has adopted the pod since.
            context
                .client
                .set_finalizer(PODS, &pod, FINALIZER, false)
                .await?;
        }
        Ok(Action::await_change())
    };
    controller.watch_with(&jobs, hear_job).run(reconcile).await;
}

fn is_stray(pod: &Entry, jobs: &Informer) -> bool {
    let Some(owner) = pod.controller() else {
        return true;
    };
    let job = || {
        jobs.find(&pod.key.namespace, &owner.name)
            .filter(|job| job.uid == owner.uid)
            .map(|job| job.tree())
    };
    owner.kind == JOBS.kind
        && owner.api_version == JOBS.api_version
        && job().is_none_or(|job| ending(&job).is_some() && !is_managed_elsewhere(&job))
}
