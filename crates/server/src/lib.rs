//! The HTTP side of the API server: TLS, the handler chain, routing and content negotiation.
//!
//! [`serve`] is the entry point. A request passes through these modules:
//!
//! - `connection` accepts it, and `route` works out its verb and resource.
//! - `handler` has it authenticated (`identity`) and admitted by `priority_and_fairness`.
//! - `resources` decodes it (`input`, `query`), and calls the registry.
//! - `output` encodes the result, and `exchange` records the metrics and the audit event.
//!
//! Other modules serve discovery, OpenAPI, health checks and metrics, or proxy to kubelets,
//! extension API servers and peers. This crate holds no rule about any kind.

#![warn(missing_docs)]

mod aggregation;
mod connection;
mod control;
mod discovery;
mod exchange;
mod faults;
mod freshness;
mod handler;
mod health;
mod identity;
mod input;
mod metrics;
mod negotiation;
mod openapi;
mod output;
mod peers;
mod priority_and_fairness;
mod proxy;
mod query;
mod request;
mod resources;
mod response;
mod route;
mod snapshot;
mod streams;
mod websocket;
mod zpages;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use skeg_aggregation::Aggregator;
use skeg_authn::Authenticator;
use skeg_pki::{RotatingPki, Tls};
use skeg_registry::Registry;
use skeg_testkit::{Faults, Observer};
use tokio::net::TcpListener;
use tokio::sync::watch;

pub use self::connection::Connections;
pub use self::control::Control;
pub use self::priority_and_fairness::Limits;
pub use self::streams::Streams;

type Result<T, E = skeg_object::Status> = std::result::Result<T, E>;

/// The components and settings that [`serve`] needs.
pub struct Config {
    /// The request pipeline, which authorizes and performs every request for a local resource.
    pub registry: Arc<Registry>,
    /// The aggregated APIs, whose requests are proxied to extension API servers.
    pub aggregator: Arc<Aggregator>,
    /// The key and the value by which a snapshot records this server's version. On etcd, the
    /// stored record may be another server's.
    pub release_record: (&'static str, Vec<u8>),
    /// Identifies the user of each request.
    pub authenticator: Arc<Authenticator>,
    /// The serving certificates and TLS settings.
    pub tls: Tls,
    /// The cluster's self-managed certificates, if it has any. Their expiry is exported as a
    /// metric.
    pub own_certificates: Option<Arc<RotatingPki>>,
    /// The settings for client connections.
    pub connections: Connections,
    /// The concurrency limits and the request timeout.
    pub limits: Limits,
    /// The `host:port` that discovery tells clients to use.
    pub address: String,
    /// Static documents to serve at paths of their own.
    pub documents: Vec<Document>,
    /// How to reach kubelets, pods and Services for `log`, `exec`, `proxy` and the like.
    pub streams: Streams,
    /// How long the server keeps serving after `/readyz` starts to fail at shutdown, so that a load
    /// balancer can notice.
    pub shutdown_delay: Duration,
    /// The server's flags by name, which `/flagz` shows.
    pub flags: BTreeMap<String, String>,
    /// Is told of every request.
    pub observer: Option<Arc<dyn Observer>>,
    /// Decides which requests go wrong. Only a throwaway cluster has it.
    pub faults: Option<Arc<Faults>>,
    /// Answers the control API. Only a throwaway cluster has it.
    pub control: Option<Arc<dyn Control>>,
}

/// Static content at a non-resource path, such as the public keys of the service account issuer.
pub struct Document {
    /// The URL path, with its leading slash.
    pub path: &'static str,
    /// The `Content-Type` of the response.
    pub media_type: &'static str,
    /// The body of the response.
    pub body: bytes::Bytes,
}

/// The state that all connections share. Other modules add their handlers to it as methods.
struct Server {
    config: Config,
    openapi: openapi::Documents,
    flow: priority_and_fairness::Flow,
    meters: Arc<metrics::RequestMetrics>,
    health: health::Meters,
    rerouted_requests: prometheus::IntCounterVec,
    chunk_sharing: output::ChunkSharing,
    started: skeg_object::Time,
    /// Set when a shutdown begins, to make `/readyz` fail.
    is_shutting_down: AtomicBool,
    /// Becomes true after the shutdown delay, to end watches and close connections.
    stopping: watch::Receiver<bool>,
}

/// Serves until `stop` completes, then ends the watches and lets the other requests finish.
pub async fn serve(config: Config, listener: TcpListener, stop: impl Future<Output = ()>) {
    let (set_stopping, stopping) = watch::channel(false);
    let flow = priority_and_fairness::Flow::new(config.limits, &config.registry);
    let meters = Arc::new(metrics::RequestMetrics::new(
        &config.registry.metrics().families,
    ));
    let server = Arc::new(Server {
        rerouted_requests: peers::rerouted_requests(&config.registry.metrics().families),
        config,
        flow,
        meters,
        openapi: openapi::Documents::default(),
        health: health::Meters::new(),
        chunk_sharing: output::ChunkSharing::default(),
        started: skeg_object::Time::now(),
        is_shutting_down: false.into(),
        stopping,
    });
    let stop = async {
        stop.await;
        server.is_shutting_down.store(true, Ordering::Relaxed);
        tokio::time::sleep(server.config.shutdown_delay).await;
        set_stopping.send_replace(true);
    };
    connection::accept(server.clone(), listener, stop).await;
}

impl Server {
    fn registry(&self) -> &Registry {
        &self.config.registry
    }

    /// Returns a future that completes when the server stops serving, after the shutdown delay.
    fn stopped(&self) -> impl Future<Output = ()> + use<> {
        let mut stopping = self.stopping.clone();
        async move { drop(stopping.wait_for(|&stopping| stopping).await) }
    }
}
