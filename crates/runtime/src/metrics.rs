//! The `workqueue_*` metrics, with upstream's names, label and buckets.
//!
//! A [`WorkQueue`](crate::WorkQueue) counts in plain numbers, under the lock that it takes anyway.
//! They become Prometheus series only during a scrape, so a cluster that nobody scrapes pays
//! neither time nor memory for series.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::core::{Collector, Desc};
use prometheus::proto::{self, Metric, MetricFamily, MetricType};
use skeg_client::histogram_metric;

/// The upper bounds of the buckets, in seconds.
const BUCKETS: [f64; 10] = [1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0];

tokio::task_local! {
    /// Where the controllers of the current task register. It is unset outside a manager's tasks.
    static CURRENT: QueueRegistry;
}

/// What a queue has counted since it was made.
#[derive(Default)]
pub(crate) struct Counters {
    pub adds: u64,
    pub retries: u64,
    pub queue_duration: Histogram,
    pub work_duration: Histogram,
}

/// The metrics of all queues of one name, at the time of a scrape.
#[derive(Default)]
pub(crate) struct Sample {
    pub counters: Counters,
    pub depth: usize,
    pub unfinished_work: Duration,
    pub longest_running: Duration,
}

/// Durations, counted by [`BUCKETS`].
#[derive(Default)]
pub(crate) struct Histogram {
    /// Each duration counts only in the first bucket that holds it.
    buckets: [u64; BUCKETS.len()],
    count: u64,
    sum: f64,
}

/// A work queue whose metrics can be read without knowing the type of its keys.
pub(crate) trait Measured: Send + Sync {
    /// Adds this queue's numbers to those of other queues of its name.
    fn add_to(&self, sample: &mut Sample);
}

/// The queues of the controllers that are running. Clones share the list.
#[derive(Clone, Default)]
pub(crate) struct QueueRegistry(Arc<Mutex<Vec<NamedQueue>>>);

struct NamedQueue {
    name: &'static str,
    queue: Weak<dyn Measured>,
}

impl Counters {
    pub(crate) fn add(&mut self, other: &Self) {
        self.adds += other.adds;
        self.retries += other.retries;
        self.queue_duration.add(&other.queue_duration);
        self.work_duration.add(&other.work_duration);
    }
}

impl Histogram {
    pub(crate) fn observe(&mut self, duration: Duration) {
        let seconds = duration.as_secs_f64();
        if let Some(index) = BUCKETS.iter().position(|bound| seconds <= *bound) {
            self.buckets[index] += 1;
        }
        self.count += 1;
        self.sum += seconds;
    }

    fn add(&mut self, other: &Self) {
        for (own, other) in self.buckets.iter_mut().zip(other.buckets) {
            *own += other;
        }
        self.count += other.count;
        self.sum += other.sum;
    }

    fn to_metric(&self) -> Metric {
        histogram_metric(&BUCKETS, &self.buckets, self.count, self.sum)
    }
}

impl QueueRegistry {
    /// Makes the controllers that run inside `work` register here.
    pub(crate) fn scope<Work: Future>(self, work: Work) -> impl Future<Output = Work::Output> {
        CURRENT.scope(self, work)
    }

    /// Exports a queue's metrics for as long as the queue exists, if this task has a manager.
    pub(crate) fn register(name: &'static str, queue: Weak<dyn Measured>) {
        let Ok(registry) = CURRENT.try_with(Self::clone) else {
            return;
        };
        let mut queues = registry.0.lock();
        // A controller that restarts comes with a new queue, or with the same one again.
        queues.retain(|named| named.queue.strong_count() > 0 && !named.queue.ptr_eq(&queue));
        queues.push(NamedQueue { name, queue });
    }
}

impl Collector for QueueRegistry {
    fn desc(&self) -> Vec<&Desc> {
        Vec::new()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let mut samples = BTreeMap::<&str, Sample>::new();
        for named in self.0.lock().iter() {
            if let Some(queue) = named.queue.upgrade() {
                queue.add_to(samples.entry(named.name).or_default());
            }
        }
        FAMILIES
            .iter()
            .map(|family| family.collect(&samples))
            .collect()
    }
}

/// The definition of one metric, which has a series for each name of a queue.
struct Family {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    read: fn(&Sample) -> Metric,
}

const FAMILIES: [Family; 7] = [
    Family {
        name: "workqueue_depth",
        help: "Keys that wait to be reconciled",
        kind: MetricType::GAUGE,
        read: |sample| gauge(sample.depth as f64),
    },
    Family {
        name: "workqueue_adds_total",
        help: "Keys that were added and were not waiting already",
        kind: MetricType::COUNTER,
        read: |sample| counter(sample.counters.adds),
    },
    Family {
        name: "workqueue_retries_total",
        help: "Keys that were requeued with a delay, as after a failure",
        kind: MetricType::COUNTER,
        read: |sample| counter(sample.counters.retries),
    },
    Family {
        name: "workqueue_queue_duration_seconds",
        help: "The time that a key waited before its reconcile",
        kind: MetricType::HISTOGRAM,
        read: |sample| sample.counters.queue_duration.to_metric(),
    },
    Family {
        name: "workqueue_work_duration_seconds",
        help: "The time of a reconcile",
        kind: MetricType::HISTOGRAM,
        read: |sample| sample.counters.work_duration.to_metric(),
    },
    Family {
        name: "workqueue_unfinished_work_seconds",
        help: "The time so far of all reconciles in flight",
        kind: MetricType::GAUGE,
        read: |sample| gauge(sample.unfinished_work.as_secs_f64()),
    },
    Family {
        name: "workqueue_longest_running_processor_seconds",
        help: "The time so far of the oldest reconcile in flight",
        kind: MetricType::GAUGE,
        read: |sample| gauge(sample.longest_running.as_secs_f64()),
    },
];

impl Family {
    fn collect(&self, samples: &BTreeMap<&str, Sample>) -> MetricFamily {
        let mut series = Vec::new();
        for (queue_name, sample) in samples {
            let mut label = proto::LabelPair::default();
            label.set_name("name".to_owned());
            label.set_value((*queue_name).to_owned());
            let mut metric = (self.read)(sample);
            metric.set_label(vec![label]);
            series.push(metric);
        }
        let mut family = MetricFamily::default();
        family.set_name(self.name.to_owned());
        family.set_help(self.help.to_owned());
        family.set_field_type(self.kind);
        family.set_metric(series);
        family
    }
}

fn gauge(value: f64) -> Metric {
    let mut gauge = proto::Gauge::default();
    gauge.set_value(value);
    let mut metric = Metric::default();
    metric.set_gauge(gauge);
    metric
}

fn counter(value: u64) -> Metric {
    let mut counter = proto::Counter::default();
    counter.set_value(value as f64);
    let mut metric = Metric::default();
    metric.set_counter(counter);
    metric
}
