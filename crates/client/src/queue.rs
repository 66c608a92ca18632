//! The loop of a controller: changes become keys, and each key is reconciled until that succeeds.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::fmt::Display;
use std::hash::Hash;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{BoxStream, FuturesUnordered, SelectAll};
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use skeg_object::{Status, Time};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::{Change, Informer, Key, Resource, Result};

/// Reconciles that are in flight together share a flush to disk.
const WORKERS: usize = 32;
const FIRST_BACKOFF: Duration = Duration::from_millis(5);
const MAX_BACKOFF: Duration = Duration::from_secs(1000);
const MAX_DELAY: Duration = Duration::from_secs(365 * 24 * 3600);

/// When a key needs another look although nothing has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Next {
    After(Duration),
    Never,
}

impl Next {
    /// As soon as `time` has passed. The sooner of two is their `min`.
    pub fn at(time: Time) -> Self {
        let nanos = |time: Time| i128::from(time.unix()) * 1_000_000_000 + i128::from(time.nanos());
        let wait = (nanos(time) - nanos(Time::now())).clamp(0, u64::MAX.into());
        Self::After(Duration::from_nanos(wait as u64) + Duration::from_millis(1))
    }
}

/// Keys that await work. A key is there once, and is never worked on twice at a time. Clones share
/// it.
pub struct Queue<K = Key>(Arc<(Mutex<State<K>>, Notify)>);

struct State<K> {
    ready: VecDeque<K>,
    /// Those in `ready`, and those that go there when their running reconcile ends.
    dirty: HashSet<K>,
    running: HashSet<K>,
    timers: BTreeSet<(Instant, K)>,
    due: HashMap<K, Instant>,
    failures: HashMap<K, u32>,
}

impl<K> Clone for Queue<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        let (ready, dirty, running, timers, due, failures) = Default::default();
        Self(Arc::new((
            Mutex::new(State {
                ready,
                dirty,
                running,
                timers,
                due,
                failures,
            }),
            Notify::new(),
        )))
    }
}

impl<K: Clone + Ord + Hash> Queue<K> {
    pub fn add(&self, key: K) {
        self.0.0.lock().add(key);
        self.0.1.notify_one();
    }

    /// Of two times for one key, the sooner counts.
    pub fn add_after(&self, key: K, delay: Duration) {
        self.0.0.lock().schedule(key, delay);
        self.0.1.notify_one();
    }
}

impl<K: Clone + Ord + Hash> State<K> {
    fn add(&mut self, key: K) {
        if self.dirty.insert(key.clone()) && !self.running.contains(&key) {
            self.ready.push_back(key);
        }
    }

    fn schedule(&mut self, key: K, delay: Duration) {
        let time = Instant::now() + delay.min(MAX_DELAY);
        match self.due.get(&key) {
            Some(&known) if known <= time => return,
            Some(&known) => _ = self.timers.remove(&(known, key.clone())),
            None => {}
        }
        self.due.insert(key.clone(), time);
        self.timers.insert((time, key));
    }

    fn take(&mut self) -> Option<K> {
        while self
            .timers
            .first()
            .is_some_and(|(time, _)| *time <= Instant::now())
            && let Some((_, key)) = self.timers.pop_first()
        {
            self.due.remove(&key);
            self.add(key);
        }
        let key = self.ready.pop_front()?;
        self.dirty.remove(&key);
        self.running.insert(key.clone());
        Some(key)
    }

    /// Returns how often in a row the key has failed.
    fn finish(&mut self, key: K, next: Option<Next>, max_backoff: Duration) -> u32 {
        self.running.remove(&key);
        self.ready.extend(self.dirty.get(&key).cloned());
        let failures = self.failures.remove(&key).unwrap_or(0);
        match next {
            Some(Next::Never) => return 0,
            Some(Next::After(delay)) => self.schedule(key, delay),
            None => {
                self.failures.insert(key.clone(), failures + 1);
                self.schedule(
                    key,
                    max_backoff.min(FIRST_BACKOFF * (1 << failures.min(20))),
                );
            }
        }
        if next.is_some() { 0 } else { failures + 1 }
    }
}

/// Says which changes concern which keys, then runs.
pub struct Controller<'a, K = Key> {
    name: &'static str,
    queue: Queue<K>,
    informers: Vec<Informer>,
    triggers: SelectAll<BoxStream<'a, ()>>,
    max_backoff: Duration,
}

impl Controller<'_> {
    /// Each change is a reason to reconcile its own object.
    pub fn watch(self, informer: &Informer) -> Self {
        self.watch_with(informer, |change| vec![change.entry().key.clone()])
    }

    /// Each change is a reason to reconcile the object's controller, before and after, if that is
    /// one of `owners`.
    pub fn watch_owned(self, informer: &Informer, owners: &'static Resource) -> Self {
        self.watch_with(informer, move |change| {
            let controllers = change
                .entries()
                .filter_map(|entry| Some((&entry.key.namespace, entry.controller()?)));
            let ours = controllers.filter(|(_, owner)| owner.kind == owners.kind);
            ours.map(|(namespace, owner)| Key::new(namespace, &owner.name))
                .collect()
        })
    }
}

