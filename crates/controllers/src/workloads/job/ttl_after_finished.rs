//! The TTL-after-finished controller, which deletes a Job `ttlSecondsAfterFinished` after it has
//! finished.

use skeg_client::resources::JOBS;
use skeg_client::{DeleteOptions, Key};
use skeg_kinds::conditions;
use skeg_object::{Time, Value};
use skeg_runtime::{Action, Clock, Controller};
use skeg_schema::api::batch::v1::{Job, JobCondition};

use super::conditions::finished_condition;
use crate::Context;

pub(crate) async fn run(context: Context) {
    let jobs = context.informer(JOBS);
    let reconcile = async |key: Key| {
        let Some(job) = jobs.get(&key).filter(|job| !job.is_deleted) else {
            return Ok(Action::await_change());
        };
        let Some(expiry) = expiry(&job.tree()) else {
            return Ok(Action::await_change());
        };
        if expiry > Clock::now() {
            return Ok(Action::requeue_at(expiry));
        }
        // The resourceVersion keeps a Job whose TTL has just been raised.
        let options = DeleteOptions {
            propagation_policy: Some("Foreground".to_owned()),
            resource_version: Some(job.resource_version()),
            ..DeleteOptions::default()
        };
        context.client.delete_with(JOBS, &job, options).await?;
        Ok(Action::await_change())
    };
    Controller::new("ttl_jobs_to_delete")
        .watch(&jobs)
        .run(reconcile)
        .await;
}

fn expiry(job: &Value) -> Option<Time> {
    let condition = JobCondition::of(conditions::find(job, finished_condition(job)?)?);
    let finished_at = condition.last_transition_time().opt()?;
    let ttl = Job::of(job).spec().ttl_seconds_after_finished().opt()?;
    Some(finished_at.plus_seconds(ttl))
}
