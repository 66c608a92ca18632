//! The pods that have no node: whose turn it is, and what the others wait for.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use skeg_client::Key;
use tokio::time::Instant;

use crate::reasons::Topics;

const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const MAX_BACKOFF: Duration = Duration::from_secs(10);

/// Higher priority first, and then in the order of arrival.
type Turn = (Reverse<i64>, u64);

enum State {
    Ready(Turn),
    Resting(Instant),
    /// It is in `busy` or in `parked`.
    Out,
}

struct Item {
    priority: i64,
    attempts: u32,
    state: State,
    tried: Instant,
}

#[derive(Default)]
pub(super) struct Queue {
    items: HashMap<Key, Item>,
    ready: BTreeMap<Turn, Key>,
    resting: BTreeSet<(Instant, Key)>,
    /// Those being worked on, with what has changed since their attempt began.
    busy: HashMap<Key, Topics>,
    /// Those that fit nowhere, with what could change that.
    parked: HashMap<Key, Topics>,
    arrivals: u64,
}

impl Queue {
    pub(super) fn contains(&self, key: &Key) -> bool {
        self.items.contains_key(key)
    }

    pub(super) fn add(&mut self, key: Key, priority: i64) {
        self.items.insert(
            key.clone(),
            Item {
                priority,
                attempts: 0,
                state: State::Out,
                tried: Instant::now(),
            },
        );
        self.make_ready(key);
    }

    pub(super) fn remove(&mut self, key: &Key) {
        match self.items.remove(key).map(|item| item.state) {
            Some(State::Ready(turn)) => _ = self.ready.remove(&turn),
            Some(State::Resting(until)) => _ = self.resting.remove(&(until, key.clone())),
            Some(State::Out) => _ = self.busy.remove(key).or_else(|| self.parked.remove(key)),
            None => {}
        }
    }

    fn make_ready(&mut self, key: Key) {
        let Some(item) = self.items.get_mut(&key) else {
            return;
        };
        self.arrivals += 1;
        let turn = (Reverse(item.priority), self.arrivals);
        item.state = State::Ready(turn);
        self.ready.insert(turn, key);
    }

    /// The pod is busy until it is parked, retried or removed.
    pub(super) fn pop(&mut self) -> Option<Key> {
        let now = Instant::now();
        while self.next_retry().is_some_and(|time| time <= now)
            && let Some((_, key)) = self.resting.pop_first()
        {
            self.make_ready(key);
        }
        let (_, key) = self.ready.pop_first()?;
        let item = self.items.get_mut(&key)?;
        item.state = State::Out;
        item.tried = now;
        item.attempts = item.attempts.saturating_add(1);
        self.busy.insert(key.clone(), Topics::NONE);
        Some(key)
    }

    pub(super) fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub(super) fn next_retry(&self) -> Option<Instant> {
        self.resting.first().map(|(time, _)| *time)
    }

    /// Leaves a busy pod until one of `awaits` changes, which may have happened already.
    pub(super) fn park(&mut self, key: Key, awaits: Topics) {
        match self.busy.remove(&key) {
            Some(heard) if heard == Topics::ALL || heard.overlap(awaits) => self.rest_briefly(key),
            Some(_) => _ = self.parked.insert(key, awaits),
            None => {}
        }
    }

    /// Tries a busy pod again although nothing has changed, as a write has failed.
    pub(super) fn retry(&mut self, key: Key) {
        if self.busy.remove(&key).is_some() {
            self.rest(key, MAX_BACKOFF);
        }
    }

    pub(super) fn hear(&mut self, topics: Topics) {
        if topics == Topics::NONE {
            return;
        }
        for heard in self.busy.values_mut() {
            *heard |= topics;
        }
        let woken = self
            .parked
            .extract_if(|_, awaits| topics == Topics::ALL || awaits.overlap(topics));
        for (key, _) in woken.collect::<Vec<_>>() {
            self.rest_briefly(key);
        }
    }

    /// The pod itself has changed.
    pub(super) fn wake(&mut self, key: &Key) {
        if let Some(heard) = self.busy.get_mut(key) {
            *heard = Topics::ALL;
        }
        if self.parked.remove(key).is_some() {
            self.rest_briefly(key.clone());
        }
    }

    /// A few pods are tried again within a second. Thousands must not keep the scheduler from new
    /// ones.
    fn rest_briefly(&mut self, key: Key) {
        self.rest(
            key,
            MAX_BACKOFF.min(Duration::from_millis(1000.max(self.items.len() as u64))),
        );
    }

    fn rest(&mut self, key: Key, longest: Duration) {
        let Some(item) = self.items.get_mut(&key) else {
            return;
        };
        let until = item.tried
            + longest.min(FIRST_BACKOFF * (1 << item.attempts.saturating_sub(1).min(20)));
        item.state = State::Resting(until);
        self.resting.insert((until, key));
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
        let mut queue = Queue::default();
        for (name, priority) in [("c", 0), ("gone", 9), ("b", 5), ("a", 0)] {
            queue.add(key(name), priority);
        }
        queue.remove(&key("gone"));
        assert_eq!(
            std::iter::from_fn(|| queue.pop()).collect::<Vec<_>>(),
            ["b", "c", "a"].map(key)
        );
    }

    #[test]
    fn a_parked_pod_returns_only_for_what_it_awaits_even_if_that_came_during_its_attempt() {
        for (during, after, returns) in [
            (Topics::STORAGE, Topics::NEIGHBOURS, false),
            (Topics::NONE, Topics::ROOM, true),
            (Topics::ROOM, Topics::NONE, true),
        ] {
            let mut queue = Queue::default();
            queue.add(key("a"), 0);
            queue.pop();
            queue.hear(during);
            queue.park(key("a"), Topics::ROOM);
            queue.hear(after);
            assert_eq!(
                queue.next_retry().is_some(),
                returns,
                "{during:?} {after:?}"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn failed_writes_back_off_to_ten_seconds() {
        let mut queue = Queue::default();
        let mut waits = Vec::new();
        queue.add(key("a"), 0);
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
