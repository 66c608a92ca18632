//! Removes the tracking finalizer from pods that no running Job will count. Without that, such a
//! pod could never be deleted.

use skeg_client::resources::{JOBS, PODS};
use skeg_client::{Change, Entry, Informer, Key};
use skeg_runtime::{Action, Controller};

use super::conditions::{finished_condition, is_managed_elsewhere};
use super::job_pod::FINALIZER;
use crate::Context;

pub(super) async fn run(context: &Context) {
    let jobs = context.informer(JOBS);
    let pods = context.informer(PODS);
    let on_job_change = |change: &Change| {
        if !change.is_removal() && finished_condition(change.new_tree()).is_none() {
            return Vec::new();
        }
        let owned = pods.owned_by(&change.entry().uid);
        let tracked = owned.iter().filter(|pod| pod.has_finalizer(FINALIZER));
        tracked.map(|pod| pod.key.clone()).collect()
    };
    let reconcile = async |key: Key| {
        if let Some(pod) = pods.get(&key)
            && is_orphan(&pod, &jobs)
        {
            // This fails with a conflict if a Job has adopted the pod since.
            context
                .client
                .set_finalizer(PODS, &pod, FINALIZER, false)
                .await?;
        }
        Ok(Action::await_change())
    };
    Controller::new("job_orphan_pod")
        .watch_if(&pods, |change| change.entry().has_finalizer(FINALIZER))
        .watch_with(&jobs, on_job_change)
        .run(reconcile)
        .await;
}

/// Whether a pod has no controller, or belongs to a Job that is gone or that Skeg has finished.
fn is_orphan(pod: &Entry, jobs: &Informer) -> bool {
    let Some(owner) = pod.controller() else {
        return true;
    };
    if owner.kind != JOBS.kind || owner.api_version != JOBS.api_version {
        return false;
    }
    let job = jobs.find(&pod.key.namespace, &owner.name);
    let Some(job) = job.filter(|job| job.uid == owner.uid) else {
        return true;
    };
    let job = job.tree();
    finished_condition(&job).is_some() && !is_managed_elsewhere(&job)
}
