//! Knows whether any task of a [`Manager`](crate::Manager) has work, without polling.
//!
//! A task has work in two cases. It is *runnable* from the moment that something wakes it until its
//! poll returns, which a wrapper around its waker counts. Or it has declared [`PendingWork`], such
//! as a request in flight or a requeue, before it went to sleep.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::task::{Context, Wake, Waker};

use futures_util::future::Either;
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use skeg_client::Connection;
use tokio::sync::Notify;
use tokio::task::coop;
use tokio::time::Instant;

tokio::task_local! {
    /// What the current task reports to. It is unset outside of a manager's tasks.
    static CURRENT: Arc<Activity>;
}

/// The work of all the tasks of one manager.
#[derive(Default)]
pub(crate) struct Activity {
    /// The number of tasks that have been woken, plus those that are being polled.
    runnable: AtomicUsize,
    /// The number of polls so far. If it has not changed, no task has done anything.
    polls: AtomicU64,
    pending: Mutex<Deadlines>,
    /// Notified whenever `runnable` falls to zero.
    all_asleep: Notify,
}

/// When each [`PendingWork`] is due, with a serial number that tells equal times apart.
#[derive(Default)]
struct Deadlines {
    due: BTreeSet<(Instant, u64)>,
    last_serial: u64,
}

impl Activity {
    /// Waits until no task is runnable, and no pending work is due by `horizon`.
    pub(crate) async fn idle(&self, horizon: Instant, connection: &Connection) {
        loop {
            let all_asleep = self.all_asleep.notified();
            let polls = self.polls.load(SeqCst);
            if self.is_idle(horizon) {
                // The answer to a write, or a change that an informer has yet to deliver, may be on
                // its way to a task that sleeps.
                connection.flush().await;
                if self.is_idle(horizon) && self.polls.load(SeqCst) == polls {
                    return;
                }
            }
            all_asleep.await;
        }
    }

    fn is_idle(&self, horizon: Instant) -> bool {
        // Work in flight is due in the past, even if the horizon has passed as well.
        let horizon = horizon.max(Instant::now());
        // While the lock is held, no task can turn from runnable to pending unseen.
        let pending = self.pending.lock();
        let has_due_work = pending.due.first().is_some_and(|(due, _)| *due <= horizon);
        !has_due_work && self.runnable.load(SeqCst) == 0
    }

    fn add_runnable(&self) {
        self.runnable.fetch_add(1, SeqCst);
    }

    fn remove_runnable(&self) {
        if self.runnable.fetch_sub(1, SeqCst) == 1 {
            self.all_asleep.notify_waiters();
        }
    }

    /// Wraps the future of a task. The task counts as runnable from now until its first poll ends.
    pub(crate) fn track<Work: Future>(
        self: Arc<Self>,
        work: Work,
    ) -> impl Future<Output = Work::Output> {
        let task = TrackedTask::new(self.clone());
        // An async block would hold a future that is not boxed twice.
        let mut work = Box::pin(work);
        let waker = Waker::from(task.0.clone());
        let tracked = poll_fn(move |context| {
            let _polling = task.begin_poll(context.waker());
            let mut context = Context::from_waker(&waker);
            let poll = work.as_mut().poll(&mut context);
            // Tokio makes a busy task yield, and wakes it only after this poll has returned.
            if poll.is_pending() && !coop::has_budget_remaining() {
                task.0.mark_woken();
                let _is_pending = pin!(coop::consume_budget()).poll(&mut context);
            }
            poll
        });
        CURRENT.scope(self, tracked)
    }
}

/// Wraps a future that is about to be spawned, so that its work counts for the manager of the
/// current task. Outside of a manager's tasks it changes nothing.
pub fn track<Work: Future>(work: Work) -> impl Future<Output = Work::Output> {
    match CURRENT.try_with(Arc::clone) {
        Ok(activity) => Either::Left(activity.track(work)),
        Err(_) => Either::Right(work),
    }
}

/// Stands between a task and tokio's waker for it.
struct CountingWaker {
    activity: Arc<Activity>,
    /// Whether the task counts as runnable because it has been woken.
    is_woken: AtomicBool,
    inner: AtomicWaker,
}

impl CountingWaker {
    fn mark_woken(&self) {
        // Counting comes first, so that a poll on another thread never takes back too much.
        self.activity.add_runnable();
        if self.is_woken.swap(true, SeqCst) {
            self.activity.remove_runnable();
        }
    }
}

impl Wake for CountingWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.mark_woken();
        self.inner.wake();
    }
}

/// Lives as long as the future of a task does.
struct TrackedTask(Arc<CountingWaker>);

impl TrackedTask {
    fn new(activity: Arc<Activity>) -> Self {
        activity.add_runnable();
        Self(Arc::new(CountingWaker {
            activity,
            is_woken: AtomicBool::new(true),
            inner: AtomicWaker::new(),
        }))
    }

    fn begin_poll(&self, waker: &Waker) -> Polling<'_> {
        let activity = &self.0.activity;
        self.0.inner.register(waker);
        activity.add_runnable();
        activity.polls.fetch_add(1, SeqCst);
        if self.0.is_woken.swap(false, SeqCst) {
            activity.remove_runnable();
        }
        Polling(activity)
    }
}

impl Drop for TrackedTask {
    fn drop(&mut self) {
        // The flag stays set, so that a late wake does not count a task that has ended.
        if self.0.is_woken.swap(true, SeqCst) {
            self.0.activity.remove_runnable();
        }
    }
}

/// Counts a task as runnable during one poll, even one that panics.
struct Polling<'a>(&'a Activity);

impl Drop for Polling<'_> {
    fn drop(&mut self) {
        self.0.remove_runnable();
    }
}

/// Tells the manager that the current task has work to come although it sleeps. Hold it across the
/// `await`. [`Controller`](crate::Controller) and [`Clock::sleep`](crate::Clock::sleep) do so.
#[must_use = "the work is pending only until this is dropped"]
pub struct PendingWork {
    activity: Option<Arc<Activity>>,
    deadline: (Instant, u64),
}

impl PendingWork {
    /// Work that is under way, such as a request that awaits its answer.
    pub fn in_flight() -> Self {
        Self::due_at(Instant::now())
    }

    /// Work that a timer will start.
    pub fn due_at(time: Instant) -> Self {
        let activity = CURRENT.try_with(Arc::clone).ok();
        let mut deadline = (time, 0);
        if let Some(activity) = &activity {
            let mut pending = activity.pending.lock();
            pending.last_serial += 1;
            deadline = (time, pending.last_serial);
            pending.due.insert(deadline);
        }
        Self { activity, deadline }
    }
}

impl Drop for PendingWork {
    fn drop(&mut self) {
        if let Some(activity) = &self.activity {
            // A task that is aborted drops its work outside of a poll, which must notify too.
            activity.add_runnable();
            activity.pending.lock().due.remove(&self.deadline);
            activity.remove_runnable();
        }
    }
}
