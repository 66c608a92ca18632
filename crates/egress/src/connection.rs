//! Opens one outbound connection: DNS, the address checks, an optional proxy, TLS and HTTP/1.1. The
//! pool is the main caller.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, ToSocketAddrs, lookup_host};
use tokio::task::AbortHandle;
use tokio_rustls::TlsConnector;

use crate::proxy::{Protocol, Proxy};
use crate::route::is_routable;
use crate::simulated::Simulated;
use crate::stream::Stream;
use crate::{EgressError, Route, Security, trust};

/// TCP keepalives detect a host that has vanished, for which a quiet stream would wait forever.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(30));

/// The most headers in a response.
const MAX_HEADERS: usize = 4096;
const MAX_HEADER_BYTES: usize = 1 << 20;

/// The body of an outbound request. It may be a stream that is still arriving from a client.
pub type Body = UnsyncBoxBody<Bytes, Box<dyn Error + Send + Sync>>;

/// Boxes any HTTP body as a [`Body`].
pub fn body_of(
    body: impl hyper::body::Body<Data = Bytes, Error: Error + Send + Sync> + Send + 'static,
) -> Body {
    body.map_err(Into::into).boxed_unsync()
}

/// An open connection. Dropping this closes it, unless it has been upgraded.
///
/// It uses HTTP/1.1 rather than HTTP/2, so that concurrent requests spread over a Service's pods.
pub(crate) struct Connection {
    sender: http1::SendRequest<Body>,
    driver: AbortHandle,
}

impl Connection {
    /// Connects along `route`. With `simulated`, it refuses the addresses of simulated nodes and
    /// pods.
    pub(crate) async fn open(
        route: &Route,
        simulated: Option<&Simulated>,
    ) -> Result<Self, EgressError> {
        let simulated = simulated.filter(|it| !it.local_services.has_route(route));
        if let Some(simulated) = simulated {
            simulated.check(&route.host)?;
        }
        let tls = match &route.security {
            Security::Plain => None,
            Security::Unverified => Some(trust::client_config(None, route.identity.as_deref())?),
            Security::Verified(roots) => Some(trust::client_config(
                Some(roots),
                route.identity.as_deref(),
            )?),
        };
        let tls = tls.map(Arc::new);
        let stream = open_stream(route, tls.clone(), simulated).await?;
        let Some(tls) = tls else {
            return Self::over(stream).await;
        };
        let secured = secure(stream, tls, &route.name).await;
        let secured = secured.map_err(|source| EgressError::Handshake {
            name: route.authority(),
            source,
        })?;
        Self::over(secured).await
    }

    /// Starts HTTP/1.1 on an established stream.
    async fn over(stream: Stream) -> Result<Self, EgressError> {
        // Accept the same malformed responses as Go's client.
        let mut builder = http1::Builder::new();
        builder
            .max_headers(MAX_HEADERS)
            .max_buf_size(MAX_HEADER_BYTES);
        builder
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true);
        let (sender, driver) = builder
            .handshake(TokioIo::new(stream))
            .await
            .map_err(|error| EgressError::broken(&error))?;
        Ok(Self {
            sender,
            driver: tokio::spawn(driver.with_upgrades()).abort_handle(),
        })
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    /// Waits until the previous request is complete and another can be sent.
    pub(crate) async fn ready(&mut self) -> hyper::Result<()> {
        self.sender.ready().await
    }

    pub(crate) async fn send(
        &mut self,
        request: Request<Full<Bytes>>,
    ) -> hyper::Result<Response<Incoming>> {
        self.try_send(request.map(body_of))
            .await
            .map_err(|(error, _)| error)
    }

    /// Sends a request. An error returns the request too if none of it was sent, so that it can be
    /// retried safely.
    pub(crate) async fn try_send(
        &mut self,
        request: Request<Body>,
    ) -> Result<Response<Incoming>, (hyper::Error, Option<Request<Body>>)> {
        if let Err(error) = self.ready().await {
            return Err((error, Some(request)));
        }
        self.sender
            .try_send_request(request)
            .await
            .map_err(|mut failure| {
                let unsent = failure.take_message();
                (failure.into_error(), unsent)
            })
    }
}

/// Connects to the route's host, or opens a tunnel to it. `tls` is only for an HTTPS proxy.
pub(crate) async fn open_stream(
    route: &Route,
    tls: Option<Arc<ClientConfig>>,
    simulated: Option<&Simulated>,
) -> Result<Stream, EgressError> {
    match &route.proxy {
        Some(proxy) => through(proxy, route, tls).await,
        None => direct(route, simulated).await,
    }
}

/// Resolves the route's host, checks its addresses, and connects without a proxy.
async fn direct(route: &Route, simulated: Option<&Simulated>) -> Result<Stream, EgressError> {
    let unreachable = |source| EgressError::Connect {
        address: route.address(),
        source,
    };
    let addresses: Vec<_> = lookup_host((route.host.as_str(), route.port))
        .await
        .map_err(unreachable)?
        .collect();
    if route.only_routable && !addresses.iter().all(|address| is_routable(address.ip())) {
        return Err(EgressError::NotRoutable);
    }
    // A host name may lead to a simulated address.
    if let Some(simulated) = simulated {
        for address in &addresses {
            simulated.check(&address.ip().to_string())?;
        }
    }
    dial(&*addresses).await.map_err(unreachable)
}

async fn dial(addresses: impl ToSocketAddrs) -> io::Result<Stream> {
    let stream = TcpStream::connect(addresses).await?;
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
    Ok(Box::new(stream))
}

/// Performs the TLS handshake with the server called `name`.
async fn secure(stream: Stream, tls: Arc<ClientConfig>, name: &str) -> io::Result<Stream> {
    let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
    Ok(Box::new(
        TlsConnector::from(tls).connect(name, stream).await?,
    ))
}

/// Opens a tunnel through a proxy. As in Go, an HTTPS proxy is verified against the same roots as
/// the server behind it.
async fn through(
    proxy: &Proxy,
    route: &Route,
    tls: Option<Arc<ClientConfig>>,
) -> Result<Stream, EgressError> {
    let unusable = |source| EgressError::Proxy {
        address: format!("{}:{}", proxy.host, proxy.port),
        source,
    };
    let mut stream = dial((proxy.host.as_str(), proxy.port))
        .await
        .map_err(unusable)?;
    if proxy.protocol == Protocol::Https {
        let tls = match tls {
            Some(tls) => tls,
            None => Arc::new(trust::client_config(Some(&[]), None)?),
        };
        stream = secure(stream, tls, &proxy.host).await.map_err(unusable)?;
    }
    proxy.tunnel(&mut stream, route).await.map_err(unusable)?;
    Ok(stream)
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}
