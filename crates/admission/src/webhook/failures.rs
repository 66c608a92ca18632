//! Keeps a webhook that is down from filling the log.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// After so long without a failure, the next one is news again.
const QUIET_TIME: Duration = Duration::from_secs(600);

/// How many failures there have been in the current run, and when the last was.
#[derive(Default)]
pub(super) struct Failures(Mutex<Option<(u64, Instant)>>);

impl Failures {
    /// Counts one. Gives the count if it is worth a line: the first, the tenth, the hundredth and
    /// so on.
    pub(super) fn count(&self, now: Instant) -> Option<u64> {
        let mut run = self.0.lock();
        let count = run
            .filter(|(_, last)| now.duration_since(*last) < QUIET_TIME)
            .map_or(1, |(count, _)| count + 1);
        *run = Some((count, now));
        (10u64.pow(count.ilog10()) == count).then_some(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_are_counted_until_there_has_been_a_quiet_time() {
        let failures = Failures::default();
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
