//! A rollout or a Job that does not finish.

use itertools::Itertools;
use skeg_client::resources::{DEPLOYMENTS, NODES, PODS};
use skeg_kinds::conditions;
use skeg_object::Value;

use super::troubles;
use crate::report::{Code, Finding, Subject, counted};
use crate::world::{World, has_ended, is_deleted};

/// A workload's pods, as its status counts them.
struct Tally {
    wanted: i64,
    existing: i64,
    updated: i64,
    available: i64,
}

impl Tally {
    fn of(workload: &Value) -> Self {
        let count = |field: &str| workload["status"][field].as_int().unwrap_or(0);
        let spec = &workload["spec"];
        let strategy = &workload["spec"]["updateStrategy"];
        let [wanted, existing, updated, available] = match workload.kind() {
            "DaemonSet" => [
                "desiredNumberScheduled",
                "currentNumberScheduled",
                "updatedNumberScheduled",
                "numberAvailable",
            ]
            .map(count),
            "Job" => [1, count("active"), 1, 0],
            kind => {
                let updated = if matches!(kind, "Deployment" | "StatefulSet") {
                    "updatedReplicas"
                } else {
                    "replicas"
                };
                [
                    spec["replicas"].as_int().unwrap_or(0),
                    count("replicas"),
                    count(updated),
                    count("availableReplicas"),
                ]
            }
        };
        let held_back = if strategy["type"] == "OnDelete" {
            wanted
        } else {
            strategy["rollingUpdate"]["partition"].as_int().unwrap_or(0)
        };
        Self {
            wanted,
            existing,
            updated: updated.saturating_add(held_back).min(wanted),
            available,
        }
    }

    fn is_complete(&self) -> bool {
        self.updated >= self.wanted && self.available >= self.wanted && self.existing <= self.wanted
    }
}

pub(super) fn explain(world: &World, workload: &Value) -> Vec<Finding> {
    let spec = &workload["spec"];
    let subject = Subject::of(workload);
    if spec["suspend"].as_bool() == Some(true) {
        let fix = format!(
            r#"{} -p '{{"spec": {{"suspend": false}}}}'"#,
            subject.kubectl("patch")
        );
        return vec![
            world
                .finding(Code::Paused, workload, "It is suspended.")
                .fixed_by(fix),
        ];
    }
    match workload.kind() {
        "CronJob" => {
            let latest = world
                .children(workload)
                .into_iter()
                .max_by_key(|job| job["metadata"]["creationTimestamp"].text());
            latest.map(|latest| job(world, latest)).unwrap_or_default()
        }
        "Job" => job(world, workload),
        _ if spec["template"].is_null() => Vec::new(),
        _ => rollout(world, workload),
    }
}

fn job(world: &World, job: &Value) -> Vec<Finding> {
    match conditions::find(job, "Failed").filter(|failed| failed["status"] == "True") {
        _ if conditions::holds(job, "Complete") => Vec::new(),
        None => causes(world, job),
        Some(failed) => {
            let cause = format!(
                "It has failed with {}: {}",
                failed["reason"].text(),
                failed["message"].text()
            );
            let own = world
                .finding(Code::JobFailed, job, cause)
                .fixed_by("A Job never starts over: mend the cause, and create it anew.");
            [own]
                .into_iter()
                .chain(
                    world
                        .children(job)
                        .into_iter()
                        .flat_map(|pod| troubles(world, pod)),
                )
                .collect()
        }
    }
}

fn rollout(world: &World, workload: &Value) -> Vec<Finding> {
    let tally = Tally::of(workload);
    let generation = workload["metadata"]["generation"].as_int();
    let stuck = |cause: &str| world.finding(Code::RolloutStuck, workload, cause);
    if workload["status"]["observedGeneration"].as_int() < generation {
        return vec![
            stuck("Its controller has not seen its latest change.")
                .fixed_by("Check that the controller manager runs."),
        ];
    }
    if tally.is_complete() {
        return Vec::new();
    }
    let Tally {
        wanted,
        existing,
        updated,
        available,
    } = tally;
    let wanted = counted(wanted.try_into().unwrap_or(0), "pod");
    let state = format!(
        "{} wants {wanted}, and has {existing}: {updated} up to date, {available} available.",
        Subject::of(workload)
    );
    let mut findings = causes(world, workload);
    if workload["spec"]["paused"].as_bool() == Some(true) {
        let fix = Subject::of(workload).kubectl("rollout resume");
        findings.insert(
            0,
            world
                .finding(Code::Paused, workload, "Its rollout is paused.")
                .fixed_by(fix),
        );
    } else if findings.is_empty() && world.knows(PODS) && world.knows(NODES) {
        let progress =
            conditions::find(workload, "Progressing").map(|condition| condition["message"].text());
        findings.push(
            stuck("Its rollout has not finished, though none of its pods has a fault.")
                .shown_by(progress),
        );
    }
    for first in findings.iter_mut().take(1) {
        first.evidence.push(state.clone());
    }
    findings
}

/// What keeps a workload from making its pods, and what is wrong with those that it has.
fn causes(world: &World, workload: &Value) -> Vec<Finding> {
    let pods = world
        .pods_of(workload)
        .into_iter()
        .filter(|pod| is_deleted(pod) || !has_ended(pod));
    // Siblings have the same reasons, and those take long to work out.
    let (pending, placed): (Vec<_>, Vec<_>) =
        pods.partition(|pod| crate::world::node_name(pod).is_empty());
    let pending = pending.into_iter().unique_by(|pod| {
        pod["spec"]["affinity"].to_string() + &pod["spec"]["containers"][0]["resources"].to_string()
    });
    refusals(world, workload)
        .into_iter()
        .chain(
            pending
                .take(8)
                .chain(placed)
                .flat_map(|pod| troubles(world, pod)),
        )
        .collect()
}

pub(crate) fn refusals(world: &World, workload: &Value) -> Vec<Finding> {
    let makers = if workload.kind() == DEPLOYMENTS.kind {
        world.children(workload)
    } else {
        vec![workload]
    };
    let refusals = makers
        .into_iter()
        .filter(|maker| Tally::of(maker).existing < Tally::of(maker).wanted)
        .filter_map(|maker| {
            let condition =
                conditions::find(maker, "ReplicaFailure").map(|failure| failure["message"].text());
            let message = condition.or_else(|| {
                Some(
                    world
                        .warnings(maker)
                        .find(|(reason, _)| *reason == "FailedCreate")?
                        .1,
                )
            })?;
            let code = Code::of_refusal(message);
            let why = message
                .split_once(" is forbidden: ")
                .map_or(message, |it| it.1);
            Some(
                world
                    .finding(code, maker, format_args!("Its pods are refused: {why}"))
                    .fixed_by(code.usual_fix()),
            )
        });
    refusals.collect()
}

/// The troubles of the workloads that an object of an operator controls.
pub(super) fn of_operator(world: &World, object: &Value) -> Vec<Finding> {
    let own = world.workloads_of(object).into_iter();
    let own = own.chain(
        world
            .children(object)
            .into_iter()
            .filter(|child| child.kind() == PODS.kind),
    );
    own.flat_map(|workload| troubles(world, workload)).collect()
}
