//! `skeg simulate`: runs simulated nodes in a cluster that is reached over the network.

use std::path::Path;
use std::time::Duration;

use skeg_egress::{Kubeconfig, Remote};
use skeg_runtime::Manager;
use skeg_sim::Simulator;
use tokio::task::JoinSet;

use crate::StartError;

/// Creates the nodes, and returns the tasks that simulate them until they are dropped.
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
    simulator.start(&Manager::new(connection), &mut tasks);
    Ok(tasks)
}
