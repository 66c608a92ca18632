//! The HTTP client for every outbound connection, except those to etcd.
//!
//! - [`Egress`] calls servers that API objects name: admission and conversion webhooks, extension
//!   API servers, kubelets and pods. It never dials a simulated address.
//! - [`Endpoint`], [`HttpsClient`] and [`review`] call servers that the configuration names:
//!   authentication and authorization webhooks, and OIDC issuers.
//! - [`Remote`] is a client of another cluster, configured by a [`Kubeconfig`].
//! - [`Relay`] connects for the confined command of a rehearsal.
//!
//! All of them describe a connection as a [`Route`], and pool their connections by route.

#![warn(missing_docs)]

mod call;
mod configured;
mod connection;
mod destination;
mod endpoints;
mod error;
mod local_services;
mod pool;
mod proxy;
mod relay;
mod remote;
pub mod review;
mod route;
mod seal;
mod simulated;
mod stream;
#[cfg(test)]
mod tests;
mod trust;
mod tunnel;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, HOST, USER_AGENT};
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use skeg_registry::Store;

pub use self::configured::{Endpoint, HttpsClient};
pub use self::connection::{Body, body_of};
pub use self::destination::Destination;
pub use self::endpoints::NoEndpoints;
pub use self::error::{DestinationError, EgressError};
pub use self::local_services::{LocalService, LocalServiceError, LocalServices};
use self::pool::Pool;
pub use self::proxy::Proxy;
pub use self::relay::{HostPort, Relay};
pub use self::remote::{
    Kubeconfig, KubeconfigError, Remote, WebhookUsers, add_served, known_clusters,
};
pub use self::route::{Route, Security, is_routable};
pub use self::seal::{Seal, SkippedCall};
use self::simulated::Simulated;
pub use self::trust::{check_identity, check_roots, client_config};

const JSON: &str = "application/json";

/// The limits of one request and its response.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The time limit, from the DNS lookup to the last byte of the response.
    pub time: Duration,
    /// The largest response body, in bytes.
    pub max_response_bytes: usize,
}

impl Limits {
    /// Adds the `timeout` parameter to a webhook's URL. Its server reads that to bound its own work.
    pub fn with_timeout(self, url: &str) -> String {
        format!("{url}?timeout={}s", self.time.as_secs())
    }
}

/// A cluster's client for the servers that its objects name. Clones share their connections.
#[derive(Clone)]
pub struct Egress {
    simulated: Arc<Simulated>,
    pool: Arc<Pool>,
    dials_endpoints: bool,
    webhook_users: Option<Arc<WebhookUsers>>,
}

impl Egress {
    /// Creates a client that finds Services, EndpointSlices and simulated nodes in `store`.
    pub fn new(store: &Store) -> Self {
        Self::under(store, None, LocalServices::default())
    }

    /// Like [`Self::new`], but with a [`Seal`] the client connects to nothing but
    /// `local_services`.
    pub fn under(store: &Store, seal: Option<Seal>, local_services: LocalServices) -> Self {
        let simulated = Arc::new(Simulated {
            seal,
            local_services,
            ..Simulated::new(store)
        });
        Self {
            pool: Arc::new(Pool::avoiding(simulated.clone())),
            simulated,
            dials_endpoints: false,
            webhook_users: None,
        }
    }

    /// Sets whether a Service is dialled at one of its endpoints in place of its cluster IP. That
    /// is for a host on which cluster IPs are not routed.
    pub fn dialling_endpoints(self, dials_endpoints: bool) -> Self {
        Self {
            dials_endpoints,
            ..self
        }
    }

    /// Sets the credentials that [`Self::post`] shows to webhooks.
    pub fn with_webhook_users(self, webhook_users: Option<Arc<WebhookUsers>>) -> Self {
        Self {
            webhook_users,
            ..self
        }
    }

    /// Returns the seal, if the cluster is a sealed copy and so does not call this destination.
    pub fn seal_against(&self, destination: &Destination) -> Option<&Seal> {
        let seal = self.simulated.seal.as_ref();
        seal.filter(|_| !self.is_local(destination))
    }

    fn is_local(&self, destination: &Destination) -> bool {
        let local = destination.resolve_locally(&self.simulated.local_services);
        local.is_some()
    }

