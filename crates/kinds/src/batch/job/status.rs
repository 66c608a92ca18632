//! Validates a Job's status. These rules bind the Job controller, and any other named in
//! `spec.managedBy`.
//!
//! Most are checked only when a field that they concern changes, so that a Job that once broke a
//! rule can still be updated.

use skeg_object::{Errors, Value};
use skeg_release::{Feature, Minor, Release};
use skeg_schema::View;
use skeg_schema::api::batch::v1::{Job, JobCondition, JobSpec, JobStatus};

use super::spec::is_indexed;
use crate::batch::indexes::Indexes;
use crate::check::Check;
use crate::conditions;

const COMPLETE: &str = "Complete";
const FAILED: &str = "Failed";
/// This condition and the next announce the outcome while pods are still terminating.
const SUCCEEDING: &str = "SuccessCriteriaMet";
const FAILING: &str = "FailureTarget";

/// A write to a Job's status.
#[derive(Clone, Copy)]
struct Change<'a> {
    object: &'a Value,
    old: &'a Value,
}

impl<'a> Change<'a> {
    fn spec(self) -> JobSpec<'a> {
        Job::of(self.object).spec()
    }

    /// The new status and the old one.
    fn statuses(self) -> (JobStatus<'a>, JobStatus<'a>) {
        (Job::of(self.object).status(), Job::of(self.old).status())
    }

    fn is(self, condition: &str) -> bool {
        conditions::holds(self.object, condition)
    }

    fn was(self, condition: &str) -> bool {
        conditions::holds(self.old, condition)
    }

    /// Whether the write turns a condition on or off.
    fn flips(self, condition: &str) -> bool {
        self.is(condition) != self.was(condition)
    }

    /// Whether the write changes a field of the status.
    fn touches<V: View<'a>>(self, field: fn(JobStatus<'a>) -> V) -> bool {
        let (status, old) = self.statuses();
        !field(status).same(field(old))
    }
}

pub(super) fn validate(object: &Value, old: &Value, release: Release, errors: &mut Errors) {
    let change = Change { object, old };
    validate_values(Job::of(object).status(), errors);
    // The rules for a change came with `managedBy`, to hold other controllers to them.
    if !release.is_enabled(Feature::JobManagedBy) {
        return;
    }
    validate_counts(change, errors);
    validate_conditions(change, errors);
    validate_times(change, release, errors);
    validate_indexes(change, errors);
    if change.is(COMPLETE) || change.is(FAILED) {
        validate_finished(change, errors);
    }
}

fn validate_values(status: JobStatus<'_>, errors: &mut Errors) {
    for count in [
        status.active(),
        status.succeeded(),
        status.failed(),
        status.ready(),
        status.terminating(),
    ] {
        errors.non_negative(count);
    }
    let uncounted = status.uncounted_terminated_pods();
    let uids = || uncounted.succeeded().iter().chain(uncounted.failed());
    for uid in uids() {
        errors.invalid_if(uid.is_empty(), uid, "must not be empty");
    }
    errors.unique(uids().filter(|uid| !uid.is_empty()));
}

fn validate_counts(change: Change<'_>, errors: &mut Errors) {
    let spec = change.spec();
    let (status, old) = change.statuses();
    errors.invalid_if(
        status.failed().get() < old.failed().get(),
        status.failed(),
        "cannot decrease the failed counter",
    );
    let can_shrink = is_indexed(spec) && spec.completions().same(spec.parallelism());
    errors.invalid_if(
        !can_shrink && status.succeeded().get() < old.succeeded().get(),
        status.succeeded(),
        "cannot decrease the succeeded counter",
    );
    if status.ready().is_set()
        && (change.touches(JobStatus::ready) || change.touches(JobStatus::active))
    {
        errors.invalid_if(
            status.ready().get() > status.active().get(),
            status.ready(),
            "cannot set more ready pods than active",
        );
    }
}

fn validate_conditions(change: Change<'_>, errors: &mut Errors) {
    let mut refuse = |why: String| errors.push(change.statuses().0.conditions().invalid(why));
    for condition in [COMPLETE, FAILED, SUCCEEDING, FAILING] {
        if change.was(condition) && !change.is(condition) {
            let terminal = if condition == SUCCEEDING {
                ""
            } else {
                "terminal "
            };
            refuse(format!(
                "cannot disable the {terminal}{condition}=True condition"
            ));
        }
    }
    for (success, failure) in [
        (COMPLETE, FAILED),
        (COMPLETE, FAILING),
        (SUCCEEDING, FAILED),
        (SUCCEEDING, FAILING),
    ] {
        if change.is(success)
            && change.is(failure)
            && (change.flips(success) || change.flips(failure))
        {
            refuse(format!(
                "cannot set {success}=True and {failure}=true conditions"
            ));
        }
    }
    for (outcome, announcement) in [(COMPLETE, SUCCEEDING), (FAILED, FAILING)] {
        if change.is(outcome) && change.flips(outcome) && !change.is(announcement) {
            refuse(format!(
                "cannot set {outcome}=True condition without the {announcement}=true condition"
            ));
        }
    }
    if change.was(COMPLETE) && change.is(SUCCEEDING) && change.flips(SUCCEEDING) {
        refuse(format!(
            "cannot set {SUCCEEDING}=True for Job already has {COMPLETE}=true conditions"
        ));
    }
}

