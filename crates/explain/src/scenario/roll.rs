//! `rehearse --roll`: each node gets a twin, and is then drained and deleted, as in the upgrade of a
//! node pool. The drain takes every pod, as `kubectl drain --force --delete-emptydir-data` does.

use std::time::Duration;

use anyhow::Result;
use skeg_client::resources::{NODES, PODS};
use skeg_object::{Status, Value, value};
use skeg_registry::WriteOptions;
use skeg_schema::View;
use skeg_schema::api::core::v1::Node;

use super::{HOSTNAME, PATIENCE, TICK, call_on, delete_node, patch_node, wait_for_quiet};
use crate::Replica;
use crate::diagnosis::drain;
use crate::objects::{is_ignored_by_drain, is_terminating};
use crate::report::{Code, Finding, ObjectRef, counted};

/// A drain during which nothing has changed for so long is stuck.
const DRAIN_PATIENCE: Duration = Duration::from_secs(120);
/// One that has not finished by then is too.
const DRAIN_LIMIT: Duration = Duration::from_secs(900);
/// How long the pods get to settle between two nodes. A real node takes longer than that to start.
const SETTLE_LIMIT: Duration = Duration::from_secs(60);

/// Returns why a drain did not finish, if one did not.
pub(super) async fn play(replica: &Replica, nodes: &[&Value]) -> Result<Vec<Finding>> {
    for (done, node) in nodes.iter().enumerate() {
        add_twin(replica, node).await?;
        wait_for_quiet(replica, 2 * TICK, SETTLE_LIMIT).await;
        if !drain_node(replica, node).await? {
            let world = replica.world();
            let cause = format!(
                "Its drain does not finish, so the roll stops with {done} of {} replaced.",
                counted(nodes.len(), "node")
            );
            let mut findings = vec![Finding::new(Code::RollStuck, node, cause)];
            let latest = world.find(&ObjectRef::of(node));
            findings.extend(
                latest
                    .into_iter()
                    .flat_map(|node| drain::explain(&world, node)),
            );
            findings.retain(|finding| finding.code != Code::DrainNeedsFlag);
            return Ok(findings);
        }
        delete_node(replica, node).await?;
    }
    // The pods of DaemonSets outlast their nodes until the pod garbage collector's next rounds.
    wait_for_quiet(replica, 6 * PATIENCE, DRAIN_LIMIT).await;
    Ok(Vec::new())
}

/// Adds a node with the same labels, taints and capacity, but another name.
async fn add_twin(replica: &Replica, node: &Value) -> Result<(), Status> {
    let name = format!("{}-new", node.name());
    let mut metadata = value!({"name": (&name), "labels": (&node["metadata"]["labels"])});
    metadata.entry("labels").set(HOSTNAME, name.as_str());
    metadata
        .entry("annotations")
        .set(skeg_kinds::simulation::MARK, "true");
    // Kubernetes' own taints tell the state of the old machine.
    let taints = Node::of(node).spec().taints().iter();
    let taints = taints.filter(|taint| !taint.key().get().starts_with("node.kubernetes.io/"));
    let status = Node::of(node).status();
    let twin = value!({
        "metadata": metadata,
        "spec": {"taints": (taints.map(|taint| taint.to_value()).collect::<Value>())},
        "status": {"capacity": (status.capacity().to_value()), "allocatable": (status.allocatable().to_value())},
    });
    let call = replica.registry().system("v1", &NODES.plural, "", "")?;
    call.create(twin.into(), &WriteOptions::system()).await?;
    Ok(())
}

/// Returns whether the node could be emptied.
async fn drain_node(replica: &Replica, node: &Value) -> Result<bool, Status> {
    patch_node(replica, node, value!({"spec": {"unschedulable": true}})).await?;
    let informer = replica.connection().informer(PODS);
    informer.catch_up();
    // As kubectl does, this goes by the pods that were there at the start.
    let pods = informer
        .on_node(node.name())
        .into_iter()
        .map(|entry| entry.tree());
    let mut left: Vec<_> = pods.filter(|pod| !is_ignored_by_drain(pod)).collect();
    let start = replica.stopwatch.elapsed();
    let mut last_change = start;
    while !left.is_empty() {
        let now = replica.stopwatch.elapsed();
        if now - last_change > DRAIN_PATIENCE || now - start > DRAIN_LIMIT {
            return Ok(false);
        }
        for pod in left.iter().filter(|pod| !is_terminating(pod)) {
            // A budget may allow it later. If it never does, the diagnosis says why.
            if let Err(error) = evict(replica, pod).await {
                tracing::debug!(pod = pod.name(), %error, "an eviction was refused");
            }
        }
        if replica.skip_time(TICK).await {
            last_change = replica.stopwatch.elapsed();
        }
        let latest = |pod: &Value| {
            informer
                .find(pod.namespace(), pod.name())
                .filter(|it| it.uid == pod.uid())
        };
        left = left
            .iter()
            .filter_map(latest)
            .map(|entry| entry.tree())
            .collect();
    }
    Ok(true)
}

async fn evict(replica: &Replica, pod: &Value) -> Result<(), Status> {
    let eviction = value!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": (pod.namespace()), "name": (pod.name())},
    });
    let call = call_on(replica, "pods/eviction", pod)?;
    call.create(eviction.into(), &WriteOptions::system())
        .await?;
    Ok(())
}
