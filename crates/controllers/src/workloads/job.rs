//! A Job runs pods until enough have succeeded, or too many have failed.
//!
//! A pod is counted exactly once, in three writes: its uid goes into the status, its finalizer is
//! removed, and the uid gives way to a count. The status is always written before what follows from
//! it is done.

mod attempt;
pub(crate) mod expiry;
mod launch;
mod outcome;
mod strays;
mod tally;

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use skeg_client::resources::{JOBS, PODS};
use skeg_client::{Client, Entry, Key, Result, unless_gone};
use skeg_kinds::conditions::{self, Condition};
use skeg_object::{Str, Time, Value, value};
use skeg_runtime::{Action, Clock};
use skeg_schema::api::batch::v1::{Job, JobMut};

use self::attempt::Attempt;
use self::launch::{Launch, Streak};
use self::outcome::Outcome;
use self::tally::Tally;
use super::keeper::{Keeper, is_deleted, slow_start, together};
use super::member::at;
use crate::Context;

const FINALIZER: &str = "batch.kubernetes.io/job-tracking";
const SUSPENDED: &str = "Suspended";
pub(super) const COMPLETE: &str = "Complete";
const FAILED: &str = "Failed";
const MAX_BACKOFF: Duration = Duration::from_secs(60);

struct Runner {
    keeper: Keeper,
    /// With the uid of its Job. A restart forgets them, which only shortens one delay.
    streaks: Mutex<HashMap<Key, (Str, Streak)>>,
}

pub(crate) async fn run(context: Context) {
    let mut keeper = Keeper::new(&context, "job-controller", JOBS, Job::schema());
    keeper.finalizer = Some(FINALIZER);
    let runner = Runner {
        keeper,
        streaks: Mutex::default(),
    };
    let jobs = runner
        .keeper
        .controller(&[&runner.keeper.pods])
        .with_max_backoff(MAX_BACKOFF)
        .run(|key| runner.reconcile(key));
    tokio::join!(jobs, strays::run(&context));
}

/// The condition that ended a Job, if it has ended.
pub(super) fn ending(job: &Value) -> Option<&'static str> {
    [COMPLETE, FAILED]
        .into_iter()
        .find(|kind| conditions::holds(job, kind))
}

fn is_managed_elsewhere(job: &Value) -> bool {
    Job::of(job)
        .spec()
        .managed_by()
        .opt()
        .is_some_and(|manager| manager != "kubernetes.io/job-controller")
}

async fn release(client: &Client, pod: &Entry) -> Result<()> {
    if !pod.has_finalizer(FINALIZER) {
        return Ok(());
    }
    let patch = value!({"metadata": {"uid": (&pod.uid), "$deleteFromPrimitiveList/finalizers": [FINALIZER]}});
    unless_gone(client.patch(PODS, &pod.key, "", patch).await).map(drop)
}

/// Returns whether that changed the condition.
fn set_condition(job: &mut Value, condition: Condition<'_>, now: Time) -> bool {
    let changes = conditions::holds(job, condition.kind) != condition.holds;
    if changes {
        condition.set(job, now);
        let mut view = JobMut::of(job);
        let mut status = view.status();
        let written = status
            .conditions()
            .iter()
            .filter(|known| known.view().r#type() == condition.kind);
        for mut written in written {
            written.last_probe_time().set(now);
        }
    }
    changes
}

/// Notes that a Job has started, been suspended or resumed. Gives the reason of the event for that,
/// if any.
fn note_start(job: &mut Value, now: Time) -> Option<(&'static str, &'static str)> {
    let holds = Job::of(job).spec().suspend().get();
    let (event, reason, message) = if holds {
        (SUSPENDED, "JobSuspended", "Job suspended")
    } else {
        ("Resumed", "JobResumed", "Job resumed")
    };
    let changes = set_condition(
        job,
        Condition {
            kind: SUSPENDED,
            holds,
            reason,
            message,
        },
        now,
    );
    if !holds && (changes || Job::of(job).status().start_time().opt().is_none()) {
        JobMut::of(job).status().start_time().set(now);
    }
    changes.then_some((event, message))
}

impl Runner {
    async fn reconcile(&self, key: Key) -> Result<Action> {
        let Some(old) = &self
            .keeper
            .get(&key)
            .filter(|job| ending(job).is_none() && !is_managed_elsewhere(job))
        else {
            self.streaks.lock().remove(&key);
            return Ok(Action::await_change());
        };
        let keeper = &self.keeper;
        let now = Clock::now();
        let mut pods = keeper.claim(old, (PODS, &keeper.pods), |_| true).await?;
        pods.retain(|pod| pod.has_finalizer(FINALIZER) || !pod.has_finished());
        let attempts: Vec<_> = pods
            .into_iter()
            .map(|pod| Attempt::new(Job::of(old).spec(), pod))
            .collect();
        let tally = Tally::new(Job::of(old), &attempts);
        let known = self
            .streaks
            .lock()
            .get(&key)
            .filter(|(uid, _)| uid == old.uid())
            .map(|(_, streak)| *streak);
        let streak = known.unwrap_or_default().after(&tally);

        let mut job = old.clone();
        // A work queue with one success is complete as soon as its other pods stop, suspended or
        // not.
        let is_drained = Job::of(old).spec().completions().opt().is_none() && tally.succeeded > 0;
        let is_ending = is_drained || is_deleted(old) || Outcome::announced(old).is_some();
        let change = if is_ending {
            None
        } else {
            note_start(&mut job, now)
        };
        let outcome = Outcome::of(&job, &tally, now);
        let releases = tally.record(&mut job, outcome.as_ref(), is_deleted(old));
        if let Some(outcome) = &outcome {
            outcome.record(&mut job, tally.is_over(), now);
        }
        let job = &keeper.report(old, job).await?;
        self.streaks.lock().insert(key, (job.uid().into(), streak));
        if let Some((reason, message)) = change {
            keeper.recorder.normal(job, reason, message);
        }
        match (ending(job), &outcome) {
            (Some(COMPLETE), _) => keeper.recorder.normal(job, "Completed", "Job completed"),
            (Some(_), Some(outcome)) => {
                keeper
                    .recorder
                    .warning(job, &outcome.reason, &outcome.message)
            }
            _ => {}
        }

        let deadline = outcome::deadline(Job::of(job)).filter(|_| outcome.is_none());
        keeper.wake(
            job,
            deadline.map_or(Action::await_change(), Action::requeue_at),
        );
        let launch = match &outcome {
            Some(_) => Launch {
                stop: tally.active().collect(),
                ..Launch::default()
            },
            None if is_deleted(job) => Launch::default(),
            None => Launch::plan(job, &tally, streak, now.unix()),
        };
        together(
            releases
                .iter()
                .map(|pod| release(&keeper.client, pod))
                .collect(),
        )
        .await?;
        // A pod that is stopped for being surplus has not failed, so it loses its finalizer first.
        let stop = async |pod: &Entry| {
            if outcome.is_none() {
                release(&keeper.client, pod).await?;
            }
            keeper.delete_pod(job, pod).await
        };
        together(
            launch
                .stop
                .iter()
                .map(|pod| stop(&pod.member.entry))
                .collect(),
        )
        .await?;
        slow_start(
            launch
                .start
                .into_iter()
                .map(|pod| keeper.create_pod(job, pod))
                .collect(),
        )
        .await?;
        Ok(launch.retry_at.map_or(Action::await_change(), at))
    }
}
