//! Every outbound connection: HTTPS to a URL or to a Service, over connections that are kept for reuse.

mod destination;
mod error;
mod pool;
mod remote;
mod simulated;
#[cfg(test)]
mod tests;
mod trust;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http::header::{ACCEPT, CONTENT_TYPE, HOST, USER_AGENT};
use http_body_util::Full;
use skeg_registry::Store;

pub use self::destination::Destination;
pub use self::error::EgressError;
use self::pool::Pool;
pub use self::remote::{KubeconfigError, Remote};
use self::simulated::Simulated;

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
}

impl Egress {
    pub fn new(store: &Store) -> Self {
        let simulated = Arc::new(Simulated::new(store));
        Self { pool: Arc::new(Pool::avoiding(simulated.clone())), simulated }
    }

    /// Whether it is a Service that only simulated pods could serve, in a cluster that has no real node.
    pub fn is_simulated(&self, destination: &Destination) -> bool {
        let service = || destination.service(&self.simulated.services);
        self.simulated.is_whole_cluster() && service().is_some_and(|service| self.simulated.backs(&service))
    }

    /// Posts JSON, and gives the body of a successful answer. The request may arrive twice. Redirects are not followed.
    pub async fn post(&self, destination: &Destination, body: Bytes, limits: Limits) -> Result<Bytes, EgressError> {
        let (route, path) = destination.resolve(&self.simulated.services)?;
        // Webhook servers read this to bound their own work.
        let request = Request::post(format!("{path}?timeout={}s", limits.time.as_secs()))
            .header(HOST, route.authority())
            .header(USER_AGENT, "kube-apiserver-admission")
            .header(CONTENT_TYPE, JSON)
            .header(ACCEPT, JSON)
            .body(Full::new(body))
            .map_err(|error| EgressError::Destination(error.to_string()))?;
        let (status, answer) = self.pool.exchange(&route, request, limits).await?;
        if status.is_success() { Ok(answer) } else { Err(EgressError::refused(status, &answer)) }
    }
}
