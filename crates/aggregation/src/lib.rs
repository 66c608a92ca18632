//! The APIs that other servers answer for.
//!
//! All that is learnt from such a server is learnt in the background, so one that is down or slow
//! delays no request but its own.

mod api;
mod availability;
mod discovery;
mod front_proxy;
mod openapi;
mod registration;
mod requests;
mod transport;

use std::sync::Arc;

use skeg_client::{Connection, Key, Queue};
use skeg_egress::{Egress, EgressError, Route, Security};
use skeg_object::Status;
use skeg_pki::Reloading;
use skeg_registry::{Mirror, Registry, collection_of};
use tokio::sync::watch;

use self::api::Apis;
pub use self::api::{Api, Findings};
pub use self::front_proxy::identity_headers;
pub use self::openapi::{Document, merge_v2};
pub use self::registration::{built_in_services, priorities};

const GROUP: &str = "apiregistration.k8s.io";
const PLURAL: &str = "apiservices";

type Result<T, E = Status> = std::result::Result<T, E>;

pub struct Config {
    pub egress: Egress,
    /// The certificate and key, in PEM, by which the other servers know that a request's identity
    /// is vouched for.
    pub credential: Option<Reloading<Arc<[u8]>>>,
    /// Whether an answer that sends the client elsewhere is passed on.
    pub passes_redirects: bool,
}

pub struct Aggregator {
    pub config: Config,
    registry: Arc<Registry>,
    apis: Mirror<Apis>,
    checks: Queue,
    discoveries: watch::Sender<()>,
}

impl Aggregator {
    pub fn new(registry: Arc<Registry>, config: Config) -> Self {
        let apis = Mirror::new(
            vec![collection_of(registry.store(), GROUP, PLURAL)],
            Apis::default(),
        );
        Self {
            config,
            registry,
            apis,
            checks: Queue::default(),
            discoveries: watch::Sender::default(),
        }
    }

    /// Keeps the APIServices, and what is known of their servers, up to date. It runs until it is
    /// dropped.
    pub async fn run(self: Arc<Self>, connection: Connection) {
        tokio::join!(
            registration::run(&self.registry),
            availability::run(&self, &connection)
        );
    }

    /// `None` if no other server answers for this version of the group.
    pub fn find(&self, group: &str, version: &str) -> Option<Arc<Api>> {
        self.apis
            .read()
            .0
            .values()
            .find(|api| api.group == group && api.version == version)
            .cloned()
    }

    /// In order of name.
    pub fn all(&self) -> Vec<Arc<Api>> {
        self.apis.read().0.values().cloned().collect()
    }

    /// Tells when the resources of these APIs may have changed.
    pub fn discoveries(&self) -> watch::Receiver<()> {
        self.discoveries.subscribe()
    }

    /// Whether each API that was last known to be up has said which resources it has.
    pub fn is_discovered(&self) -> bool {
        self.all()
            .iter()
            .all(|api| api.trouble.is_some() || api.findings().resources.is_some())
    }

    /// The way to an API's server, unless it is known to be down.
    pub fn route(&self, api: &Api) -> Result<Route> {
        let refusal = |why: &dyn std::fmt::Display| {
            Status::unavailable(format_args!(
                "the APIService {} is not available: {why}",
                api.name
            ))
        };
        match &api.trouble {
            Some(why) => Err(refusal(why)),
            None => self.route_anyway(api).map_err(|error| refusal(&error)),
        }
    }

    /// Has an API checked soon, as a request to it has failed.
    pub fn suspect(&self, api: &Api) {
        self.checks
            .add_after(Key::new("", &api.name), availability::FIRST_RETRY);
    }

    /// Whether only simulated pods could serve it.
    pub fn is_simulated(&self, api: &Api) -> bool {
        self.config.egress.is_simulated(&api.destination)
    }

    fn route_anyway(&self, api: &Api) -> Result<Route, EgressError> {
        let mut route = self.config.egress.route(&api.destination)?;
        route.identity = self
            .config
            .credential
            .as_ref()
            .map(|credential| Arc::clone(&*credential.current()));
        if api.skips_verification {
            route.security = Security::Unverified;
        }
        Ok(route)
    }
}
