//! The API server's HTTP side: TLS, identity, routing and content negotiation. It holds no rule
//! about a kind.

mod aggregation;
mod connection;
mod discovery;
mod exchange;
mod flow;
mod freshness;
mod handler;
mod health;
mod identity;
mod input;
mod metrics;
mod negotiation;
mod openapi;
mod output;
mod proxy;
mod query;
mod resources;
mod response;
mod route;
mod snapshot;
mod streams;
mod websocket;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use skeg_aggregation::Aggregator;
use skeg_authn::Authenticator;
use skeg_pki::{Renewing, Tls};
use skeg_registry::Registry;
use tokio::net::TcpListener;
use tokio::sync::watch;

pub use self::connection::Connections;
pub use self::flow::Limits;
pub use self::streams::Streams;

/// What `/version` reports.
pub const VERSION: &str = concat!("v1.34.3+skeg.", env!("CARGO_PKG_VERSION"));

type Result<T, E = skeg_object::Status> = std::result::Result<T, E>;

/// What a server is made of.
pub struct Config {
    pub registry: Arc<Registry>,
    pub aggregator: Arc<Aggregator>,
    pub authenticator: Arc<Authenticator>,
    pub tls: Tls,
    /// Those of a cluster that has keys of its own, for the metrics.
    pub own_certificates: Option<Arc<Renewing>>,
    pub connections: Connections,
    pub limits: Limits,
    /// The `host:port` that discovery tells clients to use.
    pub address: String,
    pub documents: Vec<Document>,
    pub streams: Streams,
    /// How long it goes on serving once `/readyz` fails, so that a load balancer can notice.
    pub shutdown_delay: Duration,
}

/// Fixed content at a path of its own, such as the keys of the token issuer.
pub struct Document {
    pub path: &'static str,
    pub media_type: &'static str,
    pub body: bytes::Bytes,
}

struct Server {
    config: Config,
    openapi: openapi::Documents,
    flow: flow::Flow,
    meters: Arc<metrics::RequestMeters>,
    health: health::Meters,
    is_leaving: AtomicBool,
    stopping: watch::Receiver<bool>,
}

/// Serves until `stop` completes, then ends the watches and lets the other requests finish.
pub async fn serve(config: Config, listener: TcpListener, stop: impl Future<Output = ()>) {
    let (announce, stopping) = watch::channel(false);
    let flow = flow::Flow::new(config.limits, &config.registry);
    let meters = Arc::new(metrics::RequestMeters::new(
        &config.registry.metrics().families,
    ));
    let server = Arc::new(Server {
        config,
        flow,
        meters,
        openapi: openapi::Documents::default(),
        health: health::Meters::new(),
        is_leaving: false.into(),
        stopping,
    });
    let stop = async {
        stop.await;
        server.is_leaving.store(true, Ordering::Relaxed);
        tokio::time::sleep(server.config.shutdown_delay).await;
        announce.send_replace(true);
    };
    connection::accept(server.clone(), listener, stop).await;
}

impl Server {
    fn registry(&self) -> &Registry {
        &self.config.registry
    }

    /// Completes once the server has been told to stop.
    fn stopped(&self) -> impl Future<Output = ()> + use<> {
        let mut stopping = self.stopping.clone();
        async move { drop(stopping.wait_for(|&stopping| stopping).await) }
    }
}
