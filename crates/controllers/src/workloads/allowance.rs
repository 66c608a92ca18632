//! Bounds how fast a workload makes pods that go again at once, as when each is evicted on arrival.
//!
//! Upstream needs no such bound, as its controllers may send only 20 requests a second. A workload
//! that has used up its burst goes on at that rate, so it is never slower than there.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use skeg_object::{Str, Value};
use tokio::time::Instant;

pub(super) const UPSTREAM_INTERVAL: Duration = Duration::from_millis(50);
/// A workload may make this many pods at once, beyond twice its size.
const SPARE: usize = 30;
const MIN_PRUNED: usize = 1000;

pub(super) struct Allowances {
    /// How long it takes to earn one more pod.
    interval: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// When each workload will have earned back all that it has made. A change to its spec starts
    /// afresh.
    repaid_at: HashMap<(Str, i64), Instant>,
    pruned_to: usize,
}

fn key(owner: &Value) -> (Str, i64) {
    (
        owner.uid().into(),
        super::metadata(owner).generation().get(),
    )
}

impl Allowances {
    pub(super) fn new(interval: Duration) -> Self {
        Self {
            interval,
            state: Mutex::default(),
        }
    }

    /// How many pods a workload of `size` may make now, or else how long it must wait.
    pub(super) fn left(&self, owner: &Value, size: usize) -> Result<usize, Duration> {
        let repaid_at = self.state.lock().repaid_at.get(&key(owner)).copied();
        let debt = repaid_at.map_or(Duration::ZERO, |time| {
            time.saturating_duration_since(Instant::now())
        });
        let owed = debt.div_duration_f64(self.interval).ceil() as usize;
        match (2 * size + SPARE).saturating_sub(owed) {
            0 => Err(self.interval),
            left => Ok(left),
        }
    }

    pub(super) fn spend(&self, owner: &Value) {
        let now = Instant::now();
        let mut state = self.state.lock();
        if state.repaid_at.len() > MIN_PRUNED + 2 * state.pruned_to {
            state.repaid_at.retain(|_, time| *time > now);
            state.pruned_to = state.repaid_at.len();
        }
        let repaid_at = state.repaid_at.entry(key(owner)).or_insert(now);
        *repaid_at = now.max(*repaid_at) + self.interval;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn after_its_burst_a_workload_goes_on_at_a_steady_rate() {
        let allowances = Allowances::new(UPSTREAM_INTERVAL);
        for (calm, left) in [(0, 32), (50, 1), (50, 1), (1000, 20), (60_000, 32)] {
            tokio::time::advance(Duration::from_millis(calm)).await;
            assert_eq!(allowances.left(&Value::Null, 1), Ok(left));
            for _ in 0..left {
                allowances.spend(&Value::Null);
            }
            assert_eq!(allowances.left(&Value::Null, 1), Err(UPSTREAM_INTERVAL));
        }
    }
}
