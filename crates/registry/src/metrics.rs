//! The Prometheus metrics of one cluster, under upstream's names.
//!
//! Every crate registers its metrics in the cluster's [`Families`]. The metrics of admission and of
//! the store are defined here.

mod histogram;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, IntCounterVec, Opts};
use skeg_object::Str;

pub use self::histogram::{Histogram, HistogramVec, NativeBuckets, histogram_metric};
use crate::{Operation, Resource};

/// The histogram buckets for a whole request, and for a call to the store.
pub const REQUEST_SECONDS: &[f64] = &[
    0.005, 0.025, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0, 1.25, 1.5, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0,
    10.0, 15.0, 20.0, 30.0, 45.0, 60.0,
];
const WEBHOOK_SECONDS: &[f64] = &[0.005, 0.025, 0.1, 0.5, 1.0, 2.5, 10.0, 25.0];
const ADMISSION_SECONDS: &[f64] = WEBHOOK_SECONDS.split_at(6).0;
/// How many different names that users chose, such as those of webhooks, can be label values.
const MAX_NAMES: usize = 2000;

/// A registry of metrics. Each is defined once, by a line of text: `name{label,label} Help text`.
#[derive(Clone, Default)]
pub struct Families {
    /// All but the histograms that are defined here. A crate may register its own collector.
    pub collectors: prometheus::Registry,
    histograms: Arc<Mutex<Vec<HistogramVec>>>,
}

/// One metric with all of its series, as they were at a scrape.
pub struct Gathered {
    /// All that the text format shows.
    pub family: MetricFamily,
    /// The native buckets of each series. It is empty unless the metric is a native histogram.
    pub native: Vec<NativeBuckets>,
}

/// The parts of the line that defines a metric.
struct Definition<'a> {
    name: &'a str,
    labels: Vec<&'a str>,
    help: &'a str,
}

impl<'a> Definition<'a> {
    fn parse(line: &'a str) -> Self {
        let (head, help) = line.split_once(' ').unwrap_or_default();
        let mut words = head.split(['{', ',', '}']).filter(|word| !word.is_empty());
        Self {
            name: words.next().unwrap_or_default(),
            labels: words.collect(),
            help,
        }
    }
}

impl Families {
    /// Registers a counter.
    pub fn counter(&self, definition: &str) -> IntCounterVec {
        self.add(definition, IntCounterVec::new)
    }

    /// Registers a gauge.
    pub fn gauge(&self, definition: &str) -> GaugeVec {
        self.add(definition, GaugeVec::new)
    }

    /// Registers a histogram with only these fixed buckets. That is for the metrics to which
    /// upstream gives no native buckets, such as those of admission.
    pub fn histogram(&self, definition: &str, buckets: &[f64]) -> HistogramVec {
        self.add_histogram(definition, buckets, false)
    }

    /// Registers a histogram with these fixed buckets, and with native ones.
    pub fn native_histogram(&self, definition: &str, buckets: &[f64]) -> HistogramVec {
        self.add_histogram(definition, buckets, true)
    }

    fn add_histogram(&self, definition: &str, buckets: &[f64], is_native: bool) -> HistogramVec {
        let histogram = HistogramVec::new(&Definition::parse(definition), buckets, is_native);
        self.histograms.lock().push(histogram.clone());
        histogram
    }

    /// The present values of every metric that has a series.
    pub fn gather(&self) -> Vec<Gathered> {
        let mut all = Vec::from_iter(self.histograms.lock().iter().map(HistogramVec::gather));
        all.retain(|gathered| !gathered.family.get_metric().is_empty());
        for family in self.collectors.gather() {
            let native = Vec::new();
            all.push(Gathered { family, native });
        }
        all
    }

    /// Registers a metric that `make` builds from the definition's name, help text and labels.
    ///
    /// # Panics
    ///
    /// If the definition is malformed, or its name is taken.
    pub fn add<M>(
        &self,
        definition: &str,
        make: impl FnOnce(Opts, &[&str]) -> prometheus::Result<M>,
    ) -> M
    where
        M: Collector + Clone + 'static,
    {
        let Definition { name, labels, help } = Definition::parse(definition);
        let made = make(Opts::new(name, help), &labels);
        let added = made.and_then(|family| {
            self.collectors
                .register(Box::new(family.clone()))
                .map(|()| family)
        });
        added.unwrap_or_else(|error| panic!("{definition}: {error}"))
    }
}

/// The metrics that the pipeline records.
pub struct Metrics {
    /// The cluster's whole registry, which `/metrics` serves.
    pub families: Families,
    /// The names chosen by users that have become label values.
    names: RwLock<HashSet<Str>>,
    steps: HistogramVec,
    plugins: HistogramVec,
    webhooks: HistogramVec,
    webhook_calls: IntCounterVec,
    webhook_rejections: IntCounterVec,
    webhook_failures: IntCounterVec,
    store: HistogramVec,
    store_calls: IntCounterVec,
    store_errors: IntCounterVec,
}

/// How a call to an admission webhook ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WebhookOutcome {
    /// The webhook allowed the request.
    Allowed,
    /// The webhook denied the request with this HTTP status.
    Denied(u16),
    /// The call failed, and `failurePolicy: Ignore` let the request pass.
    FailedOpen,
    /// The call failed, and `failurePolicy: Fail` refused the request.
    FailedClosed,
}

