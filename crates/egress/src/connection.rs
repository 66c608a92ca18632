//! One connection.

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
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::task::AbortHandle;
use tokio_rustls::TlsConnector;

use crate::route::is_routable;
use crate::simulated::Simulated;
use crate::{EgressError, Route, Security, trust};

/// Finds a machine that has vanished, for which a quiet stream would otherwise wait for ever.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(30));

/// The body of a request, which may still be arriving from elsewhere.
pub type Body = UnsyncBoxBody<Bytes, Box<dyn Error + Send + Sync>>;

pub fn body_of(body: impl hyper::body::Body<Data = Bytes, Error: Error + Send + Sync> + Send + 'static) -> Body {
    body.map_err(Into::into).boxed_unsync()
}

/// It is HTTP/1.1, so that concurrent requests spread over a Service's pods. Dropping it closes it, unless it has
/// been upgraded.
pub(crate) struct Connection {
    sender: http1::SendRequest<Body>,
    driver: AbortHandle,
}

impl Connection {
    pub(crate) async fn open(route: &Route, avoided: Option<&Simulated>) -> Result<Self, EgressError> {
        let check = |host: &str| avoided.map_or(Ok(()), |simulated| simulated.check(host));
        check(&route.host)?;
        let tls = match &route.security {
            Security::Plain => None,
            Security::Unverified => Some(trust::client_config(None, route.identity.as_deref())?),
            Security::Verified(roots) => Some(trust::client_config(Some(roots), route.identity.as_deref())?),
        };
        let unreachable = |source| EgressError::Connect { address: route.address(), source };
        let addresses: Vec<_> = lookup_host((route.host.as_str(), route.port)).await.map_err(unreachable)?.collect();
        if route.only_routable && !addresses.iter().all(|address| is_routable(address.ip())) {
            return Err(EgressError::NotRoutable);
        }
        addresses.iter().try_for_each(|address| check(&address.ip().to_string()))?;
        let stream = TcpStream::connect(&*addresses).await.map_err(unreachable)?;
        stream.set_nodelay(true).map_err(unreachable)?;
        SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE).map_err(unreachable)?;
        let Some(tls) = tls else { return Self::over(stream).await };
        let secure = async {
            let name = ServerName::try_from(route.name.to_string()).map_err(io::Error::other)?;
            TlsConnector::from(Arc::new(tls)).connect(name, stream).await
        };
        Self::over(secure.await.map_err(|source| EgressError::Handshake { name: route.authority(), source })?).await
    }

    async fn over(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<Self, EgressError> {
        let (sender, driver) =
            http1::handshake(TokioIo::new(stream)).await.map_err(|error| EgressError::broken(&error))?;
        Ok(Self { sender, driver: tokio::spawn(driver.with_upgrades()).abort_handle() })
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    /// Completes when the last exchange is over, and another can follow.
    pub(crate) async fn ready(&mut self) -> hyper::Result<()> {
        self.sender.ready().await
    }

    pub(crate) async fn send(&mut self, request: Request<Full<Bytes>>) -> hyper::Result<Response<Incoming>> {
        self.try_send(request.map(body_of)).await.map_err(|(error, _)| error)
    }

    /// A failure gives the request back if none of it has been sent.
    pub(crate) async fn try_send(
        &mut self,
        request: Request<Body>,
    ) -> Result<Response<Incoming>, (hyper::Error, Option<Request<Body>>)> {
        if let Err(error) = self.ready().await {
            return Err((error, Some(request)));
        }
        self.sender.try_send_request(request).await.map_err(|mut failure| {
            let unsent = failure.take_message();
            (failure.into_error(), unsent)
        })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}
