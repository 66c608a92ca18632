//! The scheduling queue, which holds every pod that waits for a node.
//!
//! Like upstream's, it has three parts. *Active* pods are popped in the order of their priority.
//! Pods in *backoff* wait for a timer. *Unschedulable* pods wait for a cluster event that could
//! make them fit. A pod that has been popped is *in flight* until its attempt ends.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use skeg_client::Key;
use skeg_runtime::Backoff;
use tokio::time::Instant;

use crate::cluster_events::ClusterEvents;
use crate::metrics::PendingPods;

const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const MAX_BACKOFF: Duration = Duration::from_secs(10);

/// Sorts higher priorities first, and equal ones in the order of arrival.
type Rank = (Reverse<i64>, u64);

/// The part of the queue that a pod is in, with its key there.
enum Part {
    Active(Rank),
    Backoff(Instant),
    InFlightOrUnschedulable,
}

struct QueuedPod {
    priority: i64,
    group: Option<Key>,
    attempts: u32,
    part: Part,
    last_attempt: Instant,
}

#[derive(Default)]
pub(super) struct SchedulingQueue {
    pods: HashMap<Key, QueuedPod>,
    active: BTreeMap<Rank, Key>,
    backoff: BTreeSet<(Instant, Key)>,
    /// Each pod with the events that have happened since its attempt began.
    in_flight: HashMap<Key, ClusterEvents>,
    /// Each pod with the events that could make it fit.
    unschedulable: HashMap<Key, ClusterEvents>,
    /// The pods of each PodGroup.
    groups: HashMap<Key, BTreeSet<Key>>,
    arrivals: u64,
}

impl SchedulingQueue {
    pub(super) fn contains(&self, key: &Key) -> bool {
        self.pods.contains_key(key)
    }

    pub(super) fn add(&mut self, key: Key, priority: i64, group: Option<Key>) {
        if let Some(group) = &group {
            self.groups
                .entry(group.clone())
                .or_default()
                .insert(key.clone());
        }
        let pod = QueuedPod {
            priority,
            group,
            attempts: 0,
            part: Part::InFlightOrUnschedulable,
            last_attempt: Instant::now(),
        };
        self.pods.insert(key.clone(), pod);
        self.activate(key);
    }

    pub(super) fn remove(&mut self, key: &Key) {
        self.leave_part(key);
        if let Some(group) = self.pods.remove(key).and_then(|pod| pod.group)
            && let Some(members) = self.groups.get_mut(&group)
        {
            members.remove(key);
            if members.is_empty() {
                self.groups.remove(&group);
            }
        }
    }

    fn leave_part(&mut self, key: &Key) {
        let Some(pod) = self.pods.get(key) else {
            return;
        };
        match pod.part {
            Part::Active(rank) => {
                self.active.remove(&rank);
            }
            Part::Backoff(until) => {
                self.backoff.remove(&(until, key.clone()));
            }
            Part::InFlightOrUnschedulable => {
                self.in_flight.remove(key);
                self.unschedulable.remove(key);
            }
        }
    }

    fn activate(&mut self, key: Key) {
        let Some(pod) = self.pods.get_mut(&key) else {
            return;
        };
        self.arrivals += 1;
        let rank = (Reverse(pod.priority), self.arrivals);
        pod.part = Part::Active(rank);
        self.active.insert(rank, key);
    }

    /// Takes the next pod. It is in flight until it is found unschedulable, retried or removed.
    pub(super) fn pop(&mut self) -> Option<Key> {
        let now = Instant::now();
        while self.next_retry().is_some_and(|time| time <= now)
            && let Some((_, key)) = self.backoff.pop_first()
        {
            self.activate(key);
        }
        let (_, key) = self.active.pop_first()?;
        self.take(&key);
        Some(key)
    }

    /// Puts a pod in flight out of its turn, from whatever part it is in.
    pub(super) fn take(&mut self, key: &Key) {
        self.leave_part(key);
        if let Some(pod) = self.pods.get_mut(key) {
            pod.part = Part::InFlightOrUnschedulable;
            pod.last_attempt = Instant::now();
            pod.attempts = pod.attempts.saturating_add(1);
            self.in_flight.insert(key.clone(), ClusterEvents::NONE);
        }
    }

    pub(super) fn has_group(&self, key: &Key) -> bool {
        self.pods.get(key).is_some_and(|pod| pod.group.is_some())
    }

    pub(super) fn is_in_flight(&self, key: &Key) -> bool {
        self.in_flight.contains_key(key)
    }

    /// The pods of a PodGroup that are in the queue.
    pub(super) fn members_of(&self, group: &Key) -> impl Iterator<Item = &Key> {
        self.groups.get(group).into_iter().flatten()
    }

    pub(super) fn has_active(&self) -> bool {
        !self.active.is_empty()
    }

    /// When the first backoff ends.
    pub(super) fn next_retry(&self) -> Option<Instant> {
        self.backoff.first().map(|(time, _)| *time)
    }

