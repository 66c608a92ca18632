//! Every outbound connection: HTTPS to a URL or to a Service, over connections that are kept for
//! reuse.

mod call;
mod connection;
mod destination;
mod endpoints;
mod error;
mod outside;
mod pool;
mod proxy;
mod remote;
pub mod review;
mod route;
mod seal;
mod simulated;
#[cfg(test)]
mod tests;
mod trust;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, HOST, USER_AGENT};
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use skeg_registry::Store;

pub use self::connection::{Body, body_of};
pub use self::destination::Destination;
pub use self::endpoints::Absence;
pub use self::error::EgressError;
pub use self::outside::{Endpoint, Web};
use self::pool::Pool;
pub use self::proxy::Proxy;
pub use self::remote::{Kubeconfig, KubeconfigError, Remote};
pub use self::route::{Route, Security, is_routable};
pub use self::seal::{Seal, Withheld};
use self::simulated::Simulated;
pub use self::trust::{check_identity, check_roots, client_config};

const JSON: &str = "application/json";

/// What one exchange may cost.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For all of it, from the lookup of the host to the last byte of the answer.
    pub time: Duration,
    pub answer_size: usize,
}

/// An HTTPS client. Clones share their connections.
#[derive(Clone)]
pub struct Egress {
    simulated: Arc<Simulated>,
    pool: Arc<Pool>,
    dials_endpoints: bool,
}

impl Egress {
    pub fn new(store: &Store) -> Self {
        Self::under(store, None)
    }

    pub fn under(store: &Store, seal: Option<Seal>) -> Self {
        let simulated = Arc::new(Simulated {
            seal,
            ..Simulated::new(store)
        });
        Self {
            pool: Arc::new(Pool::avoiding(simulated.clone())),
            simulated,
            dials_endpoints: false,
        }
    }

    /// Whether a Service is reached at one of its endpoints, for a machine on which cluster IPs
    /// lead nowhere.
    pub fn dialling_endpoints(self, dials_endpoints: bool) -> Self {
        Self {
            dials_endpoints,
            ..self
        }
    }

    pub fn seal(&self) -> Option<&Seal> {
        self.simulated.seal.as_ref()
    }

    /// Fails if it is a Service that is missing, or has a cluster IP with nothing behind it.
    pub fn check_endpoints(&self, destination: &Destination) -> Result<(), Absence> {
        destination.endpoint(&self.simulated).map(drop)
    }

    fn resolve(&self, destination: &Destination) -> Result<(Route, String), EgressError> {
        let (mut route, path) = destination.resolve(&self.simulated.services)?;
        if self.dials_endpoints {
            let endpoint = destination
                .endpoint(&self.simulated)
                .map_err(|why| EgressError::Destination(why.to_string()))?;
            (route.host, route.port) = endpoint.unwrap_or((route.host, route.port));
        }
        Ok((route, path))
    }

    /// Whether it is a Service that only simulated pods could serve, in a cluster that has no real
    /// node. Under a seal, anything is.
    pub fn is_simulated(&self, destination: &Destination) -> bool {
        let service = || destination.service(&self.simulated.services);
        self.seal().is_some()
            || (self.simulated.is_whole_cluster()
                && service().is_some_and(|service| self.simulated.backs(&service)))
    }

    /// The way to a destination as it is now. It has no client certificate.
    pub fn route(&self, destination: &Destination) -> Result<Route, EgressError> {
        self.resolve(destination).map(|(route, _)| route)
    }

    /// Sends a request whose URI is a path, and reads all of its answer, whatever the status. It
    /// may arrive twice.
    pub async fn fetch(
        &self,
        route: &Route,
        request: Request<Bytes>,
        limits: Limits,
    ) -> Result<Response<Bytes>, EgressError> {
        self.pool
            .fetch(route, with_host(route, request)?.map(Full::new), limits)
            .await
    }

    /// Sends a request whose URI is a path, and gives the answer as soon as it starts. After a 101,
    /// [`hyper::upgrade::on`] has the connection. Only connecting has a time limit, which is
    /// `patience`.
    pub async fn stream(
        &self,
        route: &Route,
        request: Request<Body>,
        patience: Duration,
    ) -> Result<Response<Incoming>, EgressError> {
        self.pool
            .stream(route, with_host(route, request)?, patience)
            .await
    }

    /// Posts JSON, and gives the body of a successful answer. The request may arrive twice.
    pub async fn post(
        &self,
        destination: &Destination,
        body: Bytes,
        limits: Limits,
    ) -> Result<Bytes, EgressError> {
        let (route, path) = self.resolve(destination)?;
        // Webhook servers read this to bound their own work.
        let request = Request::post(format!(
            "{}?timeout={}s",
            tidy(&path),
            limits.time.as_secs()
        ))
        .header(
            HOST,
            if route.name == route.host {
                route.url_authority()
            } else {
                route.authority()
            },
        )
        .header(USER_AGENT, "kube-apiserver-admission")
        .header(CONTENT_TYPE, JSON)
        .header(ACCEPT, JSON)
        .body(Full::new(body))
        .map_err(|error| EgressError::Destination(error.to_string()))?;
        outside::success(self.pool.call(&route, request, limits).await?)
    }
}

/// As upstream's client sends a path. envtest's have a slash too many, for which a Go server would
/// only redirect.
fn tidy(path: &str) -> String {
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

fn with_host<B>(route: &Route, mut request: Request<B>) -> Result<Request<B>, EgressError> {
    let malformed = |_| EgressError::Destination(format!("{:?} is not a host name", route.name));
    request
        .headers_mut()
        .entry(HOST)
        .or_insert(route.authority().try_into().map_err(malformed)?);
    Ok(request)
}
