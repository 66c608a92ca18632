//! A reverse proxy, like upstream's `UpgradeAwareHandler`.
//!
//! It carries requests to extension API servers, to kubelets, and to the targets of the `proxy`
//! subresources. It removes the client's credentials, and supports upgrades to SPDY and WebSocket.

use std::future::pending;
use std::io;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use http::header::{self, CONNECTION, COOKIE, HOST, SEC_WEBSOCKET_PROTOCOL, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body_util::{BodyStream, Empty};
use hyper::body::Incoming;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use skeg_authn::{RequestHeaderConfig, TOKEN_PROTOCOL};
use skeg_egress::{Egress, EgressError, Route, body_of};
use skeg_object::Status;
use tokio::io::AsyncWriteExt;

use crate::exchange::Exchange;
use crate::input::RequestBody;
use crate::request::Request;
use crate::response::{self, Response};
use crate::{Result, Server};

/// The headers that apply to one connection and are not forwarded. Headers that `Connection` names
/// are treated the same.
const HOP_BY_HOP: [HeaderName; 9] = [
    CONNECTION,
    UPGRADE,
    header::PROXY_AUTHENTICATE,
    header::PROXY_AUTHORIZATION,
    header::TE,
    header::TRAILER,
    header::TRANSFER_ENCODING,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
];
/// The name prefixes of the headers that carry a credential or an identity.
const IDENTIFYING: [&str; 3] = ["authorization", "impersonate-", "x-remote-"];
const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
/// How long one direction of a tunnel may take to finish, once the other has ended.
pub(crate) const HALF_CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// The backend to which a request is proxied.
pub(crate) struct Target<'a> {
    /// Opens the connection.
    pub egress: &'a Egress,
    /// The backend's address and TLS settings.
    pub route: &'a Route,
    /// The percent-encoded path, with the query string.
    pub path: &'a str,
    /// Headers to add, which replace the client's headers of the same names.
    pub headers: HeaderMap,
    /// The timeout for connecting. The proxy sets no time limit after that.
    pub connect_timeout: Duration,
}

/// A connection that has been upgraded from HTTP to another protocol.
pub(crate) type Socket = TokioIo<Upgraded>;

impl Server {
    /// Proxies a request without its credentials, and streams the response back. Redirects are
    /// returned, not followed.
    ///
    /// If both sides upgrade the connection, bytes flow until either closes it. Upgraded
    /// connections and watches also end when the server stops.
    pub(crate) async fn forward(
        &self,
        request: &Request<'_>,
        payload: &mut RequestBody,
        target: Target<'_>,
    ) -> Result<Response> {
        let upgrade = upgrade_of(request);
        let is_upgrade = upgrade.is_some();
        let mut headers = headers_to_pass(request, &self.config.authenticator.front_proxy.settings);
        if is_upgrade {
            headers.extend(upgrade_headers(&request.head.headers));
        }
        headers.extend(target.headers);
        let body = match payload.take() {
            Some(body) => body_of(body),
            None => body_of(Empty::new()),
        };
        let mut onward = http::Request::new(body);
        *onward.uri_mut() = target.path.parse().map_err(Status::bad_request)?;
        *onward.method_mut() = request.head.method.clone();
        *onward.headers_mut() = headers;
        let failed = if is_upgrade { failed_dial } else { unreachable };
        let mut backend_response = target
            .egress
            .stream(target.route, onward, target.connect_timeout)
            .await
            .map_err(failed)?;

        let code = backend_response.status();
        if let Some(client) = upgrade
            && code == StatusCode::SWITCHING_PROTOCOLS
        {
            let backend = hyper::upgrade::on(&mut backend_response)
                .await
                .map_err(Status::unavailable)?;
            self.after_upgrade(client, |client| splice(client, TokioIo::new(backend)));
            let mut response = response::empty(StatusCode::SWITCHING_PROTOCOLS);
            *response.headers_mut() = std::mem::take(backend_response.headers_mut());
            return Ok(response);
        }
        if code.is_informational() || (is_upgrade && code.as_u16() < 400) {
            return Err(not_switched(code));
        }
        if request.query.flag("watch") == Some(true) {
            return Ok(relay(backend_response, self.stopped()));
        }
        Ok(relay(backend_response, pending()))
    }

    /// Spawns `session`, which starts once the client has been sent its 101 response. It is
    /// cancelled when the server stops.
    pub(crate) fn after_upgrade<F>(
        &self,
        client: OnUpgrade,
        session: impl FnOnce(Socket) -> F + Send + 'static,
    ) where
        F: Future<Output = io::Result<()>> + Send,
    {
        let stopped = self.stopped();
        let exchange = Exchange::current();
        let session = async {
            let upgraded = client.await.map_err(io::Error::other)?;
            session(TokioIo::new(upgraded)).await
        };
        tokio::spawn(async move {
            tokio::select! {
                outcome = session => {
                    if let Err(error) = outcome {
                        tracing::debug!(%error, "a stream broke off");
                    }
                }
                () = stopped => {}
            }
            // The request is measured and audited as lasting until the session ends.
            drop(exchange);
        });
    }
}

/// Turns a backend's response into one for the client. When `end` completes, the body ends as if
/// the backend had finished it.
pub(crate) fn relay(
    backend_response: http::Response<Incoming>,
    end: impl Future<Output = ()> + Send + 'static,
) -> Response {
    let (mut head, body) = backend_response.into_parts();
    remove_hop_by_hop(&mut head.headers);
    head.version = http::Version::default();
    head.extensions.clear();
    let frames = BodyStream::new(body).map_err(io::Error::other);
    response::relayed(head, frames.take_until(end))
}

