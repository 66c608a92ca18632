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
    if let Some(id) = headers.get(AUDIT_ID)
        && (1..=MAX_ID_BYTES).contains(&id.len())
        && id.to_str().is_ok()
    {
        return id.clone();
    }
    let mut id = HeaderValue::from_str(&skeg_audit::new_id()).expect("a UUID is plain text");
    // This keeps it out of HPACK's dynamic table, where it would push out headers that repeat.
    id.set_sensitive(true);
    // The insertion fails if the client has filled the header map, which must not cause a panic.
    drop(headers.try_insert(AUDIT_ID, id.clone()));
    id
}

/// Describes the source of a request for its audit event.
pub(super) fn describe(
    origin: &ClientConnection,
    request: &Request<'_>,
    id: &HeaderValue,
    arrived: Instant,
) -> skeg_audit::Origin {
    let addresses_in = |name| {
        request
            .header(HeaderName::from_static(name))
            .split(',')
            .map(|text| text.trim().parse().ok())
    };
    let mut addresses: Vec<IpAddr> = addresses_in("x-forwarded-for")
        .map_while(|address| address)
        .take(MAX_FORWARDERS)
        .collect();
    if let Some(Some(real)) = addresses_in("x-real-ip").next()
        && !addresses.contains(&real)
    {
        addresses.push(real);
    }
    // The peer's address comes last. It is the only one that the client cannot forge.
    let peer = origin.address.ip().to_canonical();
    if addresses.last() != Some(&peer) {
        addresses.push(peer);
    }

    let since_epoch = SystemTime::UNIX_EPOCH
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
        received: Time::from_unix(
            since_epoch.as_secs() as i64,
            since_epoch.subsec_nanos() as i32,
        )
        .unwrap_or_else(Time::now),
    }
}
