//! Keeps a webhook that is down and fails open from filling the log.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// After so long without a failure, counting starts again.
const QUIET_TIME: Duration = Duration::from_secs(600);

/// Counts the failures of one webhook.
#[derive(Default)]
pub(super) struct FailureCounter(Mutex<Option<Streak>>);

/// A run of failures, each less than [`QUIET_TIME`] after the one before.
#[derive(Clone, Copy)]
struct Streak {
    count: u64,
    latest: Instant,
}

impl FailureCounter {
    /// Counts a failure. Returns the count if it should be logged: that of the first failure, the
    /// tenth, the hundredth and so on.
    pub(super) fn count(&self, now: Instant) -> Option<u64> {
        let mut streak = self.0.lock();
        let count = match *streak {
            Some(Streak { count, latest }) if now.duration_since(latest) < QUIET_TIME => count + 1,
            _ => 1,
        };
        *streak = Some(Streak { count, latest: now });
        let is_power_of_ten = 10u64.pow(count.ilog10()) == count;
        is_power_of_ten.then_some(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_are_counted_until_there_has_been_a_quiet_time() {
        let failures = FailureCounter::default();
        let start = Instant::now();
        assert_eq!(
            (0..500)
                .filter_map(|_| failures.count(start))
                .collect::<Vec<_>>(),
            [1, 10, 100]
        );
        assert_eq!(failures.count(start + QUIET_TIME), Some(1));
    }
}
