//! The `scheduler_*` metrics, with upstream's names, labels and buckets. The driver records them.

use std::time::Duration;

use prometheus::{Gauge, IntCounter};
use skeg_client::{Families, Histogram};

use crate::SCHEDULER_NAME;

/// The metrics of one cluster's scheduler. They outlast a restart of the scheduler's task.
pub struct Metrics {
    pub(crate) scheduled: AttemptMetrics,
    pub(crate) unschedulable: AttemptMetrics,
    pub(crate) error: AttemptMetrics,
    pub(crate) pod_scheduling_attempts: Histogram,
    pub(crate) preemption_attempts: IntCounter,
    pub(crate) preemption_victims: Histogram,
    active_pods: Gauge,
    backoff_pods: Gauge,
    unschedulable_pods: Gauge,
    gated_pods: Gauge,
}

/// The series for the scheduling attempts with one result.
pub(crate) struct AttemptMetrics {
    total: IntCounter,
    duration: Histogram,
}

/// How many pods are in each part of the scheduling queue.
#[derive(Default)]
pub(crate) struct PendingPods {
    pub active: usize,
    pub backoff: usize,
    pub unschedulable: usize,
    pub gated: usize,
}

/// `count` bucket bounds, each twice the one before.
fn doubling(first: f64, count: i32) -> Vec<f64> {
    (0..count).map(|step| first * 2_f64.powi(step)).collect()
}

impl Metrics {
    /// Adds the metrics to those of a cluster. Call it once for each cluster.
    pub fn new(families: &Families) -> Self {
        const NO_LABELS: &[&str] = &[];
        let attempts = families.counter(
            "scheduler_schedule_attempts_total{profile,result} Attempts to schedule a pod",
        );
        let durations = families.native_histogram(
            "scheduler_scheduling_attempt_duration_seconds{profile,result} \
             The time to decide for a pod, and to bind it",
            &doubling(0.001, 15),
        );
        let with_result = |result| AttemptMetrics {
            total: attempts.with_label_values(&[SCHEDULER_NAME, result]),
            duration: durations.with_label_values(&[SCHEDULER_NAME, result]),
        };
        let attempts_per_pod = families.native_histogram(
            "scheduler_pod_scheduling_attempts The attempts that it took to schedule a pod",
            &doubling(1.0, 5),
        );
        let preemptions =
            families.counter("scheduler_preemption_attempts_total Searches for pods to preempt");
        let victims = families.native_histogram(
            "scheduler_preemption_victims The pods that one preemption removes",
            &doubling(1.0, 7),
        );
        let pending = families.gauge("scheduler_pending_pods{queue} Pods that wait for a node");
        Self {
            scheduled: with_result("scheduled"),
            unschedulable: with_result("unschedulable"),
            error: with_result("error"),
            pod_scheduling_attempts: attempts_per_pod.with_label_values(NO_LABELS),
            preemption_attempts: preemptions.with_label_values(NO_LABELS),
            preemption_victims: victims.with_label_values(NO_LABELS),
            active_pods: pending.with_label_values(&["active"]),
            backoff_pods: pending.with_label_values(&["backoff"]),
            unschedulable_pods: pending.with_label_values(&["unschedulable"]),
            gated_pods: pending.with_label_values(&["gated"]),
        }
    }

    pub(crate) fn set_pending(&self, pods: &PendingPods) {
        self.active_pods.set(pods.active as f64);
        self.backoff_pods.set(pods.backoff as f64);
        self.unschedulable_pods.set(pods.unschedulable as f64);
        self.gated_pods.set(pods.gated as f64);
    }
}

impl AttemptMetrics {
    pub(crate) fn observe(&self, duration: Duration) {
        self.total.inc();
        self.duration.observe(duration.as_secs_f64());
    }
}
