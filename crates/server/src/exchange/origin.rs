//! Collects what an audit event says about the source of a request: its audit ID, source IPs and
//! user agent.

use std::net::IpAddr;
use std::time::{Instant, SystemTime};

use http::header::USER_AGENT;
use http::{HeaderMap, HeaderName, HeaderValue};
use skeg_object::Time;

use crate::connection::ClientConnection;
use crate::request::Request;

pub(crate) const AUDIT_ID: HeaderName = HeaderName::from_static("audit-id");
const MAX_ID_BYTES: usize = 256;
/// The most addresses that are taken from `X-Forwarded-For`.
const MAX_FORWARDERS: usize = 32;

/// Returns the request's audit ID, generating one unless the client sent a valid `Audit-ID`. The ID
/// is left in the headers, so that a server to which the request is proxied uses it too.
pub(crate) fn assign_id(headers: &mut HeaderMap) -> HeaderValue {
    let given = headers
        .get(AUDIT_ID)
        .filter(|id| (1..=MAX_ID_BYTES).contains(&id.len()) && id.to_str().is_ok());
    given.cloned().unwrap_or_else(|| {
        let id = HeaderValue::from_str(&skeg_audit::new_id()).expect("a UUID is plain text");
        // The insertion fails if the client has filled the header map, which must not cause a
        // panic.
        drop(headers.try_insert(AUDIT_ID, id.clone()));
        id
    })
}

/// Describes the source of a request for its audit event.
pub(super) fn describe(
    origin: &ClientConnection,
    request: &Request<'_>,
    id: &HeaderValue,
    arrived: Instant,
) -> skeg_audit::Origin {
    let named = |name| {
        request
            .header(HeaderName::from_static(name))
            .split(',')
            .map(|text| text.trim().parse().ok())
    };
    let mut addresses: Vec<IpAddr> = named("x-forwarded-for")
        .map_while(|address| address)
        .take(MAX_FORWARDERS)
        .collect();
    let real = named("x-real-ip")
        .next()
        .flatten()
        .filter(|real| !addresses.contains(real));
    addresses.extend(real);
    // The peer's address comes last. It is the only one that the client cannot forge.
    let peer = origin.address.ip().to_canonical();
    if addresses.last() != Some(&peer) {
        addresses.push(peer);
    }

    let since = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .saturating_sub(arrived.elapsed());
    skeg_audit::Origin {
        id: id.to_str().unwrap_or_default().into(),
        uri: request
            .head
            .uri
            .path_and_query()
            .map_or("", |target| target.as_str())
            .to_owned(),
        addresses,
        user_agent: request.header(USER_AGENT).to_owned(),
        received: Time::from_unix(since.as_secs() as i64, since.subsec_nanos() as i32)
            .unwrap_or_else(Time::now),
    }
}