    /// How often a pod has been popped.
    pub(super) fn attempts(&self, key: &Key) -> u32 {
        self.pods.get(key).map_or(0, |pod| pod.attempts)
    }

    pub(super) fn pending_pods(&self) -> PendingPods {
        PendingPods {
            active: self.active.len(),
            backoff: self.backoff.len(),
            unschedulable: self.unschedulable.len(),
            gated: 0,
        }
    }

    /// Sets a pod that is in flight aside until one of `awaits` happens. If that happened during
    /// its attempt, the pod only backs off.
    pub(super) fn add_unschedulable(&mut self, key: Key, awaits: ClusterEvents) {
        let Some(happened) = self.in_flight.remove(&key) else {
            return;
        };
        if happened == ClusterEvents::ALL || happened.overlap(awaits) {
            self.back_off_briefly(key);
        } else {
            self.unschedulable.insert(key, awaits);
        }
    }

    /// Tries a pod that is in flight again after a backoff, because a write for it has failed.
    pub(super) fn retry(&mut self, key: Key) {
        if self.in_flight.remove(&key).is_some() {
            self.back_off(key, MAX_BACKOFF);
        }
    }

    /// Requeues the pods that these events may help, like upstream's
    /// `MoveAllToActiveOrBackoffQueue`.
    pub(super) fn on_cluster_events(&mut self, events: ClusterEvents) {
        if events == ClusterEvents::NONE {
            return;
        }
        for happened in self.in_flight.values_mut() {
            *happened |= events;
        }
        let helped = self
            .unschedulable
            .extract_if(|_, awaits| events == ClusterEvents::ALL || awaits.overlap(events));
        for (key, _) in helped.collect::<Vec<_>>() {
            self.back_off_briefly(key);
        }
    }

    /// Requeues a pod that has itself changed, whatever it was waiting for.
    pub(super) fn on_pod_update(&mut self, key: &Key) {
        if let Some(happened) = self.in_flight.get_mut(key) {
            *happened = ClusterEvents::ALL;
        }
        if self.unschedulable.remove(key).is_some() {
            self.back_off_briefly(key.clone());
        }
    }

    /// While the queue is short, a pod is tried again within a second. In a queue of thousands the
    /// limit is a millisecond for each pod, so that retries leave time for new pods.
    fn back_off_briefly(&mut self, key: Key) {
        let limit = Duration::from_millis(self.pods.len().max(1000) as u64);
        self.back_off(key, limit.min(MAX_BACKOFF));
    }

    fn back_off(&mut self, key: Key, limit: Duration) {
        let Some(pod) = self.pods.get_mut(&key) else {
            return;
        };
        let delay = Backoff::new(FIRST_BACKOFF, limit).delay(pod.attempts.saturating_sub(1));
        let until = pod.last_attempt + delay;
        pod.part = Part::Backoff(until);
        self.backoff.insert((until, key));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(name: &str) -> Key {
        Key::new("", name)
    }

    #[test]
    fn higher_priority_goes_first_and_equals_keep_their_order() {
        let mut queue = SchedulingQueue::default();
        for (name, priority) in [("c", 0), ("gone", 9), ("b", 5), ("a", 0)] {
            queue.add(key(name), priority, None);
        }
        queue.remove(&key("gone"));
        assert_eq!(
            std::iter::from_fn(|| queue.pop()).collect::<Vec<_>>(),
            ["b", "c", "a"].map(key)
        );
    }

    #[test]
    fn an_unschedulable_pod_returns_only_for_what_it_awaits_even_if_that_came_during_its_attempt() {
        for (during, after, returns) in [
            (ClusterEvents::STORAGE, ClusterEvents::PODS_CHANGED, false),
            (ClusterEvents::NONE, ClusterEvents::RESOURCES_FREED, true),
            (ClusterEvents::RESOURCES_FREED, ClusterEvents::NONE, true),
        ] {
            let mut queue = SchedulingQueue::default();
            queue.add(key("a"), 0, None);
            queue.pop();
            queue.on_cluster_events(during);
            queue.add_unschedulable(key("a"), ClusterEvents::RESOURCES_FREED);
            queue.on_cluster_events(after);
            assert_eq!(
                queue.next_retry().is_some(),
                returns,
                "{during:?} {after:?}"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn failed_writes_back_off_to_ten_seconds() {
        let mut queue = SchedulingQueue::default();
        let mut waits = Vec::new();
        queue.add(key("a"), 0, None);
        while waits.len() < 12 {
            let key = queue.pop().unwrap();
            queue.retry(key);
            assert_eq!(queue.pop(), None);
            waits.push(queue.next_retry().unwrap() - Instant::now());
            tokio::time::sleep_until(queue.next_retry().unwrap()).await;
        }
        assert_eq!(
            [waits[0], waits[1], waits[11]],
            [FIRST_BACKOFF, 2 * FIRST_BACKOFF, MAX_BACKOFF]
        );
    }
}
