//! The `apiserver_request_*` metrics, and the `/metrics` and `/metrics/slis` endpoints.
//!
//! Requests are counted as they end. Other values, such as the number of stored objects, are
//! measured at each scrape.

mod process;
mod protobuf;

use std::sync::Arc;
use std::time::Duration;

use prometheus::{Gauge, GaugeVec, IntCounterVec, TextEncoder};
use skeg_object::{Access, Status, Str};
use skeg_registry::{
    Families, Gathered, HistogramVec, Metrics, REQUEST_SECONDS, Registry, Resource,
};
use skeg_release::Feature;

use crate::request::Request;
use crate::response::{self, Response};
use crate::{Result, Server, discovery};

const SIZES: &[f64] = &[1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9];
/// The non-resource paths that get series of their own, under the `subresource` label.
const PATHS: [&str; 9] = [
    "healthz", "livez", "readyz", "metrics", "version", "api", "apis", "openapi", "openid",
];

/// The metric families that describe requests.
pub(crate) struct RequestMetrics {
    total: IntCounterVec,
    duration: HistogramVec,
    own_duration: HistogramVec,
    sizes: HistogramVec,
    terminations: IntCounterVec,
    long_running: GaugeVec,
    /// The requests in flight: read-only ones, then mutating ones.
    pub running: [Gauge; 2],
    /// The requests that wait in flow control: read-only ones, then mutating ones.
    pub waiting: [Gauge; 2],
}

/// The metric labels of a request. Every value comes from the catalog or a fixed list, so a client
/// cannot create series without bound.
pub(crate) struct Labels {
    resource: Option<Arc<Resource>>,
    component: &'static str,
    scope: &'static str,
    subresource: Str,
    verb: &'static str,
    dry_run: &'static str,
}

/// The measurements of a request that has ended.
pub(crate) struct Sample {
    /// The HTTP status code.
    pub code: u16,
    /// The total duration.
    pub time: Duration,
    /// The duration without the time spent in flow control queues and webhooks.
    pub own_time: Duration,
    /// The size of the response body.
    pub bytes: usize,
    /// Whether the server gave up on the request, because of overload or a timeout.
    pub is_terminated: bool,
}

impl Labels {
    pub(crate) fn of(registry: &Registry, access: &Access<'_>, request: &Request<'_>) -> Self {
        let resource = if access.is_resource() {
            registry
                .catalog()
                .find(access.group, access.version, access.resource)
        } else {
            None
        };
        let dry_run = match request.query.get("dryRun") {
            None => "",
            Some("All") => "All",
            Some(_) => "invalid",
        };
        Self {
            component: if access.is_resource() {
                "apiserver"
            } else {
                ""
            },
            scope: Self::scope_of(access),
            subresource: Self::subresource_of(resource.as_deref(), access),
            verb: Self::verb_of(access, request),
            dry_run,
            resource,
        }
    }

    fn scope_of(access: &Access<'_>) -> &'static str {
        if !access.is_resource() {
            ""
        } else if !access.name.is_empty() || access.verb == "create" {
            "resource"
        } else if access.namespace.is_empty() {
            "cluster"
        } else {
            "namespace"
        }
    }

    /// Returns the name of a served subresource, or the root of a well-known non-resource path.
    fn subresource_of(resource: Option<&Resource>, access: &Access<'_>) -> Str {
        if let Some(resource) = resource {
            for subresource in &resource.subresources {
                if subresource.name == access.subresource {
                    return subresource.name.clone();
                }
            }
        }
        match access.path.split('/').nth(1) {
            Some(root) if PATHS.contains(&root) => Str::from_iter(["/", root]),
            _ => Str::default(),
        }
    }

    fn verb_of(access: &Access<'_>, request: &Request<'_>) -> &'static str {
        if crate::exchange::is_stream(access) {
            return "CONNECT";
        }
        let is_apply = || {
            request
                .header(http::header::CONTENT_TYPE)
                .starts_with("application/apply-patch")
        };
        match access.verb {
            "patch" if is_apply() => "APPLY",
            "list" => "LIST",
            "watch" => "WATCH",
            _ => ["GET", "POST", "PUT", "PATCH", "DELETE"]
                .into_iter()
                .find(|&method| request.head.method == method)
                .unwrap_or("other"),
        }
    }

