//! Limits how fast each workload creates pods.
//!
//! [`Expectations`] has the place of upstream's `ControllerExpectations`: a workload's controller
//! asks it before creating pods. But it solves another problem, in another way.
//!
//! Upstream's informers lag behind a controller's writes. So a controller counts the creations and
//! deletions that it has asked for, counts down as its informer shows them, and creates or deletes
//! no more until `SatisfiedExpectations`. Skeg's informers always show a controller its own writes.
//! So nothing here waits for an informer, nothing expires, and deletions are not counted.
//!
//! What remains is that pods can vanish as fast as they are made, as when each is evicted on
//! arrival. Upstream is then slowed by its client's limit of 20 requests a second. Here each
//! workload has a token bucket: a burst, and after that upstream's rate, so that it is never slower
//! than upstream.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use skeg_object::{Str, Value};
use skeg_schema::api::meta::v1::ObjectMeta;
use tokio::time::Instant;

/// A workload's burst is twice its size, plus this many pods.
const EXTRA_BURST: usize = 30;
/// Below this number of workloads, old records are not worth pruning.
const MIN_PRUNED: usize = 1000;

/// A token bucket of pod creations for each workload of one controller.
pub struct Expectations {
    /// How long it takes a workload to earn one more creation.
    interval: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// When each workload will have its full burst again, by UID and generation. A change to a
    /// workload's spec thus gives it a new burst.
    repaid_at: HashMap<(Str, i64), Instant>,
    /// The size of the map after it was last pruned.
    pruned_to: usize,
}

fn key(owner: &Value) -> (Str, i64) {
    let generation = ObjectMeta::of(&owner["metadata"]).generation().get();
    (owner.uid().into(), generation)
}

impl Expectations {
    /// The time between two requests of an upstream controller that has used up its burst.
    pub const UPSTREAM_INTERVAL: Duration = Duration::from_millis(50);

    /// After its burst, a workload may create one pod in each `interval`.
    pub fn new(interval: Duration) -> Self {
        Self {
            interval,
            state: Mutex::default(),
        }
    }

    /// How many pods a workload of `size` replicas may create now, at one token for each. If
    /// none, the error is how long it must wait.
    pub fn available_tokens(&self, owner: &Value, size: usize) -> Result<usize, Duration> {
        let repaid_at = self.state.lock().repaid_at.get(&key(owner)).copied();
        let debt = repaid_at.map_or(Duration::ZERO, |time| {
            time.saturating_duration_since(Instant::now())
        });
        let owed = debt.div_duration_f64(self.interval).ceil() as usize;
        match (2 * size + EXTRA_BURST).saturating_sub(owed) {
            0 => Err(self.interval),
            allowed => Ok(allowed),
        }
    }

    /// Takes one token from the bucket of a workload that has created a pod.
    pub fn spend_token(&self, owner: &Value) {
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
        let expectations = Expectations::new(Expectations::UPSTREAM_INTERVAL);
        for (calm, left) in [(0, 32), (50, 1), (50, 1), (1000, 20), (60_000, 32)] {
            tokio::time::advance(Duration::from_millis(calm)).await;
            assert_eq!(expectations.available_tokens(&Value::Null, 1), Ok(left));
            for _ in 0..left {
                expectations.spend_token(&Value::Null);
            }
            assert_eq!(
                expectations.available_tokens(&Value::Null, 1),
                Err(Expectations::UPSTREAM_INTERVAL)
            );
        }
    }
}
