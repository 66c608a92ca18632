use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// What a store holds: a value that is immutable bytes at rest.
pub trait Stored: Send + Sync + Sized + 'static {
    /// Rebuilds a value from its bytes. Runs for every record when a store opens, so it should be
    /// cheap.
    fn load(key: &str, bytes: &[u8]) -> Result<Self, String>;

    /// The bytes to persist.
    fn bytes(&self) -> Cow<'_, [u8]>;

    /// The length of [`Self::bytes`].
    fn size(&self) -> usize {
        self.bytes().len()
    }

    /// A value that watchers can be indexed by, such as a pod's `spec.nodeName`, like the trigger
    /// function of upstream's watch cache. It is called only while some watcher has a topic.
    fn topic(&self) -> Option<&str>;
}

/// One version of the value at a key.
#[derive(Debug)]
pub struct Record<O> {
    pub key: Arc<str>,
    /// The revision of the write that made this version.
    pub revision: u64,
    pub object: O,
    /// Whether it would be encrypted differently now, as after a key rotation, so that even an
    /// unchanged write is worth storing.
    pub is_stale: bool,
    pub(crate) expiry: Option<WallTime>,
}

/// What one write did. A creation has no `previous`; a deletion has no `current`.
#[derive(Debug)]
pub struct Change<O> {
    pub revision: u64,
    pub previous: Option<Arc<Record<O>>>,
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
        Self(
            self.0
                .saturating_add(duration.as_millis().try_into().unwrap_or(u64::MAX)),
        )
    }

    pub(crate) fn remaining(self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(Self::now().0))
    }
}