/// Returns the error for an upgrade request whose backend could not be reached.
pub(crate) fn failed_dial(error: EgressError) -> Status {
    match error {
        EgressError::NotRoutable => Status::bad_request(error),
        error => Status::unclassified(format_args!("error dialing backend: {error}")),
    }
}

/// Returns the error for a backend whose status code does not fit the upgrade that was asked for.
pub(crate) fn not_switched(code: StatusCode) -> Status {
    Status::unclassified(format_args!(
        "invalid upgrade response: status code {}",
        code.as_u16()
    ))
}

/// Returns the error for an ordinary request whose backend could not be reached.
fn unreachable(error: EgressError) -> Status {
    match error {
        EgressError::NotRoutable => Status::bad_request(error),
        error => Status::unavailable(format_args!("error trying to reach service: {error}")),
    }
}

/// Returns a handle on the client's connection, if the request asks for a protocol upgrade.
pub(crate) fn upgrade_of(request: &Request<'_>) -> Option<OnUpgrade> {
    let is_requested = listed(&request.head.headers, CONNECTION)
        .any(|option| option.eq_ignore_ascii_case("upgrade"));
    if !is_requested {
        return None;
    }
    request.head.extensions.get::<OnUpgrade>().cloned()
}

/// Lists the WebSocket subprotocols that a client offers, except one that carries its bearer token.
pub(crate) fn protocols_of(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    listed(headers, SEC_WEBSOCKET_PROTOCOL).filter(|name| !name.starts_with(TOKEN_PROTOCOL))
}

/// Splits a comma-separated header into its items, across all of its lines.
fn listed(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let lines = headers
        .get_all(name)
        .into_iter()
        .filter_map(|line| line.to_str().ok());
    lines
        .flat_map(|line| line.split(','))
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

/// Returns the hop-by-hop headers that repeat the client's upgrade request to the backend.
fn upgrade_headers(asked: &HeaderMap) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
    let protocols = asked
        .get_all(UPGRADE)
        .into_iter()
        .map(|protocol| (UPGRADE, protocol.clone()));
    protocols.chain([(CONNECTION, HeaderValue::from_static("Upgrade"))])
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let named: Vec<HeaderName> = listed(headers, CONNECTION)
        .filter_map(|name| name.parse().ok())
        .collect();
    for name in named.iter().chain(&HOP_BY_HOP) {
        headers.remove(name);
    }
}

/// Copies the client's headers for the backend, without credentials, identity or hop-by-hop
/// headers.
fn headers_to_pass(request: &Request<'_>, front_proxy: &RequestHeaderConfig) -> HeaderMap {
    let head = request.head;
    let mut headers = HeaderMap::new();
    for (name, value) in &head.headers {
        let is_identifying = IDENTIFYING
            .iter()
            .any(|prefix| name.as_str().starts_with(prefix));
        if !is_identifying && !front_proxy.identifies(name.as_str()) {
            headers.append(name, value.clone());
        }
    }
    remove_hop_by_hop(&mut headers);

    let protocols: Vec<_> = protocols_of(&head.headers).collect();
    replace(
        &mut headers,
        SEC_WEBSOCKET_PROTOCOL,
        protocols.join(", ").into(),
    );

    let client_ip = request.client_ip.to_string();
    let mut clients: Vec<_> = listed(&head.headers, FORWARDED_FOR).collect();
    clients.push(&client_ip);
    replace(&mut headers, FORWARDED_FOR, clients.join(", ").into());

    // HTTP/2 sends each cookie on its own line, and the host in the URI. HTTP/1.1 needs one
    // `Cookie` header and a `Host` header.
    let cookies: Vec<_> = head
        .headers
        .get_all(COOKIE)
        .iter()
        .map(HeaderValue::as_bytes)
        .collect();
    replace(&mut headers, COOKIE, cookies.join(&b"; "[..]));
    let host = head
        .uri
        .authority()
        .map_or(request.header(HOST), |authority| authority.as_str());
    replace(&mut headers, HOST, host.into());
    headers
}

/// Replaces all lines of a header with `value`, or removes them if that is empty or invalid.
fn replace(headers: &mut HeaderMap, name: HeaderName, value: Vec<u8>) {
    match HeaderValue::try_from(value) {
        Ok(value) if !value.is_empty() => headers.insert(name, value),
        _ => headers.remove(name),
    };
}

/// Copies bytes between two connections in both directions, until they close.
async fn splice(client: Socket, backend: Socket) -> io::Result<()> {
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (mut from_backend, mut to_backend) = tokio::io::split(backend);
    // Shut down even after an error, so that what was written is flushed before the close.
    let there = async {
        let copied = tokio::io::copy(&mut from_client, &mut to_backend).await;
        let closed = to_backend.shutdown().await;
        copied.and(closed)
    };
    let back = async {
        let copied = tokio::io::copy(&mut from_backend, &mut to_client).await;
        let closed = to_client.shutdown().await;
        copied.and(closed)
    };
    both_ways(there, back).await
}

/// Runs the two directions of a tunnel. When one ends, the other gets [`HALF_CLOSE_TIMEOUT`] to
/// deliver the data that is still in transit.
async fn both_ways(
    there: impl Future<Output = io::Result<()>>,
    back: impl Future<Output = io::Result<()>>,
) -> io::Result<()> {
    tokio::pin!(there, back);
    tokio::select! {
        first = &mut there => first.and(tokio::time::timeout(HALF_CLOSE_TIMEOUT, back).await?),
        first = &mut back => first.and(tokio::time::timeout(HALF_CLOSE_TIMEOUT, there).await?),
    }
}
