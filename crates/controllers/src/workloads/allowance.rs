//! Bounds how fast a workload makes pods that go again at once, as when each is evicted on arrival.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use skeg_object::{Str, Value};
use tokio::time::Instant;

const FIRST_PERIOD: Duration = Duration::from_secs(10);
const LONGEST_PERIOD: Duration = Duration::from_secs(300);
/// In one period, a workload may make this many pods beyond twice its size.
const SPARE: usize = 10;

/// By an owner's uid and generation, so that a change to its spec starts afresh.
#[derive(Default)]
pub(super) struct Allowances(Mutex<HashMap<(Str, i64), Period>>);

struct Period {
    ends: Instant,
    length: Duration,
    made: usize,
    /// The period after one that was used up is twice as long.
    ran_out: bool,
}

fn key(owner: &Value) -> (Str, i64) {
    (owner.uid().into(), super::metadata(owner).generation().get())
}

impl Allowances {
    /// How many pods a workload of `size` may make now, or else how long it must wait.
    pub(super) fn left(&self, owner: &Value, size: usize) -> Result<usize, Duration> {
        let (now, mut periods) = (Instant::now(), self.0.lock());
        if periods.get(&key(owner)).is_none_or(|period| period.ends <= now) {
            periods.retain(|_, period| now < period.ends + period.length);
            let used_up = periods.get(&key(owner)).filter(|period| period.ran_out);
            let length = used_up.map_or(FIRST_PERIOD, |period| LONGEST_PERIOD.min(period.length * 2));
            periods.insert(key(owner), Period { ends: now + length, length, made: 0, ran_out: false });
        }
        let Some(period) = periods.get_mut(&key(owner)) else { return Ok(size) };
        let left = (2 * size + SPARE).saturating_sub(period.made);
        period.ran_out |= left == 0;
        if left == 0 { Err(period.ends - now) } else { Ok(left) }
    }

    pub(super) fn spend(&self, owner: &Value) {
        self.0.lock().entry(key(owner)).and_modify(|period| period.made += 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_wait_doubles_while_each_period_is_used_up_and_a_calm_resets_it() {
        let allowances = Allowances::default();
        for (calm, wait) in [(0, 10), (10, 20), (20, 40), (80, 10)] {
            tokio::time::advance(Duration::from_secs(calm)).await;
            assert_eq!(allowances.left(&Value::Null, 1), Ok(12));
            (0..12).for_each(|_| allowances.spend(&Value::Null));
            assert_eq!(allowances.left(&Value::Null, 1), Err(Duration::from_secs(wait)));
        }
    }
}
