//! The connection pool, which sends requests and keeps their connections open for reuse.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body as _, Incoming};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::connection::{Body, Connection, body_of};
use crate::simulated::Simulated;
use crate::{EgressError, Limits, Route};

const MAX_IDLE_PER_ROUTE: usize = 64;
const MAX_IDLE_TIME: Duration = Duration::from_secs(90);

/// Idle connections, by route.
#[derive(Default)]
pub(crate) struct Pool {
    /// Each route's connections with the time at which they became idle, oldest first. Every route
    /// in the map has a task that closes its stale connections.
    idle: Mutex<HashMap<Route, Vec<(Connection, Instant)>>>,
    /// The simulated addresses, which this pool must not dial.
    simulated: Option<Arc<Simulated>>,
}

impl Pool {
    pub(crate) fn avoiding(simulated: Arc<Simulated>) -> Self {
        Self {
            simulated: Some(simulated),
            ..Self::default()
        }
    }

    /// Sends a request and reads the whole response, without following redirects or `Retry-After`.
    /// The server may receive the request twice, as it is resent if a pooled connection fails.
    pub(crate) async fn fetch(
        self: &Arc<Self>,
        route: &Route,
        request: Request<Full<Bytes>>,
        limits: Limits,
    ) -> Result<Response<Bytes>, EgressError> {
        let exchange = async {
            let (connection, response) = self.send(route, request).await?;
            let (head, body) = response.into_parts();
            let body = read(body, limits.max_response_bytes).await?;
            self.put(route.clone(), connection);
            Ok(Response::from_parts(head, body))
        };
        timeout(limits.time, exchange)
            .await
            .map_err(|_| EgressError::Timeout(limits.time))?
    }

    /// Sends a request, and returns as soon as the response's headers arrive. The time limit
    /// applies only to connecting.
    ///
    /// If a pooled connection fails, the request is resent only if none of it was sent, or if it
    /// has a safe method and no body.
    pub(crate) async fn stream(
        self: &Arc<Self>,
        route: &Route,
        mut request: Request<Body>,
        connect_timeout: Duration,
    ) -> Result<Response<Incoming>, EgressError> {
        // An upgrade may start a process whatever its method, so it must never be resent. It always
        // gets a new connection.
        let is_upgrade = request.headers().contains_key(http::header::UPGRADE);
        if !is_upgrade && let Some(mut connection) = self.take(route) {
            let (head, body) = request.into_parts();
            let is_repeatable = head.method.is_safe() && body.is_end_stream();
            let spare_head = is_repeatable.then(|| head.clone());
            request = match connection.try_send(Request::from_parts(head, body)).await {
                Ok(response) => return Ok(self.keep_after(route, connection, response)),
                Err((_, Some(unsent))) => unsent,
                Err((error, None)) => {
                    let head = spare_head.ok_or_else(|| EgressError::broken(&error))?;
                    Request::from_parts(head, body_of(Full::default()))
                }
            };
        }
        let open = Connection::open(route, self.simulated.as_deref());
        let opened = timeout(connect_timeout, open).await;
        let mut connection = opened.map_err(|_| EgressError::Timeout(connect_timeout))??;
        let response = connection
            .try_send(request)
            .await
            .map_err(|(error, _)| EgressError::broken(&error))?;
        Ok(self.keep_after(route, connection, response))
    }

    /// Returns the connection to the pool once `response` has been read to its end. After an
    /// upgrade or a dropped body, the connection is not reused.
    fn keep_after<T>(
        self: &Arc<Self>,
        route: &Route,
        mut connection: Connection,
        response: T,
    ) -> T {
        let pool = self.clone();
        let route = route.clone();
        tokio::spawn(async move {
            if connection.ready().await.is_ok() {
                pool.put(route, connection);
            }
        });
        response
    }

    async fn send(
        &self,
        route: &Route,
        request: Request<Full<Bytes>>,
    ) -> Result<(Connection, Response<Incoming>), EgressError> {
        // The server may close an idle connection at any moment, so after a failure on a pooled
        // one, try again on a new one.
        if let Some(mut connection) = self.take(route)
            && let Ok(response) = connection.send(request.clone()).await
        {
            return Ok((connection, response));
        }
        let mut connection = Connection::open(route, self.simulated.as_deref()).await?;
        let response = connection
            .send(request)
            .await
            .map_err(|error| EgressError::broken(&error))?;
        Ok((connection, response))
    }

    /// Takes the most recently used connection that is still open.
    fn take(&self, route: &Route) -> Option<Connection> {
        let mut idle = self.idle.lock();
        let connections = idle.get_mut(route)?;
        while let Some((connection, _)) = connections.pop() {
            if !connection.is_closed() {
                return Some(connection);
            }
        }
        None
    }

    fn put(self: &Arc<Self>, route: Route, connection: Connection) {
        let mut idle = self.idle.lock();
        let connections = idle.entry(route).or_insert_with_key(|route| {
            tokio::spawn(sweep(Arc::downgrade(self), route.clone()));
            Vec::new()
        });
        if connections.len() < MAX_IDLE_PER_ROUTE {
            connections.push((connection, Instant::now()));
        }
    }

    /// Closes a route's connections that have been idle for too long. Returns when the next will
    /// expire, or `None` if none is left.
    fn close_stale(&self, route: &Route) -> Option<Instant> {
        let mut idle = self.idle.lock();
        let connections = idle.get_mut(route)?;
        connections.retain(|(_, since)| since.elapsed() < MAX_IDLE_TIME);
        let next = connections.first().map(|(_, since)| *since + MAX_IDLE_TIME);
        if next.is_none() {
            idle.remove(route);
        }
        next
    }
}

async fn read(body: Incoming, limit: usize) -> Result<Bytes, EgressError> {
    match Limited::new(body, limit).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(EgressError::TooLarge(limit)),
        Err(error) => Err(EgressError::broken(&*error)),
    }
}

/// Closes a route's connections as they expire, until none is left or the pool is dropped.
async fn sweep(pool: Weak<Pool>, route: Route) {
    let mut next = Some(Instant::now() + MAX_IDLE_TIME);
    while let Some(time) = next {
        tokio::time::sleep_until(time).await;
        next = pool.upgrade().and_then(|pool| pool.close_stale(&route));
    }
}
