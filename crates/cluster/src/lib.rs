//! Wires the parts into a running cluster.

mod bootstrap;
mod config;
mod error;
mod network;
mod simulation;
mod wiring;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

pub use skeg_admission::Selection as AdmissionPlugins;
use skeg_auth::{Pki, TokenFile};
use skeg_client::Connection;
pub use skeg_controllers::Selection as Controllers;
pub use skeg_kinds::net::Cidr;
use skeg_registry::Store;
pub use skeg_resources::services::Ranges;
pub use skeg_scheduler::Profile as SchedulerProfile;
use skeg_sim::Simulator;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};

pub use self::config::Config;
pub use self::error::StartError;
use self::network::Network;
pub use self::simulation::simulate;

/// A running cluster.
pub struct Cluster {
    url: String,
    kubeconfig: PathBuf,
    store: Store,
    stop: oneshot::Sender<()>,
    server: JoinHandle<()>,
    background: JoinSet<()>,
}

impl Cluster {
    /// Returns once the cluster is ready and its kubeconfig is written.
    pub async fn start(config: &Config) -> Result<Self, StartError> {
        // Whatever can be refused comes before the first change to the folder.
        let tokens = config.token_file.as_deref().map(TokenFile::load).transpose()?;
        Pki::check(&config.data_dir.join("pki"))?;
        let refused = |source| StartError::Listen { address: config.address, source };
        let listener = TcpListener::bind(config.address).await.map_err(refused)?;
        let address = reachable(listener.local_addr().map_err(refused)?);
        let options = skeg_store::Options::default();
        let store = if config.durable { Store::open(&config.data_dir, options)? } else { Store::in_memory(options) };

        let advertised = SocketAddr::new(config.advertise_address.unwrap_or(address.ip()), address.port());
        let network = Network { ranges: config.service_ranges.cluster_ips.clone(), advertised };
        let names = [address.ip(), advertised.ip()].into_iter().chain(network.service_address());
        let pki = Pki::open(&config.data_dir.join("pki"), &names.map(|ip| ip.to_string()).collect::<Vec<_>>())?;
        let (url, kubeconfig) = (format!("https://{address}"), config.data_dir.join("kubeconfig"));
        pki.write_kubeconfig(&kubeconfig, &url)?;
        let (server, settings) = wiring::parts(config, &store, pki, tokens, address)?;
        bootstrap::seed(&server.registry, &network).await.map_err(StartError::Bootstrap)?;

        let mut background = JoinSet::new();
        background.spawn(skeg_resources::definitions::run(server.registry.clone()));
        background.spawn(skeg_resources::flow_control::run(server.registry.clone()));
        background.spawn(bootstrap::keep(server.registry.clone(), network));
        let connection = Connection::local(server.registry.clone());
        if let Some(count) = config.simulated_nodes {
            let simulator = Simulator::new(&connection, config.node_grace_period);
            // A webhook that refuses them must not keep its cluster from starting.
            if let Err(error) = simulator.add_nodes(count).await {
                tracing::warn!(error = ?error.message, "cannot create the simulated nodes");
            }
            simulator.start(&mut background);
        }
        config.controllers.start(&connection, settings, &mut background);
        if let Some(profile) = config.scheduler {
            background.spawn(skeg_scheduler::run(connection.clone(), profile));
        }
        let (stop, stopped) = oneshot::channel();
        let server = tokio::spawn(skeg_server::serve(server, listener, async { stopped.await.unwrap_or_default() }));
        Ok(Self { url, kubeconfig, store, stop, server, background })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Lets the requests in progress finish, and closes the store.
    pub async fn stop(mut self) {
        drop(self.stop);
        self.server.await.unwrap_or_default();
        self.background.shutdown().await;
        tokio::task::spawn_blocking(move || self.store.close()).await.unwrap_or_default();
    }
}

/// Where a client on this machine finds a listener.
fn reachable(bound: SocketAddr) -> SocketAddr {
    match bound.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, bound.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, bound.port()).into(),
        _ => bound,
    }
}
