//! The rate-limited, delaying work queue, as in client-go's `workqueue` package.
//!
//! Event handlers and reconciles add keys. The [`Controller`](crate::Controller) that owns the
//! queue takes them out and reports how each reconcile ended.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::hash::Hash;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use skeg_client::Key;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::metrics::{Counters, Measured, Sample};
use crate::{Action, Backoff};

/// Keeps a deadline within what the clock can count.
const MAX_DELAY: Duration = Duration::from_secs(365 * 24 * 3600);

/// Keys that wait to be reconciled. Clones share one queue.
///
/// A key waits only once, however often it is added, and is never reconciled twice at a time.
pub struct WorkQueue<K = Key>(Arc<Shared<K>>);

struct Shared<K> {
    state: Mutex<State<K>>,
    /// Wakes the controller when a key or a timer has been added.
    added: Notify,
}

struct State<K> {
    /// The keys that can be taken, in order.
    ready: VecDeque<K>,
    /// The keys that are taken before those in `ready`, in order.
    urgent: VecDeque<K>,
    /// The keys that go to `urgent`, and not to `ready`, when their current reconcile ends.
    urgent_when_done: HashSet<K>,
    /// The keys that need a reconcile, and since when. Each is either in `ready` or `urgent`, or
    /// goes there when its current reconcile ends.
    dirty: HashMap<K, Instant>,
    /// The keys that are being reconciled, and since when.
    processing: HashMap<K, Instant>,
    /// The delayed keys, soonest first.
    timers: BTreeSet<(Instant, K)>,
    /// The same timers, by key.
    due_at: HashMap<K, Instant>,
    /// How many reconciles of each key have failed in a row.
    failures: HashMap<K, u32>,
    counters: Counters,
}

impl<K> Clone for WorkQueue<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> Default for WorkQueue<K> {
    fn default() -> Self {
        let state = State {
            ready: VecDeque::new(),
            urgent: VecDeque::new(),
            urgent_when_done: HashSet::new(),
            dirty: HashMap::new(),
            processing: HashMap::new(),
            timers: BTreeSet::new(),
            due_at: HashMap::new(),
            failures: HashMap::new(),
            counters: Counters::default(),
        };
        Self(Arc::new(Shared {
            state: Mutex::new(state),
            added: Notify::new(),
        }))
    }
}

impl<K: Clone + Ord + Hash + Send + 'static> WorkQueue<K> {
    /// Enqueues a key. If it is being reconciled now, it is reconciled once more afterwards.
    pub fn add(&self, key: K) {
        self.0.state.lock().add(key);
        self.0.added.notify_one();
    }

    /// As [`Self::add`], but ahead of all keys that are not urgent. A key that is already waiting
    /// keeps its place.
    pub fn add_urgent(&self, key: K) {
        self.0.state.lock().add_urgent(key);
        self.0.added.notify_one();
    }

    /// Enqueues a key after a delay. A key has one timer, so the sooner of two delays wins.
    pub fn add_after(&self, key: K, delay: Duration) {
        self.0.state.lock().add_after(key, delay);
        self.0.added.notify_one();
    }

    /// Takes the next key. The caller must end its reconcile with [`Self::succeeded`] or
    /// [`Self::failed`].
    pub(crate) fn take(&self) -> Option<K> {
        self.0.state.lock().take()
    }

    /// Ends a reconcile, and forgets the key's earlier failures.
    pub(crate) fn succeeded(&self, key: K, action: Action) {
        let mut state = self.0.state.lock();
        state.done(&key);
        state.failures.remove(&key);
        if let Some(delay) = action.requeue_after() {
            state.add_after(key, delay);
        }
    }

    /// Ends a reconcile and requeues its key with backoff, like client-go's `AddRateLimited`.
    /// Returns how often in a row the key has now failed.
    pub(crate) fn failed(&self, key: K, backoff: Backoff) -> u32 {
        let mut state = self.0.state.lock();
        state.done(&key);
        let earlier_failures = state.failures.get(&key).copied().unwrap_or(0);
        state.failures.insert(key.clone(), earlier_failures + 1);
        state.add_after(key, backoff.delay(earlier_failures));
        earlier_failures + 1
    }

    /// When the first delayed key is due.
    pub(crate) fn next_timer(&self) -> Option<Instant> {
        self.0.state.lock().next_timer()
    }

    /// Completes when a key or a timer has been added since it last completed.
    pub(crate) async fn added(&self) {
        self.0.added.notified().await;
    }

    pub(crate) fn measured(&self) -> Weak<dyn Measured> {
        Arc::<Shared<K>>::downgrade(&self.0)
    }
}

