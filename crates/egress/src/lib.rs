//! Every outbound connection: HTTPS to a URL or to a Service, over connections that are kept for reuse.

mod destination;
mod error;
mod pool;
#[cfg(test)]
mod tests;
mod trust;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, HOST, USER_AGENT};
use http::{Request, Response};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use skeg_registry::{Collection, Store, collection_of};

pub use self::destination::Destination;
pub use self::error::EgressError;
use self::pool::{Connection, Pool, Route};

const JSON: &str = "application/json";
/// How much of a failure's body an error quotes.
const MAX_EXCERPT: usize = 256;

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
        let exchange = async {
            let (route, path) = destination.resolve(&self.services)?;
            // Webhook servers read this to bound their own work.
            let request = Request::post(format!("{path}?timeout={}s", limits.time.as_secs()))
                .header(HOST, route.authority())
                .header(USER_AGENT, "kube-apiserver-admission")
                .header(CONTENT_TYPE, JSON)
                .header(ACCEPT, JSON)
                .body(Full::new(body))
                .map_err(|error| EgressError::Destination(error.to_string()))?;
            let (connection, response) = self.send(&route, request).await?;
            let status = response.status();
            let answer = read(response.into_body(), limits.answer_size).await?;
            self.pool.put(route, connection);
            if status.is_success() {
                return Ok(answer);
            }
            let excerpt = String::from_utf8_lossy(&answer[..answer.len().min(MAX_EXCERPT)]).trim().to_owned();
            Err(EgressError::Refused { status, excerpt })
        };
        tokio::time::timeout(limits.time, exchange).await.map_err(|_| EgressError::Timeout(limits.time))?
    }

    async fn send(
        &self,
        route: &Route,
        request: Request<Full<Bytes>>,
    ) -> Result<(Connection, Response<Incoming>), EgressError> {
        // The other side may close an idle connection at any moment, so a failure on one says little.
        if let Some(mut connection) = self.pool.take(route)
            && let Ok(response) = connection.send(request.clone()).await
        {
            return Ok((connection, response));
        }
        let mut connection = Connection::open(route).await?;
        let response = connection.send(request).await.map_err(|error| EgressError::broken(&error))?;
        Ok((connection, response))
    }
}

async fn read(body: Incoming, limit: usize) -> Result<Bytes, EgressError> {
    match Limited::new(body, limit).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(EgressError::TooLarge(limit)),
        Err(error) => Err(EgressError::broken(&*error)),
    }
}
