//! Counts a Job's successes and failures, from its status and from the pods that the status does
//! not count yet.

use std::collections::{HashMap, HashSet};

use skeg_client::Entry;
use skeg_kinds::batch::indexes::Indexes;
use skeg_object::{Value, value};
use skeg_schema::api::batch::v1::{Job, JobMut};
use skeg_schema::{Int, List, Text, View};

use super::job_pod::{End, JobPod, is_indexed};
use crate::workloads::count;
use crate::workloads::pod_control::BURST_REPLICAS;
use crate::workloads::pod_summary::is_active;

pub(super) struct Tally<'a> {
    job: Job<'a>,
    /// The pods that are running, or are yet to be counted.
    pub pods: &'a [JobPod],
    /// The UIDs in the status's `uncountedTerminatedPods`.
    uncounted_uids: HashSet<&'a str>,
    pub succeeded: i64,
    pub failed: i64,
    pub completed_indexes: Indexes,
    pub failed_indexes: Indexes,
    /// With `backoffLimitPerIndex`, the last failed pod of each index that awaits a replacement. It
    /// keeps its finalizer until the replacement has taken over its failure counts.
    pub predecessors: HashMap<i64, &'a JobPod>,
}

/// What becomes of the pods that have not ended by themselves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum UnfinishedPods {
    /// The Job goes on, so they stay tracked.
    StayTracked,
    /// The Job succeeds or is being deleted, so they are released without being counted.
    Uncounted,
    /// The Job fails, and they count as failed.
    Failed,
}

/// The indexes that have completed and those that have failed for good, with the tracked pods'
/// ends.
fn ended_indexes(job: Job<'_>, pods: &[JobPod]) -> (Indexes, Indexes) {
    let completions = job.spec().completions().get();
    let limit = job.spec().backoff_limit_per_index().opt();
    // Validation has checked these fields, so they always parse.
    let parse = |field: Text<'_>| Indexes::parse(field.get(), i64::MAX).unwrap_or_default();
    let tracked = || pods.iter().filter(|pod| pod.is_tracked);

    let failed_before =
        parse(job.status().failed_indexes()).union(&Indexes::default(), completions);
    let successes = tracked()
        .filter(|pod| pod.has_succeeded())
        .filter_map(|pod| pod.index)
        .filter(|&index| !failed_before.contains(index));
    let completed =
        parse(job.status().completed_indexes()).union(&successes.collect(), completions);

    let fails_its_index = |pod: &&JobPod| {
        limit.is_some_and(|limit| {
            pod.end == Some(End::FailsIndex)
                || (pod.counts_as_failure() && pod.earlier_failures.counted >= limit)
        })
    };
    let failures = tracked()
        .filter(fails_its_index)
        .filter_map(|pod| pod.index)
        .filter(|&index| !completed.contains(index));
    let failed = failed_before.union(&failures.collect(), completions);
    (completed, failed)
}

impl<'a> Tally<'a> {
    pub(super) fn new(job: Job<'a>, pods: &'a [JobPod]) -> Self {
        let status = job.status();
        let uncounted = status.uncounted_terminated_pods();
        let (completed_indexes, failed_indexes) = ended_indexes(job, pods);
        let mut tally = Self {
            job,
            pods,
            uncounted_uids: uncounted
                .succeeded()
                .strs()
                .chain(uncounted.failed().strs())
                .collect(),
            succeeded: 0,
            failed: 0,
            completed_indexes,
            failed_indexes,
            predecessors: HashMap::new(),
        };
        let new_failures = count(tally.unrecorded().filter(|pod| pod.counts_as_failure()));
        let new_successes = count(tally.unrecorded().filter(|pod| pod.has_succeeded()));
        tally.failed = status.failed().get() + count(uncounted.failed()) + new_failures;
        tally.succeeded = if is_indexed(job.spec()) {
            tally.completed_indexes.count()
        } else {
            status.succeeded().get() + count(uncounted.succeeded()) + new_successes
        };
        if job.spec().backoff_limit_per_index().opt().is_some() {
            tally.predecessors = tally.find_predecessors();
        }
        tally
    }

