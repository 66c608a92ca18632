//! A pod that has no node.

use itertools::Itertools;
use skeg_client::resources::{NODES, PERSISTENT_VOLUME_CLAIMS};
use skeg_kinds::conditions;
use skeg_kinds::storage::matching::claim_names;
use skeg_object::Value;
use skeg_scheduler::{Attempt, Candidate, Host, Snapshot, decide};
use skeg_schema::api::core::v1::Pod;

use super::{claims, remedies};
use crate::report::{Code, Finding, listed};
use crate::world::World;

pub(super) fn explain(world: &World, pod: &Value) -> Vec<Finding> {
    let spec = Pod::of(pod).spec();
    let waiting = |cause: String| world.finding(Code::PodWaiting, pod, cause);
    if !spec.scheduling_gates().is_empty() {
        let gates = listed(spec.scheduling_gates().iter().map(|gate| gate.name().get()));
        let finding = waiting(format!("It is held back by the scheduling gates {gates}."));
        return vec![
            finding.fixed_by("Whatever set a gate has to remove it from spec.schedulingGates."),
        ];
    }
    if spec.scheduler_name() != "default-scheduler" {
        let said =
            conditions::find(pod, "PodScheduled").map(|condition| condition["message"].text());
        let finding = waiting(format!(
            "It is left to the scheduler {}, which has not placed it.",
            spec.scheduler_name().get()
        ));
        return vec![
            finding
                .shown_by(said)
                .fixed_by("Check that this scheduler runs, or remove spec.schedulerName."),
        ];
    }
    if !world.knows(NODES) {
        return Vec::new();
    }
    let claims = claim_names(pod)
        .filter_map(|name| world.get(PERSISTENT_VOLUME_CLAIMS, pod.namespace(), &name));
    let claims: Vec<_> = claims
        .filter_map(|claim| claims::obstacle(world, claim))
        .collect();
    let own = world.reschedule(pod, false, |new, snapshot| {
        match decide(
            &Candidate::new(new),
            snapshot,
            world.profile,
            &mut fastrand::Rng::with_seed(0),
        ) {
            Ok(_) if !claims.is_empty() => waiting("It waits for its volumes.".to_owned()),
            Ok(placement) => waiting(format!(
                "It fits on {}, and the scheduler has yet to place it.",
                placement.node
            ))
            .fixed_by("If this lasts, check that the scheduler runs and holds its lease."),
            Err(failure) if !failure.victims.is_empty() => {
                let victims = listed(failure.victims.iter().map(|(key, _)| key));
                waiting(format!(
                    "It gets room on {} once {victims} are preempted.",
                    failure.nominated.unwrap_or_default()
                ))
            }
            Err(_) => no_fit(
                world,
                world.finding(Code::PodUnschedulable, pod, "No node fits it."),
                new,
                snapshot,
            ),
        }
    });
    [own].into_iter().chain(claims).collect()
}

/// Adds each node's reasons, and the smallest change that would let the pod fit.
pub(super) fn no_fit(world: &World, finding: Finding, pod: &Value, snapshot: &Snapshot) -> Finding {
    let candidate = Candidate::new(pod);
    let attempt = match Attempt::new(&candidate, snapshot) {
        _ if snapshot.node_count() == 0 => {
            return finding
                .shown_by(["The cluster has no node."])
                .fixed_by("Add a node.");
        }
        Ok(attempt) => attempt,
        Err(reason) => return finding.shown_by([format!("On every node: {reason}")]),
    };
    let refusals = snapshot
        .hosts()
        .filter_map(|host| Some((attempt.filter(host).err()?.iter().join(", "), host)));
    let groups: Vec<(String, Vec<&Host>)> = refusals
        .into_group_map()
        .into_iter()
        .sorted_by(|a, b| a.0.cmp(&b.0))
        .collect();
    let lines = groups.iter().map(|(reasons, hosts)| {
        format!(
            "{}: {}",
            listed(hosts.iter().map(|host| host.name()).sorted()),
            reasons.replace("node(s) ", "")
        )
    });
    let fix = remedies::smallest(
        world,
        pod,
        snapshot,
        groups.iter().map(|(reasons, hosts)| (&**reasons, &**hosts)),
    );
    finding.shown_by(lines).fixed_by(fix.unwrap_or_else(|| {
        "No change to the pod alone makes it fit: add a node, or make room on one.".to_owned()
    }))
}
