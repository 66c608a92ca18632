//! PodDisruptionBudgets that block an eviction, and so a drain.
//!
//! Whether a pod can be evicted is decided by the same code as for the `eviction` subresource.

use std::collections::BTreeMap;

use itertools::Itertools;
use skeg_client::resources::PODS;
use skeg_object::Value;
use skeg_schema::api::policy::v1::PodDisruptionBudget;
use skeg_subresources::pods::{budget_covers, check_eviction};

use crate::objects::{condition, node_name};
use crate::report::{Code, Finding, ObjectRef, counted, listed};
use crate::world::World;

/// The pods that a budget's selector matches.
pub(super) fn covered_pods<'a>(world: &'a World, budget: &'a Value) -> Vec<&'a Value> {
    let selector = PodDisruptionBudget::of(budget).spec().selector();
    let mut pods = world.labelled(PODS, budget.namespace(), selector.match_labels());
    pods.retain(|pod| budget_covers(budget, pod));
    pods
}

fn budgets_of<'a>(world: &'a World, pod: &'a Value) -> impl Iterator<Item = &'a Value> {
    world
        .candidate_budgets(pod)
        .filter(|budget| budget_covers(budget, pod))
}

/// Reports the budgets that would refuse the eviction of one of these pods just now.
pub(super) fn blocking_now(world: &World, pods: &[&Value]) -> Vec<Finding> {
    let mut refused = BTreeMap::<Vec<ObjectRef>, Vec<&Value>>::new();
    for &pod in pods {
        if check_eviction(pod, world.candidate_budgets(pod)).is_err() {
            let budgets = budgets_of(world, pod).map(ObjectRef::of).collect();
            refused.entry(budgets).or_default().push(pod);
        }
    }
    let findings = refused.iter().filter_map(|(budgets, pods)| {
        let (first, others) = budgets.split_first()?;
        let names = listed(pods.iter().map(|pod| pod.name()));
        let nodes = listed(pods.iter().map(|pod| node_name(pod)).sorted().dedup());
        let finding = why_blocking(world, world.find(first)?, others);
        Some(finding.with_evidence([format!("It holds {names} on {nodes}.")]))
    });
    findings.collect()
}

/// Reports a budget that would refuse this pod's eviction however healthy the pods were.
pub(super) fn blocking_for_good(world: &World, pod: &Value) -> Option<Finding> {
    let mut budgets = budgets_of(world, pod);
    let first = budgets.next()?;
    let others = budgets.map(ObjectRef::of).collect_vec();
    if others.is_empty() {
        never_allows_eviction(world, first)
    } else {
        Some(overlap(first, &others))
    }
}

/// `others` are the further budgets that cover the same pods.
fn why_blocking(world: &World, budget: &Value, others: &[ObjectRef]) -> Finding {
    if !others.is_empty() {
        return overlap(budget, others);
    }
    if let Some(finding) = never_allows_eviction(world, budget) {
        return finding;
    }
    let status = PodDisruptionBudget::of(budget).status();
    let needed = status.desired_healthy().get();
    let healthy = status.current_healthy().get();
    let expected = status.expected_pods().get();
    if healthy < expected {
        let cause = format!(
            "It allows no eviction now: it needs {needed} healthy pods, \
             and has {healthy} of {expected}."
        );
        let fix = "Fix the pods that are not ready. With unhealthyPodEvictionPolicy: AlwaysAllow, \
                   those at least can be evicted.";
        return Finding::new(Code::BudgetBlocksDrain, budget, cause).with_fix(fix);
    }
    let message = condition(budget, "DisruptionAllowed").map(|allowed| allowed.message().get());
    Finding::new(
        Code::BudgetBlocksDrain,
        budget,
        "It allows no eviction now.",
    )
    .with_evidence(message)
    .with_fix("Let it select only pods of workloads that scale, or give minAvailable as a number.")
}

fn overlap(budget: &Value, others: &[ObjectRef]) -> Finding {
    let cause = format!(
        "It covers the same pods as {}, and a pod under two budgets is never evicted.",
        listed(others)
    );
    Finding::new(Code::BudgetBlocksDrain, budget, cause)
        .with_fix("Delete one of them, or narrow its selector.")
}

/// Reports a budget that would allow no eviction even if all its pods were healthy.
pub(super) fn never_allows_eviction(world: &World, budget: &Value) -> Option<Finding> {
    let status = PodDisruptionBudget::of(budget).status();
    let needed = status.desired_healthy().get();
    let expected = status.expected_pods().get();
    if !(1..=needed).contains(&expected) {
        return None;
    }
    let pods = counted(expected as usize, "pod");
    let cause = format!(
        "It never allows an eviction, so a drain waits for ever: it needs {needed} of its {pods}."
    );
    let fix = format!(
        "Run more replicas than it needs, or lower minAvailable or raise maxUnavailable: {}",
        world.commands.on(budget, "edit")
    );
    Some(Finding::new(Code::BudgetBlocksDrain, budget, cause).with_fix(fix))
}
