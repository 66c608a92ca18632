//! Keeps requests consistent when several replicas share one etcd.
//!
//! Each replica serves from a copy in memory. Before a request is handled, that copy catches up
//! with etcd, so that the request sees every write that another replica has acknowledged.

use std::time::Instant;

use http::Method;
use skeg_object::{Access, Status};
use skeg_registry::Registry;
use skeg_registry::trace::{self, Phase};

use crate::Result;
use crate::request::Request;

/// The paths that describe only this replica, and so never wait for etcd.
const OWN_PATHS: [&str; 5] = ["healthz", "livez", "metrics", "readyz", "version"];

/// Waits until the copy in memory has caught up with etcd.
///
/// If etcd is unavailable, the request fails, unless it tolerates stale data. Discovery does, and
/// so do ComponentStatuses and a read that names a resourceVersion.
pub(crate) async fn catch_up(
    registry: &Registry,
    request: &Request<'_>,
    access: &Access<'_>,
) -> Result<()> {
    let root = access.path.split('/').nth(1).unwrap_or_default();
    if !registry.store().is_shared() || (access.resource.is_empty() && OWN_PATHS.contains(&root)) {
        return Ok(());
    }
    let tolerates_stale = tolerates_stale(request, access, root);
    if tolerates_stale && registry.store().health().is_err() {
        return Ok(());
    }
    let since = Instant::now();
    let outcome = registry.catch_up().await;
    trace::spent(Phase::Store, since);
    if tolerates_stale {
        return Ok(());
    }
    // The client has not been authorized yet, so etcd's own error appears only in the log and at
    // `/readyz/etcd`.
    outcome.map_err(|_| Status::unavailable("etcd is unavailable").retry_after(1))
}

/// Whether a request may be served from a copy that is behind. `root` is the first segment of its
/// path.
fn tolerates_stale(request: &Request<'_>, access: &Access<'_>, root: &str) -> bool {
    if request.head.method != Method::GET {
        return false;
    }
    if access.resource.is_empty() {
        return matches!(root, "api" | "apis" | "openapi" | "openid" | ".well-known");
    }
    if access.group.is_empty() && access.resource == "componentstatuses" {
        return true;
    }
    let resource_version = request.query.get("resourceVersion").unwrap_or_default();
    access.subresource.is_empty() && !resource_version.is_empty()
}
