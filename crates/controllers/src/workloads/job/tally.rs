//! Where a Job stands, from its status and the pods that the status does not count yet.

use std::collections::{HashMap, HashSet};

use skeg_client::Entry;
use skeg_kinds::batch::indexes::Indexes;
use skeg_object::{Value, value};
use skeg_schema::api::batch::v1::{Job, JobMut};
use skeg_schema::{Int, List, Text, View};

use super::attempt::{Attempt, End, is_indexed};
use super::outcome::Outcome;
use crate::workloads::count;
use crate::workloads::keeper::BURST;
use crate::workloads::member::is_active;

pub(super) struct Tally<'a> {
    job: Job<'a>,
    pub attempts: &'a [Attempt],
    /// The uids that the status has as uncounted.
    listed: HashSet<&'a str>,
    pub succeeded: i64,
    pub failed: i64,
    pub completed_indexes: Indexes,
    pub failed_indexes: Indexes,
    /// With a limit per index, a failed pod keeps its finalizer until a successor has taken over
    /// its counts.
    pub predecessors: HashMap<i64, &'a Attempt>,
}

impl<'a> Tally<'a> {
    pub(super) fn new(job: Job<'a>, attempts: &'a [Attempt]) -> Self {
        let spec = job.spec();
        let status = job.status();
        let uncounted = status.uncounted_terminated_pods();
        let limit = spec.backoff_limit_per_index().opt();
        let tracked = || attempts.iter().filter(|pod| pod.is_tracked);
        let extended = |known: Text<'_>, more: Indexes| {
            Indexes::parse(known.get(), i64::MAX)
                .unwrap_or_default()
                .union(&more, spec.completions().get())
        };
        let lost = extended(status.failed_indexes(), Indexes::default());
        let successes = tracked()
            .filter(|pod| pod.end == Some(End::Succeeded))
            .filter_map(|pod| pod.index);
        let completed_indexes = extended(
            status.completed_indexes(),
            successes.filter(|&index| !lost.contains(index)).collect(),
        );
        let is_last = |pod: &&Attempt| {
            limit.is_some_and(|limit| {
                pod.end == Some(End::FailsIndex)
                    || pod.is_setback() && pod.earlier_failures.0 >= limit
            })
        };
        let losses = tracked()
            .filter(is_last)
            .filter_map(|pod| pod.index)
            .filter(|&index| !completed_indexes.contains(index));
        let failed_indexes = extended(status.failed_indexes(), losses.collect());
        let listed = uncounted
            .succeeded()
            .strs()
            .chain(uncounted.failed().strs())
            .collect();
        let mut tally = Self {
            job,
            attempts,
            listed,
            succeeded: 0,
            failed: 0,
            completed_indexes,
            failed_indexes,
            predecessors: HashMap::new(),
        };
        tally.failed = status.failed().get()
            + count(uncounted.failed())
            + count(tally.fresh().filter(|pod| pod.is_setback()));
        let successes = count(uncounted.succeeded())
            + count(tally.fresh().filter(|pod| pod.end == Some(End::Succeeded)));
        tally.succeeded = if is_indexed(spec) {
            tally.completed_indexes.count()
        } else {
            status.succeeded().get() + successes
        };
        if limit.is_some() {
            let taken = tally.closed_with(tally.active());
            let mut failures: Vec<_> = tracked().filter(|pod| pod.has_failed()).collect();
            failures.sort_by_key(|pod| {
                (
                    pod.earlier_failures.0 + pod.earlier_failures.1,
                    pod.ended_at,
                )
            });
            let by_index = failures
                .into_iter()
                .filter_map(|pod| Some((pod.index?, pod)));
            tally.predecessors = by_index
                .filter(|(index, _)| !taken.contains(*index))
                .collect();
        }
        tally
    }

    fn is_fresh(&self, pod: &Attempt) -> bool {
        let belongs = pod.index.is_some() || !is_indexed(self.job.spec());
        pod.is_tracked && belongs && !self.listed.contains(pod.member.entry.uid.as_str())
    }

    /// The pods of whose end the status knows nothing yet.
    pub(super) fn fresh(&self) -> impl Iterator<Item = &'a Attempt> {
        self.attempts.iter().filter(|pod| self.is_fresh(pod))
    }

    pub(super) fn active(&self) -> impl Iterator<Item = &'a Attempt> + use<'a> {
        self.attempts
            .iter()
            .filter(|pod| is_active(&pod.member.entry))
    }

    pub(super) fn terminating(&self) -> impl Iterator<Item = &'a Attempt> + use<'a> {
        self.attempts
            .iter()
            .filter(|pod| pod.member.entry.is_deleted && !pod.member.entry.has_finished())
    }

    /// The indexes that have ended, and those of `pods`.
    pub(super) fn closed_with(&self, pods: impl Iterator<Item = &'a Attempt>) -> Indexes {
        let end = self.job.spec().completions().get();
        self.completed_indexes
            .union(&self.failed_indexes, end)
            .union(&pods.filter_map(|pod| pod.index).collect(), end)
    }

    /// Whether every pod has stopped and been counted.
    pub(super) fn is_over(&self) -> bool {
        self.attempts.is_empty()
    }

    /// Writes the counts into `job`, and gives the pods that may lose their finalizers once that is
    /// stored.
    pub(super) fn record(
        &self,
        job: &mut Value,
        outcome: Option<&Outcome>,
        is_deleted: bool,
    ) -> Vec<&'a Entry> {
        let spec = self.job.spec();
        let before = self.job.status();
        let tracked = self.attempts.iter().filter(|pod| pod.is_tracked);
        let held: HashSet<_> = tracked
            .clone()
            .map(|pod| pod.member.entry.uid.as_str())
            .collect();
        let settle = |total: Int<'a>, uids: List<'a, Text<'a>>| {
            let (waiting, released): (Vec<_>, Vec<_>) =
                uids.strs().partition(|uid| held.contains(uid));
            (total.get() + count(released), waiting)
        };
        let (succeeded, mut successes) = settle(
            before.succeeded(),
            before.uncounted_terminated_pods().succeeded(),
        );
        let (failed, mut failures) =
            settle(before.failed(), before.uncounted_terminated_pods().failed());
        let awaited: HashSet<_> = self
            .predecessors
            .values()
            .map(|pod| &pod.member.entry.uid)
            .collect();
        let is_due = |pod: &&Attempt| {
            outcome.is_some()
                || is_deleted
                || pod.end.is_some() && !awaited.contains(&pod.member.entry.uid)
        };
        let mut due: Vec<_> = tracked.filter(is_due).collect();
        due.sort_by_key(|pod| self.is_fresh(pod));
        due.truncate(BURST);
        for pod in due.iter().filter(|pod| self.is_fresh(pod)) {
            let uid = pod.member.entry.uid.as_str();
            match pod.end {
                Some(End::Succeeded) if is_indexed(spec) => {}
                Some(End::Succeeded) => successes.push(uid),
                Some(End::Ignored) => {}
                None if outcome.is_none_or(|outcome| outcome.is_success) => {}
                _ => failures.push(uid),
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
            .set(value!({"succeeded": successes, "failed": failures}));
        status
            .completed_indexes()
            .set(self.completed_indexes.to_string());
        status.failed_indexes().set_raw(
            spec.backoff_limit_per_index()
                .is_set()
                .then(|| self.failed_indexes.to_string().into()),
        );
        status.active().set(count(self.active()));
        status.ready().set(count(
            self.active().filter(|pod| pod.member.standing.is_ready),
        ));
        status.terminating().set(count(self.terminating()));
        due.into_iter().map(|pod| &*pod.member.entry).collect()
    }
}
