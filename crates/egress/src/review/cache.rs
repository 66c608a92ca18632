//! A bounded cache with expiry, for the results of authentication and authorization webhooks.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use aws_lc_rs::digest::{SHA256, digest};
use parking_lot::Mutex;

/// The number of entries in a generation. A cache holds at most two generations.
const GENERATION: usize = 4096;

/// A cache key: the SHA-256 hash of a request, which may itself be long or contain a token.
#[derive(PartialEq, Eq, Hash)]
pub struct CacheKey(Box<[u8]>);

impl CacheKey {
    /// Hashes an encoded request.
    pub fn of(request: &[u8]) -> Self {
        Self(digest(&SHA256, request).as_ref().into())
    }
}

struct Entry<T> {
    result: T,
    cached_at: Instant,
    ttl: Duration,
}

type Generation<T> = HashMap<CacheKey, Entry<T>>;

/// A cache of webhook results.
///
/// New entries go into the newer of two generations. When that is full, the older one is dropped,
/// which bounds the size without tracking the use of each entry.
pub struct TtlCache<T>(Mutex<[Generation<T>; 2]>);

impl<T> Default for TtlCache<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> TtlCache<T> {
    /// Returns the cached result, unless it has expired.
    pub fn get(&self, key: &CacheKey) -> Option<T> {
        let generations = self.0.lock();
        let entry = generations.iter().find_map(|entries| entries.get(key))?;
        let is_fresh = entry.cached_at.elapsed() < entry.ttl;
        is_fresh.then(|| entry.result.clone())
    }

    /// Caches a result for the given time to live.
    pub fn put(&self, key: CacheKey, result: T, ttl: Duration) {
        let [newer, older] = &mut *self.0.lock();
        if newer.len() >= GENERATION {
            *older = std::mem::take(newer);
        }
        let entry = Entry {
            result,
            cached_at: Instant::now(),
            ttl,
        };
        newer.insert(key, entry);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_goes_when_it_is_old_or_crowded_out() {
        let memo = TtlCache::default();
        let question = |number: usize| CacheKey::of(&number.to_le_bytes());
        for number in 0..=2 * GENERATION {
            memo.put(question(number), number, Duration::MAX);
        }
        assert_eq!(
            [GENERATION - 1, GENERATION].map(|number| memo.get(&question(number))),
            [None, Some(GENERATION)]
        );
        memo.put(question(GENERATION), 0, Duration::ZERO);
        assert_eq!(memo.get(&question(GENERATION)), None);
    }
}
