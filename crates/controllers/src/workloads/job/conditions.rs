//! Reads and writes the conditions in a Job's status.

use skeg_kinds::conditions::{self, Condition};
use skeg_object::{Time, Value};
use skeg_release::{Feature, Release};
use skeg_schema::api::batch::v1::{Job, JobMut};

pub(crate) const COMPLETE: &str = "Complete";
pub(super) const FAILED: &str = "Failed";
const SUSPENDED: &str = "Suspended";

/// The condition that has finished a Job, `Complete` or `Failed`, if it has one.
pub(crate) fn finished_condition(job: &Value) -> Option<&'static str> {
    [COMPLETE, FAILED]
        .into_iter()
        .find(|kind| conditions::holds(job, kind))
}

/// Whether the Job's `managedBy` names another controller.
pub(super) fn is_managed_elsewhere(job: &Value) -> bool {
    let manager = Job::of(job).spec().managed_by().opt();
    manager.is_some_and(|manager| manager != "kubernetes.io/job-controller")
}

/// Sets a condition and its `lastProbeTime`, unless its status is as given already. Returns whether
/// it changed.
pub(super) fn set_condition(job: &mut Value, condition: Condition<'_>, now: Time) -> bool {
    if conditions::holds(job, condition.kind) == condition.holds {
        return false;
    }
    condition.set(job, now);
    for mut written in JobMut::of(job).status().conditions().iter() {
        if written.view().r#type() == condition.kind {
            written.last_probe_time().set(now);
        }
    }
    true
}

/// Updates the `Suspended` condition, and sets the `startTime` of a Job that starts or resumes.
/// Returns the reason and message of the Event to record, if the condition changed.
pub(super) fn sync_suspension(
    job: &mut Value,
    now: Time,
    release: Release,
) -> Option<(&'static str, &'static str)> {
    let is_suspended = Job::of(job).spec().suspend().get();
    let condition = Condition {
        kind: SUSPENDED,
        holds: is_suspended,
        reason: if is_suspended {
            "JobSuspended"
        } else {
            "JobResumed"
        },
        message: if is_suspended {
            "Job suspended"
        } else {
            "Job resumed"
        },
    };
    let event = (
        if is_suspended { SUSPENDED } else { "Resumed" },
        condition.message,
    );
    let has_changed = set_condition(job, condition, now);
    if !is_suspended && (has_changed || Job::of(job).status().start_time().opt().is_none()) {
        JobMut::of(job).status().start_time().set(now);
    }
    // A Job without a start time may have its template changed.
    let gate = Feature::MutableSchedulingDirectivesForSuspendedJobs;
    if is_suspended && has_changed && release.is_enabled(gate) {
        JobMut::of(job).status().start_time().clear();
    }
    has_changed.then_some(event)
}
