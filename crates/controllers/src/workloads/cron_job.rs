//! A CronJob makes a Job at each time of its schedule. The Job's name holds that time, so none is
//! made twice.

use std::collections::HashMap;

use parking_lot::Mutex;
use skeg_client::resources::{CRON_JOBS, JOBS};
use skeg_client::{Informer, Key, Owner, Result};
use skeg_kinds::batch::schedule::{Timetable, split_zone};
use skeg_object::{Str, Time, Value, value};
use skeg_runtime::{Action, Clock};
use skeg_schema::View;
use skeg_schema::api::batch::v1::{CronJob, CronJobMut, Job};

use super::job::{COMPLETE, ending};
use super::keeper::{Keeper, controlled, is_deleted, is_namespace_ending};
use super::member::at;
use super::{length, metadata_mut};
use crate::Context;

const SCHEDULED_FOR: &str = "batch.kubernetes.io/cronjob-scheduled-timestamp";
/// Missing more times than this suggests a wrong clock.
const MANY_MISSES: usize = 100;

struct CronJobController {
    keeper: Keeper,
    jobs: Informer,
    schedules: Mutex<HashMap<Key, Schedule>>,
}

/// A CronJob's schedule and time zone, as they were last seen.
struct Schedule {
    uid: Str,
    text: String,
    /// In seconds since 1970, if this process has seen them change.
    edited_at: Option<i64>,
}

pub(crate) async fn run(context: Context) {
    let keeper = Keeper::new(&context, "cronjob-controller", CRON_JOBS, CronJob::schema());
    let cron_jobs = CronJobController {
        keeper,
        jobs: context.informer(JOBS),
        schedules: Mutex::default(),
    };
    let controller = cron_jobs
        .keeper
        .controller(&[])
        .watch_owned(&cron_jobs.jobs, CRON_JOBS);
    controller.run(|key| cron_jobs.reconcile(key)).await;
}

impl CronJobController {
    /// The time after which a scheduled time is still to be honoured. A schedule does not reach
    /// back before its edit.
    fn start_of_window(&self, cron: &Value, now: i64) -> i64 {
        let view = CronJob::of(cron);
        let last = view
            .status()
            .last_schedule_time()
            .opt()
            .or(view.metadata().creation_timestamp().opt());
        let oldest = view
            .spec()
            .starting_deadline_seconds()
            .opt()
            .map(|seconds| now.saturating_sub(seconds));
        let edited = self
            .schedules
            .lock()
            .get(&Key::of(cron))
            .and_then(|known| known.edited_at);
        last.map_or(now, Time::unix)
            .max(oldest.max(edited).unwrap_or(i64::MIN))
    }

    fn note_schedule(&self, cron: &Value) {
        let spec = CronJob::of(cron).spec();
        let text = format!("{} {}", spec.schedule().get(), spec.time_zone().get());
        let mut schedules = self.schedules.lock();
        let edited_at = match schedules
            .get(&Key::of(cron))
            .filter(|known| known.uid == cron.uid())
        {
            Some(known) if known.text == text => return,
            Some(_) => Some(Clock::now().unix()),
            None => None,
        };
        schedules.insert(
            Key::of(cron),
            Schedule {
                uid: cron.uid().into(),
                text,
                edited_at,
            },
        );
    }

    async fn reconcile(&self, key: Key) -> Result<Action> {
        let Some(old) = &self.keeper.get(&key) else {
            self.schedules.lock().remove(&key);
            return Ok(Action::await_change());
        };
        self.note_schedule(old);
        let mut jobs: Vec<_> = controlled(&self.jobs, old)
            .iter()
            .map(|job| job.tree())
            .collect();
        let mut cron = old.clone();
        self.observe(&mut cron, &jobs);
        let is_idle = is_deleted(old) || CronJob::of(old).spec().suspend().get();
        let outcome = if is_idle {
            Ok(Action::await_change())
        } else {
            self.keep_schedule(&mut cron).await
        };
        self.keeper.report(old, cron).await?;

        jobs.retain(|job| ending(job).is_some() && !is_deleted(job));
        // As on upstream, one that never started counts as the latest.
        jobs.sort_by_key(|job| {
            Job::of(job)
                .status()
                .start_time()
                .opt()
                .map_or(i64::MAX, Time::unix)
        });
        let spec = CronJob::of(old).spec();
        for (succeeded, limit) in [
            (true, spec.successful_jobs_history_limit().opt()),
            (false, spec.failed_jobs_history_limit().opt()),
        ] {
            let alike = jobs
                .iter()
                .rev()
                .filter(|job| (ending(job) == Some(COMPLETE)) == succeeded);
            for job in alike
                .skip(limit.map_or(usize::MAX, length))
                .collect::<Vec<_>>()
            {
                self.delete(old, job.name(), job.uid()).await?;
            }
        }
        outcome
    }

    /// Takes note of the Jobs that have ended or gone.
    fn observe(&self, cron: &mut Value, jobs: &[Value]) {
        let before = &cron.clone();
        let recorder = &self.keeper.recorder;
        let mut view = CronJobMut::of(cron);
        view.status().active().retain(|active| {
            let name = active.name().get();
            let job = self
                .jobs
                .find(before.namespace(), name)
                .filter(|job| active.uid() == job.uid.as_str());
            match job.map(|job| ending(&job.tree())) {
                Some(None) => return true,
                Some(Some(kind)) => recorder.normal(
                    before,
                    "SawCompletedJob",
                    format_args!("Saw completed job: {name}, condition: {kind}"),
                ),
                None => recorder.normal(
                    before,
                    "MissingJob",
                    format_args!("Active job went missing: {name}"),
                ),
            }
            false
        });
        let successes = jobs
            .iter()
            .filter_map(|job| Job::of(job).status().completion_time().opt());
        let latest = successes
            .chain(CronJob::of(before).status().last_successful_time().opt())
            .max();
        view.status()
            .last_successful_time()
            .set_raw(latest.map(Value::from));
    }