impl<K: Clone + Ord + Hash> State<K> {
    fn add(&mut self, key: K) {
        let Entry::Vacant(vacant) = self.dirty.entry(key) else {
            return;
        };
        if !self.processing.contains_key(vacant.key()) {
            self.ready.push_back(vacant.key().clone());
        }
        vacant.insert(Instant::now());
        self.counters.adds += 1;
    }

    fn add_urgent(&mut self, key: K) {
        if self.processing.contains_key(&key) {
            self.urgent_when_done.insert(key.clone());
            self.add(key);
        } else if let Entry::Vacant(vacant) = self.dirty.entry(key) {
            self.urgent.push_back(vacant.key().clone());
            vacant.insert(Instant::now());
            self.counters.adds += 1;
        }
    }

    fn add_after(&mut self, key: K, delay: Duration) {
        self.counters.retries += 1;
        let time = Instant::now() + delay.min(MAX_DELAY);
        if let Some(&earlier_timer) = self.due_at.get(&key) {
            if earlier_timer <= time {
                return;
            }
            self.timers.remove(&(earlier_timer, key.clone()));
        }
        self.due_at.insert(key.clone(), time);
        self.timers.insert((time, key));
    }

    fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(time, _)| *time)
    }

    fn take(&mut self) -> Option<K> {
        let now = Instant::now();
        while self.next_timer().is_some_and(|time| time <= now)
            && let Some((_, key)) = self.timers.pop_first()
        {
            self.due_at.remove(&key);
            self.add(key);
        }
        let key = self.urgent.pop_front().or_else(|| self.ready.pop_front())?;
        if let Some(added) = self.dirty.remove(&key) {
            self.counters
                .queue_duration
                .observe(now.saturating_duration_since(added));
        }
        self.processing.insert(key.clone(), now);
        Some(key)
    }

    fn done(&mut self, key: &K) {
        if let Some(started) = self.processing.remove(key) {
            self.counters.work_duration.observe(started.elapsed());
        }
        if self.urgent_when_done.remove(key) {
            self.urgent.push_back(key.clone());
        } else if self.dirty.contains_key(key) {
            self.ready.push_back(key.clone());
        }
    }
}

impl<K: Send> Measured for Shared<K> {
    fn add_to(&self, sample: &mut Sample) {
        let state = self.state.lock();
        sample.counters.add(&state.counters);
        sample.depth += state.dirty.len();
        for started in state.processing.values() {
            let running_for = started.elapsed();
            sample.unfinished_work += running_for;
            sample.longest_running = sample.longest_running.max(running_for);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(queue: &WorkQueue<char>) -> String {
        std::iter::from_fn(|| queue.take()).collect()
    }

    #[test]
    fn urgent_keys_come_first_and_a_waiting_key_keeps_its_one_place() {
        let queue = WorkQueue::default();
        queue.add('a');
        queue.add('b');
        for key in ['c', 'b', 'd', 'c'] {
            queue.add_urgent(key);
        }
        queue.add('d');
        assert_eq!(take_all(&queue), "cdab");
    }

    #[test]
    fn an_urgent_key_waits_for_the_end_of_its_reconcile_and_is_urgent_only_once() {
        let queue = WorkQueue::default();
        queue.add('a');
        assert_eq!(queue.take(), Some('a'));
        queue.add_urgent('a');
        assert_eq!(queue.take(), None);

        queue.add('b');
        queue.succeeded('a', Action::await_change());
        assert_eq!(queue.take(), Some('a'));

        queue.add('a');
        queue.succeeded('a', Action::await_change());
        assert_eq!(take_all(&queue), "ba");
    }
}
