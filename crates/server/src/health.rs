//! The health endpoints `/healthz`, `/livez` and `/readyz`, and the metrics of their checks.

use std::sync::atomic::Ordering;

use prometheus::{GaugeVec, IntCounterVec};
use skeg_registry::Families;

use crate::Server;
use crate::request::Request;
use crate::response::{self, Response};

/// The metrics that `/metrics/slis` shows. They change only when a health endpoint is requested.
pub(crate) struct Meters {
    /// The metric families, which are kept apart from those of `/metrics`.
    pub families: Families,
    outcomes: GaugeVec,
    totals: IntCounterVec,
}

/// The result of one health check.
struct Check {
    name: String,
    /// The reason for the failure, or `None` if the check passes.
    failure: Option<String>,
}

impl Meters {
    pub(crate) fn new() -> Self {
        let families = Families::default();
        Self {
            outcomes: families
                .gauge("kubernetes_healthcheck{name,type} Whether a health check last passed"),
            totals: families.counter(
                "kubernetes_healthchecks_total{name,status,type} Health checks that were run",
            ),
            families,
        }
    }

    fn record(&self, probe: &str, check: &Check) {
        let passes = check.failure.is_none();
        self.outcomes
            .with_label_values(&[check.name.as_str(), probe])
            .set(f64::from(passes));
        let status = if passes { "success" } else { "error" };
        self.totals
            .with_label_values(&[check.name.as_str(), status, probe])
            .inc();
    }
}

/// Serves a health endpoint: all of its checks, or the one that the `rest` of the path names.
pub(crate) fn probe(
    server: &Server,
    request: &Request<'_>,
    probe: &str,
    rest: &[&str],
) -> Response {
    let checks = checks_of(server, probe);
    if rest.is_empty() {
        return report_all(server, request, probe, &checks);
    }
    let name = rest.join("/");
    let Some(check) = checks.into_iter().find(|check| check.name == name) else {
        return response::page_not_found(request);
    };
    match check.failure {
        None => response::text(request, 200, "ok"),
        // The reason can be shown here, because the default roles do not open the path of a single
        // check to everyone.
        Some(why) => response::text(request, 500, format!("internal server error: {why}\n")),
    }
}

/// Runs the checks that belong to `probe`, which is `healthz`, `livez` or `readyz`.
fn checks_of(server: &Server, probe: &str) -> Vec<Check> {
    let store = server.registry().store();
    let mut checks = vec![
        Check {
            name: "ping".to_owned(),
            failure: None,
        },
        // Monitoring expects the store's check under this name, whatever the store is.
        Check {
            name: "etcd".to_owned(),
            failure: store.health().err().map(|error| error.to_string()),
        },
    ];
    // A failed task does not fail liveness. Killing the process would take away the API, which is
    // needed to remove the cause.
    if probe != "livez" {
        let plugins = store.kms_failures();
        if !plugins.is_empty() {
            checks.push(Check {
                name: "kms-providers".to_owned(),
                failure: plugins.into_iter().flatten().next(),
            });
        }
        for task in store.supervisor().reports() {
            let failure =
                (!task.is_healthy).then(|| "it has panicked; the log has the message".to_owned());
            checks.push(Check {
                name: format!("task/{}", task.name),
                failure,
            });
        }
    }
    if probe == "readyz" {
        let failure = server
            .is_shutting_down
            .load(Ordering::Relaxed)
            .then(|| "process is shutting down".to_owned());
        checks.push(Check {
            name: "shutdown".to_owned(),
            failure,
        });
    }
    checks
}

/// Reports on every check. Unauthenticated clients can read this, so it withholds the reasons.
fn report_all(server: &Server, request: &Request<'_>, probe: &str, checks: &[Check]) -> Response {
    let mut report = String::new();
    let mut passes = true;
    for check in checks {
        let name = &check.name;
        if request
            .query
            .all("exclude")
            .any(|excluded| excluded == name)
        {
            report += &format!("[+]{name} excluded: ok\n");
            continue;
        }
        server.health.record(probe, check);
        if check.failure.is_some() {
            passes = false;
            report += &format!("[-]{name} failed: reason withheld\n");
        } else {
            report += &format!("[+]{name} ok\n");
        }
    }
    if !passes {
        return response::text(request, 500, format!("{report}{probe} check failed\n"));
    }
    if request.query.get("verbose").is_some() {
        return response::text(request, 200, format!("{report}{probe} check passed\n"));
    }
    response::text(request, 200, "ok")
}
