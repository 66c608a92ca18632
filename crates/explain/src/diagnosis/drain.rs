//! What would keep `kubectl drain` from emptying a node.
//!
//! That is a PodDisruptionBudget (`budgets`), a pod that comes back (`cordon`), a pod for which
//! kubectl wants a flag, or a replacement that fits nowhere.

use itertools::Itertools;
use skeg_client::Key;
use skeg_client::resources::{POD_DISRUPTION_BUDGETS, PODS};
use skeg_object::Value;
use skeg_scheduler::{Candidate, decide};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Pod, PodMut};

use super::{budgets, cordon, deletion, readiness, scheduling};
use crate::objects::{controller_of, is_active, is_ignored_by_drain, is_terminating, node_name};
use crate::report::{Code, Finding, listed};
use crate::world::World;

/// Says whether a node is not ready, and what a drain of it would run into.
pub(crate) fn explain(world: &World, node: &Value) -> Vec<Finding> {
    let mut pods = world
        .all(PODS)
        .filter(|pod| node_name(pod) == node.name() && !is_ignored_by_drain(pod))
        .collect_vec();
    let mut findings = Vec::new();
    if let Some(finding) = readiness::unready_node(world, node) {
        // This explains the pods that are still terminating too.
        findings.push(finding);
    } else {
        for pod in pods.iter().filter(|pod| is_terminating(pod)) {
            findings.extend(deletion::explain(world, pod));
        }
    }
    pods.retain(|pod| is_active(pod));
    findings.extend(obstacles(world, &pods));
    findings.extend(needed_flags(world, node, &pods));
    findings.extend(unschedulable_replacements(world, node, pods));
    findings
}

fn would_be_evicted(pod: &Value) -> bool {
    is_active(pod) && !is_ignored_by_drain(pod)
}

/// Reports the budgets that refuse to let these pods go, and the tolerations that bring them back.
pub(crate) fn obstacles(world: &World, pods: &[&Value]) -> Vec<Finding> {
    let mut pods = pods.to_vec();
    pods.retain(|pod| would_be_evicted(pod));
    let mut findings = budgets::blocking_now(world, &pods);
    findings.extend(pods.iter().filter_map(|pod| {
        cordon::on_cordoned_node(world, pod).or_else(|| cordon::returns_after_drain(world, pod))
    }));
    findings
}

/// Reports the obstacles of a workload, a pod or a budget that will not pass with time. They hold
/// for pods without a node too.
pub(crate) fn lasting_obstacles(world: &World, object: &Value) -> Vec<Finding> {
    let is_budget = object.kind() == POD_DISRUPTION_BUDGETS.kind;
    let mut pods = if is_budget {
        budgets::covered_pods(world, object)
    } else {
        world.pods_of(object)
    };
    pods.retain(|pod| would_be_evicted(pod));
    let mut findings = pods
        .iter()
        .filter_map(|pod| budgets::blocking_for_good(world, pod))
        .collect_vec();
    if !is_budget {
        findings.extend(
            pods.iter()
                .filter_map(|pod| cordon::returns_after_drain(world, pod)),
        );
    }
    findings
}

/// Reports the pods that `kubectl drain` evicts only with `--force` or `--delete-emptydir-data`.
fn needed_flags(world: &World, node: &Value, pods: &[&Value]) -> Option<Finding> {
    let pods_where = |test: fn(&Value) -> bool| {
        listed(pods.iter().filter(|pod| test(pod)).map(|pod| Key::of(pod)))
    };
    let mut flags = Vec::new();
    let mut reasons = Vec::new();
    let unmanaged = pods_where(|pod| controller_of(pod).is_none());
    if !unmanaged.is_empty() {
        flags.push("--force");
        reasons.push(format!("{unmanaged}, as nothing would replace them"));
    }
    let with_local_data = pods_where(has_empty_dir);
    if !with_local_data.is_empty() {
        flags.push("--delete-emptydir-data");
        reasons.push(format!(
            "{with_local_data}, as their emptyDir volumes would be lost"
        ));
    }
    if flags.is_empty() {
        return None;
    }
    let cause = format!("kubectl drain refuses {}.", reasons.join("; and "));
    let fix = format!(
        "If that is acceptable: {} --ignore-daemonsets {}",
        world.commands.on(node, "drain"),
        flags.join(" ")
    );
    Some(Finding::new(Code::DrainNeedsFlag, node, cause).with_fix(fix))
}

fn has_empty_dir(pod: &Value) -> bool {
    let mut volumes = Pod::of(pod).spec().volumes().iter();
    volumes.any(|volume| volume.empty_dir().is_set())
}

/// Reports the pods whose replacements would fit on no other node. Each replacement takes its room
/// before the next is tried.
pub(crate) fn unschedulable_replacements(
    world: &World,
    node: &Value,
    mut pods: Vec<&Value>,
) -> Vec<Finding> {
    pods.retain(|pod| controller_of(pod).is_some());
    world.reschedule_all(&pods, Some(node), |replacements, snapshot| {
        let mut findings = Vec::new();
        let mut random = fastrand::Rng::with_seed(0);
        for mut pod in replacements {
            match decide(&Candidate::new(&pod), snapshot, world.profile, &mut random) {
                Ok(placement) => {
                    PodMut::of(&mut pod).spec().node_name().set(placement.node);
                    snapshot.insert(&pod);
                }
                // Preemption would make room for it.
                Err(failure) if !failure.victims.is_empty() => {}
                Err(_) => {
                    let cause = "Its replacement would stay pending, as no other node fits.";
                    let finding = world.finding(Code::NowhereToGo, &pod, cause);
                    findings.push(scheduling::with_unfit_nodes(world, finding, &pod, snapshot));
                }
            }
        }
        findings
    })
}
