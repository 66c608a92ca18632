//! Connections, and the ones that are kept between requests.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use skeg_object::Str;
use tokio::net::{TcpStream, lookup_host};
use tokio::task::AbortHandle;
use tokio::time::Instant;
use tokio_rustls::TlsConnector;

use crate::simulated::Simulated;
use crate::{EgressError, Limits, trust};

pub(crate) const HTTPS_PORT: u16 = 443;
const MAX_IDLE_PER_ROUTE: usize = 64;
const MAX_IDLE_TIME: Duration = Duration::from_secs(90);

/// Everything that a connection depends on. Only requests with equal routes share one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Route {
    /// What is dialled.
    pub host: Str,
    pub port: u16,
    /// What the certificate must be for.
    pub name: Str,
    pub roots: Arc<[u8]>,
    /// A client certificate and its key, in PEM.
    pub identity: Option<Arc<[u8]>>,
}

impl Route {
    /// With the URL's path.
    pub(crate) fn to_url(url: &str, roots: Arc<[u8]>) -> Result<(Self, String), EgressError> {
        let malformed = || EgressError::Destination(format!("{url:?} is not an https URL"));
        let uri = url.parse::<Uri>().ok().filter(|uri| uri.scheme_str() == Some("https")).ok_or_else(malformed)?;
        let host = Str::from(uri.host().ok_or_else(malformed)?.trim_matches(['[', ']']));
        let port = uri.port_u16().unwrap_or(HTTPS_PORT);
        Ok((Self { name: host.clone(), host, port, roots, identity: None }, uri.path().to_owned()))
    }

    pub(crate) fn authority(&self) -> String {
        with_port(&self.name, self.port)
    }
}

fn with_port(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// It is HTTP/1.1, so that concurrent requests spread over a Service's pods. Dropping it closes it.
pub(crate) struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    driver: AbortHandle,
}

impl Connection {
    pub(crate) async fn open(route: &Route, avoided: Option<&Simulated>) -> Result<Self, EgressError> {
        let check = |host: &str| avoided.map_or(Ok(()), |simulated| simulated.check(host));
        check(&route.host)?;
        let tls = TlsConnector::from(Arc::new(trust::client_config(&route.roots, route.identity.as_deref())?));
        let unreachable = |source| EgressError::Connect { address: with_port(&route.host, route.port), source };
        let addresses: Vec<_> = lookup_host((route.host.as_str(), route.port)).await.map_err(unreachable)?.collect();
        addresses.iter().try_for_each(|address| check(&address.ip().to_string()))?;
        let stream = TcpStream::connect(&*addresses).await.map_err(unreachable)?;
        stream.set_nodelay(true).map_err(unreachable)?;
        let secure = async {
            tls.connect(ServerName::try_from(route.name.to_string()).map_err(io::Error::other)?, stream).await
        };
        let stream = secure.await.map_err(|source| EgressError::Handshake { name: route.authority(), source })?;
        let (sender, driver) =
            http1::handshake(TokioIo::new(stream)).await.map_err(|error| EgressError::broken(&error))?;
        Ok(Self { sender, driver: tokio::spawn(driver).abort_handle() })
    }

    pub(crate) async fn send(&mut self, request: Request<Full<Bytes>>) -> hyper::Result<Response<Incoming>> {
        self.sender.ready().await?;
        self.sender.send_request(request).await
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

#[derive(Default)]
pub(crate) struct Pool {
    /// Each with the time since which it is idle, oldest first. A route has a sweeper for as long as it is here.
    idle: Mutex<HashMap<Route, Vec<(Connection, Instant)>>>,
    avoided: Option<Arc<Simulated>>,
}

impl Pool {
    pub(crate) fn avoiding(simulated: Arc<Simulated>) -> Self {
        Self { avoided: Some(simulated), ..Self::default() }
    }

    /// The request may arrive twice.
    pub(crate) async fn exchange(
        self: &Arc<Self>,
        route: &Route,
        request: Request<Full<Bytes>>,
        limits: Limits,
    ) -> Result<(StatusCode, Bytes), EgressError> {
        let exchange = async {
            let (connection, response) = self.send(route, request).await?;
            let status = response.status();
            let answer = read(response.into_body(), limits.answer_size).await?;
            self.put(route.clone(), connection);
            Ok((status, answer))
        };
        tokio::time::timeout(limits.time, exchange).await.map_err(|_| EgressError::Timeout(limits.time))?
    }

    async fn send(
        &self,
        route: &Route,
        request: Request<Full<Bytes>>,
    ) -> Result<(Connection, Response<Incoming>), EgressError> {
        // The other side may close an idle connection at any moment, so a failure on one says little.
        if let Some(mut connection) = self.take(route)
            && let Ok(response) = connection.send(request.clone()).await
        {
            return Ok((connection, response));
        }
        let mut connection = Connection::open(route, self.avoided.as_deref()).await?;
        let response = connection.send(request).await.map_err(|error| EgressError::broken(&error))?;
        Ok((connection, response))
    }

    fn take(&self, route: &Route) -> Option<Connection> {
        let mut idle = self.idle.lock();
        let connections = idle.get_mut(route)?;
        std::iter::from_fn(|| connections.pop())
            .map(|(connection, _)| connection)
            .find(|found| !found.sender.is_closed())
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

    /// Closes the connections that have idled too long. Gives the time at which the next will have, if any is left.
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

async fn sweep(pool: Weak<Pool>, route: Route) {
    let mut next = Some(Instant::now() + MAX_IDLE_TIME);
    while let Some(time) = next {
        tokio::time::sleep_until(time).await;
        next = pool.upgrade().and_then(|pool| pool.close_stale(&route));
    }
}
