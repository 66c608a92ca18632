//! The CronJob controller, which creates a Job at each time of a schedule. The Job's name holds
//! that time, so none is created twice.

use skeg_client::resources::{CRON_JOBS, JOBS};
use skeg_client::{Change, Informer, Key, Owner, Result};
use skeg_kinds::batch::schedule::{Timetable, split_zone};
use skeg_object::{Time, Value, value};
use skeg_runtime::{Action, Clock, Controller};
use skeg_schema::View;
use skeg_schema::api::batch::v1::{CronJob, CronJobMut, Job};

use super::control::{WorkloadControl, WorkloadKind};
use super::controller_ref::controlled_by;
use super::job::{COMPLETE, finished_condition};
use super::{length, requeue_at_second};
use crate::Context;
use crate::util::{is_deleted, is_namespace_terminating, metadata_mut};

const SCHEDULED_FOR: &str = "batch.kubernetes.io/cronjob-scheduled-timestamp";
/// Missing more start times than this suggests a wrong clock.
const MANY_MISSES: usize = 100;

struct CronJobController {
    control: WorkloadControl,
    jobs: Informer,
}

pub(crate) async fn run(context: Context) {
    let kind = WorkloadKind {
        resource: CRON_JOBS,
        schema: CronJob::schema(),
        queue_name: "cronjob",
        component: "cronjob-controller",
    };
    let this = CronJobController {
        control: WorkloadControl::new(&context, kind),
        jobs: context.informer(JOBS),
    };
    Controller::with_queue(this.control.kind.queue_name, this.control.queue.clone())
        .watch_if(&this.control.owners, |change| {
            !this.defer_schedule_edit(change)
        })
        .watch_owned(&this.jobs, CRON_JOBS)
        .run(|key| this.reconcile(key))
        .await;
}

impl CronJobController {
    /// If `change` edits the schedule or the time zone, requeues the CronJob for the new schedule's
    /// next time and returns true. A reconcile now would start a Job for a time before the edit.
    fn defer_schedule_edit(&self, change: &Change) -> bool {
        let (Some(old), Some(new)) = (&change.old, &change.new) else {
            return false;
        };
        let old = old.tree();
        let new = new.tree();
        let old_spec = CronJob::of(&old).spec();
        let spec = CronJob::of(&new).spec();
        let is_unedited = spec.schedule().same(old_spec.schedule())
            && spec.time_zone().same(old_spec.time_zone());
        if is_unedited || old.uid() != new.uid() {
            return false;
        }
        // A schedule that cannot be used is left to the reconcile, which reports it.
        let timetable = Timetable::new(spec.schedule().get(), spec.time_zone().opt());
        let Some(next) = timetable
            .ok()
            .and_then(|times| times.next(Clock::now().unix()))
        else {
            return false;
        };
        self.control.requeue(&new, requeue_at_second(next));
        true
    }

    /// The time after which a scheduled time still gets its Job. That is the later of the last run
    /// and the starting deadline.
    fn start_of_window(cron: &Value, now: i64) -> i64 {
        let view = CronJob::of(cron);
        let last_run = view.status().last_schedule_time().opt();
        let created = view.metadata().creation_timestamp().opt();
        let mut start = last_run.or(created).map_or(now, Time::unix);
        if let Some(seconds) = view.spec().starting_deadline_seconds().opt() {
            start = start.max(now.saturating_sub(seconds));
        }
        start
    }

    async fn reconcile(&self, key: Key) -> Result<Action> {
        let Some(old) = &self.control.get(&key) else {
            return Ok(Action::await_change());
        };
        let jobs: Vec<_> = controlled_by(&self.jobs, old)
            .iter()
            .map(|job| job.tree())
            .collect();
        let mut cron = old.clone();
        self.observe_jobs(&mut cron, &jobs);
        let mut outcome = Ok(Action::await_change());
        if !is_deleted(old) && !CronJob::of(old).spec().suspend().get() {
            outcome = self.start_due_job(&mut cron).await;
        }
        self.control.update_status(old, cron).await?;
        self.clean_up_finished_jobs(old, jobs).await?;
        outcome
    }

