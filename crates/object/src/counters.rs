//! Counts the costly things that happen to objects, over the whole process. `/metrics` shows them.

use std::sync::atomic::{AtomicU64, Ordering};

/// Whole objects that were read from bytes: request bodies, and stored objects.
pub static PARSES: Counter = Counter::new();
/// Objects that were turned into JSON for the store, or into protobuf for its readers.
pub static ENCODES: Counter = Counter::new();
/// Maps that were copied because they were edited while shared. No whole object is ever copied.
pub static MAP_COPIES: Counter = Counter::new();

/// A number that only rises.
pub struct Counter(AtomicU64);

impl Counter {
    const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// Counts one more.
    pub fn increment(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    /// The count so far.
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}
