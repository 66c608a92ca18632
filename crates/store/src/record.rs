//! What a store holds: records, and the changes between them.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::BoxError;

/// A type that a store can hold. Its values never change, and are bytes at rest.
pub trait Stored: Send + Sync + Sized + 'static {
    /// Rebuilds a value from its bytes. Runs for every record when a store opens, so it should be
    /// cheap.
    fn load(key: &str, bytes: &[u8]) -> Result<Self, BoxError>;

    /// The bytes to persist.
    fn bytes(&self) -> Cow<'_, [u8]>;

    /// The length of [`Self::bytes`].
    fn size(&self) -> usize {
        self.bytes().len()
    }

    /// A second key by which watchers can select the value, such as a pod's node. It is asked for
    /// only while some watcher selects by topic.
    fn topic(&self) -> Option<&str>;
}

/// One version of the value at a key.
#[derive(Debug)]
pub struct Record<O> {
    /// The whole key, with the collection's prefix.
    pub key: Arc<str>,
    /// The revision of the write that made this version.
    pub revision: u64,
    /// The value.
    pub object: O,
    /// Whether it had an old encryption key or storage version when it was read.
    pub(crate) is_stale: bool,
    /// When the store deletes it, as it does an Event.
    pub(crate) expiry: Option<WallTime>,
}

/// What one write did. A creation has no `previous`; a deletion has no `current`.
#[derive(Debug)]
pub struct Change<O> {
    /// The revision of the write.
    pub revision: u64,
    /// The record that the write replaced or deleted.
    pub previous: Option<Arc<Record<O>>>,
    /// The record that the write made.
    pub current: Option<Arc<Record<O>>>,
}

impl<O> Change<O> {
    /// The record that was written, or else the one that was deleted.
    pub fn record(&self) -> &Arc<Record<O>> {
        self.current
            .as_ref()
            .or(self.previous.as_ref())
            .expect("a change has at least one side")
    }

    /// The previous and the current record, whichever exist.
    pub(crate) fn sides(&self) -> impl Iterator<Item = &Arc<Record<O>>> {
        self.previous.iter().chain(&self.current)
    }
}

/// Milliseconds since the Unix epoch. Unlike an `Instant`, it means the same after a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WallTime(pub(crate) u64);

impl WallTime {
    pub(crate) fn now() -> Self {
        Self(0).plus(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
    }

    pub(crate) fn plus(self, duration: Duration) -> Self {
        let millis = duration.as_millis().try_into().unwrap_or(u64::MAX);
        Self(self.0.saturating_add(millis))
    }

    pub(crate) fn remaining(self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(Self::now().0))
    }
}
