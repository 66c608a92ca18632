//! Cluster time: how long a copy has run, with the time that it has skipped.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Clones show the same time.
#[derive(Clone)]
pub(crate) struct Stopwatch {
    start: Instant,
    skipped: Arc<Mutex<Duration>>,
}

impl Stopwatch {
    pub(super) fn start() -> Self {
        Self {
            start: Instant::now(),
            skipped: Arc::default(),
        }
    }

    pub(super) fn add(&self, skipped: Duration) {
        *self.skipped.lock() += skipped;
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.start.elapsed() + *self.skipped.lock()
    }
}
