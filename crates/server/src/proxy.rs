//! Passing a request on to another server, and its answer back.

use std::future::pending;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use http::header::{self, CONNECTION, COOKIE, HOST, SEC_WEBSOCKET_PROTOCOL, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body_util::{BodyStream, Empty};
use hyper::body::Incoming;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use skeg_authn::{ProxySettings, TOKEN_PROTOCOL};
use skeg_egress::{Egress, EgressError, Route, body_of};
use skeg_object::Status;
use tokio::io::AsyncWriteExt;

use crate::exchange::Exchange;
use crate::handler::Request;
use crate::input::Payload;
use crate::response::{self, Response};
use crate::{Result, Server};

/// They are about one connection. So are those that `Connection` names.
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
/// How the names of headers start that say who is asking.
const IDENTIFYING: [&str; 3] = ["authorization", "impersonate-", "x-remote-"];
const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
/// How long one side of a tunnel has to finish, once the other has.
pub(crate) const LINGER: Duration = Duration::from_secs(5);

/// Where a request is passed on to.
pub(crate) struct Target<'a> {
    pub egress: &'a Egress,
    pub route: &'a Route,
    /// Escaped, with the query.
    pub path: &'a str,
    /// They replace any of the same name.
    pub headers: HeaderMap,
    /// For connecting. Nothing after that has a time limit.
    pub patience: Duration,
}

pub(crate) type Socket = TokioIo<Upgraded>;

impl Server {
    /// Passes on all of a request but its credentials. The answer streams back, redirects included.
    /// If both sides upgrade, bytes flow until either closes. That, and a watch, end when the
    /// server stops.
    pub(crate) async fn forward(
        &self,
        request: &Request<'_>,
        payload: &mut Payload,
        target: Target<'_>,
    ) -> Result<Response> {
        let client = upgrade_of(request);
        let mut headers = headers_to_pass(request, &self.config.authenticator.front_proxy.settings);
        if client.is_some() {
            headers.extend(upgrade_headers(&request.head.headers));
        }
        headers.extend(target.headers);
        let mut onward = http::Request::new(
            payload
                .take()
                .map_or_else(|| body_of(Empty::new()), body_of),
        );
        *onward.uri_mut() = target.path.parse().map_err(Status::bad_request)?;
        *onward.method_mut() = request.head.method.clone();
        *onward.headers_mut() = headers;
        let failed = if client.is_some() {
            failed_dial
        } else {
            unreachable
        };
        let mut answer = target
            .egress
            .stream(target.route, onward, target.patience)
            .await
            .map_err(failed)?;

        match (client, answer.status()) {
            (Some(client), StatusCode::SWITCHING_PROTOCOLS) => {
                let other = hyper::upgrade::on(&mut answer)
                    .await
                    .map_err(Status::unavailable)?;
                self.after_upgrade(client, |client| splice(client, TokioIo::new(other)));
                let mut response = response::empty(StatusCode::SWITCHING_PROTOCOLS);
                *response.headers_mut() = std::mem::take(answer.headers_mut());
                Ok(response)
            }
            (client, code)
                if code.is_informational() || (client.is_some() && code.as_u16() < 400) =>
            {
                Err(not_switched(code))
            }
            _ if request.query.flag("watch") == Some(true) => Ok(relay(answer, self.stopped())),
            _ => Ok(relay(answer, pending())),
        }
    }

    /// Runs `session` once the client has its 101, until it ends or the server stops.
    pub(crate) fn after_upgrade<F>(
        &self,
        client: OnUpgrade,
        session: impl FnOnce(Socket) -> F + Send + 'static,
    ) where
        F: Future<Output = io::Result<()>> + Send,
    {
        let stopped = self.stopped();
        let exchange = Exchange::current();
        let session =
            async { session(TokioIo::new(client.await.map_err(io::Error::other)?)).await };
        tokio::spawn(async move {
            tokio::select! {
                outcome = session => outcome.unwrap_or_else(|error| tracing::debug!(%error, "a stream broke off")),
                () = stopped => {}
            }
            drop(exchange);
        });
    }
}

