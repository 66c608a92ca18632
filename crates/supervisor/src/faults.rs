//! Lets a test make a supervised task panic. Only Rust code that holds the [`Supervisor`] can plant
//! a panic: no flag, environment variable or request can.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::{Either, select};
use tokio::sync::Notify;

use crate::Supervisor;

#[derive(Default)]
pub(crate) struct Planted {
    for_futures: Notify,
    for_thread: AtomicBool,
}

impl Supervisor {
    /// Makes every running future of this name panic where it waits, and a thread at its next
    /// [`checkpoint`](crate::checkpoint).
    pub fn plant_panic(&self, name: &'static str) {
        let record = self.task(name).record;
        record.planted.for_thread.store(true, Ordering::SeqCst);
        record.planted.for_futures.notify_waiters();
    }
}

impl Planted {
    /// Runs `work` until a panic is planted, which then unwinds through it.
    pub(crate) async fn beside<T>(&self, work: impl Future<Output = T>) -> T {
        match select(pin!(self.for_futures.notified()), pin!(work)).await {
            Either::Left(_) => panic!("a planted panic"),
            Either::Right((output, _)) => output,
        }
    }

    pub(crate) fn panic_if_due(&self) {
        assert!(
            !self.for_thread.swap(false, Ordering::SeqCst),
            "a planted panic"
        );
    }
}
