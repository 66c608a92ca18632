//! One pod of a Job, and what its end means under the Job's `podFailurePolicy`.

use std::sync::Arc;

use skeg_client::Entry;
use skeg_object::{Time, Value};
use skeg_schema::View;
use skeg_schema::api::batch::v1::{JobSpec, PodFailurePolicyRule};
use skeg_schema::api::core::v1::{ContainerStatus, Pod};

use crate::workloads::pod_summary::PodSummary;

/// The tracking finalizer, which keeps a pod until its Job has counted it.
pub(super) const FINALIZER: &str = "batch.kubernetes.io/job-tracking";
pub(super) const INDEX: &str = "batch.kubernetes.io/job-completion-index";
pub(super) const FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";
pub(super) const IGNORED_FAILURES: &str = "batch.kubernetes.io/job-index-ignored-failure-count";

pub(super) struct JobPod {
    pub entry: Arc<Entry>,
    pub summary: PodSummary,
    /// The pod's completion index. It is `None` unless the Job is indexed and has this index.
    pub index: Option<i64>,
    /// Whether the pod has the tracking finalizer, so that its end is yet to be counted.
    pub is_tracked: bool,
    /// How the pod has ended, if it has.
    pub end: Option<End>,
    /// When the pod ended, in seconds since 1970.
    pub ended_at: i64,
    /// The restarts of its containers, which count only while the pod runs.
    pub restarts: i64,
    /// How often its index had failed before this pod.
    pub earlier_failures: IndexFailures,
}

/// The failures of one completion index, for `backoffLimitPerIndex`.
#[derive(Clone, Copy, Default)]
pub(super) struct IndexFailures {
    pub counted: i64,
    pub ignored: i64,
}

