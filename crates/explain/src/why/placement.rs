//! A pod on a node where nobody expects it.

use itertools::Itertools;
use skeg_kinds::placement::Term;
use skeg_object::Value;
use skeg_scheduler::{Attempt, Candidate, Snapshot, cordon_toleration};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Node, Pod};

use super::drain::narrower_tolerations;
use crate::report::{Code, Finding, listed};
use crate::world::{World, is_fixture};

/// The scheduler's reasons that rest on what a pod asks for, and not on the state that its node has
/// since fallen into.
const WISHES: [&str; 4] = [
    "node affinity/selector",
    "pod affinity rules",
    "anti-affinity rules",
    "untolerated taint",
];

pub(super) fn surprise(world: &World, pod: &Value) -> Option<Finding> {
    let node = world.node_of(pod).filter(|_| !is_fixture(pod))?;
    if let Some(finding) = on_cordoned_node(world, pod) {
        return Some(finding);
    }
    world.reschedule(pod, false, |new, snapshot| {
        let candidate = Candidate::new(new);
        let attempt = Attempt::new(&candidate, snapshot).ok()?;
        let reasons = attempt
            .filter(snapshot.host(node.name())?)
            .err()
            .unwrap_or_default()
            .iter()
            .join(", ");
        let is_failing = Node::of(node)
            .spec()
            .taints()
            .iter()
            .any(|it| it.key().get().starts_with("node.kubernetes.io/"));
        if is_failing || !WISHES.iter().any(|wish| reasons.contains(wish)) {
            return unmet_preference(world, pod, node, &attempt, snapshot);
        }
        let cause = format!(
            "It runs on {}, where the scheduler would not put it now.",
            node.name()
        );
        let evidence = [
            reasons.replace("node(s)", "That node"),
            "Either it was given a nodeName, or things changed after it was placed.".to_owned(),
        ];
        let finding = world
            .finding(Code::PodMisplaced, pod, cause)
            .shown_by(evidence);
        let fix = format!(
            "Nothing moves a running pod. To have it placed anew: {}",
            finding.subject.kubectl("delete")
        );
        Some(finding.fixed_by(fix))
    })
}

pub(crate) fn on_cordoned_node(world: &World, pod: &Value) -> Option<Finding> {
    let node = world
        .node_of(pod)
        .filter(|node| Node::of(node).spec().unschedulable().get() && !is_fixture(pod))?;
    let toleration = cordon_toleration(Pod::of(pod).spec())?.to_value();
    let cause = format!(
        "It is on the cordoned node {}, and its toleration {toleration} lets it be placed there.",
        node.name()
    );
    let finding = world.finding(Code::PodOnCordonedNode, pod, cause);
    Some(narrower_tolerations(finding.shown_by([
        "kubectl drain reports success even if an evicted pod comes back.",
    ])))
}

fn unmet_preference(
    world: &World,
    pod: &Value,
    node: &Value,
    attempt: &Attempt<'_>,
    snapshot: &Snapshot,
) -> Option<Finding> {
    let preferred = Pod::of(pod)
        .spec()
        .affinity()
        .node_affinity()
        .preferred_during_scheduling_ignored_during_execution();
    let terms: Vec<_> = preferred
        .iter()
        .map(|term| Term::new(term.preference()))
        .collect();
    let is_preferred = |node: &Value| {
        terms
            .iter()
            .any(|term| term.matches(node.name(), &node["metadata"]["labels"]))
    };
    let others: Vec<_> = world
        .all(skeg_client::resources::NODES)
        .filter(|other| is_preferred(other))
        .collect();
    if others.is_empty() || is_preferred(node) {
        return None;
    }
    let verdicts = others.iter().filter_map(|other| {
        let verdict = match attempt.filter(snapshot.host(other.name())?) {
            Ok(()) => {
                "fits now; it did not then, or other scores outweighed the preference".to_owned()
            }
            Err(reasons) => reasons.iter().join(", ").replace("node(s) ", ""),
        };
        Some((verdict, other.name()))
    });
    let lines = verdicts
        .into_group_map()
        .into_iter()
        .sorted()
        .map(|(verdict, names)| format!("{}: {verdict}", listed(names)));
    let cause = format!(
        "It runs on {}, which meets none of its preferred node affinities.",
        node.name()
    );
    let fix = "A preference is only a score. Make the affinity required, or make room on a preferred node.";
    Some(
        world
            .finding(Code::PodMisplaced, pod, cause)
            .shown_by(lines)
            .fixed_by(fix),
    )
}
