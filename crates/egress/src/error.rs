//! The errors of outbound requests.

use std::error::Error;
use std::io;
use std::time::Duration;

use http::StatusCode;
use skeg_object::{Status, Str};

use crate::endpoints::NoEndpoints;

/// The most bytes of an error response's body that are quoted in the error.
const MAX_EXCERPT: usize = 256;

/// The reason why there is no server to dial.
#[derive(Debug, thiserror::Error)]
pub enum DestinationError {
    /// This URL is malformed, or has another scheme.
    #[error("{0:?} is not an https URL")]
    NotHttps(String),
    /// This name cannot be sent in a `Host` header.
    #[error("{0:?} is not a host name")]
    NotAHostName(Str),
    /// The proxy's URL in this setting is malformed. The URL is not quoted, as it may contain a
    /// password.
    #[error("{0} is not an http, https or socks5 URL")]
    ProxyUrl(&'static str),
    /// The Service does not exist.
    #[error("service {name:?} not found in the namespace {namespace:?}")]
    ServiceNotFound {
        /// The Service's namespace.
        namespace: Str,
        /// The Service's name.
        name: Str,
    },
    /// The stored Service cannot be parsed.
    #[error("{}", .0.message)]
    ServiceUnreadable(Status),
    /// The Service of this name has no cluster IP.
    #[error("service {0:?} is headless, and so has no address")]
    Headless(Str),
    /// The Service has no such port.
    #[error("no service port {port} found for service {name:?}")]
    NoSuchPort {
        /// The Service's name.
        name: Str,
        /// The port number that was asked for.
        port: u16,
    },
    /// The Service is dialled at its endpoints, and has no ready one.
    #[error(transparent)]
    NoEndpoints(#[from] NoEndpoints),
    /// The server redirected more often than this limit allows.
    #[error("there are more than {0} redirects")]
    TooManyRedirects(usize),
    /// The server redirected to this location, which is malformed or unsafe to follow.
    #[error("a redirect to {0:?} is not followed")]
    RedirectRefused(String),
}

/// The reason why an outbound request failed.
#[derive(Debug, thiserror::Error)]
pub enum EgressError {
    /// The URL is malformed, the Service cannot be resolved, or a redirect cannot be followed.
    #[error(transparent)]
    Destination(#[from] DestinationError),
    /// The request could not be built, as its path or a header is malformed.
    #[error("{0}")]
    InvalidRequest(Box<dyn Error + Send + Sync>),
    /// The host is a simulated node, pod, Service or load balancer, so it was not dialled.
    #[error("{host} is {what}; no process is behind it, so Skeg does not dial it")]
    Simulated {
        /// The host name or address.
        host: String,
        /// A description of what is simulated there.
        what: String,
    },
    /// The cluster is a sealed copy, which must not reach the services of its source.
    #[error("this is a copy of a cluster, and opens no connection")]
    Sealed,
    /// The host resolves to a loopback, link-local or similar address, which this route forbids.
    #[error("address not allowed")]
    NotRoutable,
    /// There are no usable root certificates.
    #[error("unable to load root certificates: {0}")]
    Roots(&'static str),
    /// The client certificate or its key is unusable.
    #[error("the client certificate and its key are not a pair in PEM: {0}")]
    Identity(skeg_pki::InvalidCredential),
    /// The proxy could not be reached, or would not open a tunnel.
    #[error("the proxy {address} cannot be used: {source}")]
    Proxy {
        /// The proxy's `host:port`.
        address: String,
        /// The cause.
        source: io::Error,
    },
    /// A kubeconfig's credentials could not be obtained, such as from its credential plugin.
    #[error("{0}")]
    Credentials(String),
    /// The DNS lookup or the TCP connection failed.
    #[error("cannot connect to {address}: {source}")]
    Connect {
        /// The `host:port` that was dialled.
        address: String,
        /// The cause.
        source: io::Error,
    },
    /// The TLS handshake failed.
    #[error("the TLS handshake with {name} failed: {source}")]
    Handshake {
        /// The server's expected name, and its port.
        name: String,
        /// The cause.
        source: io::Error,
    },
    /// The connection failed during the request or the response.
    #[error("the exchange broke off: {0}")]
    Broken(String),
    /// The time limit passed.
    #[error("context deadline exceeded: there was no answer within {0:?}")]
    Timeout(Duration),
    /// The response body exceeds this size limit.
    #[error("the answer has more than {0} bytes")]
    TooLarge(usize),
    /// The server responded to a probe with a status other than 2xx.
    #[error("bad status {}", .0.as_u16())]
    BadStatus(StatusCode),
    /// The server responded with a status other than 2xx.
    #[error("the answer has the status {status}: {excerpt:?}")]
    Refused {
        /// The response's status code.
        status: StatusCode,
        /// The start of the response's body.
        excerpt: String,
    },
}

impl From<http::Error> for EgressError {
    fn from(error: http::Error) -> Self {
        Self::InvalidRequest(error.into())
    }
}

impl EgressError {
    /// Whether the same request may succeed a moment later. Upstream retries a webhook on these.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Refused { status, .. } => matches!(status.as_u16(), 429 | 500 | 504),
            Self::Broken(_) => true,
            _ => false,
        }
    }

    /// Describes an error response, quoting the start of its body.
    pub(crate) fn refused(status: StatusCode, answer: &[u8]) -> Self {
        let start = &answer[..answer.len().min(MAX_EXCERPT)];
        let excerpt = String::from_utf8_lossy(start).trim().to_owned();
        Self::Refused { status, excerpt }
    }

    /// Describes a transport error together with its cause, which hyper's own message omits.
    pub(crate) fn broken(error: &dyn Error) -> Self {
        Self::Broken(match error.source() {
            Some(source) => format!("{error}: {source}"),
            None => error.to_string(),
        })
    }
}
