//! The `apiserver_flowcontrol_*` metrics of API Priority and Fairness.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use prometheus::{Gauge, GaugeVec, IntCounter, IntCounterVec};
use skeg_object::Str;
use skeg_registry::{Families, Histogram, HistogramVec, Metrics};

use super::levels::{LevelConfig, Levels, QueuePosition, Rejection};
use super::schemas::FlowSchema;

const SECONDS: &[f64] = &[
    0.0, 0.005, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 15.0, 30.0,
];
const LENGTHS: &[f64] = &[0.0, 10.0, 25.0, 50.0, 100.0, 250.0, 500.0, 1000.0];
const SEATS: &[f64] = &[1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 100.0];

/// The metric families that are labelled by FlowSchema and priority level.
#[derive(Clone)]
pub(super) struct FlowMetrics {
    /// The queued requests, and their seats.
    waiting: [GaugeVec; 2],
    /// The executing requests, and their seats.
    running: [GaugeVec; 2],
    dispatched: IntCounterVec,
    rejected: IntCounterVec,
    wait: HistogramVec,
    execution: HistogramVec,
    queue_length: HistogramVec,
    seats: HistogramVec,
}

/// The series of one FlowSchema, cached so that a request need not look them up by label.
pub(super) struct SchemaMetrics {
    families: FlowMetrics,
    /// The values of the `flow_schema` and `priority_level` labels.
    names: [Str; 2],
    waiting: [Gauge; 2],
    running: [Gauge; 2],
    dispatched: IntCounter,
    wait: Histogram,
    /// The execution time of regular requests, and that of watches.
    execution: [OnceLock<Histogram>; 2],
    queue_length: Histogram,
    seats: Histogram,
}

impl FlowMetrics {
    pub(super) fn new(families: &Families) -> Self {
        let define = |name: &str, label: &str, help: &str| {
            format!("apiserver_flowcontrol_{name}{{flow_schema,priority_level,{label}}} {help}")
        };
        let gauges = |name: &str, help: &str| {
            ["requests", "seats"]
                .map(|unit| families.gauge(&define(&format!("current_{name}_{unit}"), "", help)))
        };
        let histogram = |name, label, help, buckets| {
            families.native_histogram(&define(name, label, help), buckets)
        };
        Self {
            waiting: gauges("inqueue", "Those that wait"),
            running: gauges("executing", "Those that run"),
            dispatched: families.counter(&define(
                "dispatched_requests_total",
                "",
                "Requests that were started",
            )),
            rejected: families.counter(&define(
                "rejected_requests_total",
                "reason",
                "Requests that were turned away",
            )),
            wait: histogram(
                "request_wait_duration_seconds",
                "execute",
                "Time in a queue",
                SECONDS,
            ),
            execution: histogram(
                "request_execution_seconds",
                "type",
                "Time in seats",
                SECONDS,
            ),
            queue_length: histogram(
                "request_queue_length_after_enqueue",
                "",
                "The place of a new request",
                LENGTHS,
            ),
            seats: histogram("work_estimated_seats", "", "The seats of a request", SEATS),
        }
    }

    /// Looks up the series of a FlowSchema.
    pub(super) fn of(&self, schema: &FlowSchema, metrics: &Metrics) -> Arc<SchemaMetrics> {
        let names = [&schema.name, &schema.level].map(|name| metrics.bounded(name));
        Arc::new(SchemaMetrics {
            families: self.clone(),
            names: names.map(Str::from),
            waiting: self
                .waiting
                .each_ref()
                .map(|gauges| gauges.with_label_values(&names)),
            running: self
                .running
                .each_ref()
                .map(|gauges| gauges.with_label_values(&names)),
            dispatched: self.dispatched.with_label_values(&names),
            wait: self.wait.with_label_values(&[names[0], names[1], "true"]),
            execution: Default::default(),
            queue_length: self.queue_length.with_label_values(&names),
            seats: self.seats.with_label_values(&names),
        })
    }
}

/// Adds a request to a pair of gauges (`by` is 1), or removes it (`by` is -1).
fn shift([requests, seats]: &[Gauge; 2], position: &QueuePosition, by: f64) {
    requests.add(by);
    seats.add(by * f64::from(position.seats));
}

impl SchemaMetrics {
    /// Returns the FlowSchema's two label values, followed by `label`.
    fn labels_with<'a>(&'a self, label: &'a str) -> [&'a str; 3] {
        [&self.names[0], &self.names[1], label]
    }

    pub(super) fn arrived(&self, position: &QueuePosition) {
        shift(&self.waiting, position, 1.0);
        self.queue_length.observe(position.queue_length as f64);
        self.seats.observe(position.seats.into());
    }

    pub(super) fn started(&self, position: &QueuePosition, waited: Duration) {
        shift(&self.waiting, position, -1.0);
        shift(&self.running, position, 1.0);
        self.dispatched.inc();
        self.wait.observe(waited.as_secs_f64());
    }

    pub(super) fn finished(&self, position: &QueuePosition, is_watch: bool, time: Duration) {
        shift(&self.running, position, -1.0);
        let request_type = if is_watch { "watch" } else { "regular" };
        let series = || {
            self.families
                .execution
                .with_label_values(&self.labels_with(request_type))
        };
        self.execution[usize::from(is_watch)]
            .get_or_init(series)
            .observe(time.as_secs_f64());
    }

    pub(super) fn gave_up(&self, position: &QueuePosition, waited: Duration) {
        shift(&self.waiting, position, -1.0);
        self.families
            .wait
            .with_label_values(&self.labels_with("false"))
            .observe(waited.as_secs_f64());
    }

    pub(super) fn rejected(&self, reason: Rejection) {
        self.families
            .rejected
            .with_label_values(&self.labels_with(reason.label()))
            .inc();
    }
}

/// Adds the seat limits of each priority level to `families`.
pub(super) fn report(levels: &Levels, families: &Families, metrics: &Metrics) {
    let gauges = [
        ("nominal", "The seats that a level's shares give it"),
        ("lower", "The seats that it never lends"),
        ("upper", "The seats that it can have by borrowing"),
        ("current", "The seats that it can have now"),
    ]
    .map(|(kind, help)| {
        families.gauge(&format!(
            "apiserver_flowcontrol_{kind}_limit_seats{{priority_level}} {help}"
        ))
    });
    for level in &levels.all {
        let LevelConfig {
            nominal,
            lendable,
            borrowable,
            ..
        } = level.config;
        let seats = [
            nominal,
            nominal - lendable,
            nominal.saturating_add(borrowable),
            levels.limit(level),
        ];
        for (gauge, seats) in gauges.iter().zip(seats) {
            gauge
                .with_label_values(&[metrics.bounded(&level.name)])
                .set(seats.into());
        }
    }
}
