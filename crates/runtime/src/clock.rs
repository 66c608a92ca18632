//! The one source of time for controllers.
//!
//! Timers and intervals use tokio's monotonic clock. Timestamps in objects need the time of day,
//! which [`Clock::now`] gives in such a way that it keeps step with those timers in a test.

use std::time::Duration;

use skeg_object::Time;
use tokio::time::Instant;

use crate::PendingWork;

const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// The time of day, and sleeps that the [`Manager`](crate::Manager) knows about.
pub struct Clock;

impl Clock {
    /// The system's time of day, plus however far a test has advanced tokio's paused clock.
    ///
    /// In production tokio's clock is never ahead of the real one, so this is exactly the system's
    /// time, also after someone has set that.
    pub fn now() -> Time {
        // The order matters: the clock that is read first cannot seem to be ahead by accident.
        let tokio_now = Instant::now().into_std();
        let skipped = tokio_now.saturating_duration_since(std::time::Instant::now());
        let now = Time::now();
        if skipped.is_zero() {
            return now;
        }
        let seconds = now.unix().saturating_add_unsigned(skipped.as_secs());
        let nanos = now.nanos().saturating_add_unsigned(skipped.subsec_nanos());
        Time::from_unix(seconds, nanos).unwrap_or(now)
    }

    /// How long it is from now until `time`. Zero if that has passed.
    pub fn until(time: Time) -> Duration {
        let nanos = unix_nanos(time) - unix_nanos(Self::now());
        Duration::from_nanos(nanos.clamp(0, u64::MAX.into()) as u64)
    }

    /// Sleeps before more work. [`Manager::idle`](crate::Manager::idle) waits for that work if it
    /// is due soon enough, which it cannot do for a plain `tokio::time::sleep`.
    pub async fn sleep(duration: Duration) {
        let deadline = Instant::now() + duration;
        let _pending = PendingWork::due_at(deadline);
        tokio::time::sleep_until(deadline).await;
    }
}

fn unix_nanos(time: Time) -> i128 {
    i128::from(time.unix()) * NANOS_PER_SECOND + i128::from(time.nanos())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn on_real_time_it_is_the_system_clock() {
        let before = Time::now();
        let now = Clock::now();
        assert!(before <= now && now <= Time::now());
    }

    #[tokio::test(start_paused = true)]
    async fn on_paused_time_it_keeps_step_with_timers() {
        let tomorrow = Clock::now().plus_seconds(24 * 3600);
        Clock::sleep(Duration::from_secs(23 * 3600)).await;
        let left = Clock::until(tomorrow).as_secs();
        assert!((3599..=3605).contains(&left), "{left}");
    }
}
