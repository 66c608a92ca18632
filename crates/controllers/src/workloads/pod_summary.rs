//! What workloads need to know of a pod: whether it is available, and its place in the deletion
//! order when its workload scales down.

use std::cmp::Reverse;
use std::sync::Arc;

use skeg_client::Entry;
use skeg_object::{Time, Value};
use skeg_runtime::{Action, Clock};
use skeg_schema::api::core::v1::{Pod, PodCondition};

use super::requeue_at_second;

const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// A workload's pod, with its summary.
#[derive(Clone)]
pub(super) struct ControlledPod {
    pub entry: Arc<Entry>,
    pub summary: PodSummary,
}

/// The fields of a pod that workloads read. It is cached with the informer's entry, so each version
/// of a pod is parsed once. Times are in seconds since 1970.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PodSummary {
    pub created: i64,
    pub is_ready: bool,
    /// Since when the pod has had a `DisruptionTarget` condition that its kubelet did not set.
    pub disruption_target_since: Option<i64>,
    ready_since: Option<i64>,
    is_bound: bool,
    phase: Phase,
    deletion_cost: i32,
    /// The highest restart count among its containers.
    restarts: i64,
}

/// The phases of an active pod, in the order in which pods are deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    #[default]
    Pending,
    Unknown,
    Running,
}

/// A pod's place in the deletion order of a ReplicaSet, like the `ActivePodsWithRanks` by which
/// upstream's `getPodsToDelete` sorts. The lowest is deleted first, and earlier fields count before
/// later ones.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct DeletionRank {
    is_bound: bool,
    phase: Phase,
    is_ready: bool,
    deletion_cost: i32,
    siblings_on_node: Reverse<usize>,
    log_time_ready: Option<u32>,
    restarts: Reverse<i64>,
    log_age: Option<u32>,
}

/// As [`DeletionRank`], for a Job, like upstream's `ActivePods`. A Job knows no deletion cost, and
/// deletes the pod that has done the least work.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct JobDeletionRank {
    is_bound: bool,
    phase: Phase,
    is_ready: bool,
    ready_since: Option<Reverse<i64>>,
    restarts: Reverse<i64>,
    created: Reverse<i64>,
}

/// Whether a pod has neither finished nor been deleted, like upstream's `IsPodActive`.
pub(super) fn is_active(pod: &Entry) -> bool {
    !pod.is_deleted && !pod.has_finished()
}

impl ControlledPod {
    pub(super) fn new(entry: Arc<Entry>) -> Self {
        Self {
            summary: entry.digest(),
            entry,
        }
    }
}

impl From<&Value> for PodSummary {
    fn from(tree: &Value) -> Self {
        let pod = Pod::of(tree);
        let status = pod.status();
        let true_condition = |kind| {
            let mut conditions = status.conditions().iter();
            conditions.find(|condition| condition.r#type() == kind && condition.status() == "True")
        };
        let since =
            |condition: PodCondition<'_>| condition.last_transition_time().opt().map(Time::unix);
        let ready = true_condition("Ready");
        let disruption = true_condition("DisruptionTarget")
            .filter(|condition| condition.reason() != "TerminationByKubelet");
        let containers = status.container_statuses().iter();
        let deletion_cost = tree
            .annotation(DELETION_COST)
            .and_then(|cost| cost.parse().ok());
        Self {
            created: pod
                .metadata()
                .creation_timestamp()
                .opt()
                .map_or(0, Time::unix),
            is_ready: ready.is_some(),
            disruption_target_since: disruption.map(|condition| since(condition).unwrap_or(0)),
            ready_since: ready.and_then(since),
            is_bound: !pod.spec().node_name().is_empty(),
            phase: match status.phase().get() {
                "Running" => Phase::Running,
                "Unknown" => Phase::Unknown,
                _ => Phase::Pending,
            },
            deletion_cost: deletion_cost.unwrap_or(0),
            restarts: containers
                .map(|container| container.restart_count().get())
                .max()
                .unwrap_or(0),
        }
    }
}

impl PodSummary {
    /// Ignores the pod's deletion cost, as a ReplicaSet does while that feature is off.
    pub(super) fn without_deletion_cost(self) -> Self {
        Self {
            deletion_cost: 0,
            ..self
        }
    }

