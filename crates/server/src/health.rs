//! `/healthz`, `/livez` and `/readyz`.

use std::sync::atomic::Ordering;

use crate::Server;
use crate::handler::Request;
use crate::response::{self, Response};

/// Answers for all of a probe's checks, or for the one that the rest of the path names.
pub(crate) fn probe(server: &Server, request: &Request<'_>, probe: &str, rest: &[&str]) -> Response {
    // Monitoring expects the store's check under this name, whatever the store is.
    let mut checks = vec![("ping", true), ("etcd", server.registry().store().health().is_ok())];
    if probe == "readyz" {
        checks.push(("shutdown", !server.is_leaving.load(Ordering::Relaxed)));
    }
    if !rest.is_empty() {
        checks.retain(|(name, _)| rest == [*name]);
    }
    if checks.is_empty() {
        return response::no_such_page(request);
    }
    let (mut report, mut passes) = (String::new(), true);
    for (name, holds) in checks {
        let excluded = request.query.all("exclude").any(|excluded| excluded == name);
        passes &= holds || excluded;
        report += &match (excluded, holds) {
            (true, _) => format!("[+]{name} excluded: ok\n"),
            (_, true) => format!("[+]{name} ok\n"),
            _ => format!("[-]{name} failed: reason withheld\n"),
        };
    }
    match (passes, request.query.get("verbose")) {
        (true, None) => response::text(request, 200, "ok"),
        (true, Some(_)) => response::text(request, 200, format!("{report}{probe} check passed\n")),
        (false, _) => response::text(request, 500, format!("{report}{probe} check failed\n")),
    }
}
