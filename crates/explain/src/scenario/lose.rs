//! `rehearse --lose`: nodes fall silent, as in a power cut. Their Node objects stay.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use skeg_client::resources::{PODS, STATEFUL_SETS};
use skeg_object::{Value, value};
use skeg_schema::api::core::v1::Pod;

use super::{Scenario, patch_node, wait_for_quiet};
use crate::Replica;
use crate::forecast::Baseline;
use crate::objects::{controller_of, is_active, is_terminating, node_name};
use crate::report::{Code, Finding, counted, in_words};
use crate::world::World;

/// Longer than the node controller takes to notice a silent node.
const DETECTION: Duration = Duration::from_secs(90);
/// Whatever has not happened by then is taken never to happen.
const LIMIT: Duration = Duration::from_secs(2 * 3600);

/// Returns the findings that only this scenario can explain.
pub(super) async fn play(
    replica: &mut Replica,
    baseline: &mut Baseline,
    selector: &str,
) -> Result<Vec<Finding>> {
    let nodes = super::nodes(&baseline.world, selector)?;
    for node in &nodes {
        let silence = value!({"metadata": {"annotations": {"sim.skeg.dev/silent": "true"}}});
        patch_node(replica, node, silence).await?;
    }
    let names: HashSet<_> = nodes.iter().map(|node| node.name().to_owned()).collect();
    baseline.note_failed_nodes(replica, &names);
    let before = &baseline.world;
    let is_on_lost_node = |pod: &&Value| names.contains(node_name(pod));
    let tolerated = before
        .all(PODS)
        .filter(is_on_lost_node)
        .flat_map(toleration_times)
        .filter(|time| *time < LIMIT / 2);
    let patience = DETECTION + tolerated.max().unwrap_or_default();
    if !wait_for_quiet(replica, patience, LIMIT).await {
        let gap = format!(
            "The copy was still changing after {} of cluster time.",
            in_words(LIMIT)
        );
        replica.source.gaps.push(gap);
    }
    replica.source.notes.push(format!(
        "{} fell silent, and no node was deleted or added.",
        counted(names.len(), "node")
    ));

    let after = replica.world();
    let stranded = after.all(PODS).filter(is_on_lost_node);
    Ok(stranded
        .filter_map(|pod| never_replaced(&after, pod))
        .collect())
}

/// For how long a pod bears taints before it is evicted.
fn toleration_times(pod: &Value) -> impl Iterator<Item = Duration> {
    let tolerations = Pod::of(pod).spec().tolerations().iter();
    let seconds = tolerations.filter_map(|toleration| toleration.toleration_seconds().opt());
    seconds.map(|seconds| Duration::from_secs(seconds.try_into().unwrap_or(0)))
}

/// Says why nothing takes the place of a pod on a lost node, if so.
fn never_replaced(world: &World, pod: &Value) -> Option<Finding> {
    let node = world.node_of(pod)?;
    let out_of_service = format!(
        "Once the machine is surely off: {}",
        world.commands.out_of_service(node.name())
    );
    let (cause, fix) = match controller_of(pod).map(|owner| owner.kind().get()) {
        Some("DaemonSet" | "Node") => return None,
        None if is_active(pod) || is_terminating(pod) => (
            "It has no controller, so nothing replaces it.",
            "Run it in a Deployment.".to_owned(),
        ),
        Some(kind) if kind == STATEFUL_SETS.kind && is_terminating(pod) => (
            "Its StatefulSet replaces it only once it is gone, and no kubelet is left to confirm that.",
            out_of_service,
        ),
        _ if !is_active(pod) => return None,
        _ if has_eviction_taint(node) => (
            "It tolerates an unreachable node, so it is not evicted and nothing replaces it.",
            "Give its toleration a short tolerationSeconds.".to_owned(),
        ),
        _ => (
            "It is not evicted, as the node controller holds back when so many nodes are down at once.",
            out_of_service,
        ),
    };
    let evidence = format!("It is on {}.", node.name());
    Some(
        world
            .finding(Code::PodStranded, pod, cause)
            .with_evidence([evidence])
            .with_fix(fix),
    )
}

fn has_eviction_taint(node: &Value) -> bool {
    let mut taints = skeg_schema::api::core::v1::Node::of(node)
        .spec()
        .taints()
        .iter();
    taints.any(|taint| {
        taint.key() == "node.kubernetes.io/unreachable" && taint.effect() == "NoExecute"
    })
}

/// Drops the findings that only repeat what the scenario has done.
pub(super) fn without_the_given(mut findings: Vec<Finding>, scenario: &Scenario) -> Vec<Finding> {
    if matches!(scenario, Scenario::Lose(_)) {
        findings
            .retain(|finding| !matches!(finding.code, Code::NodeNotReady | Code::ObjectDeleted));
    }
    findings
}