    /// `siblings_on_node` counts the pods of the same Deployment on this pod's node. Ages count
    /// only by their logarithm, so that the deleted pods are spread rather than all from the last
    /// scale-up.
    pub(super) fn deletion_rank(self, siblings_on_node: usize, now: i64) -> DeletionRank {
        let log_age = |since: i64| {
            let nanos = (now - since).max(0).saturating_mul(1_000_000_000);
            nanos.checked_ilog2()
        };
        DeletionRank {
            is_bound: self.is_bound,
            phase: self.phase,
            is_ready: self.is_ready,
            deletion_cost: self.deletion_cost,
            siblings_on_node: Reverse(siblings_on_node),
            log_time_ready: self.ready_since.and_then(log_age),
            restarts: Reverse(self.restarts),
            log_age: log_age(self.created),
        }
    }

    pub(super) fn deletion_rank_in_job(self) -> JobDeletionRank {
        JobDeletionRank {
            is_bound: self.is_bound,
            phase: self.phase,
            is_ready: self.is_ready,
            ready_since: self.ready_since.map(Reverse),
            restarts: Reverse(self.restarts),
            created: Reverse(self.created),
        }
    }
}

/// Tells which pods have been ready for `minReadySeconds` at one moment, like upstream's
/// `IsPodAvailable`.
#[derive(Clone, Copy)]
pub(super) struct Availability {
    pub min_ready_seconds: i64,
    pub now: i64,
}

impl Availability {
    pub(super) fn new(min_ready_seconds: i64) -> Self {
        Self {
            min_ready_seconds,
            now: Clock::now().unix(),
        }
    }

    fn available_at(self, pod: PodSummary) -> Option<i64> {
        match self.min_ready_seconds {
            0 => pod.is_ready.then_some(0),
            seconds => pod.ready_since.map(|since| since + seconds),
        }
    }

    pub(super) fn is_available(self, pod: PodSummary) -> bool {
        self.available_at(pod).is_some_and(|time| time <= self.now)
    }

    /// A requeue for when the next of `pods` becomes available, as no change will announce that.
    pub(super) fn next_requeue<'a>(
        self,
        pods: impl IntoIterator<Item = &'a ControlledPod>,
    ) -> Action {
        let times = pods
            .into_iter()
            .filter_map(|pod| self.available_at(pod.summary));
        let next = times.filter(|&time| time > self.now).min();
        next.map_or(Action::await_change(), requeue_at_second)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const READY: PodSummary = PodSummary {
        created: 0,
        is_ready: true,
        disruption_target_since: None,
        ready_since: Some(10),
        is_bound: true,
        phase: Phase::Running,
        deletion_cost: 0,
        restarts: 0,
    };

    #[test]
    fn pods_that_serve_least_are_given_up_first() {
        let unready = PodSummary {
            is_ready: false,
            ready_since: None,
            ..READY
        };
        let order = [
            (
                PodSummary {
                    is_bound: false,
                    phase: Phase::Pending,
                    ..unready
                },
                0,
            ),
            (
                PodSummary {
                    phase: Phase::Pending,
                    ..unready
                },
                0,
            ),
            (
                PodSummary {
                    deletion_cost: 9,
                    ..unready
                },
                0,
            ),
            (
                PodSummary {
                    deletion_cost: -1,
                    ..READY
                },
                0,
            ),
            (READY, 2),
            (
                PodSummary {
                    ready_since: Some(990),
                    ..READY
                },
                1,
            ),
            (
                PodSummary {
                    restarts: 3,
                    ..READY
                },
                1,
            ),
            (
                PodSummary {
                    created: 900,
                    ..READY
                },
                1,
            ),
            (READY, 1),
        ];
        for pair in order.windows(2) {
            assert!(
                pair[0].0.deletion_rank(pair[0].1, 1000) < pair[1].0.deletion_rank(pair[1].1, 1000),
                "{pair:?}"
            );
        }
    }

    #[test]
    fn a_pod_is_available_once_it_has_been_ready_for_long_enough() {
        for (min_ready_seconds, now, available) in [(0, 5, true), (5, 14, false), (5, 15, true)] {
            let availability = Availability {
                min_ready_seconds,
                now,
            };
            assert_eq!(
                [READY, PodSummary::default()].map(|pod| availability.is_available(pod)),
                [available, false]
            );
        }
    }
}
