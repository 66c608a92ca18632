//! Decides which pods a running Job starts and stops, like upstream's `manageJob`, and builds the
//! new pods.

use std::collections::HashSet;

use skeg_object::{Value, value};
use skeg_schema::api::batch::v1::Job;
use skeg_schema::api::core::v1::{ContainerMut, PodMut};

use super::job_pod::{
    FAILURES, FINALIZER, IGNORED_FAILURES, INDEX, IndexFailures, JobPod, awaits_termination,
    is_indexed,
};
use super::tally::Tally;
use crate::workloads::pod_control::BURST_REPLICAS;
use crate::workloads::{count, length, template};

const FIRST_DELAY_SECONDS: i64 = 10;
const LONGEST_DELAY_SECONDS: i64 = 600;
const INDEX_VARIABLE: &str = "JOB_COMPLETION_INDEX";
/// The API server cuts a longer `generateName`, which would lose the index.
const MAX_PREFIX_BYTES: usize = 58;

/// The pod failures since the last success, which set the backoff before the next pod.
#[derive(Clone, Copy, Default)]
pub(super) struct FailureStreak {
    failures: i64,
    /// When the last pod ended, in seconds since 1970.
    last_at: i64,
}

impl FailureStreak {
    /// The streak after the pods that have newly ended.
    pub(super) fn after(mut self, tally: &Tally<'_>) -> Self {
        let ended = tally.unrecorded().filter(|pod| pod.end.is_some());
        let mut ends: Vec<_> = ended.map(|pod| (pod.ended_at, pod.has_failed())).collect();
        ends.sort_unstable();
        for (ended_at, has_failed) in ends {
            self.failures = if has_failed { self.failures + 1 } else { 0 };
            self.last_at = ended_at;
        }
        self
    }

    /// When the backoff ends, or `None` if a pod may start `now`.
    fn backoff_until(self, now: i64) -> Option<i64> {
        let delay =
            LONGEST_DELAY_SECONDS.min(FIRST_DELAY_SECONDS << (self.failures - 1).clamp(0, 16));
        let until = self.last_at + delay;
        (self.failures > 0 && until > now).then_some(until)
    }
}

/// The pods to create and delete in one reconcile.
#[derive(Default)]
pub(super) struct Launch<'a> {
    pub start: Vec<Value>,
    pub stop: Vec<&'a JobPod>,
    /// When the first backoff ends that holds a pod back, in seconds since 1970.
    pub retry_at: Option<i64>,
}

impl<'a> Launch<'a> {
    /// Compares the Job's active pods with the number that it wants. The plan either deletes pods
    /// or creates them, never both.
    pub(super) fn plan(job: &Value, tally: &Tally<'a>, streak: FailureStreak, now: i64) -> Self {
        let spec = Job::of(job).spec();
        let active = count(tally.active());
        let wanted = match spec.completions().opt() {
            _ if spec.suspend().get() => 0,
            Some(completions) => spec.parallelism().get().min(completions - tally.succeeded),
            // A Job without `completions` starts no more pods once one has succeeded.
            None if tally.succeeded > 0 => active,
            None => spec.parallelism().get(),
        };
        let stop = surplus(tally, is_indexed(spec), length(wanted));
        let not_yet_replaceable = || tally.terminating().filter(|_| awaits_termination(spec));
        let missing = if stop.is_empty() {
            length(wanted - active - count(not_yet_replaceable())).min(BURST_REPLICAS)
        } else {
            0
        };
        let mut launch = Self {
            stop,
            ..Self::default()
        };
        let has_limit_per_index = spec.backoff_limit_per_index().opt().is_some();
        if !has_limit_per_index && let Some(until) = streak.backoff_until(now) {
            launch.retry_at = Some(until);
        } else if !is_indexed(spec) {
            launch.start = vec![pod(job); missing];
        } else {
            let taken = tally.indexes_taken_with(tally.active().chain(not_yet_replaceable()));
            for index in taken.gaps(spec.completions().get()).take(missing) {
                launch.start_index(job, index, tally.predecessors.get(&index).copied(), now);
            }
        }
        launch
    }