    /// Deletes the finished Jobs beyond the two history limits.
    async fn clean_up_finished_jobs(&self, cron: &Value, mut jobs: Vec<Value>) -> Result<()> {
        jobs.retain(|job| finished_condition(job).is_some() && !is_deleted(job));
        // As upstream, a Job that never started counts as the latest.
        jobs.sort_by_key(|job| {
            Job::of(job)
                .status()
                .start_time()
                .opt()
                .map_or(i64::MAX, Time::unix)
        });
        let (succeeded, failed): (Vec<_>, Vec<_>) = jobs
            .iter()
            .rev()
            .partition(|job| finished_condition(job) == Some(COMPLETE));
        let spec = CronJob::of(cron).spec();
        for (latest_first, limit) in [
            (succeeded, spec.successful_jobs_history_limit().opt()),
            (failed, spec.failed_jobs_history_limit().opt()),
        ] {
            for job in latest_first
                .into_iter()
                .skip(limit.map_or(usize::MAX, length))
            {
                self.delete(cron, job.name(), job.uid()).await?;
            }
        }
        Ok(())
    }

    /// Takes the Jobs that have finished or are gone out of `status.active`, and updates
    /// `lastSuccessfulTime`.
    fn observe_jobs(&self, cron: &mut Value, jobs: &[Value]) {
        let before = &cron.clone();
        let recorder = &self.control.recorder;
        let mut view = CronJobMut::of(cron);
        view.status().active().retain(|active| {
            let name = active.name().get();
            let job = self.jobs.find(before.namespace(), name);
            let Some(job) = job.filter(|job| active.uid() == job.uid.as_str()) else {
                recorder.normal(
                    before,
                    "MissingJob",
                    format_args!("Active job went missing: {name}"),
                );
                return false;
            };
            let Some(kind) = finished_condition(&job.tree()) else {
                return true;
            };
            recorder.normal(
                before,
                "SawCompletedJob",
                format_args!("Saw completed job: {name}, condition: {kind}"),
            );
            false
        });
        let latest_success = jobs
            .iter()
            .filter_map(|job| Job::of(job).status().completion_time().opt())
            .max();
        let recorded = CronJob::of(before).status().last_successful_time().opt();
        view.status()
            .last_successful_time()
            .set_raw(latest_success.max(recorded).map(Value::from));
    }

    /// Creates the Job for the latest scheduled time that has passed, if the concurrency policy
    /// allows. Returns a requeue for the next scheduled time.
    async fn start_due_job(&self, cron: &mut Value) -> Result<Action> {
        let before = &cron.clone();
        let recorder = &self.control.recorder;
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
        let since = Self::start_of_window(before, now);
        let due = timetable.latest(since, now);
        let Some(next) = timetable.next(due.unwrap_or(since)).map(requeue_at_second) else {
            recorder.warning(
                before,
                "InvalidSchedule",
                "the schedule names no day that exists",
            );
            return Ok(Action::await_change());
        };
        let Some(due) = due else { return Ok(next) };
        self.control.requeue(before, next);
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
            "apiVersion": (&JOBS.api_version),
            "kind": (&JOBS.kind),
            "namespace": (job.namespace()),
            "name": (job.name()),
            "uid": (job.uid()),
            "resourceVersion": (job.resource_version()),
        }));
        Ok(next)
    }

    /// Creates a Job and returns it. If it exists, as after a restart, that one is returned.
    /// Returns `None` if the name belongs to a Job of another owner.
    async fn create(&self, cron: &Value, job: Value) -> Result<Option<Value>> {
        if let Some(existing) = self.jobs.get(&Key::of(&job)) {
            let is_ours = existing
                .controller()
                .is_some_and(|owner| owner.uid == cron.uid());
            return Ok(is_ours.then(|| existing.tree()));
        }
        let outcome = self.control.client.create(JOBS, job).await;
        let recorder = &self.control.recorder;
        match &outcome {
            Ok(job) => recorder.normal(
                cron,
                "SuccessfulCreate",
                format_args!("Created job {}", job.name()),
            ),
            Err(error) if is_namespace_terminating(error) => {}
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
        let outcome = self.control.client.delete(JOBS, &job).await;
        let recorder = &self.control.recorder;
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

/// The Job for a scheduled time. Its name ends in that time's minutes since 1970.
fn draft(cron: &Value, timetable: &Timetable, time: i64) -> Value {
    let template = CronJob::of(cron).spec().job_template();
    let mut job = value!({
        "metadata": {
            "namespace": (cron.namespace()),
            "name": (format!("{}-{}", cron.name(), time / 60)),
            "labels": (template.metadata().labels().to_value()),
            "annotations": (template.metadata().annotations().to_value()),
            "ownerReferences": [(Owner::reference(cron))],
        },
        "spec": (template.spec().to_value()),
    });
    metadata_mut(&mut job)
        .annotations()
        .insert(SCHEDULED_FOR, timetable.local(time));
    job
}
