//! The scheduler, controllers and simulated nodes.

use skeg_client::Connection;
use skeg_sim::Simulator;
use tokio::task::JoinSet;

/// What runs beside the API server. The default is nothing.
#[derive(Clone, Debug, Default)]
pub struct Companions {
    /// Without a profile there is no scheduler.
    pub scheduler: Option<skeg_scheduler::Profile>,
    /// They run only in a cluster that has keys of its own.
    pub controllers: skeg_controllers::Selection,
    /// What nodes' ranges for their pods are taken from.
    pub pod_ranges: Vec<crate::Cidr>,
    /// How many simulated nodes to create. With `None`, no node is simulated, whatever its annotations say.
    pub simulated_nodes: Option<u16>,
    /// How long a node may be silent before its state is unknown.
    pub node_grace_period: std::time::Duration,
    /// The longest that a certificate lasts which the controllers sign.
    pub signing_duration: std::time::Duration,
    /// Whether a webhook that only simulated pods could serve fails, rather than being skipped.
    pub strict_webhooks: bool,
}

impl Companions {
    pub(crate) async fn start(
        &self,
        connection: &Connection,
        settings: Option<skeg_controllers::Settings>,
        tasks: &mut JoinSet<()>,
    ) {
        if let Some(count) = self.simulated_nodes {
            let simulator = Simulator::new(connection, self.node_grace_period);
            // A webhook that refuses them must not keep its cluster from starting.
            if let Err(error) = simulator.add_nodes(count).await {
                tracing::warn!(error = ?error.message, "cannot create the simulated nodes");
            }
            simulator.start(tasks);
        }
        if let Some(settings) = settings {
            self.controllers.start(connection, settings, tasks);
        }
        if let Some(profile) = self.scheduler {
            tasks.spawn(skeg_scheduler::run(connection.clone(), profile));
        }
    }
}
