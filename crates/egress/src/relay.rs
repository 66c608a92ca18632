//! Connections that Skeg opens for another program: the confined command of a rehearsal. They go
//! through the proxy that Skeg's own environment names, as that program's would have.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response, Uri};
use hyper::body::Incoming;
use skeg_object::Str;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::pool::Pool;
use crate::{Body, EgressError, Proxy, Route, Security, connection, route};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// A host name or an IP address, and a port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostPort {
    host: Str,
    port: u16,
}

impl HostPort {
    pub(crate) fn new(host: &str, port: u16) -> Self {
        let host = host.trim_matches(['[', ']']).trim_end_matches('.');
        let host = host.to_ascii_lowercase().into();
        Self { host, port }
    }

    /// The server of a URL, if it names one.
    pub fn of(url: &Uri, default_port: u16) -> Option<Self> {
        let port = url.port_u16().unwrap_or(default_port);
        Some(Self::new(url.host()?, port))
    }

    /// Whether the two are equal, or are the same port under two names of the loopback device.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let is_same_host = self.host == other.host || (self.is_local() && other.is_local());
        is_same_host && self.port == other.port
    }

    /// Whether the host is a name or an address of the loopback device.
    pub fn is_local(&self) -> bool {
        let is_local = |address: IpAddr| address.is_loopback() || address.is_unspecified();
        self.host == "localhost" || self.host.parse().is_ok_and(is_local)
    }

    fn route(&self, security: Security, is_tls: bool) -> Result<Route, EgressError> {
        let mut route = Route::new(&self.host, self.port, security);
        route.proxy = Proxy::from_environment(&self.host, self.port, is_tls)?;
        Ok(route)
    }
}

impl From<SocketAddr> for HostPort {
    fn from(address: SocketAddr) -> Self {
        Self::new(&address.ip().to_string(), address.port())
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&route::with_port(&self.host, self.port))
    }
}

/// A client that adds no credential and follows no redirect.
#[derive(Default)]
pub struct Relay(Arc<Pool>);

impl Relay {
    /// Opens a TCP connection, over which the caller is expected to speak TLS.
    pub async fn connect(
        &self,
        server: &HostPort,
    ) -> Result<impl AsyncRead + AsyncWrite + Unpin + Send + use<>, EgressError> {
        let route = server.route(Security::Plain, true)?;
        let stream = connection::open_stream(&route, None, None);
        let stream = tokio::time::timeout(CONNECT_TIMEOUT, stream).await;
        stream.map_err(|_| EgressError::Timeout(CONNECT_TIMEOUT))?
    }

    /// Sends a request whose URI is only a path, and returns when the response's headers arrive.
    pub async fn send(
        &self,
        server: &HostPort,
        security: Security,
        request: Request<Body>,
    ) -> Result<Response<Incoming>, EgressError> {
        let is_tls = security != Security::Plain;
        let route = server.route(security, is_tls)?;
        self.0.stream(&route, request, CONNECT_TIMEOUT).await
    }
}
