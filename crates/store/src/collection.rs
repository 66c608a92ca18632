//! Reading and watching the records of one resource.

use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::state::{CollectionId, Shared, set};
use crate::{Change, Gone, Record, Scope, Snapshot, SnapshotError, Stored, Unreadable, Watcher};

/// A handle on the records under one key prefix, such as `/registry/pods`. Cheap to clone.
pub struct Collection<O> {
    pub(crate) shared: Arc<Shared<O>>,
    pub(crate) identity: Arc<CollectionId>,
}

impl<O> Clone for Collection<O> {
    fn clone(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            identity: self.identity.clone(),
        }
    }
}

impl<O: Stored> Collection<O> {
    /// What every key here starts with, before a slash.
    pub fn prefix(&self) -> &str {
        &self.identity.prefix
    }

    /// The record at `key`, which includes the prefix.
    pub fn get(&self, key: &str) -> Option<Arc<Record<O>>> {
        self.shared.state.read().tables[self.identity.index]
            .records
            .get(key)
            .cloned()
    }

    /// Fails if the value that etcd has at `key` cannot be decoded. [`Self::get`] then returns the
    /// last version that could be.
    pub fn check(&self, key: &str) -> Result<(), Unreadable> {
        self.shared.state.read().tables[self.identity.index].check(key)
    }

    /// [`Self::check`], for every key that starts with `prefix`.
    pub fn check_all(&self, prefix: &str) -> Result<(), Unreadable> {
        let table = &self.shared.state.read().tables[self.identity.index];
        let first = table
            .unreadable
            .range::<str, _>((Bound::Included(prefix), Bound::Unbounded))
            .next();
        match first {
            Some((key, _)) if key.starts_with(prefix) => table.check(key),
            _ => Ok(()),
        }
    }

    /// The collection as it is now.
    pub fn snapshot(&self) -> Snapshot<O> {
        let state = self.shared.state.read();
        Snapshot {
            records: state.tables[self.identity.index].records.clone(),
            revision: state.revision,
        }
    }

    /// The collection as it was at `revision`. This undoes each change since then, so it takes
    /// longer the more there were.
    ///
    /// As in etcd, a revision expires with its age even if this collection has not changed since.
    /// So a continue token expires, whatever is written to the resource that it lists.
    pub fn snapshot_at(&self, revision: u64) -> Result<Snapshot<O>, SnapshotError> {
        let state = self.shared.state.read();
        if revision > state.revision {
            return Err(SnapshotError::TooNew {
                requested: revision,
                current: state.revision,
            });
        }
        if revision < state.compacted_at {
            return Err(SnapshotError::Gone(Gone {
                requested: revision,
                oldest: state.compacted_at,
            }));
        }
        let table = &state.tables[self.identity.index];
        let later: Vec<_> = table.changes_since(revision)?.cloned().collect();
        let mut records = table.records.clone();
        drop(state);
        for change in later.iter().rev() {
            set(&mut records, &change.record().key, change.previous.as_ref());
        }
        Ok(Snapshot { records, revision })
    }

    /// The revision of the collection's last change, or the one at which the store opened. This
    /// takes no lock.
    pub fn changed_at(&self) -> u64 {
        self.identity.changed_at.load(Ordering::Acquire)
    }

    /// Every change here after `revision`, in order.
    pub fn changes_since(&self, revision: u64) -> Result<Vec<Arc<Change<O>>>, Gone> {
        Ok(self.shared.state.read().tables[self.identity.index]
            .changes_since(revision)?
            .cloned()
            .collect())
    }

    /// Follows the changes in `scope` after revision `after`, which may be ahead of the store.
    pub fn watch(&self, after: u64, scope: Scope) -> Result<Watcher<O>, Gone> {
        Watcher::start(self.clone(), after, scope)
    }
}
