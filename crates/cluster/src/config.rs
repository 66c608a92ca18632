//! What can be chosen about a cluster.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use skeg_resources::services::Ranges;

#[derive(Clone, Debug)]
pub struct Config {
    /// Holds the store, the keys and the kubeconfig.
    pub data_dir: PathBuf,
    /// Whether objects are written to the folder, or kept in memory alone.
    pub durable: bool,
    /// Port 0 takes any free one.
    pub address: SocketAddr,
    /// Where pods find the API server, if not at `address`.
    pub advertise_address: Option<IpAddr>,
    pub service_ranges: Ranges,
    pub token_file: Option<PathBuf>,
    pub admission: skeg_admission::Selection,
    /// Without a profile there is no scheduler.
    pub scheduler: Option<skeg_scheduler::Profile>,
    /// Whether a webhook that only simulated pods could serve fails, rather than being skipped.
    pub strict_webhooks: bool,
    pub controllers: skeg_controllers::Selection,
    /// What nodes' ranges for their pods are taken from.
    pub pod_ranges: Vec<crate::Cidr>,
    /// How many simulated nodes to create. With `None`, no node is simulated, whatever its annotations say.
    pub simulated_nodes: Option<u16>,
    /// How long a node may be silent before its state is unknown.
    pub node_grace_period: std::time::Duration,
}
