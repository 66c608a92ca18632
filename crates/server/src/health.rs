//! `/healthz`, `/livez` and `/readyz`.

use std::sync::atomic::Ordering;

use skeg_store::Unavailable;

use crate::Server;
use crate::handler::Request;
use crate::response::{self, Response};

const WITHHELD: &str = "reason withheld";

/// Answers for all of a probe's checks, or for the one that the rest of the path names.
pub(crate) fn probe(server: &Server, request: &Request<'_>, probe: &str, rest: &[&str]) -> Response {
    // Monitoring expects the store's check under this name, whatever the store is.
    let store = server.registry().store().health().map_err(|error| match error {
        Unavailable::Etcd(why) => why.to_string(),
        _ => WITHHELD.to_owned(),
    });
    let mut checks = vec![("ping", Ok(())), ("etcd", store)];
    if probe == "readyz" {
        let is_leaving = server.is_leaving.load(Ordering::Relaxed);
        checks.push(("shutdown", if is_leaving { Err(WITHHELD.to_owned()) } else { Ok(()) }));
    }
    if !rest.is_empty() {
        checks.retain(|(name, _)| rest == [*name]);
    }
    if checks.is_empty() {
        return response::no_such_page(request);
    }
    let (mut report, mut passes) = (String::new(), true);
    for (name, outcome) in checks {
        let excluded = request.query.all("exclude").any(|excluded| excluded == name);
        passes &= outcome.is_ok() || excluded;
        report += &match (excluded, outcome) {
            (true, _) => format!("[+]{name} excluded: ok\n"),
            (_, Ok(())) => format!("[+]{name} ok\n"),
            (_, Err(why)) => format!("[-]{name} failed: {why}\n"),
        };
    }
    match (passes, request.query.get("verbose")) {
        (true, None) => response::text(request, 200, "ok"),
        (true, Some(_)) => response::text(request, 200, format!("{report}{probe} check passed\n")),
        (false, _) => response::text(request, 500, format!("{report}{probe} check failed\n")),
    }
}
