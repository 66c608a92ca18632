//! API aggregation, like upstream's kube-aggregator: APIServices and the extension API servers
//! behind them.
//!
//! The [`Aggregator`] tracks which group versions other servers serve, and `skeg-server` proxies
//! requests to them. Availability, discovery and OpenAPI are all fetched in the background, so a
//! server that is down or slow delays only the requests for its own API. It also knows which
//! resources only the cluster's other API servers serve.

#![warn(missing_docs)]

mod api;
mod availability;
mod discovery;
mod front_proxy;
mod openapi;
mod peers;
mod registration;
mod requests;
mod transport;

use std::sync::Arc;

use skeg_client::{Connection, Key};
use skeg_egress::{Egress, EgressError, Route, Security};
use skeg_object::Status;
use skeg_pki::Reloading;
use skeg_registry::{Mirror, Registry, collection_of};
use skeg_runtime::WorkQueue;
use tokio::sync::watch;

use self::api::Apis;
pub use self::api::{Api, Discovered, Document};
pub use self::front_proxy::identity_headers;
pub use self::openapi::merge_v2;
pub use self::peers::{IDENTITY_LABEL, PeerResource, Peers};
pub use self::registration::{built_in_services, delete_unserved_built_in_services, priorities};

const GROUP: &str = "apiregistration.k8s.io";
const PLURAL: &str = "apiservices";

type Result<T, E = Status> = std::result::Result<T, E>;

/// The settings for reaching extension API servers.
pub struct Config {
    /// Resolves Services and opens the connections.
    pub egress: Egress,
    /// The front proxy client certificate and its key, in PEM. Extension API servers trust the
    /// `X-Remote-*` headers only from a client that presents it.
    pub credential: Option<Reloading<Arc<[u8]>>>,
    /// Whether a redirect from an extension API server is passed to the client, rather than
    /// rejected.
    pub forwards_redirects: bool,
    /// Set if requests for resources that this server lacks go to its peers.
    pub peers: Option<Peers>,
}

/// A cluster's aggregated APIs, and the controllers that keep them up to date.
pub struct Aggregator {
    /// The settings that it was created with.
    pub config: Config,
    registry: Arc<Registry>,
    apis: Mirror<Apis>,
    /// The work queue of the availability controller.
    checks: WorkQueue,
    /// Signals after each check that the discovered resources may have changed.
    discoveries: watch::Sender<()>,
}

impl Aggregator {
    /// Creates an aggregator for the APIServices in `registry`. Checks start with [`Self::run`].
    pub fn new(registry: Arc<Registry>, config: Config) -> Self {
        let apis = Mirror::new(
            vec![collection_of(registry.store(), GROUP, PLURAL)],
            Apis::default(),
        );
        Self {
            config,
            registry,
            apis,
            checks: WorkQueue::default(),
            discoveries: watch::Sender::default(),
        }
    }

    /// Runs the controllers for autoregistration, availability and peers until this future is
    /// dropped.
    pub async fn run(self: Arc<Self>, connection: Connection) {
        tokio::join!(
            registration::run(&self.registry),
            availability::run(&self, &connection),
            peers::run(&self, &connection)
        );
    }

    /// Runs only the controller for availability, as a copy of a cluster does.
    pub async fn check_availability(self: Arc<Self>, connection: Connection) {
        availability::run(&self, &connection).await;
    }

    /// Finds the aggregated API for a group version, if an extension API server serves it.
    pub fn find(&self, group: &str, version: &str) -> Option<Arc<Api>> {
        self.apis
            .read()
            .0
            .values()
            .find(|api| api.group == group && api.version == version)
            .cloned()
    }

    /// Returns all aggregated APIs, in order of name.
    pub fn all(&self) -> Vec<Arc<Api>> {
        self.apis.read().0.values().cloned().collect()
    }

    /// Subscribes to a signal that fires whenever the resources of aggregated APIs may have
    /// changed.
    pub fn discoveries(&self) -> watch::Receiver<()> {
        self.discoveries.subscribe()
    }

    /// Whether discovery has succeeded at least once for every API that is marked as Available, and
    /// for every peer that is running.
    pub fn is_discovered(&self) -> bool {
        self.all()
            .iter()
            .all(|api| api.trouble.is_some() || api.findings().resources.is_some())
            && self.undiscovered_peers().is_empty()
    }

    /// Returns the route to an API's server, or a 503 error if the APIService is not Available.
    pub fn route(&self, api: &Api) -> Result<Route> {
        let refusal = |why: &dyn std::fmt::Display| {
            Status::unavailable(format_args!(
                "the APIService {} is not available: {why}",
                api.name
            ))
        };
        match &api.trouble {
            Some(why) => Err(refusal(why)),
            None => self.route_unchecked(api).map_err(|error| refusal(&error)),
        }
    }

    /// Requeues an API for an early availability check, because a request to it has failed.
    pub fn suspect(&self, api: &Api) {
        self.checks
            .add_after(Key::new("", &api.name), availability::FIRST_RETRY);
    }

    /// Whether an API's server may be called. A sealed copy calls only its local Services.
    pub fn is_called(&self, api: &Api) -> bool {
        self.config.egress.seal_against(&api.destination).is_none()
    }

    /// Whether only simulated pods could serve an API, so that no server will ever respond. In a
    /// sealed copy that holds for every API, except for one that was already down in the source.
    pub fn is_simulated(&self, api: &Api) -> bool {
        if !self.is_called(api) {
            return !api.has_failed_check;
        }
        self.config.egress.is_simulated(&api.destination)
    }

    /// Returns the route to an API's server, whatever its Available condition says.
    fn route_unchecked(&self, api: &Api) -> Result<Route, EgressError> {
        let mut route = self.config.egress.route(&api.destination)?;
        route.identity = self.front_proxy_credential();
        if api.skips_verification {
            route.security = Security::Unverified;
        }
        Ok(route)
    }

    /// Returns the route to the extension API server or the peer that serves a resource.
    fn route_for(&self, group: &str, version: &str, plural: &str) -> Option<Result<Route>> {
        match self.find(group, version) {
            Some(api) => Some(self.route(&api)),
            None => self.route_to_peer(group, version, plural),
        }
    }

    fn front_proxy_credential(&self) -> Option<Arc<[u8]>> {
        let credential = self.config.credential.as_ref()?;
        Some(Arc::clone(&*credential.current()))
    }
}