impl IndexFailures {
    pub(super) fn total(self) -> i64 {
        self.counted + self.ignored
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum End {
    Succeeded,
    /// The pod failed, and that counts toward the backoff limit.
    Failed,
    /// The pod failed, and an `Ignore` rule applies.
    Ignored,
    /// The pod failed, and a `FailIndex` rule applies.
    FailsIndex,
    /// The pod failed, and a `FailJob` rule applies. This holds the message for the Job's
    /// condition.
    FailsJob(String),
}

pub(super) fn is_indexed(spec: JobSpec<'_>) -> bool {
    spec.completion_mode() == "Indexed"
}

/// Whether a terminating pod is replaced only once it has stopped.
pub(super) fn awaits_termination(spec: JobSpec<'_>) -> bool {
    spec.pod_replacement_policy() == "Failed" || spec.pod_failure_policy().is_set()
}

fn statuses(pod: Pod<'_>) -> impl Iterator<Item = ContainerStatus<'_>> {
    pod.status()
        .container_statuses()
        .iter()
        .chain(pod.status().init_container_statuses())
}

impl JobPod {
    pub(super) fn new(spec: JobSpec<'_>, entry: Arc<Entry>) -> Self {
        let tree = entry.tree();
        let number = |key| tree.annotation(key)?.parse::<u32>().ok().map(i64::from);
        let end = match entry.field("status.phase") {
            "Succeeded" => Some(End::Succeeded),
            "Failed" => Some(failure(spec, &tree)),
            _ if entry.is_deleted && !awaits_termination(spec) => Some(failure(spec, &tree)),
            _ => None,
        };
        let restarts = statuses(Pod::of(&tree)).map(|status| status.restart_count().get());
        Self {
            index: number(INDEX)
                .filter(|&index| is_indexed(spec) && index < spec.completions().get()),
            is_tracked: entry.has_finalizer(FINALIZER),
            end,
            ended_at: ended_at(Pod::of(&tree)).map_or(0, Time::unix),
            restarts: if entry.has_finished() {
                0
            } else {
                restarts.sum()
            },
            earlier_failures: IndexFailures {
                counted: number(FAILURES).unwrap_or(0),
                ignored: number(IGNORED_FAILURES).unwrap_or(0),
            },
            summary: entry.digest(),
            entry,
        }
    }

    pub(super) fn has_succeeded(&self) -> bool {
        self.end == Some(End::Succeeded)
    }

    pub(super) fn has_failed(&self) -> bool {
        self.end.is_some() && !self.has_succeeded()
    }

    /// Whether the pod failed in a way that counts toward the backoff limits.
    pub(super) fn counts_as_failure(&self) -> bool {
        self.has_failed() && self.end != Some(End::Ignored)
    }

    /// The failures of this pod's index, with its own. They are passed on to its replacement.
    pub(super) fn failures_so_far(&self) -> IndexFailures {
        let mut failures = self.earlier_failures;
        if self.end == Some(End::Ignored) {
            failures.ignored += 1;
        } else {
            failures.counted += 1;
        }
        failures
    }
}

/// The best evidence of when a pod ended, like upstream's `getFinishedTime`.
fn ended_at(pod: Pod<'_>) -> Option<Time> {
    let finish = |status: ContainerStatus<'_>| status.state().terminated().finished_at().opt();
    let mut containers = pod.status().container_statuses().iter();
    if containers.all(|status| finish(status).is_some())
        && let Some(last) = statuses(pod).filter_map(finish).max()
    {
        return Some(last);
    }
    let mut conditions = pod.status().conditions().iter();
    let unready =
        conditions.find(|condition| condition.r#type() == "Ready" && condition.status() == "False");
    if let Some(since) = unready.and_then(|condition| condition.last_transition_time().opt()) {
        return Some(since);
    }
    let metadata = pod.metadata();
    if let Some(deadline) = metadata.deletion_timestamp().opt() {
        let grace = metadata.deletion_grace_period_seconds().get();
        return Some(deadline.plus_seconds(grace.saturating_neg()));
    }
    metadata.creation_timestamp().opt()
}

/// Applies the `podFailurePolicy` to a failed pod. The first rule that matches decides.
fn failure(spec: JobSpec<'_>, pod: &Value) -> End {
    for (index, rule) in spec.pod_failure_policy().rules().iter().enumerate() {
        let Some(cause) = match_rule(rule, pod) else {
            continue;
        };
        return match rule.action().get() {
            "Ignore" => End::Ignored,
            "FailIndex" => End::FailsIndex,
            "FailJob" => End::FailsJob(format!("{cause} matching FailJob rule at index {index}")),
            _ => End::Failed,
        };
    }
    End::Failed
}

/// Describes the exit code or the condition by which a pod matches a rule, if it does.
fn match_rule(rule: PodFailurePolicyRule<'_>, pod: &Value) -> Option<String> {
    let name = format_args!("{}/{}", pod.namespace(), pod.name());
    if let Some(codes) = rule.on_exit_codes().present() {
        for status in statuses(Pod::of(pod)) {
            let container = status.name().get();
            let code = status.state().terminated().exit_code().get();
            let is_meant = codes
                .container_name()
                .opt()
                .is_none_or(|only| only == container);
            let is_listed = codes.values().iter().any(|listed| listed.get() == code);
            if code != 0 && is_meant && is_listed == (codes.operator() == "In") {
                return Some(format!(
                    "Container {container} for pod {name} failed with exit code {code}"
                ));
            }
        }
    }
    for condition in Pod::of(pod).status().conditions() {
        let is_match = rule.on_pod_conditions().iter().any(|pattern| {
            pattern.r#type().same(condition.r#type()) && pattern.status().same(condition.status())
        });
        if is_match {
            return Some(format!(
                "Pod {name} has condition {}",
                condition.r#type().get()
            ));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use skeg_object::value;

    use super::*;

    #[test]
    fn the_first_rule_of_a_failure_policy_that_applies_decides() {
        let disruption = value!({"type": "DisruptionTarget", "status": "True"});
        let main_exits_3 = value!({"containerName": "main", "operator": "In", "values": [3]});
        let spec = value!({"podFailurePolicy": {"rules": [
            {"action": "Ignore", "onPodConditions": [disruption]},
            {"action": "FailJob", "onExitCodes": main_exits_3},
            {"action": "FailIndex", "onExitCodes": {"operator": "NotIn", "values": [1, 3]}},
        ]}});
        let fatal =
            "Container main for pod n/p failed with exit code 3 matching FailJob rule at index 1";
        for (container, code, disrupted, expected) in [
            ("main", 3, "True", End::Ignored),
            ("main", 3, "False", End::FailsJob(fatal.into())),
            ("other", 3, "False", End::Failed),
            ("other", 2, "False", End::FailsIndex),
            ("main", 0, "False", End::Failed),
        ] {
            let pod = value!({"metadata": {"namespace": "n", "name": "p"}, "status": {
                "conditions": [{"type": "DisruptionTarget", "status": disrupted}],
                "containerStatuses": [
                    {"name": container, "state": {"terminated": {"exitCode": code}}},
                ],
            }});
            assert_eq!(failure(JobSpec::of(&spec), &pod), expected, "{pod}");
        }
    }
}
