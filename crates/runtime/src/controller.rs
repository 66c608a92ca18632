//! The reconcile loop. Changes from informers become keys in a [`WorkQueue`], and each key is
//! reconciled until that succeeds.

use std::fmt::Display;
use std::hash::Hash;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::stream::{BoxStream, FuturesUnordered, SelectAll};
use futures_util::{FutureExt, StreamExt};
use skeg_client::{Change, Informer, Key, Resource, Result};
use skeg_object::Status;
use tokio::time::{Instant, sleep_until};

use crate::metrics::QueueRegistry;
use crate::{Action, Backoff, PendingWork, WorkQueue};

/// Reconciles that are in flight together share a flush to disk.
const MAX_CONCURRENT_RECONCILES: usize = 32;
/// The delays of client-go's default rate limiter for controllers.
const DEFAULT_BACKOFF: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_secs(1000));
/// Conflicts are routine and pass, so only the failure that makes this many in a row is a warning.
const FAILURES_BEFORE_WARNING: u32 = 10;

/// A controller under construction. The `watch` methods say which changes enqueue which keys, and
/// [`Self::run`] reconciles those keys.
pub struct Controller<'a, K = Key> {
    name: &'static str,
    queue: WorkQueue<K>,
    informers: Vec<Informer>,
    /// Each item stands for one change, whose keys have been enqueued.
    event_handlers: SelectAll<BoxStream<'a, ()>>,
    backoff: Backoff,
}

impl Controller<'_> {
    /// Reconciles each object of `informer` when it changes, like controller-runtime's `For`.
    pub fn watch(self, informer: &Informer) -> Self {
        self.watch_if(informer, |_| true)
    }

    /// Reconciles an object's controller when the object changes, if that controller is of the kind
    /// `owners`. After a change of controller both are reconciled. This is controller-runtime's
    /// `Owns`.
    pub fn watch_owned(self, informer: &Informer, owners: &'static Resource) -> Self {
        self.watch_with(informer, move |change| {
            let mut keys = Vec::new();
            for entry in change.entries() {
                if let Some(owner) = entry.controller()
                    && owner.kind == owners.kind
                {
                    keys.push(Key::new(&entry.key.namespace, &owner.name));
                }
            }
            keys
        })
    }
}

impl<'a> Controller<'a> {
    /// As [`Self::watch`], but only for the changes that `predicate` accepts.
    pub fn watch_if(
        self,
        informer: &Informer,
        mut predicate: impl FnMut(&Change) -> bool + Send + 'a,
    ) -> Self {
        self.watch_with(informer, move |change| {
            if predicate(change) {
                vec![change.entry().key.clone()]
            } else {
                Vec::new()
            }
        })
    }
}

