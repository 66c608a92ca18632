//! The Job controller, which runs pods until enough have succeeded or too many have failed.
//!
//! Each finished pod is counted exactly once, in three writes. Its UID goes into
//! `uncountedTerminatedPods`, its tracking finalizer is removed, and the UID is replaced by a
//! higher count. The status is always written before anything that follows from it is done.
//!
//! A reconcile reads each pod as a [`JobPod`], sums them up in a [`Tally`], asks for the Job's
//! [`Outcome`], and then starts and stops the pods of a [`Launch`].

mod conditions;
mod job_pod;
mod launch;
mod orphan_pods;
mod outcome;
mod tally;
pub(crate) mod ttl_after_finished;

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use skeg_client::resources::{JOBS, PODS};
use skeg_client::{Entry, Key, Result, unless_gone};
use skeg_object::{Str, Value, value};
use skeg_runtime::{Action, Clock};
use skeg_schema::api::batch::v1::Job;

pub(super) use self::conditions::{COMPLETE, finished_condition};
use self::conditions::{is_managed_elsewhere, sync_suspension};
use self::job_pod::{FINALIZER, JobPod};
use self::launch::{FailureStreak, Launch};
use self::outcome::Outcome;
use self::tally::{Tally, UnfinishedPods};
use super::control::{WorkloadControl, WorkloadKind};
use super::pod_control::slow_start_batch;
use super::requeue_at_second;
use crate::Context;
use crate::util::{is_deleted, write_all};

const MAX_BACKOFF: Duration = Duration::from_secs(60);

struct JobController {
    control: WorkloadControl,
    /// Each Job's UID and failures in a row, like upstream's `backoffStore`. A restart forgets
    /// them, which only shortens one delay.
    streaks: Mutex<HashMap<Key, (Str, FailureStreak)>>,
}

pub(crate) async fn run(context: Context) {
    let kind = WorkloadKind {
        resource: JOBS,
        schema: Job::schema(),
        queue_name: "job",
        component: "job-controller",
    };
    let mut control = WorkloadControl::new(&context, kind);
    control.controller_refs.finalizer = Some(FINALIZER);
    let this = JobController {
        control,
        streaks: Mutex::default(),
    };
    let controller = this
        .control
        .controller(&[&this.control.pods])
        .with_max_backoff(MAX_BACKOFF);
    tokio::join!(
        controller.run(|key| this.reconcile(key)),
        orphan_pods::run(&context)
    );
}

impl JobController {
    async fn reconcile(&self, key: Key) -> Result<Action> {
        let control = &self.control;
        let is_ours_to_run =
            |job: &Value| finished_condition(job).is_none() && !is_managed_elsewhere(job);
        let Some(old) = &control.get(&key).filter(is_ours_to_run) else {
            self.streaks.lock().remove(&key);
            return Ok(Action::await_change());
        };
        let now = Clock::now();
        let spec = Job::of(old).spec();
        let mut pods = control
            .controller_refs
            .claim(old, PODS, &control.pods, |_| true)
            .await?;
        // A finished pod without the finalizer has been counted.
        pods.retain(|pod| pod.has_finalizer(FINALIZER) || !pod.has_finished());
        let pods: Vec<_> = pods.into_iter().map(|pod| JobPod::new(spec, pod)).collect();
        let tally = Tally::new(Job::of(old), &pods);
        let streak = self.streak_of(&key, old).after(&tally);

        let mut job = old.clone();
        // A Job without `completions` is a work queue. After one success it is complete as soon as
        // its other pods stop, whether or not it is suspended.
        let is_drained = spec.completions().opt().is_none() && tally.succeeded > 0;
        let is_ending = is_drained || is_deleted(old) || Outcome::announced(old).is_some();
        let suspension_event = if is_ending {
            None
        } else {
            sync_suspension(&mut job, now, control.release)
        };
        let outcome = Outcome::of(&job, &tally, now);
        let unfinished = match &outcome {
            Some(outcome) if !outcome.is_success => UnfinishedPods::Failed,
            None if !is_deleted(old) => UnfinishedPods::StayTracked,
            _ => UnfinishedPods::Uncounted,
        };
        let counted_pods = tally.record(&mut job, unfinished);
        if let Some(outcome) = &outcome {
            outcome.record(&mut job, tally.is_over(), now);
        }
        let job = &control.update_status(old, job).await?;
        self.streaks.lock().insert(key, (job.uid().into(), streak));
        if let Some((reason, message)) = suspension_event {
            control.recorder.normal(job, reason, message);
        }
        match (finished_condition(job), &outcome) {
            (Some(COMPLETE), _) => control.recorder.normal(job, "Completed", "Job completed"),
            (Some(_), Some(outcome)) => {
                control
                    .recorder
                    .warning(job, &outcome.reason, &outcome.message)
            }
            _ => {}
        }

        if outcome.is_none()
            && let Some(deadline) = outcome::deadline(Job::of(job))
        {
            control.requeue(job, Action::requeue_at(deadline));
        }
        let launch = match &outcome {
            Some(_) => Launch {
                stop: tally.active().collect(),
                ..Launch::default()
            },
            None if is_deleted(job) => Launch::default(),
            None => Launch::plan(job, &tally, streak, now.unix()),
        };
        write_all(
            counted_pods
                .iter()
                .map(|pod| self.remove_finalizer(pod))
                .collect(),
        )
        .await?;
        self.carry_out(job, launch, outcome.is_none()).await
    }

    fn streak_of(&self, key: &Key, job: &Value) -> FailureStreak {
        match self.streaks.lock().get(key) {
            Some((uid, streak)) if uid == job.uid() => *streak,
            _ => FailureStreak::default(),
        }
    }

    /// Deletes and then creates the pods of a launch.
    async fn carry_out(&self, job: &Value, launch: Launch<'_>, is_running: bool) -> Result<Action> {
        let pod_control = &self.control.pod_control;
        // A pod that a running Job stops is surplus and has not failed, so it must not be counted.
        let stop = async |pod: &Entry| {
            if is_running {
                self.remove_finalizer(pod).await?;
            }
            pod_control.delete_pod(job, pod).await
        };
        write_all(launch.stop.iter().map(|pod| stop(&pod.entry)).collect()).await?;
        let creations = launch
            .start
            .into_iter()
            .map(|pod| pod_control.create_pod(job, pod));
        slow_start_batch(creations.collect()).await?;
        Ok(launch
            .retry_at
            .map_or(Action::await_change(), requeue_at_second))
    }

    async fn remove_finalizer(&self, pod: &Entry) -> Result<()> {
        if pod.has_finalizer(FINALIZER) {
            let patch = value!({
                "metadata": {"uid": (&pod.uid), "$deleteFromPrimitiveList/finalizers": [FINALIZER]},
            });
            unless_gone(self.control.client.patch(PODS, &pod.key, "", patch).await)?;
        }
        Ok(())
    }
}
