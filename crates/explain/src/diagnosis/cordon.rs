//! Pods that tolerate a cordon, and so can come back to a node that is being drained.
//!
//! A toleration without a key, `{operator: Exists}`, also matches the taint
//! `node.kubernetes.io/unschedulable`, which its author seldom means.

use skeg_object::Value;
use skeg_scheduler::{Attempt, Candidate, Profile, Snapshot, cordon_toleration, decide};
use skeg_schema::View;
use skeg_schema::api::core::v1::Pod;

use crate::objects::{controller_of, is_cordoned, is_ignored_by_drain, node_name};
use crate::report::{Code, Finding};
use crate::world::World;

/// Reports a pod that is on a cordoned node, and tolerates the cordon.
pub(super) fn on_cordoned_node(world: &World, pod: &Value) -> Option<Finding> {
    let node = world.node_of(pod)?;
    if !is_cordoned(node) || is_ignored_by_drain(pod) {
        return None;
    }
    let toleration = cordon_toleration(Pod::of(pod).spec())?.to_value();
    let cause = format!(
        "It is on the cordoned node {}, and its toleration {toleration} lets it be placed there.",
        node.name()
    );
    let finding = world
        .finding(Code::PodOnCordonedNode, pod, cause)
        .with_evidence(["kubectl drain reports success even if an evicted pod comes back."]);
    Some(with_narrower_tolerations(world, finding))
}

/// Reports a pod whose replacement could be put on the very node that it is drained from.
pub(crate) fn returns_after_drain(world: &World, pod: &Value) -> Option<Finding> {
    let toleration = cordon_toleration(Pod::of(pod).spec())?;
    if controller_of(pod).is_none() || is_ignored_by_drain(pod) {
        return None;
    }
    // If the pod's node is unknown, assume that the toleration lets it return.
    let can_return = world.node_of(pod).is_none_or(|node| {
        world.reschedule(pod, Some(node), |replacement, snapshot| {
            may_be_placed_on(node.name(), replacement, snapshot, world.profile)
        })
    });
    if !can_return {
        return None;
    }
    let node = match node_name(pod) {
        "" => "its node",
        name => name,
    };
    let toleration = toleration.to_value();
    let cause = format!(
        "It can come back to {node} during a drain, \
         as its toleration {toleration} also tolerates the cordon."
    );
    let finding = world.finding(Code::ReturnsAfterDrain, pod, cause);
    Some(with_narrower_tolerations(world, finding))
}

/// Upstream's scheduler may choose any node that fits. Skeg's takes a cordoned one only as the last
/// resort.
fn may_be_placed_on(node: &str, pod: &Value, snapshot: &Snapshot, profile: Profile) -> bool {
    let candidate = Candidate::new(pod);
    match profile {
        Profile::Upstream => Attempt::new(&candidate, snapshot).is_ok_and(|attempt| {
            snapshot
                .host(node)
                .is_some_and(|host| attempt.filter(host).is_ok())
        }),
        Profile::Skeg => {
            let mut random = fastrand::Rng::with_seed(0);
            let decision = decide(&candidate, snapshot, profile, &mut random);
            decision.is_ok_and(|placement| placement.node == node)
        }
    }
}

fn with_narrower_tolerations(world: &World, finding: Finding) -> Finding {
    let edit = world.commands.on(finding.root().clone(), "edit");
    finding.with_fix(format_args!(
        "Tolerate only the taints that it needs, each by its key: {edit}"
    ))
}
