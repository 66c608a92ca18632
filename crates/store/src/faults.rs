//! Stops a store between two commits, for tests of what a restart finds. Only Rust code that holds
//! the store can do that: no flag or request can.

use parking_lot::Mutex;

use crate::etcd::client::messages::{Operation, Transaction};
use crate::{Store, Stored, Unavailable};

#[derive(Default)]
pub(crate) struct Countdown(Mutex<Option<Remaining>>);

struct Remaining {
    commits: usize,
    counts: fn(&str) -> bool,
}

impl<O: Stored> Store<O> {
    /// Makes the store take `commits` more commits, and then refuse all. A commit counts only if
    /// `counts` is true of its first key. On etcd, each transaction of a commit counts by itself.
    pub fn stop_after(&self, commits: usize, counts: fn(&str) -> bool) {
        *self.shared().countdown.0.lock() = Some(Remaining { commits, counts });
    }

    /// Whether the commits of [`Self::stop_after`] are used up.
    pub fn has_stopped(&self) -> bool {
        self.shared()
            .countdown
            .0
            .lock()
            .as_ref()
            .is_some_and(|remaining| remaining.commits == 0)
    }
}

impl Countdown {
    pub(crate) fn admit_transaction(&self, transaction: &Transaction) -> Result<(), Unavailable> {
        let key = transaction
            .operations
            .first()
            .and_then(|first| match first {
                Operation { put: Some(put), .. } => Some(&put.key[..]),
                Operation { delete, .. } => delete.as_ref().map(|delete| &delete.key[..]),
            });
        self.admit(&String::from_utf8_lossy(key.unwrap_or_default()))
    }

    pub(crate) fn admit(&self, key: &str) -> Result<(), Unavailable> {
        match &mut *self.0.lock() {
            Some(Remaining { commits: 0, .. }) => return Err(Unavailable::Closed),
            Some(Remaining { commits, counts }) if counts(key) => *commits -= 1,
            _ => {}
        }
        Ok(())
    }
}
