//! Slows the replacing of a DaemonSet's pods that keep failing on the same node.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use skeg_object::{Str, Value};
use tokio::time::Instant;

const FIRST_DELAY: Duration = Duration::from_secs(1);

/// An owner's uid and generation, and a node.
type Place = (Str, i64, Str);

pub(super) struct Brake {
    longest: Duration,
    /// When each place may next have its pod replaced, and the delay that led there.
    places: Mutex<HashMap<Place, (Instant, Duration)>>,
}

impl Brake {
    pub(super) fn new(longest: Duration) -> Self {
        Self {
            longest,
            places: Mutex::default(),
        }
    }

    /// How long to wait, or else counts a replacement now. A change to the owner's spec starts
    /// afresh.
    pub(super) fn hold(&self, owner: &Value, place: &str) -> Option<Duration> {
        let now = Instant::now();
        let mut places = self.places.lock();
        let key = (
            owner.uid().into(),
            super::metadata(owner).generation().get(),
            place.into(),
        );
        if let Some((until, _)) = places.get(&key).filter(|(until, _)| *until > now) {
            return Some(*until - now);
        }
        places.retain(|_, (until, _)| now < *until + self.longest);
        let delay = places
            .get(&key)
            .map_or(FIRST_DELAY, |(_, delay)| self.longest.min(*delay * 2));
        places.insert(key, (now + delay, delay));
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn delays_double_up_to_a_limit_and_are_forgotten_after_a_calm() {
        let brake = Brake::new(Duration::from_secs(5));
        for (calm, delay) in [(0, 1), (1, 2), (2, 4), (4, 5), (10, 1)] {
            tokio::time::advance(Duration::from_secs(calm)).await;
            assert_eq!(
                [0, 1].map(|_| brake.hold(&Value::Null, "a")),
                [None, Some(Duration::from_secs(delay))]
            );
        }
    }
}
