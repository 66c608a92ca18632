//! Decides whether a Job succeeds or fails. The outcome is announced at once, by the condition
//! `SuccessCriteriaMet` or `FailureTarget`. `Complete` or `Failed` follows when the pods have
//! stopped.

use skeg_kinds::batch::indexes::Indexes;
use skeg_kinds::conditions::{self, Condition};
use skeg_object::{Time, Value};
use skeg_schema::api::batch::v1::{Job, JobCondition, JobMut, JobSpec, SuccessPolicyRule};

use super::conditions::{COMPLETE, FAILED, set_condition};
use super::job_pod::End;
use super::tally::Tally;

const SUCCESS_CRITERIA_MET: &str = "SuccessCriteriaMet";
const FAILURE_TARGET: &str = "FailureTarget";

pub(super) struct Outcome {
    pub is_success: bool,
    pub reason: String,
    pub message: String,
}

/// When the Job's `activeDeadlineSeconds` run out. A suspended Job has no deadline.
pub(super) fn deadline(job: Job<'_>) -> Option<Time> {
    if job.spec().suspend().get() {
        return None;
    }
    let start = job.status().start_time().opt()?;
    Some(start.plus_seconds(job.spec().active_deadline_seconds().opt()?))
}

impl Outcome {
    fn new(is_success: bool, reason: &str, message: impl Into<String>) -> Self {
        Self {
            is_success,
            reason: reason.to_owned(),
            message: message.into(),
        }
    }

    /// The outcome that the Job's status has announced already. It never changes.
    pub(super) fn announced(job: &Value) -> Option<Self> {
        let kind = [SUCCESS_CRITERIA_MET, FAILURE_TARGET]
            .into_iter()
            .find(|kind| conditions::holds(job, kind))?;
        let condition = JobCondition::of(conditions::find(job, kind)?);
        Some(Self::new(
            kind == SUCCESS_CRITERIA_MET,
            condition.reason().get(),
            condition.message().get(),
        ))
    }

    /// The Job's outcome, or `None` while it is open. A failure comes before a success.
    pub(super) fn of(job: &Value, tally: &Tally<'_>, now: Time) -> Option<Self> {
        Self::announced(job)
            .or_else(|| failure(Job::of(job), tally, now))
            .or_else(|| success(Job::of(job).spec(), tally))
    }

    /// Sets the announcing condition, and the final one too if `is_final`.
    pub(super) fn record(&self, job: &mut Value, is_final: bool, now: Time) {
        let (announcement, finished) = if self.is_success {
            (SUCCESS_CRITERIA_MET, COMPLETE)
        } else {
            (FAILURE_TARGET, FAILED)
        };
        let condition = |kind| Condition {
            kind,
            holds: true,
            reason: &self.reason,
            message: &self.message,
        };
        set_condition(job, condition(announcement), now);
        if is_final {
            set_condition(job, condition(finished), now);
        }
        if is_final && self.is_success {
            let start = Job::of(job).status().start_time().opt();
            JobMut::of(job)
                .status()
                .completion_time()
                .set(start.map_or(now, |start| start.max(now)));
        }
    }
}

fn failure(job: Job<'_>, tally: &Tally<'_>, now: Time) -> Option<Outcome> {
    for pod in tally.unrecorded() {
        if let Some(End::FailsJob(message)) = &pod.end {
            return Some(Outcome::new(false, "PodFailurePolicy", message));
        }
    }
    let spec = job.spec();
    let failed_indexes = tally.failed_indexes.count();
    let limit = spec.backoff_limit().get();
    let restarts = tally.pods.iter().map(|pod| pod.restarts).sum::<i64>();
    let restarts_too_often =
        spec.template().spec().restart_policy() == "OnFailure" && restarts >= limit.max(1);
    let (reason, message) = if tally.failed > limit || restarts_too_often {
        (
            "BackoffLimitExceeded",
            "Job has reached the specified backoff limit",
        )
    } else if deadline(job).is_some_and(|deadline| deadline <= now) {
        (
            "DeadlineExceeded",
            "Job was active longer than specified deadline",
        )
    } else if spec
        .max_failed_indexes()
        .opt()
        .is_some_and(|max| failed_indexes > max)
    {
        (
            "MaxFailedIndexesExceeded",
            "Job has exceeded the specified maximal number of failed indexes",
        )
    } else if failed_indexes > 0 && failed_indexes + tally.succeeded >= spec.completions().get() {
        ("FailedIndexes", "Job has failed indexes")
    } else {
        return None;
    };
    Some(Outcome::new(false, reason, message))
}

fn success(spec: JobSpec<'_>, tally: &Tally<'_>) -> Option<Outcome> {
    let mut rules = spec.success_policy().rules().iter();
    if let Some(index) = rules.position(|rule| is_met(rule, &tally.completed_indexes)) {
        return Some(Outcome::new(
            true,
            "SuccessPolicy",
            format!("Matched rules at index {index}"),
        ));
    }
    let has_enough = tally.succeeded >= spec.completions().opt().unwrap_or(1);
    if !has_enough || tally.active().next().is_some() {
        return None;
    }
    Some(Outcome::new(
        true,
        "CompletionsReached",
        "Reached expected number of succeeded pods",
    ))
}

/// Whether the completed indexes meet one rule of the `successPolicy`.
fn is_met(rule: SuccessPolicyRule<'_>, completed: &Indexes) -> bool {
    let listed = rule
        .succeeded_indexes()
        .opt()
        .and_then(|text| Indexes::parse(text, i64::MAX).ok());
    let matching = match &listed {
        // The size of the intersection.
        Some(listed) => {
            listed.count() + completed.count() - listed.union(completed, i64::MAX).count()
        }
        None => completed.count(),
    };
    let all_listed = listed.map_or(i64::MAX, |listed| listed.count());
    matching > 0 && matching >= rule.succeeded_count().opt().unwrap_or(all_listed)
}

#[cfg(test)]
mod tests {
    use skeg_object::value;

    use super::*;

    #[test]
    fn a_success_rule_needs_all_of_its_indexes_or_its_count_of_them() {
        let completed = Indexes::from_iter([0, 2, 3]);
        for (rule, expected) in [
            (value!({"succeededIndexes": "0,2"}), true),
            (value!({"succeededIndexes": "0-2"}), false),
            (
                value!({"succeededIndexes": "0-2", "succeededCount": 2}),
                true,
            ),
            (
                value!({"succeededIndexes": "0,1,4", "succeededCount": 2}),
                false,
            ),
            (value!({"succeededCount": 3}), true),
            (value!({"succeededCount": 4}), false),
        ] {
            assert_eq!(
                is_met(SuccessPolicyRule::of(&rule), &completed),
                expected,
                "{rule}"
            );
        }
    }
}
