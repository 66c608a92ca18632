//! Exponential backoff: for the retries of a work queue, and for anything else that must slow down
//! while it keeps failing.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// A delay that doubles with each failure, up to a limit.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    /// The delay after the first failure.
    pub initial: Duration,
    /// The longest delay.
    pub max: Duration,
}

impl Backoff {
    /// A backoff from `initial` up to `max`.
    pub const fn new(initial: Duration, max: Duration) -> Self {
        Self { initial, max }
    }

    /// The delay after a failure that follows `earlier_failures` others in a row.
    pub fn delay(self, earlier_failures: u32) -> Duration {
        let factor = 2_u32.saturating_pow(earlier_failures);
        self.initial.saturating_mul(factor).min(self.max)
    }
}

/// A separate backoff for each key, like client-go's `flowcontrol.Backoff`. The DaemonSet
/// controller uses it to slow the replacement of pods that keep failing on one node.
pub struct BackoffByKey<K> {
    backoff: Backoff,
    attempts: Mutex<HashMap<K, Attempts>>,
}

struct Attempts {
    count: u32,
    next_allowed_at: Instant,
}

impl<K: Eq + Hash> BackoffByKey<K> {
    /// A key is forgotten once it has gone unused for `backoff.max` after its delay.
    pub fn new(backoff: Backoff) -> Self {
        Self {
            backoff,
            attempts: Mutex::default(),
        }
    }

    /// Returns the remaining delay if `key` is in backoff. Otherwise it counts an attempt, which
    /// starts the key's next delay, and returns `None`.
    pub fn delay_or_attempt(&self, key: K) -> Option<Duration> {
        let now = Instant::now();
        let mut by_key = self.attempts.lock();
        if let Some(attempts) = by_key.get(&key)
            && attempts.next_allowed_at > now
        {
            return Some(attempts.next_allowed_at - now);
        }
        by_key.retain(|_, attempts| now < attempts.next_allowed_at + self.backoff.max);
        let earlier = by_key.get(&key).map_or(0, |attempts| attempts.count);
        let attempts = Attempts {
            count: earlier.saturating_add(1),
            next_allowed_at: now + self.backoff.delay(earlier),
        };
        by_key.insert(key, attempts);
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));

    #[test]
    fn no_number_of_failures_overflows_the_delay() {
        assert_eq!(BACKOFF.delay(u32::MAX), BACKOFF.max);
    }

    #[tokio::test(start_paused = true)]
    async fn delays_double_up_to_a_limit_and_are_forgotten_after_a_calm() {
        let backoff = BackoffByKey::new(BACKOFF);
        for (calm, delay) in [(0, 1), (1, 2), (2, 4), (4, 5), (10, 1)] {
            tokio::time::advance(Duration::from_secs(calm)).await;
            assert_eq!(backoff.delay_or_attempt("a"), None);
            assert_eq!(
                backoff.delay_or_attempt("a"),
                Some(Duration::from_secs(delay))
            );
        }
    }
}
