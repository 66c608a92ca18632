//! A Job with `ttlSecondsAfterFinished` is deleted that long after it has ended.

use skeg_client::resources::JOBS;
use skeg_client::{Controller, DeleteOptions, Key, Next};
use skeg_kinds::conditions;
use skeg_object::{Time, Value};
use skeg_schema::api::batch::v1::{Job, JobCondition};

use crate::Context;

pub(crate) async fn run(context: Context) {
    let jobs = context.informer(JOBS);
    let reconcile = async |key: Key| {
        let Some(job) = jobs.get(&key).filter(|job| !job.is_deleted) else {
            return Ok(Next::Never);
        };
        match expiry(&job.tree()) {
            Some(time) if time <= Time::now() => {
                let options = DeleteOptions {
                    propagation_policy: Some("Foreground".to_owned()),
                    resource_version: Some(job.resource_version()),
                    ..DeleteOptions::default()
                };
                context
                    .client
                    .delete_with(JOBS, &job, options)
                    .await
                    .map(|()| Next::Never)
            }
            time => Ok(time.map_or(Next::Never, Next::at)),
        }
    };
    Controller::new(context.name)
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