impl Metrics {
    pub(crate) fn new(families: Families) -> Self {
        let admission = |rest| format!("apiserver_admission_{rest}");
        let seconds = |rest, buckets| families.histogram(&admission(rest), buckets);
        let count = |rest| families.counter(&admission(rest));
        Self {
            names: RwLock::default(),
            steps: seconds(
                "step_admission_duration_seconds{operation,rejected,type} \
                 Time in all plugins of a step",
                ADMISSION_SECONDS,
            ),
            plugins: seconds(
                "controller_admission_duration_seconds{name,operation,rejected,type} \
                 Time in one plugin",
                ADMISSION_SECONDS,
            ),
            webhooks: seconds(
                "webhook_admission_duration_seconds{name,operation,rejected,type} \
                 Time in one webhook",
                WEBHOOK_SECONDS,
            ),
            webhook_calls: count(
                "webhook_request_total{code,name,operation,rejected,type} Calls to a webhook",
            ),
            webhook_rejections: count(
                "webhook_rejection_count{error_type,name,operation,rejection_code,type} \
                 Refusals due to a webhook",
            ),
            webhook_failures: count(
                "webhook_fail_open_count{name,type} Failures of a webhook that were ignored",
            ),
            store: families.native_histogram(
                "etcd_request_duration_seconds{group,operation,resource} Time in the store",
                REQUEST_SECONDS,
            ),
            store_calls: families
                .counter("etcd_requests_total{group,operation,resource} Calls to the store"),
            store_errors: families
                .counter("etcd_request_errors_total{group,operation,resource} Calls that failed"),
            families,
        }
    }

    /// Makes a label value from a name that a user chose. Past a limit, every new name becomes
    /// `other`, so that users cannot make the metrics grow without end.
    pub fn bounded<'a>(&self, name: &'a str) -> &'a str {
        if self.names.read().contains(name) {
            return name;
        }
        let mut names = self.names.write();
        if names.len() >= MAX_NAMES {
            return "other";
        }
        names.insert(name.into());
        name
    }

    /// The resource's group, version and plural, as label values.
    pub fn labels_of<'a>(&self, resource: &'a Resource) -> [&'a str; 3] {
        let Resource {
            group,
            version,
            plural,
            ..
        } = resource;
        if resource.is_custom()
            && self.bounded(&[group.as_str(), version, plural].join("/")) == "other"
        {
            return ["other"; 3];
        }
        [group, version, plural]
    }

    /// Records the time of one admission plugin or, without a plugin, of a whole phase. `step` is
    /// `admit` or `validate`.
    pub(crate) fn admitted(
        &self,
        step: &str,
        plugin: Option<&str>,
        operation: Operation,
        ok: bool,
        time: Duration,
    ) {
        let operation = operation.name();
        let rejected = if ok { "false" } else { "true" };
        let histogram = match plugin {
            Some(plugin) => self
                .plugins
                .with_label_values(&[plugin, operation, rejected, step]),
            None => self.steps.with_label_values(&[operation, rejected, step]),
        };
        histogram.observe(time.as_secs_f64());
    }

    /// Records one call to the admission webhook `name`.
    pub fn called(
        &self,
        name: &str,
        mutates: bool,
        operation: Operation,
        outcome: WebhookOutcome,
        time: Duration,
    ) {
        let name = self.bounded(name);
        let operation = operation.name();
        let step = if mutates { "admit" } else { "validating" };
        let (code, refusal) = match outcome {
            WebhookOutcome::Allowed => (200, None),
            WebhookOutcome::Denied(code) => (code.min(600), Some("no_error")),
            WebhookOutcome::FailedOpen => (503, None),
            WebhookOutcome::FailedClosed => (503, Some("calling_webhook_error")),
        };
        let code = &*code.to_string();
        let rejected = if refusal.is_some() { "true" } else { "false" };
        self.webhooks
            .with_label_values(&[name, operation, rejected, step])
            .observe(time.as_secs_f64());
        self.webhook_calls
            .with_label_values(&[code, name, operation, rejected, step])
            .inc();
        if let Some(error) = refusal {
            self.webhook_rejections
                .with_label_values(&[error, name, operation, code, step])
                .inc();
        } else if outcome == WebhookOutcome::FailedOpen {
            self.webhook_failures.with_label_values(&[name, step]).inc();
        }
    }

    /// Records one call to the store.
    pub(crate) fn stored(&self, resource: &Resource, operation: &str, ok: bool, time: Duration) {
        let [group, _, plural] = self.labels_of(resource);
        let labels = &[group, operation, plural];
        self.store
            .with_label_values(labels)
            .observe(time.as_secs_f64());
        self.store_calls.with_label_values(labels).inc();
        if !ok {
            self.store_errors.with_label_values(labels).inc();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_past_the_limit_share_one_label_value() {
        let metrics = Metrics::new(Families::default());
        let names: Vec<_> = (0..MAX_NAMES + 10)
            .map(|number| number.to_string())
            .collect();
        let values: HashSet<_> = names.iter().map(|name| metrics.bounded(name)).collect();
        assert_eq!((values.len(), metrics.bounded("7")), (MAX_NAMES + 1, "7"));
    }
}
