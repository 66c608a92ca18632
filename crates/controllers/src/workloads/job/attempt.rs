//! One pod of a Job, and what its end means under the Job's failure policy.

use std::sync::Arc;

use skeg_client::Entry;
use skeg_object::{Time, Value};
use skeg_schema::View;
use skeg_schema::api::batch::v1::{JobSpec, PodFailurePolicyRule};
use skeg_schema::api::core::v1::{ContainerStatus, Pod};

use super::FINALIZER;
use crate::workloads::member::Member;

pub(super) const INDEX: &str = "batch.kubernetes.io/job-completion-index";
pub(super) const FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";
pub(super) const IGNORED_FAILURES: &str = "batch.kubernetes.io/job-index-ignored-failure-count";

pub(super) struct Attempt {
    pub member: Member,
    /// `None` unless the Job is indexed and has this index.
    pub index: Option<i64>,
    /// Whether its end is yet to be counted.
    pub is_tracked: bool,
    pub end: Option<End>,
    pub ended_at: i64,
    pub restarts: i64,
    /// How often its index failed before it: those that counted, and those that were ignored.
    pub earlier_failures: (i64, i64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum End {
    Succeeded,
    Failed,
    Ignored,
    FailsIndex,
    FailsJob(String),
}

pub(super) fn is_indexed(spec: JobSpec<'_>) -> bool {
    spec.completion_mode() == "Indexed"
}

/// Whether a pod that is being deleted keeps its place until it has stopped.
pub(super) fn awaits_termination(spec: JobSpec<'_>) -> bool {
    spec.pod_replacement_policy() == "Failed" || spec.pod_failure_policy().is_set()
}

fn statuses(pod: Pod<'_>) -> impl Iterator<Item = ContainerStatus<'_>> {
    pod.status()
        .container_statuses()
        .iter()
        .chain(pod.status().init_container_statuses())
}

impl Attempt {
    pub(super) fn new(spec: JobSpec<'_>, entry: Arc<Entry>) -> Self {
        let tree = entry.tree();
        let number = |key| tree.annotation(key)?.parse::<u32>().ok().map(i64::from);
        let end = match entry.field("status.phase") {
            "Succeeded" => Some(End::Succeeded),
            phase => (phase == "Failed" || entry.is_deleted && !awaits_termination(spec))
                .then(|| failure(spec, &tree)),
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
            earlier_failures: (
                number(FAILURES).unwrap_or(0),
                number(IGNORED_FAILURES).unwrap_or(0),
            ),
            member: Member::new(entry),
        }
    }

    pub(super) fn has_failed(&self) -> bool {
        self.end.as_ref().is_some_and(|end| *end != End::Succeeded)
    }

    /// Whether it failed in a way that counts toward the backoff limits.
    pub(super) fn is_setback(&self) -> bool {
        self.has_failed() && self.end != Some(End::Ignored)
    }
}

fn ended_at(pod: Pod<'_>) -> Option<Time> {
    let finish = |status: ContainerStatus<'_>| status.state().terminated().finished_at().opt();
    let has_stopped = pod
        .status()
        .container_statuses()
        .iter()
        .all(|status| finish(status).is_some());
    let unready = pod
        .status()
        .conditions()
        .iter()
        .find(|it| it.r#type() == "Ready" && it.status() == "False");
    let grace = pod.metadata().deletion_grace_period_seconds().get();
    (statuses(pod)
        .filter_map(finish)
        .max()
        .filter(|_| has_stopped))
    .or_else(|| unready?.last_transition_time().opt())
    .or_else(|| {
        Some(
            pod.metadata()
                .deletion_timestamp()
                .opt()?
                .plus_seconds(grace.saturating_neg()),
        )
    })
    .or_else(|| pod.metadata().creation_timestamp().opt())
}

/// The first rule that applies decides.
fn failure(spec: JobSpec<'_>, pod: &Value) -> End {
    let mut rules = spec.pod_failure_policy().rules().iter().enumerate();
    let Some((index, rule, cause)) =
        rules.find_map(|(index, rule)| Some((index, rule, cause(rule, pod)?)))
    else {
        return End::Failed;
    };
    match rule.action().get() {
        "Ignore" => End::Ignored,
        "FailIndex" => End::FailsIndex,
        "FailJob" => End::FailsJob(format!("{cause} matching FailJob rule at index {index}")),
        _ => End::Failed,
    }
}

/// What about a pod makes a rule apply, if anything does.
fn cause(rule: PodFailurePolicyRule<'_>, pod: &Value) -> Option<String> {
    let name = format_args!("{}/{}", pod.namespace(), pod.name());
    let codes = rule.on_exit_codes();
    for status in statuses(Pod::of(pod)).filter(|_| codes.is_set()) {
        let container = status.name().get();
        let code = status.state().terminated().exit_code().get();
        let is_listed = codes.values().iter().any(|listed| listed.get() == code);
        if code != 0
            && codes
                .container_name()
                .opt()
                .is_none_or(|only| only == container)
            && is_listed == (codes.operator() == "In")
        {
            return Some(format!(
                "Container {container} for pod {name} failed with exit code {code}"
            ));
        }
    }
    let found = Pod::of(pod).status().conditions().iter().find(|known| {
        rule.on_pod_conditions()
            .iter()
            .any(|it| it.r#type().same(known.r#type()) && it.status().same(known.status()))
    });
    found.map(|condition| format!("Pod {name} has condition {}", condition.r#type().get()))
}

#[cfg(test)]
mod tests {
    use skeg_object::value;

    use super::*;

    #[test]
    fn the_first_rule_of_a_failure_policy_that_applies_decides() {
        let spec = value!({"podFailurePolicy": {"rules": [
            {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
            {"action": "FailJob", "onExitCodes": {"containerName": "main", "operator": "In", "values": [3]}},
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
                "containerStatuses": [{"name": container, "state": {"terminated": {"exitCode": code}}}],
            }});
            assert_eq!(failure(JobSpec::of(&spec), &pod), expected, "{pod}");
        }
    }
}