    /// Checks that a destination's Service exists and has a ready endpoint for the port. A URL, an
    /// ExternalName Service and a local Service always pass.
    pub fn check_endpoints(&self, destination: &Destination) -> Result<(), NoEndpoints> {
        if !self.is_local(destination) {
            destination.endpoint(&self.simulated)?;
        }
        Ok(())
    }

    fn resolve(&self, destination: &Destination) -> Result<(Route, String), EgressError> {
        if let Some(local) = destination.resolve_locally(&self.simulated.local_services) {
            return Ok(local);
        }
        let (mut route, path) = destination.resolve(&self.simulated.services)?;
        if self.dials_endpoints {
            let endpoint = destination
                .endpoint(&self.simulated)
                .map_err(DestinationError::from)?;
            if let Some((host, port)) = endpoint {
                route.host = host;
                route.port = port;
            }
        }
        Ok((route, path))
    }

    /// Whether no real server can be behind a destination.
    ///
    /// That holds for a Service that only simulated pods could serve, in a cluster without real
    /// nodes. In a sealed cluster it holds for every destination. It never holds for a local
    /// Service.
    pub fn is_simulated(&self, destination: &Destination) -> bool {
        if self.is_local(destination) {
            return false;
        }
        if self.simulated.seal.is_some() {
            return true;
        }
        if !self.simulated.is_whole_cluster() {
            return false;
        }
        let service = destination.service(&self.simulated.services);
        service.is_some_and(|service| self.simulated.is_simulated_service(&service))
    }

    /// Resolves a destination to its current route, which has no client certificate.
    pub fn route(&self, destination: &Destination) -> Result<Route, EgressError> {
        self.resolve(destination).map(|(route, _)| route)
    }

    /// Sends a request whose URI is only a path, and reads the whole response, whatever its status.
    ///
    /// The server may receive the request twice, as it is resent if a pooled connection fails.
    pub async fn fetch(
        &self,
        route: &Route,
        request: Request<Bytes>,
        limits: Limits,
    ) -> Result<Response<Bytes>, EgressError> {
        let request = with_host(route, request)?.map(Full::new);
        self.pool.fetch(route, request, limits).await
    }

    /// Sends a request whose URI is only a path, and returns as soon as the response's headers
    /// arrive.
    ///
    /// After a 101 response, [`hyper::upgrade::on`] yields the connection. The time limit applies
    /// only to connecting.
    pub async fn stream(
        &self,
        route: &Route,
        request: Request<Body>,
        connect_timeout: Duration,
    ) -> Result<Response<Incoming>, EgressError> {
        self.pool
            .stream(route, with_host(route, request)?, connect_timeout)
            .await
    }

    /// Posts JSON to a webhook, and returns the body of a successful response.
    ///
    /// Redirects and `Retry-After` are followed, and the server may receive the request twice.
    pub async fn post(
        &self,
        destination: &Destination,
        body: Bytes,
        limits: Limits,
    ) -> Result<Bytes, EgressError> {
        let (mut route, path) = self.resolve(destination)?;
        let uri = limits.with_timeout(&clean_path(&path));
        let host = if route.name == route.host {
            route.url_authority()
        } else {
            route.authority()
        };
        let mut request = Request::post(uri)
            .header(HOST, host)
            .header(USER_AGENT, "kube-apiserver-admission")
            .header(CONTENT_TYPE, JSON)
            .header(ACCEPT, JSON)
            .body(Full::new(body))?;
        if let Some(users) = &self.webhook_users {
            // A user is named after the Service's port, even if an endpoint's is dialled.
            let port = destination.service_port().unwrap_or(route.port);
            users
                .add_credentials(port, &mut route, &mut request)
                .await?;
        }
        configured::success(self.pool.call(&route, request, limits).await?)
    }
}

/// Cleans a URL path as client-go does. The webhook paths that envtest installs have a doubled
/// slash, which a Go server would answer with a redirect.
fn clean_path(path: &str) -> String {
    let mut kept = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => _ = kept.pop(),
            _ => kept.push(segment),
        }
    }
    format!("/{}", kept.join("/"))
}

/// Adds the route's `Host` header, unless the request has one.
fn with_host<B>(route: &Route, mut request: Request<B>) -> Result<Request<B>, EgressError> {
    let malformed = |_| DestinationError::NotAHostName(route.name.clone());
    let host = route.authority().try_into().map_err(malformed)?;
    request.headers_mut().entry(HOST).or_insert(host);
    Ok(request)
}