/// `end` cuts the body short, in a way that the client cannot tell from its real end.
pub(crate) fn relay(
    answer: http::Response<Incoming>,
    end: impl Future<Output = ()> + Send + 'static,
) -> Response {
    let (mut head, body) = answer.into_parts();
    remove_hop_by_hop(&mut head.headers);
    (head.version, head.extensions) = Default::default();
    response::relayed(
        head,
        BodyStream::new(body)
            .map_err(io::Error::other)
            .take_until(end),
    )
}

pub(crate) fn failed_dial(error: EgressError) -> Status {
    match error {
        EgressError::NotRoutable => Status::bad_request(error),
        error => Status::unclassified(format_args!("error dialing backend: {error}")),
    }
}

pub(crate) fn not_switched(code: StatusCode) -> Status {
    Status::unclassified(format_args!(
        "invalid upgrade response: status code {}",
        code.as_u16()
    ))
}

fn unreachable(error: EgressError) -> Status {
    match error {
        EgressError::NotRoutable => Status::bad_request(error),
        error => Status::unavailable(format_args!("error trying to reach service: {error}")),
    }
}

/// The client's connection, if it asks to change the protocol.
pub(crate) fn upgrade_of(request: &Request<'_>) -> Option<OnUpgrade> {
    let asks = listed(&request.head.headers, CONNECTION)
        .any(|option| option.eq_ignore_ascii_case("upgrade"));
    request
        .head
        .extensions
        .get::<OnUpgrade>()
        .filter(|_| asks)
        .cloned()
}

/// What a client offers to speak over its WebSocket.
pub(crate) fn protocols_of(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    listed(headers, SEC_WEBSOCKET_PROTOCOL).filter(|name| !name.starts_with(TOKEN_PROTOCOL))
}

/// The items of a header that is a list.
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

fn headers_to_pass(request: &Request<'_>, front_proxy: &ProxySettings) -> HeaderMap {
    let head = request.head;
    let mut headers = HeaderMap::new();
    for (name, value) in &head.headers {
        if !IDENTIFYING
            .iter()
            .any(|start| name.as_str().starts_with(start))
            && !front_proxy.identifies(name.as_str())
        {
            headers.append(name, value.clone());
        }
    }
    remove_hop_by_hop(&mut headers);

    let client = head
        .extensions
        .get::<SocketAddr>()
        .map(|address| address.ip().to_canonical().to_string());
    let clients = listed(&head.headers, FORWARDED_FOR).chain(client.as_deref());
    // HTTP/2 has a line for each cookie, and the host in the URI.
    let cookies = head
        .headers
        .get_all(COOKIE)
        .into_iter()
        .map(HeaderValue::as_bytes);
    let host = head
        .uri
        .authority()
        .map_or(request.header(HOST), |authority| authority.as_str());
    for (name, value) in [
        (
            SEC_WEBSOCKET_PROTOCOL,
            protocols_of(&head.headers)
                .collect::<Vec<_>>()
                .join(", ")
                .into_bytes(),
        ),
        (
            FORWARDED_FOR,
            clients.collect::<Vec<_>>().join(", ").into_bytes(),
        ),
        (COOKIE, cookies.collect::<Vec<_>>().join(&b"; "[..])),
        (HOST, host.into()),
    ] {
        headers.remove(&name);
        headers.extend(
            HeaderValue::try_from(value)
                .ok()
                .filter(|value| !value.is_empty())
                .map(|value| (name, value)),
        );
    }
    headers
}

async fn splice(one: Socket, other: Socket) -> io::Result<()> {
    let (mut from_one, mut to_one) = tokio::io::split(one);
    let (mut from_other, mut to_other) = tokio::io::split(other);
    // Whatever ends a direction, what has been written is flushed before the close.
    let there = async {
        tokio::io::copy(&mut from_one, &mut to_other)
            .await
            .and(to_other.shutdown().await)
    };
    let back = async {
        tokio::io::copy(&mut from_other, &mut to_one)
            .await
            .and(to_one.shutdown().await)
    };
    both_ways(there, back).await
}

/// Runs the two directions of a tunnel. When one ends, the other gets a moment to deliver what is
/// on its way.
async fn both_ways(
    there: impl Future<Output = io::Result<()>>,
    back: impl Future<Output = io::Result<()>>,
) -> io::Result<()> {
    tokio::pin!(there, back);
    tokio::select! {
        first = &mut there => first.and(tokio::time::timeout(LINGER, back).await?),
        first = &mut back => first.and(tokio::time::timeout(LINGER, there).await?),
    }
}
