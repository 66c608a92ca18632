//! Every outbound connection: HTTPS to a URL or to a Service, over connections that are kept for reuse.

mod destination;
mod error;
mod pool;
mod remote;
#[cfg(test)]
mod tests;
mod trust;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http::header::{ACCEPT, CONTENT_TYPE, HOST, USER_AGENT};
use http_body_util::Full;
use skeg_registry::{Collection, Store, collection_of};

pub use self::destination::Destination;
pub use self::error::EgressError;
use self::pool::Pool;
pub use self::remote::{KubeconfigError, Remote};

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
    services: Collection,
    pool: Arc<Pool>,
}

impl Egress {
    pub fn new(store: &Store) -> Self {
        Self { services: collection_of(store, "", "services"), pool: Arc::default() }
    }

    /// Posts JSON, and gives the body of a successful answer. The request may arrive twice. Redirects are not followed.
    pub async fn post(&self, destination: &Destination, body: Bytes, limits: Limits) -> Result<Bytes, EgressError> {
        let (route, path) = destination.resolve(&self.services)?;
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