impl<'a, K: Clone + Ord + Hash + Display + Send + 'a> Controller<'a, K> {
    pub fn new(name: &'static str) -> Self {
        Self::with_queue(name, Queue::default())
    }

    /// For a controller whose reconciles add keys themselves.
    pub fn with_queue(name: &'static str, queue: Queue<K>) -> Self {
        Self {
            name,
            queue,
            informers: Vec::new(),
            triggers: SelectAll::new(),
            max_backoff: MAX_BACKOFF,
        }
    }

    /// For a controller that upstream never lets wait longer than this after a failure.
    pub fn with_max_backoff(mut self, max_backoff: Duration) -> Self {
        self.max_backoff = max_backoff;
        self
    }

    /// `keys` sees each existing object as an addition, then every change. It may read any
    /// informer. If it panics, so does the controller: only a fresh start finds the keys that were
    /// missed.
    pub fn watch_with(
        mut self,
        informer: &Informer,
        mut keys: impl FnMut(&Change) -> Vec<K> + Send + 'a,
    ) -> Self {
        let queue = self.queue.clone();
        let trigger = informer.changes().map(move |change| {
            for key in keys(&change) {
                queue.add(key);
            }
        });
        self.triggers.push(trigger.boxed());
        self.informers.push(informer.clone());
        self
    }

    /// Runs until it is dropped. A reconcile that fails or panics is tried again, ever more slowly.
    pub async fn run<Work: Future<Output = Result<Next>>>(mut self, reconcile: impl Fn(K) -> Work) {
        for informer in &self.informers {
            informer.filled().await;
        }
        let (state, wakeup) = &*self.queue.0;
        let mut working = FuturesUnordered::new();
        loop {
            // All that is known is heard first, so that a burst of changes to one key is one
            // reconcile.
            while let Some(Some(())) =
                tokio::task::unconstrained(self.triggers.next()).now_or_never()
            {}
            while working.len() < WORKERS
                && let Some(key) = { state.lock().take() }
            {
                working.push(
                    AssertUnwindSafe(reconcile(key.clone()))
                        .catch_unwind()
                        .map(|outcome| (key, outcome)),
                );
            }
            let timer = state
                .lock()
                .timers
                .first()
                .map(|(time, _)| *time)
                .filter(|_| working.len() < WORKERS);
            tokio::select! {
                Some(()) = self.triggers.next() => {}
                () = wakeup.notified() => {}
                () = tokio::time::sleep_until(timer.unwrap_or_else(Instant::now)), if timer.is_some() => {}
                Some((key, outcome)) = working.next() => {
                    let outcome = outcome.unwrap_or_else(|panic| {
                        skeg_supervisor::report_caught(&*panic);
                        Err(Status::internal("the reconcile panicked"))
                    });
                    let failures = state.lock().finish(key.clone(), outcome.as_ref().ok().copied(), self.max_backoff);
                    outcome.err().into_iter().for_each(|error| report(self.name, &key, &error, failures));
                }
            }
            tokio::task::coop::consume_budget().await;
        }
    }
}

/// Races are routine and pass. A failure that lasts is worth one line.
fn report(controller: &str, key: &dyn Display, error: &Status, failures: u32) {
    const LASTING: u32 = 10;
    let key = key.to_string();
    let error = &error.message;
    match failures {
        LASTING => tracing::warn!(controller, key, ?error, "a reconcile keeps failing"),
        _ => tracing::debug!(controller, key, ?error, "a reconcile failed"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The milliseconds at which one key is reconciled, given how each reconcile ends.
    async fn times(outcome: impl Fn(usize, &Queue<u8>) -> Result<Next>) -> Vec<u128> {
        let queue = Queue::default();
        let times = Mutex::new(Vec::new());
        let start = Instant::now();
        for key in [1, 1] {
            queue.add(key);
        }
        let run = Controller::with_queue("test", queue.clone()).run(|_| async {
            times.lock().push(start.elapsed().as_millis());
            let count = times.lock().len();
            outcome(count, &queue)
        });
        tokio::time::timeout(Duration::from_secs(60), run)
            .await
            .unwrap_err();
        times.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn failures_and_panics_back_off_until_a_success() {
        let outcome = |count, _: &Queue<u8>| match count {
            1 | 3 | 5 => Err(Status::internal("no")),
            2 => panic!("a reconcile goes wrong"),
            4 => Ok(Next::After(Duration::from_secs(1))),
            _ => Ok(Next::Never),
        };
        assert_eq!(times(outcome).await, [0, 5, 15, 35, 1035, 1040]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_that_is_added_while_it_runs_comes_once_more_and_its_sooner_timer_wins() {
        let outcome = |count, queue: &Queue<u8>| {
            if count == 1 {
                for key in [1, 1] {
                    queue.add(key);
                }
                for seconds in [9, 2, 5] {
                    queue.add_after(1, Duration::from_secs(seconds));
                }
            }
            Ok(Next::Never)
        };
        assert_eq!(times(outcome).await, [0, 0, 2000]);
    }
}