    fn find_predecessors(&self) -> HashMap<i64, &'a JobPod> {
        let taken = self.indexes_taken_with(self.active());
        let mut failed: Vec<_> = self
            .pods
            .iter()
            .filter(|pod| pod.is_tracked && pod.has_failed())
            .collect();
        // Of several pods with one index, the last in this order stays in the map.
        failed.sort_by_key(|pod| (pod.earlier_failures.total(), pod.ended_at));
        let mut predecessors = HashMap::new();
        for pod in failed {
            if let Some(index) = pod.index
                && !taken.contains(index)
            {
                predecessors.insert(index, pod);
            }
        }
        predecessors
    }

    fn is_unrecorded(&self, pod: &JobPod) -> bool {
        let has_valid_index = pod.index.is_some() || !is_indexed(self.job.spec());
        pod.is_tracked && has_valid_index && !self.uncounted_uids.contains(pod.entry.uid.as_str())
    }

    /// The tracked pods of whose end the status knows nothing yet.
    pub(super) fn unrecorded(&self) -> impl Iterator<Item = &'a JobPod> {
        self.pods.iter().filter(|pod| self.is_unrecorded(pod))
    }

    pub(super) fn active(&self) -> impl Iterator<Item = &'a JobPod> + use<'a> {
        self.pods.iter().filter(|pod| is_active(&pod.entry))
    }

    pub(super) fn terminating(&self) -> impl Iterator<Item = &'a JobPod> + use<'a> {
        self.pods
            .iter()
            .filter(|pod| pod.entry.is_deleted && !pod.entry.has_finished())
    }

    /// The indexes that need no new pod: those that have completed or failed, and those of `pods`.
    pub(super) fn indexes_taken_with(&self, pods: impl Iterator<Item = &'a JobPod>) -> Indexes {
        let end = self.job.spec().completions().get();
        self.completed_indexes
            .union(&self.failed_indexes, end)
            .union(&pods.filter_map(|pod| pod.index).collect(), end)
    }

    /// Whether every pod has stopped and been counted.
    pub(super) fn is_over(&self) -> bool {
        self.pods.is_empty()
    }

    /// The pods that can lose their finalizer in this reconcile, with those first that the status
    /// lists already.
    fn pods_to_release(&self, unfinished: UnfinishedPods) -> Vec<&'a JobPod> {
        let predecessors: HashSet<_> = self
            .predecessors
            .values()
            .map(|pod| &pod.entry.uid)
            .collect();
        let is_done = |pod: &JobPod| {
            unfinished != UnfinishedPods::StayTracked
                || (pod.end.is_some() && !predecessors.contains(&pod.entry.uid))
        };
        let mut pods: Vec<_> = self
            .pods
            .iter()
            .filter(|pod| pod.is_tracked && is_done(pod))
            .collect();
        pods.sort_by_key(|pod| self.is_unrecorded(pod));
        pods.truncate(BURST_REPLICAS);
        pods
    }

    /// Writes the counts into the status of `job`. Returns the pods that may lose their finalizer
    /// once that status is stored.
    pub(super) fn record(&self, job: &mut Value, unfinished: UnfinishedPods) -> Vec<&'a Entry> {
        let spec = self.job.spec();
        let before = self.job.status();
        let tracked = self.pods.iter().filter(|pod| pod.is_tracked);
        let tracked_uids: HashSet<_> = tracked.map(|pod| pod.entry.uid.as_str()).collect();
        // A listed pod that has lost its finalizer moves from the list into the count.
        let count_released = |total: Int<'a>, uids: List<'a, Text<'a>>| {
            let (waiting, released): (Vec<_>, Vec<_>) =
                uids.strs().partition(|uid| tracked_uids.contains(uid));
            (total.get() + count(released), waiting)
        };
        let uncounted = before.uncounted_terminated_pods();
        let (succeeded, mut succeeded_uids) =
            count_released(before.succeeded(), uncounted.succeeded());
        let (failed, mut failed_uids) = count_released(before.failed(), uncounted.failed());
        let to_release = self.pods_to_release(unfinished);
        for pod in to_release.iter().filter(|pod| self.is_unrecorded(pod)) {
            let uid = pod.entry.uid.as_str();
            match pod.end {
                // `completedIndexes` records these.
                Some(End::Succeeded) if is_indexed(spec) => {}
                Some(End::Succeeded) => succeeded_uids.push(uid),
                Some(End::Ignored) => {}
                None if unfinished != UnfinishedPods::Failed => {}
                _ => failed_uids.push(uid),
            }
        }

        let mut view = JobMut::of(job);
        let mut status = view.status();
        status.succeeded().set(if is_indexed(spec) {
            self.succeeded
        } else {
            succeeded
        });
        status.failed().set(failed);
        status
            .uncounted_terminated_pods()
            .set(value!({"succeeded": succeeded_uids, "failed": failed_uids}));
        status
            .completed_indexes()
            .set(self.completed_indexes.to_string());
        let has_limit_per_index = spec.backoff_limit_per_index().is_set();
        status
            .failed_indexes()
            .set_raw(has_limit_per_index.then(|| self.failed_indexes.to_string().into()));
        status.active().set(count(self.active()));
        status
            .ready()
            .set(count(self.active().filter(|pod| pod.summary.is_ready)));
        status.terminating().set(count(self.terminating()));
        to_release.into_iter().map(|pod| &*pod.entry).collect()
    }
}