    /// Returns the label values in the order in which the families declare them. A family without
    /// `code` (the first) or `dry_run` (the last) uses a slice of them.
    fn values<'a>(&'a self, metrics: &Metrics, code: &'a str) -> [&'a str; 9] {
        let [group, version, resource] = self
            .resource
            .as_ref()
            .map_or([""; 3], |resource| metrics.labels_of(resource));
        [
            code,
            self.component,
            group,
            resource,
            self.scope,
            &self.subresource,
            self.verb,
            version,
            self.dry_run,
        ]
    }
}

impl RequestMetrics {
    pub(crate) fn new(families: &Families) -> Self {
        let define = |name: &str, before: &str, after: &str, help: &str| {
            format!(
                "apiserver_{name}{{{before},component,group,resource,scope,subresource,verb,\
                 version,{after}}} {help}"
            )
        };
        let by_kind = |definition| {
            let gauges = families.gauge(definition);
            ["readOnly", "mutating"].map(|kind| gauges.with_label_values(&[kind]))
        };
        Self {
            total: families.counter(&define(
                "request_total",
                "code",
                "dry_run",
                "Requests that have ended",
            )),
            duration: families.native_histogram(
                &define(
                    "request_duration_seconds",
                    "",
                    "dry_run",
                    "The time of a request",
                ),
                REQUEST_SECONDS,
            ),
            own_duration: families.native_histogram(
                &define(
                    "request_sli_duration_seconds",
                    "",
                    "",
                    "The time of a request outside queues and webhooks",
                ),
                &REQUEST_SECONDS[2..],
            ),
            sizes: families.native_histogram(
                &define(
                    "response_sizes",
                    "",
                    "",
                    "The bytes of the answer to a read",
                ),
                SIZES,
            ),
            terminations: families.counter(&define(
                "request_terminations_total",
                "code",
                "",
                "Requests that were refused or timed out",
            )),
            long_running: families.gauge(&define(
                "longrunning_requests",
                "",
                "",
                "Open watches and streams",
            )),
            running: by_kind("apiserver_current_inflight_requests{request_kind} Requests that run"),
            waiting: by_kind(
                "apiserver_current_inqueue_requests{request_kind} Requests that wait for their \
                 turn",
            ),
        }
    }

    /// Returns the gauge of open watches or streams with these labels.
    pub(crate) fn long_running(&self, metrics: &Metrics, labels: &Labels) -> Gauge {
        self.long_running
            .with_label_values(&labels.values(metrics, "")[1..8])
    }

    /// Records a request that has ended.
    pub(crate) fn record(&self, metrics: &Metrics, labels: &Labels, sample: &Sample) {
        let code = http::StatusCode::from_u16(sample.code).unwrap_or_default();
        let values = labels.values(metrics, code.as_str());
        self.total.with_label_values(&values).inc();
        self.duration
            .with_label_values(&values[1..])
            .observe(sample.time.as_secs_f64());
        self.own_duration
            .with_label_values(&values[1..8])
            .observe(sample.own_time.as_secs_f64());
        if matches!(labels.verb, "GET" | "LIST") {
            self.sizes
                .with_label_values(&values[1..8])
                .observe(sample.bytes as f64);
        }
        if sample.is_terminated {
            self.terminations.with_label_values(&values[..8]).inc();
        }
    }
}

