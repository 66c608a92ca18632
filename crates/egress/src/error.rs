//! The errors of outbound requests.

use std::error::Error;
use std::io;
use std::time::Duration;

use http::StatusCode;

/// The most bytes of an error response's body that are quoted in the error.
const MAX_EXCERPT: usize = 256;

/// The reason why an outbound request failed.
#[derive(Debug, thiserror::Error)]
pub enum EgressError {
    /// The URL is malformed, the Service cannot be resolved, or a redirect cannot be followed.
    #[error("{0}")]
    Destination(String),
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
    /// The route allows only routable addresses, and the host has one that is not.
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
    /// The server responded with a status other than 2xx.
    #[error("the answer has the status {status}: {excerpt:?}")]
    Refused {
        /// The response's status code.
        status: StatusCode,
        /// The start of the response's body.
        excerpt: String,
    },
}

impl EgressError {
    /// Describes an error response, quoting the start of its body.
    pub(crate) fn refused(status: StatusCode, answer: &[u8]) -> Self {
        let excerpt = String::from_utf8_lossy(&answer[..answer.len().min(MAX_EXCERPT)])
            .trim()
            .to_owned();
        Self::Refused { status, excerpt }
    }

    /// Describes a transport error together with its cause, which hyper's own message omits.
    pub(crate) fn broken(error: &dyn Error) -> Self {
        Self::Broken(
            error
                .source()
                .map_or_else(|| error.to_string(), |source| format!("{error}: {source}")),
        )
    }
}
