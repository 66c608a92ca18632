//! Which pods a running Job starts and stops.

use std::collections::HashSet;

use skeg_object::{Value, value};
use skeg_schema::api::batch::v1::Job;
use skeg_schema::api::core::v1::{ContainerMut, PodMut};

use super::FINALIZER;
use super::attempt::{
    Attempt, End, FAILURES, IGNORED_FAILURES, INDEX, awaits_termination, is_indexed,
};
use super::tally::Tally;
use crate::workloads::keeper::BURST;
use crate::workloads::{count, length, template};

const FIRST_DELAY_SECONDS: i64 = 10;
const LONGEST_DELAY_SECONDS: i64 = 600;
const INDEX_VARIABLE: &str = "JOB_COMPLETION_INDEX";
/// The server cuts a longer `generateName`, which would lose the index.
const MAX_PREFIX_BYTES: usize = 58;

/// The failures since the last success.
#[derive(Clone, Copy, Default)]
pub(super) struct Streak {
    failures: i64,
    last_at: i64,
}

impl Streak {
    pub(super) fn after(self, tally: &Tally<'_>) -> Self {
        let mut ends: Vec<_> = tally
            .fresh()
            .filter(|pod| pod.end.is_some())
            .map(|pod| (pod.ended_at, pod.has_failed()))
            .collect();
        ends.sort_unstable();
        ends.into_iter()
            .fold(self, |streak, (last_at, has_failed)| Self {
                failures: if has_failed { streak.failures + 1 } else { 0 },
                last_at,
            })
    }

    /// When the next pod may start, if not by `now`.
    fn holds_until(self, now: i64) -> Option<i64> {
        let delay =
            LONGEST_DELAY_SECONDS.min(FIRST_DELAY_SECONDS << (self.failures - 1).clamp(0, 16));
        Some(self.last_at + delay).filter(|&until| self.failures > 0 && until > now)
    }
}

#[derive(Default)]
pub(super) struct Launch<'a> {
    pub start: Vec<Value>,
    pub stop: Vec<&'a Attempt>,
    pub retry_at: Option<i64>,
}

impl<'a> Launch<'a> {
    pub(super) fn plan(job: &Value, tally: &Tally<'a>, streak: Streak, now: i64) -> Self {
        let spec = Job::of(job).spec();
        let active = count(tally.active());
        let wanted = match spec.completions().opt() {
            _ if spec.suspend().get() => 0,
            Some(completions) => spec.parallelism().get().min(completions - tally.succeeded),
            // In a work queue, one success means that the queue is empty.
            None if tally.succeeded > 0 => active,
            None => spec.parallelism().get(),
        };
        let stop = surplus(tally, is_indexed(spec), length(wanted));
        let lingering = || tally.terminating().filter(|_| awaits_termination(spec));
        let missing = if stop.is_empty() {
            length(wanted - active - count(lingering())).min(BURST)
        } else {
            0
        };
        let mut launch = Self {
            stop,
            ..Self::default()
        };
        let is_per_index = spec.backoff_limit_per_index().opt().is_some();
        if let Some(until) = streak.holds_until(now).filter(|_| !is_per_index) {
            launch.retry_at = Some(until);
        } else if !is_indexed(spec) {
            launch.start = vec![pod(job); missing];
        } else {
            let taken = tally.closed_with(tally.active().chain(lingering()));
            for index in taken.gaps(spec.completions().get()).take(missing) {
                let before = tally.predecessors.get(&index);
                let (counted, ignored) = before.map_or((0, 0), |pod| {
                    let (counted, ignored) = pod.earlier_failures;
                    if pod.end == Some(End::Ignored) {
                        (counted, ignored + 1)
                    } else {
                        (counted + 1, ignored)
                    }
                });
                match before.and_then(|pod| {
                    Streak {
                        failures: counted + ignored,
                        last_at: pod.ended_at,
                    }
                    .holds_until(now)
                }) {
                    Some(until) => {
                        launch.retry_at = Some(launch.retry_at.unwrap_or(until).min(until))
                    }
                    None => launch.start.push(indexed_pod(
                        job,
                        index,
                        is_per_index.then_some((counted, ignored)),
                    )),
                }
            }
        }
        launch
    }
}

/// All but the `wanted` best, and any whose index is no good or has a better pod.
fn surplus<'a>(tally: &Tally<'a>, is_indexed: bool, wanted: usize) -> Vec<&'a Attempt> {
    let mut pods: Vec<_> = tally.active().collect();
    pods.sort_by_cached_key(|pod| pod.member.standing.worth_to_job());
    let mut seen = HashSet::new();
    let mut kept = 0;
    let is_surplus = |pod: &&Attempt| {
        let is_kept =
            kept < wanted && (!is_indexed || pod.index.is_some_and(|index| seen.insert(index)));
        kept += usize::from(is_kept);
        !is_kept
    };
    pods.into_iter()
        .rev()
        .filter(is_surplus)
        .take(BURST)
        .collect()
}

fn pod(job: &Value) -> Value {
    let template = Job::of(job).spec().template();
    let mut pod = template::pod(job, template);
    if !template.metadata().finalizers().contains(FINALIZER) {
        let finalizers: Value = template
            .metadata()
            .finalizers()
            .strs()
            .chain([FINALIZER])
            .collect();
        PodMut::of(&mut pod).metadata().finalizers().set(finalizers);
    }
    pod
}

fn indexed_pod(job: &Value, index: i64, failures: Option<(i64, i64)>) -> Value {
    let mut pod = pod(job);
    let name = job.name();
    let suffix = format!("-{index}-");
    let mut view = PodMut::of(&mut pod);
    let mut metadata = view.metadata();
    metadata.generate_name().set(format!(
        "{}{suffix}",
        &name[..name.floor_char_boundary(MAX_PREFIX_BYTES - suffix.len())]
    ));
    metadata.labels().insert(INDEX, index.to_string());
    let (counted, ignored) = failures.unzip();
    for (key, number) in [
        (INDEX, Some(index)),
        (FAILURES, counted),
        (IGNORED_FAILURES, ignored.filter(|&ignored| ignored > 0)),
    ] {
        if let Some(number) = number {
            metadata.annotations().insert(key, number.to_string());
        }
    }
    let tell = |mut container: ContainerMut<'_>| {
        if !container
            .view()
            .env()
            .iter()
            .any(|variable| variable.name() == INDEX_VARIABLE)
        {
            let path = format!("metadata.labels['{INDEX}']");
            container.env().push(
                value!({"name": INDEX_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": path}}}),
            );
        }
    };
    view.spec().hostname().set(format!("{name}-{index}"));
    view.spec().init_containers().iter().for_each(tell);
    view.spec().containers().iter().for_each(tell);
    pod
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_after_failures_doubles_up_to_ten_minutes() {
        let untils = [0, 1, 2, 6, 7, 1000].map(|failures| {
            Streak {
                failures,
                last_at: 100,
            }
            .holds_until(100)
        });
        assert_eq!(
            untils,
            [None, Some(110), Some(120), Some(420), Some(700), Some(700)]
        );
        assert_eq!(
            Streak {
                failures: 1,
                last_at: 100
            }
            .holds_until(110),
            None
        );
    }
}
