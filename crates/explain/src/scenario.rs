//! The rehearsals that need no command: nodes die (`lose`), are replaced (`roll`), or are taken away
//! for as long as the others have room (`spare`).
//!
//! The copy's own controllers notice, evict and replace. Its clock is moved forward wherever they
//! would only wait, so the times in a report are cluster time.

mod lose;
mod roll;
mod spare;

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use itertools::Itertools;
use skeg_client::resources::NODES;
use skeg_object::selector::LabelSelector;
use skeg_object::{Status, Value};
use skeg_registry::{Call, DeleteOptions, PatchType, WriteOptions};

use crate::Replica;
use crate::forecast::{Baseline, Forecast};
use crate::report::{Finding, Report, fold_sibling_pods};
use crate::world::World;

/// How far the clock is moved at a time while things are happening, which is how exact times are.
const TICK: Duration = Duration::from_secs(1);
/// How far it is moved while nothing is. Simulated nodes have to renew their Leases in between.
const QUIET_TICK: Duration = Duration::from_secs(5);
/// The scheduler's longest backoff, after which a pending pod has had another try.
const PATIENCE: Duration = Duration::from_secs(10);

/// What happens to the nodes. A selector is as for `kubectl get nodes -l`.
pub enum Scenario {
    /// The selected nodes die at the same moment.
    Lose(String),
    /// The selected nodes are drained and replaced, one by one.
    Roll(String),
    /// Nodes are taken away until a pod stays pending.
    SpareNodes,
}

/// Plays a scenario on a copy that was started with [`Motion::Skipping`](crate::Motion::Skipping).
/// `timeout` bounds the final wait for the controllers.
pub async fn play(mut replica: Replica, scenario: &Scenario, timeout: Duration) -> Result<Report> {
    let mut baseline = Baseline::take(&replica).await;
    let mut findings = match scenario {
        Scenario::Lose(selector) => lose::play(&mut replica, &mut baseline, selector).await?,
        Scenario::Roll(selector) => {
            roll::play(&replica, &nodes(&baseline.world, selector)?).await?
        }
        Scenario::SpareNodes => return spare::count(&replica, &baseline.world).await,
    };
    let forecast = Forecast::since(baseline, &mut replica, timeout).await;
    findings.extend(forecast.consequences());
    if findings.iter().any(Finding::is_webhook_outage) {
        findings.extend(forecast.refusing_webhooks());
    }
    let mut report = forecast.report(&replica);
    report.findings = fold_sibling_pods(lose::without_the_given(findings, scenario));
    // The process is about to end, and freeing a large cluster takes a while.
    std::mem::forget(forecast);
    Ok(report.sorted())
}

fn nodes<'a>(world: &'a World, selector: &str) -> Result<Vec<&'a Value>> {
    let parsed: LabelSelector = selector
        .parse()
        .map_err(|error| anyhow!("{selector:?} is not a label selector: {error}"))?;
    let nodes = world
        .all(NODES)
        .filter(|node| parsed.matches(|key| node.label(key)))
        .collect_vec();
    let hint = match world.get(NODES, "", selector) {
        Some(node) if let Some(name) = node.label(HOSTNAME) => {
            format!("; for that one node, write {HOSTNAME}={name}")
        }
        _ => String::new(),
    };
    ensure!(
        !nodes.is_empty(),
        "no node has labels that match {selector:?}{hint}"
    );
    Ok(nodes)
}

const HOSTNAME: &str = "kubernetes.io/hostname";

/// Lets time pass until nothing has changed for `patience`, or for at most `limit`. Returns whether
/// the copy came to rest.
async fn wait_for_quiet(replica: &Replica, patience: Duration, limit: Duration) -> bool {
    let start = replica.stopwatch.elapsed();
    let mut last_change = start;
    let mut tick = TICK;
    while replica.stopwatch.elapsed() - start < limit {
        if replica.skip_time(tick).await {
            last_change = replica.stopwatch.elapsed();
        }
        let quiet = replica.stopwatch.elapsed() - last_change;
        if quiet >= patience {
            return true;
        }
        tick = if quiet < PATIENCE { TICK } else { QUIET_TICK };
    }
    false
}

/// Starts a request about a node or a pod, or about its subresource as in `pods/eviction`.
fn call_on<'a>(
    replica: &'a Replica,
    resource: &'a str,
    object: &'a Value,
) -> Result<Call<'a>, Status> {
    replica
        .registry()
        .system("v1", resource, object.namespace(), object.name())
}

async fn patch_node(replica: &Replica, node: &Value, patch: Value) -> Result<(), Status> {
    let call = call_on(replica, &NODES.plural, node)?;
    call.patch(PatchType::Merge, patch.into(), &WriteOptions::system())
        .await?;
    Ok(())
}

/// The pods that are left on it are removed by the pod garbage collector.
async fn delete_node(replica: &Replica, node: &Value) -> Result<(), Status> {
    call_on(replica, &NODES.plural, node)?
        .delete(&DeleteOptions::default())
        .await?;
    Ok(())
}
