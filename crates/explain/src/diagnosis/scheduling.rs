//! Why a pod has no node.
//!
//! The answer comes from running the scheduler's own filters, not from the pod's `FailedScheduling`
//! Event, which only counts nodes. `remedies` then finds a change that would help.

use std::collections::BTreeMap;

use itertools::Itertools;
use skeg_client::resources::RESOURCE_CLAIMS;
use skeg_client::resources::{NODES, PERSISTENT_VOLUME_CLAIMS};
use skeg_kinds::devices::is_reserved_for;
use skeg_kinds::storage::matching::claim_names;
use skeg_object::Value;
use skeg_scheduler::{Attempt, Candidate, Reason, Snapshot, decide};
use skeg_schema::api::core::v1::Pod;
use skeg_schema::api::resource::v1::ResourceClaim;

use super::claims;
use super::remedies::{self, UnfitNodes};
use crate::objects::condition;
use crate::report::{Code, Finding, listed};
use crate::world::World;

/// Says why a pod is not scheduled, and what is wrong with its PVCs.
pub(super) fn explain(world: &World, pod: &Value) -> Vec<Finding> {
    if let Some(finding) = not_for_default_scheduler(world, pod) {
        return vec![finding];
    }
    if let Some(finding) = awaits_devices(world, pod) {
        return vec![finding];
    }
    if !world.knows(NODES) {
        return Vec::new();
    }
    let mut findings = claim_names(pod)
        .filter_map(|name| world.get(PERSISTENT_VOLUME_CLAIMS, pod.namespace(), &name))
        .filter_map(|claim| claims::obstacle(world, claim))
        .collect_vec();
    let waiting = |cause: &str| world.finding(Code::PodWaiting, pod, cause);
    let own = world.reschedule(pod, None, |unplaced, snapshot| {
        let mut random = fastrand::Rng::with_seed(0);
        match decide(
            &Candidate::new(unplaced),
            snapshot,
            world.profile,
            &mut random,
        ) {
            Ok(_) if !findings.is_empty() => waiting("It waits for its volumes."),
            Ok(placement) => {
                let node = placement.node;
                waiting(&format!(
                    "It fits on {node}, and the scheduler has yet to place it."
                ))
                .with_fix("If this lasts, check that the scheduler runs and holds its lease.")
            }
            Err(failure) if !failure.victims.is_empty() => {
                let victims = listed(failure.victims.iter().map(|(key, _)| key));
                let node = failure.nominated.unwrap_or_default();
                waiting(&format!(
                    "It gets room on {node} once {victims} are preempted."
                ))
            }
            Err(_) => {
                let finding = world.finding(Code::PodUnschedulable, pod, "No node fits it.");
                with_unfit_nodes(world, finding, unplaced, snapshot)
            }
        }
    });
    findings.insert(0, own);
    findings
}

/// A finding for a pod whose devices are allocated, and have binding conditions.
fn awaits_devices(world: &World, pod: &Value) -> Option<Finding> {
    let claims = world.within(RESOURCE_CLAIMS, pod.namespace());
    let conditions = claims
        .filter(|claim| is_reserved_for(claim, pod))
        .map(|claim| ResourceClaim::of(claim).status())
        .flat_map(|status| status.allocation().devices().results())
        .flat_map(|result| result.binding_conditions().strs())
        .unique()
        .collect_vec();
    if conditions.is_empty() {
        return None;
    }
    let cause = format!(
        "It waits for the binding conditions of its devices: {}.",
        listed(conditions)
    );
    let fix = "The devices' driver has to report those in the ResourceClaim's status.";
    Some(world.finding(Code::PodWaiting, pod, cause).with_fix(fix))
}

/// A finding for a pod that has scheduling gates, or names another scheduler.
fn not_for_default_scheduler(world: &World, pod: &Value) -> Option<Finding> {
    let spec = Pod::of(pod).spec();
    if !spec.scheduling_gates().is_empty() {
        let gates = listed(spec.scheduling_gates().iter().map(|gate| gate.name().get()));
        let cause = format!("It is held back by the scheduling gates {gates}.");
        let fix = "The controller that set a gate has to remove it from spec.schedulingGates.";
        return Some(world.finding(Code::PodWaiting, pod, cause).with_fix(fix));
    }
    let scheduler = spec.scheduler_name().get();
    if scheduler == "default-scheduler" {
        return None;
    }
    let cause = format!("It is left to the scheduler {scheduler}, which has not placed it.");
    let message = condition(pod, "PodScheduled").map(|scheduled| scheduled.message().get());
    let finding = world
        .finding(Code::PodWaiting, pod, cause)
        .with_evidence(message)
        .with_fix("Check that this scheduler runs, or remove spec.schedulerName.");
    Some(finding)
}

/// Adds to a finding why each node does not fit the pod, and the smallest change that would help.
pub(super) fn with_unfit_nodes(
    world: &World,
    finding: Finding,
    pod: &Value,
    snapshot: &Snapshot,
) -> Finding {
    if snapshot.node_count() == 0 {
        return finding
            .with_evidence(["The cluster has no node."])
            .with_fix("Add a node.");
    }
    let candidate = Candidate::new(pod);
    let attempt = match Attempt::new(&candidate, snapshot) {
        Ok(attempt) => attempt,
        Err(reason) => return finding.with_evidence([format!("On every node: {reason}")]),
    };
    // Nodes are grouped and ordered by upstream's text for their reasons.
    let mut groups = BTreeMap::<String, UnfitNodes<'_>>::new();
    for host in snapshot.hosts() {
        if let Err(reasons) = attempt.filter(host) {
            let group = groups.entry(reasons.iter().join(", "));
            group
                .or_insert(UnfitNodes {
                    reasons,
                    hosts: Vec::new(),
                })
                .hosts
                .push(host);
        }
    }
    let lines = groups.values().map(|group| {
        let names = listed(group.hosts.iter().map(|host| host.name()).sorted());
        format!("{names}: {}", describe(&group.reasons))
    });
    let finding = finding.with_evidence(lines);
    match remedies::smallest(world, pod, snapshot, groups.values()) {
        Some(fix) => finding.with_fix(fix),
        None => finding
            .with_fix("No change to the pod alone makes it fit: add a node, or make room on one."),
    }
}

/// Joins the scheduler's reasons without their leading `node(s)`, as in `were unschedulable`, so
/// that they can follow the names of nodes.
pub(super) fn describe(reasons: &[Reason]) -> String {
    let texts = reasons.iter().map(|reason| match reason.predicate() {
        Some(predicate) => predicate.to_owned(),
        None => reason.to_string(),
    });
    texts.collect_vec().join(", ")
}