    async fn keep_schedule(&self, cron: &mut Value) -> Result<Action> {
        let before = &cron.clone();
        let recorder = &self.keeper.recorder;
        let now = Clock::now().unix();
        let spec = CronJob::of(before).spec();
        let status = CronJob::of(before).status();
        let timetable = match Timetable::new(spec.schedule().get(), spec.time_zone().opt()) {
            Ok(timetable) => timetable,
            Err(why) => {
                recorder.warning(before, "UnparseableSchedule", why);
                return Ok(Action::await_change());
            }
        };
        let since = self.start_of_window(before, now);
        let due = timetable.latest(since, now);
        let Some(next) = timetable.next(due.unwrap_or(since)).map(at) else {
            recorder.warning(
                before,
                "InvalidSchedule",
                "the schedule names no day that exists",
            );
            return Ok(Action::await_change());
        };
        let Some(due) = due else { return Ok(next) };
        self.keeper.wake(before, next);
        if split_zone(spec.schedule().get()).0.is_some() {
            recorder.warning(
                before,
                "UnsupportedSchedule",
                "give the zone in spec.timeZone, not in the schedule",
            );
        }
        let missed = std::iter::successors(timetable.next(since), |&time| {
            timetable.next(time).filter(|&time| time <= now)
        });
        if missed.take(MANY_MISSES + 1).count() > MANY_MISSES {
            recorder.warning(
                before,
                "TooManyMissedTimes",
                "many start times were missed; check the clock, or set startingDeadlineSeconds",
            );
        }
        let job = draft(before, &timetable, due);
        if status
            .active()
            .iter()
            .any(|active| active.name() == job.name())
        {
            return Ok(next);
        }
        if spec.concurrency_policy() == "Forbid" && !status.active().is_empty() {
            recorder.normal(
                before,
                "JobAlreadyActive",
                "Not starting a job, as one is running and the concurrency policy is Forbid",
            );
            return Ok(next);
        }
        if spec.concurrency_policy() == "Replace" {
            for index in 0..status.active().len() {
                let active = status.active().at(index);
                self.delete(before, active.name().get(), active.uid().get())
                    .await?;
            }
            CronJobMut::of(cron).status().active().clear();
        }
        let Some(job) = self.create(before, job).await? else {
            return Ok(next);
        };
        let mut view = CronJobMut::of(cron);
        view.status()
            .last_schedule_time()
            .set_raw(Time::from_unix(due, 0).map(Value::from));
        view.status().active().push(value!({
            "apiVersion": (&JOBS.api_version), "kind": (&JOBS.kind), "namespace": (job.namespace()), "name": (job.name()),
            "uid": (job.uid()), "resourceVersion": (job.resource_version()),
        }));
        Ok(next)
    }

    /// Gives the Job, which may date from before a restart, unless another's has its name.
    async fn create(&self, cron: &Value, job: Value) -> Result<Option<Value>> {
        if let Some(known) = self.jobs.get(&Key::of(&job)) {
            return Ok(known
                .controller()
                .is_some_and(|owner| owner.uid == cron.uid())
                .then(|| known.tree()));
        }
        let outcome = self.keeper.client.create(JOBS, job).await;
        let recorder = &self.keeper.recorder;
        match &outcome {
            Ok(job) => recorder.normal(
                cron,
                "SuccessfulCreate",
                format_args!("Created job {}", job.name()),
            ),
            Err(error) if is_namespace_ending(error) => {}
            Err(error) => recorder.warning(
                cron,
                "FailedCreate",
                format_args!("Error creating job: {error}"),
            ),
        }
        outcome.map(Some)
    }

    async fn delete(&self, cron: &Value, name: &str, uid: &str) -> Result<()> {
        let Some(job) = self
            .jobs
            .find(cron.namespace(), name)
            .filter(|job| job.uid == uid)
        else {
            return Ok(());
        };
        let outcome = self.keeper.client.delete(JOBS, &job).await;
        let recorder = &self.keeper.recorder;
        match &outcome {
            Ok(()) => recorder.normal(cron, "SuccessfulDelete", format_args!("Deleted job {name}")),
            Err(error) => recorder.warning(
                cron,
                "FailedDelete",
                format_args!("Error deleting job: {error}"),
            ),
        }
        outcome
    }
}

fn draft(cron: &Value, timetable: &Timetable, time: i64) -> Value {
    let template = CronJob::of(cron).spec().job_template();
    let mut job = value!({
        "metadata": {
            "namespace": (cron.namespace()), "name": (format!("{}-{}", cron.name(), time / 60)),
            "labels": (template.metadata().labels().to_value()), "annotations": (template.metadata().annotations().to_value()),
            "ownerReferences": [(Owner::reference(cron))],
        },
        "spec": (template.spec().to_value()),
    });
    metadata_mut(&mut job)
        .annotations()
        .insert(SCHEDULED_FOR, timetable.local(time));
    job
}