    /// Starts a pod for an index, unless the index is in backoff after the failure of
    /// `predecessor`.
    fn start_index(&mut self, job: &Value, index: i64, predecessor: Option<&JobPod>, now: i64) {
        let mut failures = IndexFailures::default();
        if let Some(predecessor) = predecessor {
            failures = predecessor.failures_so_far();
            let streak = FailureStreak {
                failures: failures.total(),
                last_at: predecessor.ended_at,
            };
            if let Some(until) = streak.backoff_until(now) {
                self.retry_at = Some(self.retry_at.unwrap_or(until).min(until));
                return;
            }
        }
        self.start.push(indexed_pod(job, index, failures));
    }
}

/// The active pods to delete: all but the `wanted` that have come furthest, and in an indexed Job
/// any that has no valid index or shares its index with a better pod.
fn surplus<'a>(tally: &Tally<'a>, is_indexed: bool, wanted: usize) -> Vec<&'a JobPod> {
    let mut pods: Vec<_> = tally.active().collect();
    pods.sort_by_cached_key(|pod| pod.summary.deletion_rank_in_job());
    let mut kept_indexes = HashSet::new();
    let mut kept = 0;
    let mut surplus = Vec::new();
    for pod in pods.into_iter().rev() {
        if kept < wanted
            && (!is_indexed || pod.index.is_some_and(|index| kept_indexes.insert(index)))
        {
            kept += 1;
        } else {
            surplus.push(pod);
        }
    }
    surplus.truncate(BURST_REPLICAS);
    surplus
}

/// A new pod with the tracking finalizer.
fn pod(job: &Value) -> Value {
    let template = Job::of(job).spec().template();
    let mut pod = template::pod(job, template);
    let finalizers = template.metadata().finalizers();
    if !finalizers.contains(FINALIZER) {
        let finalizers: Value = finalizers.strs().chain([FINALIZER]).collect();
        PodMut::of(&mut pod).metadata().finalizers().set(finalizers);
    }
    pod
}

/// A new pod that has its completion index in its name, hostname, label, annotation and
/// environment.
fn indexed_pod(job: &Value, index: i64, failures: IndexFailures) -> Value {
    let mut pod = pod(job);
    let name = job.name();
    let suffix = format!("-{index}-");
    let prefix = &name[..name.floor_char_boundary(MAX_PREFIX_BYTES - suffix.len())];
    let mut view = PodMut::of(&mut pod);
    let mut metadata = view.metadata();
    metadata.generate_name().set(format!("{prefix}{suffix}"));
    metadata.labels().insert(INDEX, index.to_string());
    metadata.annotations().insert(INDEX, index.to_string());
    if Job::of(job)
        .spec()
        .backoff_limit_per_index()
        .opt()
        .is_some()
    {
        metadata
            .annotations()
            .insert(FAILURES, failures.counted.to_string());
        if failures.ignored > 0 {
            metadata
                .annotations()
                .insert(IGNORED_FAILURES, failures.ignored.to_string());
        }
    }
    view.spec().hostname().set(format!("{name}-{index}"));
    for container in view.spec().init_containers().iter() {
        add_index_variable(container);
    }
    for container in view.spec().containers().iter() {
        add_index_variable(container);
    }
    pod
}

fn add_index_variable(mut container: ContainerMut<'_>) {
    if container
        .view()
        .env()
        .iter()
        .any(|variable| variable.name() == INDEX_VARIABLE)
    {
        return;
    }
    let source = value!({"fieldRef": {"fieldPath": (format!("metadata.labels['{INDEX}']"))}});
    container
        .env()
        .push(value!({"name": INDEX_VARIABLE, "valueFrom": source}));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_after_failures_doubles_up_to_ten_minutes() {
        let untils = [0, 1, 2, 6, 7, 1000].map(|failures| {
            FailureStreak {
                failures,
                last_at: 100,
            }
            .backoff_until(100)
        });
        assert_eq!(
            untils,
            [None, Some(110), Some(120), Some(420), Some(700), Some(700)]
        );
        assert_eq!(
            FailureStreak {
                failures: 1,
                last_at: 100
            }
            .backoff_until(110),
            None
        );
    }
}
