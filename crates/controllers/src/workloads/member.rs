//! What workloads need to know of a pod, and which pods they give up first.

use std::cmp::Reverse;
use std::sync::Arc;

use skeg_client::Entry;
use skeg_object::{Time, Value};
use skeg_runtime::{Action, Clock};
use skeg_schema::api::core::v1::Pod;

const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

#[derive(Clone)]
pub(super) struct Member {
    pub entry: Arc<Entry>,
    pub standing: Standing,
}

/// Times are in seconds since 1970.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Standing {
    pub created: i64,
    pub is_ready: bool,
    /// Since when it has been marked for a disruption that is not its kubelet's doing.
    pub doomed_since: Option<i64>,
    ready_since: Option<i64>,
    is_bound: bool,
    /// Pending, unknown, running.
    phase: u8,
    cost: i32,
    restarts: i64,
}

/// It has neither finished nor been told to.
pub(super) fn is_active(pod: &Entry) -> bool {
    !pod.is_deleted && !pod.has_finished()
}

/// The time of a second since 1970.
pub(super) fn at(second: i64) -> Action {
    Time::from_unix(second, 0).map_or(Action::await_change(), Action::requeue_at)
}

impl Member {
    pub(super) fn new(entry: Arc<Entry>) -> Self {
        Self {
            standing: entry.digest(),
            entry,
        }
    }
}

impl From<&Value> for Standing {
    fn from(pod: &Value) -> Self {
        let cost = pod.annotation(DELETION_COST);
        let pod = Pod::of(pod);
        let status = pod.status();
        let holding = |kind| {
            status
                .conditions()
                .iter()
                .find(|it| it.r#type() == kind && it.status() == "True")
        };
        let ready = holding("Ready");
        let doom = holding("DisruptionTarget").filter(|it| it.reason() != "TerminationByKubelet");
        Self {
            created: pod
                .metadata()
                .creation_timestamp()
                .opt()
                .map_or(0, Time::unix),
            is_ready: ready.is_some(),
            doomed_since: doom.map(|doom| doom.last_transition_time().opt().map_or(0, Time::unix)),
            ready_since: ready
                .and_then(|ready| ready.last_transition_time().opt())
                .map(Time::unix),
            is_bound: !pod.spec().node_name().is_empty(),
            phase: match status.phase().get() {
                "Running" => 2,
                "Unknown" => 1,
                _ => 0,
            },
            cost: cost.and_then(|cost| cost.parse().ok()).unwrap_or(0),
            restarts: status
                .container_statuses()
                .iter()
                .map(|it| it.restart_count().get())
                .max()
                .unwrap_or(0),
        }
    }
}

impl Standing {
    /// The least goes first. `crowd` counts its kin on its node. Ages count by their magnitude, so
    /// that the pods that go are spread rather than all from the last scale-up.
    pub(super) fn worth(self, crowd: usize, now: i64) -> impl Ord + use<> {
        let age = |since: i64| {
            (now - since)
                .max(0)
                .saturating_mul(1_000_000_000)
                .checked_ilog2()
        };
        let health = (self.is_bound, self.phase, self.is_ready);
        (
            health,
            self.cost,
            Reverse(crowd),
            self.ready_since.and_then(age),
            Reverse(self.restarts),
            age(self.created),
        )
    }

    /// As [`Self::worth`], for a Job. It knows no deletion cost, and gives up the pod that has done
    /// the least work.
    pub(super) fn worth_to_job(self) -> impl Ord + use<> {
        let health = (self.is_bound, self.phase, self.is_ready);
        (
            health,
            self.ready_since.map(Reverse),
            Reverse(self.restarts),
            Reverse(self.created),
        )
    }
}

/// Tells which pods have been ready for long enough, at one moment.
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

    fn start(self, pod: Standing) -> Option<i64> {
        match self.min_ready_seconds {
            0 => pod.is_ready.then_some(0),
            seconds => pod.ready_since.map(|since| since + seconds),
        }
    }

    pub(super) fn holds(self, pod: Standing) -> bool {
        self.start(pod).is_some_and(|start| start <= self.now)
    }

    /// When the next of them becomes available.
    pub(super) fn next<'a>(self, pods: impl IntoIterator<Item = &'a Member>) -> Action {
        let starts = pods.into_iter().filter_map(|pod| self.start(pod.standing));
        starts
            .filter(|&start| start > self.now)
            .min()
            .map_or(Action::await_change(), at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const READY: Standing = Standing {
        created: 0,
        is_ready: true,
        doomed_since: None,
        ready_since: Some(10),
        is_bound: true,
        phase: 2,
        cost: 0,
        restarts: 0,
    };

    #[test]
    fn pods_that_serve_least_are_given_up_first() {
        let unready = Standing {
            is_ready: false,
            ready_since: None,
            ..READY
        };
        let order = [
            (
                Standing {
                    is_bound: false,
                    phase: 0,
                    ..unready
                },
                0,
            ),
            (
                Standing {
                    phase: 0,
                    ..unready
                },
                0,
            ),
            (Standing { cost: 9, ..unready }, 0),
            (Standing { cost: -1, ..READY }, 0),
            (READY, 2),
            (
                Standing {
                    ready_since: Some(990),
                    ..READY
                },
                1,
            ),
            (
                Standing {
                    restarts: 3,
                    ..READY
                },
                1,
            ),
            (
                Standing {
                    created: 900,
                    ..READY
                },
                1,
            ),
            (READY, 1),
        ];
        for pair in order.windows(2) {
            assert!(
                pair[0].0.worth(pair[0].1, 1000) < pair[1].0.worth(pair[1].1, 1000),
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
                [READY, Standing::default()].map(|pod| availability.holds(pod)),
                [available, false]
            );
        }
    }
}
