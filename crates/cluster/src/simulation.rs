//! Simulated nodes in a cluster that runs elsewhere.

use std::path::Path;
use std::time::Duration;

use skeg_egress::{Kubeconfig, Remote};
use skeg_sim::Simulator;
use tokio::task::JoinSet;

use crate::StartError;

/// Returns once the nodes exist. They are simulated until the tasks are dropped.
pub async fn simulate(
    kubeconfig: &Path,
    nodes: u16,
    grace_period: Duration,
) -> Result<JoinSet<()>, StartError> {
    let connection = Remote::connect(Kubeconfig::load(kubeconfig)?).await?;
    let simulator = Simulator::new(&connection, grace_period);
    let mut tasks = JoinSet::new();
    simulator
        .add_nodes(nodes)
        .await
        .map_err(StartError::Nodes)?;
    simulator.start(&mut tasks);
    Ok(tasks)
}