impl<'a, K: Clone + Ord + Hash + Display + Send + 'static> Controller<'a, K> {
    /// `name` is the `name` label of the `workqueue_*` metrics. Where upstream has the same
    /// controller, it is the name of upstream's queue.
    pub fn new(name: &'static str) -> Self {
        Self::with_queue(name, WorkQueue::default())
    }

    /// As [`Self::new`], for a controller that also adds keys to `queue` by itself.
    pub fn with_queue(name: &'static str, queue: WorkQueue<K>) -> Self {
        Self {
            name,
            queue,
            informers: Vec::new(),
            event_handlers: SelectAll::new(),
            backoff: DEFAULT_BACKOFF,
        }
    }

    /// Caps the delay before a retry, for a controller that upstream never lets wait longer.
    pub fn with_max_backoff(mut self, max: Duration) -> Self {
        self.backoff.max = max;
        self
    }

    /// Enqueues the keys that `on_change` returns for each change of `informer`, like
    /// controller-runtime's `EnqueueRequestsFromMapFunc`.
    ///
    /// `on_change` first sees each existing object as an addition. It may read any informer. If it
    /// panics, so does the controller, because only a restart finds the keys that were missed.
    pub fn watch_with(
        mut self,
        informer: &Informer,
        mut on_change: impl FnMut(&Change) -> Vec<K> + Send + 'a,
    ) -> Self {
        let queue = self.queue.clone();
        let handler = informer.changes().map(move |change| {
            for key in on_change(&change) {
                queue.add(key);
            }
        });
        self.event_handlers.push(handler.boxed());
        self.informers.push(informer.clone());
        self
    }

    /// Waits for the informers to sync, and then reconciles keys until it is dropped. A reconcile
    /// that fails or panics is retried with exponential backoff.
    pub async fn run<Work>(mut self, reconcile: impl Fn(K) -> Work)
    where
        Work: Future<Output = Result<Action>>,
    {
        QueueRegistry::register(self.name, self.queue.measured());
        for informer in &self.informers {
            informer.filled().await;
        }
        let mut in_flight = FuturesUnordered::new();
        loop {
            self.handle_waiting_changes();
            while in_flight.len() < MAX_CONCURRENT_RECONCILES
                && let Some(key) = self.queue.take()
            {
                let work = AssertUnwindSafe(reconcile(key.clone())).catch_unwind();
                in_flight.push(work.map(|outcome| (key, outcome)));
            }
            let has_room = in_flight.len() < MAX_CONCURRENT_RECONCILES;
            let timer = self.queue.next_timer().filter(|_| has_room);
            let _pending = if in_flight.is_empty() {
                timer.map(PendingWork::due_at)
            } else {
                Some(PendingWork::in_flight())
            };
            tokio::select! {
                Some(()) = self.event_handlers.next() => {}
                () = self.queue.added() => {}
                () = sleep_until(timer.unwrap_or_else(Instant::now)), if timer.is_some() => {}
                Some((key, outcome)) = in_flight.next() => self.finish(key, outcome),
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Handles all changes that have arrived, so that a burst for one key makes one reconcile.
    fn handle_waiting_changes(&mut self) {
        let handlers = &mut self.event_handlers;
        while let Some(Some(())) = tokio::task::unconstrained(handlers.next()).now_or_never() {}
    }

    fn finish(&self, key: K, outcome: std::thread::Result<Result<Action>>) {
        let error = match outcome {
            Ok(Ok(action)) => return self.queue.succeeded(key, action),
            Ok(Err(error)) => error,
            Err(panic) => {
                skeg_supervisor::report_caught(&*panic);
                Status::internal("the reconcile panicked")
            }
        };
        let failures = self.queue.failed(key.clone(), self.backoff);
        let controller = self.name;
        let key = key.to_string();
        let error = &error.message;
        if failures == FAILURES_BEFORE_WARNING {
            tracing::warn!(controller, key, ?error, "a reconcile keeps failing");
        } else {
            tracing::debug!(controller, key, ?error, "a reconcile failed");
        }
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;

    /// The milliseconds at which one key is reconciled, given how each reconcile ends.
    async fn times(outcome: impl Fn(usize, &WorkQueue<u8>) -> Result<Action>) -> Vec<u128> {
        let queue = WorkQueue::default();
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
        let outcome = |count, _: &WorkQueue<u8>| match count {
            1 | 3 | 5 => Err(Status::internal("no")),
            2 => panic!("a reconcile goes wrong"),
            4 => Ok(Action::requeue(Duration::from_secs(1))),
            _ => Ok(Action::await_change()),
        };
        assert_eq!(times(outcome).await, [0, 5, 15, 35, 1035, 1040]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_that_is_added_while_it_runs_comes_once_more_and_its_sooner_timer_wins() {
        let outcome = |count, queue: &WorkQueue<u8>| {
            if count == 1 {
                for key in [1, 1] {
                    queue.add(key);
                }
                for seconds in [9, 2, 5] {
                    queue.add_after(1, Duration::from_secs(seconds));
                }
            }
            Ok(Action::await_change())
        };
        assert_eq!(times(outcome).await, [0, 0, 2000]);
    }
}
