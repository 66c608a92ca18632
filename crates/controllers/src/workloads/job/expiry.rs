//! A Job with `ttlSecondsAfterFinished` is deleted that long after it has ended.

use skeg_client::resources::JOBS;
use skeg_client::{DeleteOptions, Key};
use skeg_kinds::conditions;
use skeg_object::{Time, Value};
use skeg_runtime::{Action, Clock, Controller};
use skeg_schema::api::batch::v1::{Job, JobCondition};

use crate::Context;

pub(crate) async fn run(context: Context) {
    let jobs = context.informer(JOBS);
    let reconcile = async |key: Key| {
        let Some(job) = jobs.get(&key).filter(|job| !job.is_deleted) else {
            return Ok(Action::await_change());
        };
        match expiry(&job.tree()) {
            Some(time) if time <= Clock::now() => {
                let options = DeleteOptions {
                    propagation_policy: Some("Foreground".to_owned()),
                    resource_version: Some(job.resource_version()),
                    ..DeleteOptions::default()
                };
                context
                    .client
                    .delete_with(JOBS, &job, options)
                    .await
                    .map(|()| Action::await_change())
            }
            time => Ok(time.map_or(Action::await_change(), Action::requeue_at)),
        }
    };
    Controller::new("ttl_jobs_to_delete")
        .watch(&jobs)
        .run(reconcile)
        .await;
}

fn expiry(job: &Value) -> Option<Time> {
    let ended = JobCondition::of(conditions::find(job, super::ending(job)?)?)
        .last_transition_time()
        .opt()?;
    Some(ended.plus_seconds(Job::of(job).spec().ttl_seconds_after_finished().opt()?))
}
