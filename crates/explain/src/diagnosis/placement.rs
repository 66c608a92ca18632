//! A pod that runs on a node where its author would not expect it. Only `skeg why` asks this.

use itertools::Itertools;
use skeg_client::resources::NODES;
use skeg_kinds::placement::Term;
use skeg_object::Value;
use skeg_scheduler::{Attempt, Candidate, Reason, Snapshot};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Node, Pod};

use super::{cordon, scheduling};
use crate::objects::{is_ignored_by_drain, metadata};
use crate::report::{Code, Finding, listed};
use crate::world::World;

/// Reports a pod whose node is cordoned, breaks its scheduling rules, or meets none of its
/// preferences.
pub(crate) fn unexpected_node(world: &World, pod: &Value) -> Option<Finding> {
    let node = world.node_of(pod)?;
    if is_ignored_by_drain(pod) {
        return None;
    }
    if let Some(finding) = cordon::on_cordoned_node(world, pod) {
        return Some(finding);
    }
    world.reschedule(pod, None, |unplaced, snapshot| {
        let candidate = Candidate::new(unplaced);
        let attempt = Attempt::new(&candidate, snapshot).ok()?;
        match attempt.filter(snapshot.host(node.name())?) {
            Err(reasons) if reasons.iter().any(is_placement_rule) && !has_condition_taint(node) => {
                Some(broken_rule(world, pod, node, &reasons))
            }
            _ => unmet_preference(world, pod, node, &attempt, snapshot),
        }
    })
}

/// Whether a reason comes from a rule about where pods belong, and not from the state that the node
/// has fallen into since, such as being full.
fn is_placement_rule(reason: &Reason) -> bool {
    matches!(
        reason,
        Reason::NodeAffinity
            | Reason::PodAffinity
            | Reason::PodAntiAffinity
            | Reason::ExistingPodAntiAffinity
            | Reason::UntoleratedTaint
    )
}

/// Whether Kubernetes itself has tainted the node, such as for not being ready.
fn has_condition_taint(node: &Value) -> bool {
    let mut taints = Node::of(node).spec().taints().iter();
    taints.any(|taint| taint.key().get().starts_with("node.kubernetes.io/"))
}

fn broken_rule(world: &World, pod: &Value, node: &Value, reasons: &[Reason]) -> Finding {
    let cause = format!(
        "It runs on {}, where the scheduler would not put it now.",
        node.name()
    );
    let finding = world.finding(Code::PodMisplaced, pod, cause);
    let delete = world.commands.on(pod, "delete");
    finding
        .with_evidence([format!("That node {}", scheduling::describe(reasons))])
        .with_evidence(["Either it was given a nodeName, or things changed after it was placed."])
        .with_fix(format_args!(
            "Nothing moves a running pod. To have it scheduled again: {delete}"
        ))
}

/// Reports a pod whose node matches none of its preferred node affinities, though other nodes do.
fn unmet_preference(
    world: &World,
    pod: &Value,
    node: &Value,
    attempt: &Attempt<'_>,
    snapshot: &Snapshot,
) -> Option<Finding> {
    let affinity = Pod::of(pod).spec().affinity().node_affinity();
    let terms = affinity
        .preferred_during_scheduling_ignored_during_execution()
        .iter()
        .map(|term| Term::new(term.preference()))
        .collect_vec();
    let is_preferred = |node: &Value| {
        let labels = metadata(node).labels().value().unwrap_or(&Value::Null);
        terms.iter().any(|term| term.matches(node.name(), labels))
    };
    let preferred = world
        .all(NODES)
        .filter(|other| is_preferred(other))
        .collect_vec();
    if preferred.is_empty() || is_preferred(node) {
        return None;
    }

    let verdicts = preferred.iter().filter_map(|other| {
        let verdict = match attempt.filter(snapshot.host(other.name())?) {
            Ok(()) => {
                "fits now; it did not then, or other scores outweighed the preference".to_owned()
            }
            Err(reasons) => scheduling::describe(&reasons),
        };
        Some((verdict, other.name()))
    });
    let groups = verdicts.into_group_map().into_iter().sorted();
    let lines = groups.map(|(verdict, names)| format!("{}: {verdict}", listed(names)));
    let cause = format!(
        "It runs on {}, which meets none of its preferred node affinities.",
        node.name()
    );
    let fix = "A preference is only a score. \
               Make the affinity required, or make room on a preferred node.";
    let finding = world.finding(Code::PodMisplaced, pod, cause);
    Some(finding.with_evidence(lines).with_fix(fix))
}