fn validate_times(change: Change<'_>, release: Release, errors: &mut Errors) {
    let (status, old) = change.statuses();
    let start = status.start_time();
    let end = status.completion_time();
    let start_moves = change.touches(JobStatus::start_time);
    let end_moves = change.touches(JobStatus::completion_time);
    if end_moves || change.flips(COMPLETE) {
        errors.invalid_if(
            end.is_set() && !change.is(COMPLETE),
            end,
            "cannot set completionTime when there is no Complete=True condition",
        );
        errors.required_if(
            !end.is_set() && change.is(COMPLETE),
            end,
            "completionTime is required for Complete jobs",
        );
    }
    errors.immutable_if(
        end_moves && end.is_set() && old.completion_time().is_set(),
        end,
        "field is immutable",
    );
    errors.invalid_if(
        (start_moves || end_moves) && end.is_set() && end.opt() < start.opt(),
        end,
        "must be equal to or after `startTime`",
    );
    let resumes = change.was("Suspended")
        && conditions::find(change.object, "Suspended")
            .is_some_and(|condition| JobCondition::of(condition).status() == "False");
    let is_fixed = old.start_time().is_set() && !resumes && !change.spec().suspend().get();
    if is_fixed && start_moves {
        errors.push(if release.is_at_least(Minor::V1_36) {
            start.invalid("field is immutable for unsuspended job once set")
        } else {
            start.required("startTime cannot be removed for unsuspended job")
        });
    }
}

fn validate_indexes(change: Change<'_>, errors: &mut Errors) {
    let spec = change.spec();
    let status = change.statuses().0;
    let completed = status.completed_indexes();
    let failed = status.failed_indexes();
    let parse = |text| Indexes::parse(text, spec.completions().opt().unwrap_or(i64::MAX));
    let touches_completed = change.touches(JobStatus::completed_indexes);
    let touches_failed = change.touches(JobStatus::failed_indexes);
    if touches_completed && completed.is_set() {
        errors.invalid_if(
            !is_indexed(spec),
            completed,
            "cannot set non-empty completedIndexes when non-indexed completion mode",
        );
        if let Err(why) = parse(completed.get()) {
            errors.push(completed.invalid(format!("error parsing completedIndexes: {why}")));
        }
    }
    if touches_failed && failed.is_set() {
        errors.invalid_if(
            !spec.backoff_limit_per_index().is_set(),
            failed,
            "cannot set non-null failedIndexes when backoffLimitPerIndex is null",
        );
        if let Err(why) = parse(failed.get()) {
            errors.push(failed.invalid(format!("error parsing failedIndexes: {why}")));
        }
    }
    if (touches_completed || touches_failed)
        && let (Ok(a), Ok(b)) = (parse(completed.get()), parse(failed.get()))
    {
        errors.invalid_if(
            a.overlaps(&b),
            failed,
            "failedIndexes and completedIndexes overlap",
        );
    }
}

fn validate_finished(change: Change<'_>, errors: &mut Errors) {
    let spec = change.spec();
    let status = change.statuses().0;
    let ends = !change.was(COMPLETE) && !change.was(FAILED);
    for (name, count) in ["active", "terminating"]
        .into_iter()
        .zip([JobStatus::active, JobStatus::terminating])
    {
        errors.invalid_if(
            (ends || change.touches(count)) && count(status).get() > 0,
            count(status),
            &format!("{name}>0 is invalid for finished job"),
        );
    }
    let never_ran = spec.suspend().get() && spec.completions().opt() == Some(0);
    if (ends || change.touches(JobStatus::start_time)) && !never_ran {
        errors.required_if(
            !status.start_time().is_set(),
            status.start_time(),
            "startTime is required for finished job",
        );
    }
    let uncounted = status.uncounted_terminated_pods();
    if ends || change.touches(JobStatus::uncounted_terminated_pods) {
        let has_uncounted = !uncounted.succeeded().is_empty() || !uncounted.failed().is_empty();
        errors.invalid_if(has_uncounted, uncounted, "must be empty for finished job");
    }
}
