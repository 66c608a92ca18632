//! Why a rollout or a Job does not finish.
//!
//! Either admission refuses the workload's pods, or something is wrong with the pods that it has.

use itertools::Itertools;
use skeg_client::resources::{DEPLOYMENTS, NODES, PODS, STATEFUL_SETS};
use skeg_kinds::conditions;
use skeg_object::Value;
use skeg_schema::View;
use skeg_schema::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use skeg_schema::api::batch::v1::{CronJob, Job};
use skeg_schema::api::core::v1::Pod;

use super::limits::name_limit_ranges;
use super::{extensions, pods, readiness};
use crate::foreign_text;
use crate::objects::{condition, has_ended, is_terminating, metadata, node_name};
use crate::report::{Basis, Code, Finding, ObjectRef, counted};
use crate::world::World;

/// How many unlike pending pods of one workload are explained.
const MAX_PENDING_PODS: usize = 8;

/// A workload's pods, as its status counts them.
struct PodCounts {
    desired: i64,
    existing: i64,
    /// Pods that the update strategy holds back on purpose count as updated.
    updated: i64,
    available: i64,
    observed_generation: Option<i64>,
}

impl PodCounts {
    fn of(workload: &Value) -> Self {
        let mut counts = match workload.kind() {
            "DaemonSet" => Self::of_daemon_set(DaemonSet::of(workload)),
            "StatefulSet" => Self::of_stateful_set(StatefulSet::of(workload)),
            "Deployment" => Self {
                updated: Deployment::of(workload).status().updated_replicas().get(),
                ..Self::of_replicas(ReplicaSet::of(workload))
            },
            // One running pod shows that a Job's pods are admitted.
            "Job" => Self {
                desired: 1,
                existing: Job::of(workload).status().active().get(),
                updated: 1,
                available: 0,
                observed_generation: None,
            },
            _ => Self::of_replicas(ReplicaSet::of(workload)),
        };
        counts.updated = counts.updated.min(counts.desired);
        counts
    }

    /// Reads the fields that a ReplicaSet shares with every other kind that has `spec.replicas`.
    fn of_replicas(set: ReplicaSet<'_>) -> Self {
        let status = set.status();
        Self {
            desired: set.spec().replicas().get(),
            existing: status.replicas().get(),
            updated: status.replicas().get(),
            available: status.available_replicas().get(),
            observed_generation: status.observed_generation().opt(),
        }
    }

    fn of_stateful_set(set: StatefulSet<'_>) -> Self {
        let mut counts = Self::of_replicas(set.cast());
        let strategy = set.spec().update_strategy();
        let held_back = if strategy.r#type() == "OnDelete" {
            counts.desired
        } else {
            strategy.rolling_update().partition().get()
        };
        counts.updated = set
            .status()
            .updated_replicas()
            .get()
            .saturating_add(held_back);
        counts
    }

    fn of_daemon_set(set: DaemonSet<'_>) -> Self {
        let status = set.status();
        let desired = status.desired_number_scheduled().get();
        let is_on_delete = set.spec().update_strategy().r#type() == "OnDelete";
        Self {
            desired,
            existing: status.current_number_scheduled().get(),
            updated: if is_on_delete {
                desired
            } else {
                status.updated_number_scheduled().get()
            },
            available: status.number_available().get(),
            observed_generation: status.observed_generation().opt(),
        }
    }

    fn is_complete(&self) -> bool {
        self.updated >= self.desired
            && self.available >= self.desired
            && self.existing <= self.desired
    }

    fn describe(&self, workload: &Value) -> String {
        let Self {
            existing,
            updated,
            available,
            ..
        } = self;
        let desired = counted(self.desired.try_into().unwrap_or(0), "pod");
        let workload = ObjectRef::of(workload);
        format!(
            "{workload} wants {desired}, and has {existing}: \
             {updated} up to date, {available} available."
        )
    }
}

