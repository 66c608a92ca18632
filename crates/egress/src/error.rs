//! Why an exchange failed.

use std::error::Error;
use std::io;
use std::time::Duration;

use http::StatusCode;

/// How much of a failure's body an error quotes.
const MAX_EXCERPT: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum EgressError {
    /// The URL is malformed, or the Service leads nowhere.
    #[error("{0}")]
    Destination(String),
    #[error("{host} is {what}; no process is behind it, so Skeg does not dial it")]
    Simulated { host: String, what: String },
    #[error("this is a copy of a cluster, and opens no connection")]
    Sealed,
    #[error("address not allowed")]
    NotRoutable,
    #[error("unable to load root certificates: {0}")]
    Roots(&'static str),
    #[error("the client certificate and its key are not a pair in PEM: {0}")]
    Identity(skeg_pki::Unusable),
    #[error("the proxy {address} cannot be used: {source}")]
    Proxy { address: String, source: io::Error },
    #[error("{0}")]
    Credentials(String),
    #[error("cannot connect to {address}: {source}")]
    Connect { address: String, source: io::Error },
    #[error("the TLS handshake with {name} failed: {source}")]
    Handshake { name: String, source: io::Error },
    #[error("the exchange broke off: {0}")]
    Broken(String),
    #[error("context deadline exceeded: there was no answer within {0:?}")]
    Timeout(Duration),
    #[error("the answer has more than {0} bytes")]
    TooLarge(usize),
    #[error("the answer has the status {status}: {excerpt:?}")]
    Refused { status: StatusCode, excerpt: String },
}

impl EgressError {
    pub(crate) fn refused(status: StatusCode, answer: &[u8]) -> Self {
        let excerpt = String::from_utf8_lossy(&answer[..answer.len().min(MAX_EXCERPT)])
            .trim()
            .to_owned();
        Self::Refused { status, excerpt }
    }

    pub(crate) fn broken(error: &dyn Error) -> Self {
        Self::Broken(
            error
                .source()
                .map_or_else(|| error.to_string(), |source| format!("{error}: {source}")),
        )
    }
}
