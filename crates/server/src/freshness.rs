//! Where several servers share a store: which requests must see what the others have acknowledged.

use std::time::Instant;

use http::Method;
use skeg_object::{Access, Status};
use skeg_registry::Registry;
use skeg_registry::trace::{self, Phase};

use crate::Result;
use crate::handler::Request;

/// They are about this server alone.
const OWN_PATHS: [&str; 5] = ["healthz", "livez", "metrics", "readyz", "version"];

/// Brings memory up to date. If that fails, a read that names a resourceVersion goes on, and so
/// does discovery.
pub(crate) async fn ensure(
    registry: &Registry,
    request: &Request<'_>,
    access: &Access<'_>,
) -> Result<()> {
    let root = access.path.split('/').nth(1).unwrap_or_default();
    if !registry.store().is_shared() || (access.resource.is_empty() && OWN_PATHS.contains(&root)) {
        return Ok(());
    }
    let bears_staleness = request.head.method == Method::GET
        && match access.resource {
            "" => matches!(root, "api" | "apis" | "openapi" | "openid" | ".well-known"),
            _ => {
                access.subresource.is_empty()
                    && request
                        .query
                        .get("resourceVersion")
                        .is_some_and(|it| !it.is_empty())
            }
        };
    if bears_staleness && registry.store().health().is_err() {
        return Ok(());
    }
    let since = Instant::now();
    let outcome = registry.catch_up().await;
    trace::spent(Phase::Store, since);
    if bears_staleness {
        return Ok(());
    }
    // Nobody has been authorized yet, so etcd's own words stay in the log and at `/readyz/etcd`.
    outcome.map_err(|_| Status::unavailable("etcd is unavailable").retry_after(1))
}