/// Serves `/metrics`, measuring the values that are not counted as they change.
pub(crate) fn page(server: &Server, request: &Request<'_>) -> Result<Response> {
    let registry = server.registry();
    let measured = Families::default();
    report_storage(registry, &measured);
    report_tasks(registry, &measured);
    server.flow.report(&measured, registry);
    process::report(&measured);
    process::report_work_on_objects(&measured);
    report_certificates(server, &measured);
    report_key_fetches(server, &measured);
    let minor = registry.release().minor();
    let labels =
        "build_date,compiler,git_commit,git_tree_state,git_version,go_version,major,minor,platform";
    measured
        .gauge(&format!("kubernetes_build_info{{{labels}}} Always 1"))
        .with_label_values(&[
            "",
            "rustc",
            "",
            "",
            &minor.git_version(),
            "",
            "1",
            &minor.number().to_string(),
            &discovery::platform(),
        ])
        .set(1.0);

    let mut families = registry.metrics().families.gather();
    families.extend(measured.gather());
    render(request, families)
}

/// Serves `/metrics/slis`: the results of health checks, and the start time of the process.
pub(crate) fn health_page(server: &Server, request: &Request<'_>) -> Result<Response> {
    let measured = Families::default();
    process::report(&measured);
    let mut families = measured.gather();
    families.retain(|gathered| gathered.family.name() == "process_start_time_seconds");
    families.extend(server.health.families.gather());
    render(request, families)
}

/// Responds in Prometheus' text format, unless the scraper prefers protobuf.
fn render(request: &Request<'_>, mut metrics: Vec<Gathered>) -> Result<Response> {
    metrics.sort_by(|a, b| a.family.name().cmp(b.family.name()));
    if protobuf::is_preferred(request.header(http::header::ACCEPT)) {
        let shows_native = request.release.is_enabled(Feature::NativeHistograms);
        let body = protobuf::encode(&metrics, shows_native);
        return Ok(response::buffered(request, 200, protobuf::MEDIA_TYPE, body));
    }
    let families = Vec::from_iter(metrics.into_iter().map(|gathered| gathered.family));
    let text = TextEncoder
        .encode_to_string(&families)
        .map_err(Status::internal)?;
    Ok(response::buffered(
        request,
        200,
        "text/plain; version=0.0.4; charset=utf-8",
        text,
    ))
}

fn report_tasks(registry: &Registry, families: &Families) {
    let panics = families.counter("skeg_task_panics_total{task} Panics in a long-lived task");
    for task in registry.store().supervisor().reports() {
        panics.with_label_values(&[task.name]).inc_by(task.panics);
    }
}

fn report_key_fetches(server: &Server, families: &Families) {
    let release = server.registry().release();
    if release.is_enabled(Feature::StructuredAuthenticationConfigurationJWKSMetrics) {
        for authenticator in &server.config.authenticator.tokens {
            authenticator.report_key_fetches(families);
        }
    }
}

fn report_certificates(server: &Server, families: &Families) {
    let expiries = families.gauge(
        "skeg_certificate_expiration_timestamp_seconds{certificate} When it expires, since 1970",
    );
    expiries
        .with_label_values(&["default-serving"])
        .set(server.config.tls.default_expiry().unix() as f64);
    if let Some(pki) = &server.config.own_certificates {
        for (name, expiry) in pki.expiries() {
            expiries.with_label_values(&[name]).set(expiry as f64);
        }
    }
}

fn report_storage(registry: &Registry, families: &Families) {
    let by_name =
        families.gauge("apiserver_storage_objects{resource} The stored objects of a resource");
    let by_group = families
        .gauge("apiserver_resource_objects{group,resource} The stored objects of a resource");
    let served = registry
        .catalog()
        .groups()
        .into_iter()
        .flat_map(|group| group.versions)
        .flat_map(|(_, resources)| resources);
    for resource in served {
        // Skip resources that are not stored, and the second group under which Events are served.
        if resource.storage_api_version.is_empty() || resource.is("events.k8s.io", "events") {
            continue;
        }
        let count = resource.collection().snapshot().iter().len() as f64;
        by_name
            .with_label_values(&[resource.group_resource().to_string()])
            .set(count);
        by_group
            .with_label_values(&[&resource.group, &resource.plural])
            .set(count);
    }
    let size = families
        .gauge("apiserver_storage_size_bytes{storage_cluster_id} The size of the store's file");
    size.with_label_values(&["etcd-0"])
        .set(registry.store().bytes_on_disk() as f64);
}