/// Explains an object of the group `apps` or `batch`, or a ReplicationController. A CronJob is
/// explained by its latest Job.
pub(super) fn explain(world: &World, workload: &Value) -> Vec<Finding> {
    match workload.kind() {
        "CronJob" if CronJob::of(workload).spec().suspend().get() => {
            vec![suspended(world, workload)]
        }
        "Job" if Job::of(workload).spec().suspend().get() => vec![suspended(world, workload)],
        "CronJob" => {
            let jobs = world.children(workload).into_iter();
            let latest = jobs.max_by_key(|job| metadata(job).creation_timestamp().opt());
            latest.map_or_else(Vec::new, |job| explain_job(world, job))
        }
        "Job" => explain_job(world, workload),
        "ControllerRevision" => Vec::new(),
        _ => explain_rollout(world, workload),
    }
}

fn suspended(world: &World, workload: &Value) -> Finding {
    let patch = world.commands.on(workload, "patch");
    let fix = format!(r#"{patch} -p '{{"spec": {{"suspend": false}}}}'"#);
    world
        .finding(Code::Paused, workload, "It is suspended.")
        .with_fix(fix)
}

fn explain_job(world: &World, job: &Value) -> Vec<Finding> {
    if conditions::holds(job, "Complete") {
        return Vec::new();
    }
    let Some(failed) = condition(job, "Failed").filter(|failed| failed.status() == "True") else {
        let mut findings = pod_problems(world, job);
        findings.extend(failed_try(world, job));
        return findings;
    };
    let cause = format!(
        "It has failed with {}: {}",
        failed.reason().get(),
        failed.message().get()
    );
    let fix = "A failed Job never starts again. Fix the cause, then recreate the Job.";
    let mut findings = vec![world.finding(Code::JobFailed, job, cause).with_fix(fix)];
    for pod in world.pods_of(job) {
        findings.extend(pods::explain(world, pod));
    }
    findings
}

/// Reports the latest pod of a Job that waits to try again.
fn failed_try(world: &World, job: &Value) -> Option<Finding> {
    let pods = world.pods_of(job).into_iter();
    let latest = pods.max_by_key(|pod| metadata(pod).creation_timestamp().opt())?;
    if Pod::of(latest).status().phase() != "Failed" || is_terminating(latest) {
        return None;
    }
    let failed = Job::of(job).status().failed().get();
    let limit = Job::of(job).spec().backoff_limit().get();
    let evidence =
        format!("Its Job has had {failed} failures, and gives up after more than {limit}.");
    Some(readiness::explain(world, latest)?.with_evidence([evidence]))
}

fn explain_rollout(world: &World, workload: &Value) -> Vec<Finding> {
    let counts = PodCounts::of(workload);
    if counts.observed_generation < metadata(workload).generation().opt() {
        let cause = "Its controller has not seen its latest change.";
        let finding = world.finding(Code::RolloutStuck, workload, cause);
        return vec![finding.with_fix("Check that the controller manager runs.")];
    }
    if counts.is_complete() {
        return Vec::new();
    }
    let mut findings = pod_problems(world, workload);
    if workload.kind() == DEPLOYMENTS.kind && Deployment::of(workload).spec().paused().get() {
        let finding = world.finding(Code::Paused, workload, "Its rollout is paused.");
        let fix = world.commands.on(workload, "rollout resume");
        findings.insert(0, finding.with_fix(fix));
    } else if let Some(finding) = stranded_pod(world, workload) {
        findings.insert(0, finding);
    } else if findings.is_empty() && world.knows(PODS) && world.knows(NODES) {
        let cause = "Its rollout has not finished, though none of its pods has a fault.";
        let message = condition(workload, "Progressing").map(|progress| progress.message().get());
        findings.push(
            world
                .finding(Code::RolloutStuck, workload, cause)
                .with_evidence(message),
        );
    }
    if let Some(first) = findings.first_mut() {
        first.evidence.push(counts.describe(workload));
    }
    findings
}

/// A StatefulSet that starts its pods in order waits for a broken pod, even after its template has
/// been mended or rolled back.
fn stranded_pod(world: &World, workload: &Value) -> Option<Finding> {
    let set = StatefulSet::of(workload);
    if workload.kind() != STATEFUL_SETS.kind || set.spec().pod_management_policy() == "Parallel" {
        return None;
    }
    let latest = set.status().update_revision().get();
    let mut pods = world.pods_of(workload).into_iter();
    let pod = pods.find(|pod| {
        let is_outdated = pod
            .label("controller-revision-hash")
            .is_some_and(|own| own != latest);
        is_outdated && !is_terminating(pod) && !conditions::holds(pod, "Ready")
    })?;
    let cause = format!(
        "It replaces its outdated pod {} only once that is ready, or somebody deletes it.",
        pod.name()
    );
    let fix = format!(
        "The pod's claims stay if you run {}",
        world.commands.on(pod, "delete")
    );
    Some(
        world
            .finding(Code::RolloutStuck, workload, cause)
            .with_fix(fix),
    )
}

/// Says what keeps a workload from creating its pods, and what is wrong with those that it has.
fn pod_problems(world: &World, workload: &Value) -> Vec<Finding> {
    // A Deployment's pods are created by its ReplicaSets.
    let controllers = if workload.kind() == DEPLOYMENTS.kind {
        world.children(workload)
    } else {
        vec![workload]
    };
    let mut findings = controllers
        .into_iter()
        .filter_map(|controller| refused_pods(world, controller))
        .collect_vec();
    let webhook = findings
        .iter()
        .find_map(|it| foreign_text::uncalled_webhook_in(&it.cause));
    let outages = webhook.map(|name| extensions::failing_closed(world, name));
    findings.extend(outages.unwrap_or_default());

    let (pending, placed): (Vec<_>, Vec<_>) = world
        .pods_of(workload)
        .into_iter()
        .filter(|pod| is_terminating(pod) || !has_ended(pod))
        .partition(|pod| node_name(pod).is_empty());
    // Pods that ask for the same have the same reasons, and those take long to work out.
    let pending = pending.into_iter().unique_by(|pod| scheduling_needs(pod));
    for pod in pending.take(MAX_PENDING_PODS).chain(placed) {
        findings.extend(pods::explain(world, pod));
    }
    findings
}

/// What tells the pending pods of one workload apart: a DaemonSet's differ in their affinity, and
/// those of two revisions often in their resources.
fn scheduling_needs(pod: &Value) -> String {
    let spec = Pod::of(pod).spec();
    let resources = spec.containers().at(0).resources();
    format!("{}{}", spec.affinity().to_value(), resources.to_value())
}

/// Reports a controller that lacks pods because the API server refuses them.
fn refused_pods(world: &World, controller: &Value) -> Option<Finding> {
    let counts = PodCounts::of(controller);
    if counts.existing >= counts.desired {
        return None;
    }
    let reported = match condition(controller, "ReplicaFailure") {
        Some(failure) => failure.message().get(),
        None => {
            world
                .warnings(controller)
                .find(|event| event.reason == "FailedCreate")?
                .message
        }
    };
    let (refusal, why) = match world.pod_refusals.get(controller.uid()) {
        Some(status) if status.refusal.is_some() => (status.refusal, status.explanation()),
        Some(status) => (
            foreign_text::refusal_in(&status.message),
            status.explanation(),
        ),
        // The copy's admission has refused nothing, so the report is all that there is to go by.
        None => (
            foreign_text::refusal_in(reported),
            foreign_text::explanation_in(reported),
        ),
    };
    let code = Code::of_refusal(refusal);
    let finding = world.finding(
        code,
        controller,
        format_args!("Its pods are refused: {why}"),
    );
    let mut finding = finding
        .with_fix(code.usual_fix())
        .with_basis(Basis::of_refusal(refusal));
    name_limit_ranges(world, [&mut finding]);
    Some(finding)
}
