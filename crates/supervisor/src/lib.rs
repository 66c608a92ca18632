//! Restarts long-lived tasks after a panic.
//!
//! A task that panics is logged, counted, and started again after a delay that doubles while it
//! keeps panicking. Each cluster has one [`Supervisor`], whose [reports](Supervisor::reports)
//! become health checks and a metric. The store uses it directly, and controllers through
//! `skeg_runtime::Manager`.

#![warn(missing_docs)]

#[cfg(any(test, feature = "faults"))]
mod faults;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::time::Instant;

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// A task that has run for this long starts over with the first backoff.
const BACKOFF_RESET: Duration = Duration::from_secs(60);
/// How long a restarted task must run to count as healthy, so that a task in a crash loop fails its
/// health check all the time.
const PROBATION: Duration = Duration::from_secs(5);

tokio::task_local! {
    static CURRENT: Arc<Record>;
}

/// Keeps the records of one cluster's tasks. Clones share them.
#[derive(Clone, Default)]
pub struct Supervisor {
    records: Arc<Mutex<BTreeMap<&'static str, Arc<Record>>>>,
}

/// The health of all tasks of one name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Report {
    /// The name under which the tasks were registered.
    pub name: &'static str,
    /// The number of panics so far, including those that a task caught by itself.
    pub panics: u64,
    /// False from a panic that ends the task until it has run again for a few seconds.
    pub is_healthy: bool,
}

#[derive(Default)]
struct Record {
    name: &'static str,
    history: Mutex<History>,
    #[cfg(any(test, feature = "faults"))]
    planted: faults::Planted,
}

#[derive(Default)]
struct History {
    panics: u64,
    unhealthy_until: Option<Instant>,
}

impl Supervisor {
    /// Registers a task. Tasks of one name, such as all informers, share a report.
    pub fn task(&self, name: &'static str) -> Task {
        let mut records = self.records.lock();
        let record = records.entry(name).or_insert_with(|| {
            Arc::new(Record {
                name,
                ..Record::default()
            })
        });
        Task {
            record: record.clone(),
            backoff: FIRST_BACKOFF,
        }
    }

    /// Runs the future that `start` makes, and a new one after each panic, until one completes.
    pub fn keep<Start, Work>(
        &self,
        name: &'static str,
        mut start: Start,
    ) -> impl Future<Output = ()> + use<Start, Work>
    where
        Start: FnMut() -> Work,
        Work: Future<Output = ()>,
    {
        let mut task = self.task(name);
        // `start` is called inside the attempt, as it may panic too.
        async move { while task.attempt(async { start().await }).await.is_none() {} }
    }

    /// Returns one report for each name, sorted by name.
    pub fn reports(&self) -> Vec<Report> {
        let now = Instant::now();
        let report = |record: &Arc<Record>| {
            let history = record.history.lock();
            let is_healthy = history.unhealthy_until.is_none_or(|until| until <= now);
            Report {
                name: record.name,
                panics: history.panics,
                is_healthy,
            }
        };
        self.records.lock().values().map(report).collect()
    }
}

/// One supervised task. Use it in place of [`Supervisor::keep`] where the restarts borrow
/// something, or on a thread.
pub struct Task {
    record: Arc<Record>,
    backoff: Duration,
}

impl Task {
    /// Runs `work` and returns its output. After a panic it waits out the backoff and returns
    /// `None`, so that the caller can start the next attempt.
    pub async fn attempt<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let started = Instant::now();
        #[cfg(any(test, feature = "faults"))]
        let work = self.record.planted.beside(work);
        let outcome = CURRENT
            .scope(self.record.clone(), AssertUnwindSafe(work).catch_unwind())
            .await;
        match outcome {
            Ok(output) => return Some(output),
            Err(panic) => tokio::time::sleep(self.on_panic(&*panic, started)).await,
        }
        None
    }

    /// As [`Self::attempt`], for a thread. Its loop should call [`checkpoint`] in each round.
    pub fn attempt_blocking<T>(&mut self, work: impl FnOnce() -> T) -> Option<T> {
        let started = Instant::now();
        let outcome =
            CURRENT.sync_scope(self.record.clone(), || catch_unwind(AssertUnwindSafe(work)));
        match outcome {
            Ok(output) => return Some(output),
            Err(panic) => std::thread::sleep(self.on_panic(&*panic, started)),
        }
        None
    }

    /// Records a panic, and returns the delay before the restart.
    fn on_panic(&mut self, panic: &(dyn Any + Send), started: Instant) -> Duration {
        if started.elapsed() >= BACKOFF_RESET {
            self.backoff = FIRST_BACKOFF;
        }
        let delay = self.backoff;
        self.backoff = MAX_BACKOFF.min(delay * 2);
        let task = self.record.name;
        let panic = message(panic);
        tracing::error!(task, ?panic, "a task panicked, and restarts in {delay:?}");

        let mut history = self.record.history.lock();
        history.panics += 1;
        history.unhealthy_until = history
            .unhealthy_until
            .max(Some(Instant::now() + delay + PROBATION));
        delay
    }
}

/// Logs and counts a panic that the current task has caught and survives, such as that of one
/// reconcile.
pub fn report_caught(panic: &(dyn Any + Send)) {
    let task = CURRENT.try_with(|record| {
        record.history.lock().panics += 1;
        record.name
    });
    tracing::error!(
        task = task.ok(),
        panic = ?message(panic),
        "a piece of work panicked, and will be tried again"
    );
}

/// Panics if a test has planted a panic for the current thread. Without the `faults` feature it
/// does nothing.
pub fn checkpoint() {
    #[cfg(any(test, feature = "faults"))]
    CURRENT
        .try_with(|record| record.planted.panic_if_due())
        .unwrap_or_default();
}

fn message(panic: &(dyn Any + Send)) -> &str {
    match panic.downcast_ref::<String>() {
        Some(text) => text,
        None => panic.downcast_ref::<&str>().copied().unwrap_or_default(),
    }
}
