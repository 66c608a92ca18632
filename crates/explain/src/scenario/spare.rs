//! `rehearse --spare-nodes`: how many nodes can go before a pod stays pending.
//!
//! No node is spare if any one of them holds a pod that fits nowhere else. Otherwise the largest go
//! first, which is the worst case for room. Control plane nodes do not count.

use std::cmp::Reverse;
use std::collections::HashSet;

use anyhow::{Result, ensure};
use itertools::Itertools;
use skeg_client::resources::{NODES, PODS};
use skeg_object::{Status, Str, Value, value};
use skeg_registry::DeleteOptions;
use skeg_schema::api::core::v1::Node;

use super::{PATIENCE, call_on, delete_node, patch_node, wait_for_quiet};
use crate::Replica;
use crate::diagnosis::drain;
use crate::objects::{is_active, is_cordoned, is_ignored_by_drain, node_name};
use crate::report::{Report, counted, fold_sibling_pods, listed};
use crate::world::World;

pub(super) async fn count(replica: &Replica, before: &World) -> Result<Report> {
    let mut nodes = before
        .all(NODES)
        .filter(|node| is_worker(node))
        .collect_vec();
    ensure!(
        !nodes.is_empty(),
        "the cluster has no worker node that is ready and not cordoned"
    );
    let evictable = before
        .all(PODS)
        .filter(|pod| is_active(pod) && !is_ignored_by_drain(pod));
    let pods_by_node = evictable.into_group_map_by(|pod| node_name(pod));
    let pods_on = |node: &Value| pods_by_node.get(node.name()).cloned().unwrap_or_default();

    let mut report = replica.report();
    let homeless = nodes
        .iter()
        .flat_map(|node| drain::unschedulable_replacements(before, node, pods_on(node)));
    report.findings = fold_sibling_pods(homeless.collect());
    if !report.findings.is_empty() {
        report.spare_nodes = Some(0);
        report
            .notes
            .push("No node is spare, as the loss of one can leave a pod pending.".to_owned());
        return Ok(report.sorted());
    }

    nodes.sort_by_key(|node| {
        let allocatable = Node::of(node).status().allocatable();
        Reverse((
            allocatable.get("cpu").get(),
            allocatable.get("memory").get(),
            pods_on(node).len(),
        ))
    });
    let known: HashSet<_> = pending_pods(replica).into_iter().collect();
    let mut spare = 0;
    let mut limit = String::new();
    for node in &nodes {
        remove(replica, node).await?;
        wait_for_quiet(replica, PATIENCE, 30 * PATIENCE).await;
        let pending = pending_pods(replica)
            .into_iter()
            .filter(|pod| !known.contains(pod));
        let pending = listed(pending.sorted());
        if !pending.is_empty() {
            limit = format!(
                " Without {} too, {pending} would stay pending.",
                node.name()
            );
            break;
        }
        spare += 1;
    }
    let mut report = replica.report();
    report.spare_nodes = Some(spare);
    report.notes.push(format!(
        "{spare} of {} can go, the largest first.{limit}",
        counted(nodes.len(), "node")
    ));
    Ok(report)
}

fn is_worker(node: &Value) -> bool {
    skeg_kinds::conditions::holds(node, "Ready")
        && !is_cordoned(node)
        && node
            .label("node-role.kubernetes.io/control-plane")
            .is_none()
}

/// The pods without a node, each as `namespace/name`.
fn pending_pods(replica: &Replica) -> Vec<Str> {
    let pods = replica.connection().informer(PODS).all().into_iter();
    let pending = pods.filter(|pod| {
        pod.node().is_empty() && !pod.is_deleted && !is_ignored_by_drain(&pod.tree())
    });
    pending.map(|pod| pod.key.to_string().into()).collect()
}

/// Takes a node away with its pods, whatever their budgets say.
async fn remove(replica: &Replica, node: &Value) -> Result<(), Status> {
    patch_node(replica, node, value!({"spec": {"unschedulable": true}})).await?;
    delete_node(replica, node).await?;
    let at_once = DeleteOptions {
        grace_period_seconds: Some(0),
        ..DeleteOptions::default()
    };
    for entry in replica.connection().informer(PODS).on_node(node.name()) {
        match call_on(replica, &PODS.plural, &entry.tree())?
            .delete(&at_once)
            .await
        {
            Err(error) if error.code != 404 => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
