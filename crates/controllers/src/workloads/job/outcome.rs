//! Whether a Job succeeds or fails. That is announced at once, and final when its pods have
//! stopped.

use skeg_kinds::batch::indexes::Indexes;
use skeg_kinds::conditions::{self, Condition};
use skeg_object::{Time, Value};
use skeg_schema::api::batch::v1::{Job, JobCondition, JobMut, JobSpec, SuccessPolicyRule};

use super::attempt::End;
use super::tally::Tally;
use super::{COMPLETE, FAILED, set_condition};

const SUCCEEDING: &str = "SuccessCriteriaMet";
const FAILING: &str = "FailureTarget";

pub(super) struct Outcome {
    pub is_success: bool,
    pub reason: String,
    pub message: String,
}

pub(super) fn deadline(job: Job<'_>) -> Option<Time> {
    let start = job
        .status()
        .start_time()
        .opt()
        .filter(|_| !job.spec().suspend().get())?;
    Some(start.plus_seconds(job.spec().active_deadline_seconds().opt()?))
}

impl Outcome {
    pub(super) fn announced(job: &Value) -> Option<Self> {
        let kind = [SUCCEEDING, FAILING]
            .into_iter()
            .find(|kind| conditions::holds(job, kind))?;
        let known = JobCondition::of(conditions::find(job, kind)?);
        Some(Self {
            is_success: kind == SUCCEEDING,
            reason: known.reason().get().into(),
            message: known.message().get().into(),
        })
    }

    pub(super) fn of(job: &Value, tally: &Tally<'_>, now: Time) -> Option<Self> {
        let outcome = |is_success| {
            move |(reason, message): (&str, String)| Self {
                is_success,
                reason: reason.into(),
                message,
            }
        };
        Self::announced(job)
            .or_else(|| failure(Job::of(job), tally, now).map(outcome(false)))
            .or_else(|| success(Job::of(job).spec(), tally).map(outcome(true)))
    }

    pub(super) fn record(&self, job: &mut Value, is_final: bool, now: Time) {
        let (announcement, ending) = if self.is_success {
            (SUCCEEDING, COMPLETE)
        } else {
            (FAILING, FAILED)
        };
        for kind in [announcement].into_iter().chain(is_final.then_some(ending)) {
            set_condition(
                job,
                Condition {
                    kind,
                    holds: true,
                    reason: &self.reason,
                    message: &self.message,
                },
                now,
            );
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

fn failure(job: Job<'_>, tally: &Tally<'_>, now: Time) -> Option<(&'static str, String)> {
    if let Some(End::FailsJob(message)) = tally
        .fresh()
        .filter_map(|pod| pod.end.as_ref())
        .find(|end| matches!(end, End::FailsJob(_)))
    {
        return Some(("PodFailurePolicy", message.clone()));
    }
    let spec = job.spec();
    let lost = tally.failed_indexes.count();
    let limit = spec.backoff_limit().get();
    let restarts = tally.attempts.iter().map(|pod| pod.restarts).sum::<i64>();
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
        .is_some_and(|most| lost > most)
    {
        (
            "MaxFailedIndexesExceeded",
            "Job has exceeded the specified maximal number of failed indexes",
        )
    } else if lost > 0 && lost + tally.succeeded >= spec.completions().get() {
        ("FailedIndexes", "Job has failed indexes")
    } else {
        return None;
    };
    Some((reason, message.into()))
}

fn success(spec: JobSpec<'_>, tally: &Tally<'_>) -> Option<(&'static str, String)> {
    if let Some(index) = spec
        .success_policy()
        .rules()
        .iter()
        .position(|rule| is_met(rule, &tally.completed_indexes))
    {
        return Some(("SuccessPolicy", format!("Matched rules at index {index}")));
    }
    let is_done =
        tally.succeeded >= spec.completions().opt().unwrap_or(1) && tally.active().next().is_none();
    is_done.then(|| {
        (
            "CompletionsReached",
            "Reached expected number of succeeded pods".into(),
        )
    })
}

fn is_met(rule: SuccessPolicyRule<'_>, completed: &Indexes) -> bool {
    let listed = rule
        .succeeded_indexes()
        .opt()
        .and_then(|text| Indexes::parse(text, i64::MAX).ok());
    let (met, all) = match &listed {
        Some(listed) => (
            listed.count() + completed.count() - listed.union(completed, i64::MAX).count(),
            listed.count(),
        ),
        None => (completed.count(), i64::MAX),
    };
    met > 0 && met >= rule.succeeded_count().opt().unwrap_or(all)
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
