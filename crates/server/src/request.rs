//! The head of an HTTP request. The handler builds it, and passes it to every step that follows.

use std::net::IpAddr;

use http::HeaderName;
use http::request::Parts;
use skeg_release::Release;

use crate::query::Query;

/// An HTTP request without its body.
pub(crate) struct Request<'a> {
    /// The method, URI and headers.
    pub head: &'a Parts,
    /// The parsed query string.
    pub query: Query<'a>,
    /// The address of the connection's other end, which the client cannot forge.
    pub client_ip: IpAddr,
    /// The release of Kubernetes that answers it.
    pub release: Release,
}

impl Request<'_> {
    /// Returns a header's first value, or an empty string if it is missing or is not UTF-8.
    pub(crate) fn header(&self, name: HeaderName) -> &str {
        self.head
            .headers
            .get(name)
            .and_then(|value| std::str::from_utf8(value.as_bytes()).ok())
            .unwrap_or_default()
    }
}
