//! Group commit: the commits that will share one fsync, checked against each other before any of
//! them is visible.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use bytes::Bytes;

use super::{Expiry, Outcome};
use crate::backend::{Mutation, Row};
use crate::record::WallTime;
use crate::state::{CollectionId, Shared};
use crate::{Change, CommitError, Record, Stored, Write};

/// A group takes no further commit past these sizes. That bounds how long readers wait while it is
/// published.
const MAX_WRITES: usize = 1024;
const MAX_BYTES: usize = 8 << 20;

/// A table's index and a key in it.
type Address = (usize, Arc<str>);

/// A write that has passed its checks, and waits to be persisted.
struct Staged<O> {
    collection: Arc<CollectionId>,
    change: Arc<Change<O>>,
    /// The encrypted value, if it is encrypted at rest.
    encrypted: Option<Bytes>,
}

impl<O: Stored> Staged<O> {
    fn mutation(&self) -> Mutation<'_> {
        let row = self.change.current.as_ref().map(|record| Row {
            collection: &self.collection.prefix,
            key: &record.key,
            expiry: record.expiry,
            value: match &self.encrypted {
                Some(encrypted) => encrypted[..].into(),
                None => record.object.bytes(),
            },
        });
        Mutation {
            revision: self.change.revision,
            replaces: self.change.previous.as_ref().map(|record| record.revision),
            row,
        }
    }
}

/// Commits that will share an fsync. Each is checked against the visible state and those staged
/// before it.
pub(super) struct Group<O> {
    shared: Arc<Shared<O>>,
    base_revision: u64,
    now: WallTime,
    staged: Vec<Staged<O>>,
    /// The keys that this group has written, each with its new record or `None` if it was deleted.
    latest: HashMap<Address, Option<Arc<Record<O>>>>,
    bytes: usize,
}

impl<O: Stored> Group<O> {
    pub(super) fn new(shared: Arc<Shared<O>>) -> Self {
        let base_revision = shared.state.read().revision;
        Self {
            shared,
            base_revision,
            now: WallTime::now(),
            staged: Vec::new(),
            latest: HashMap::new(),
            bytes: 0,
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.staged.len() >= MAX_WRITES || self.bytes >= MAX_BYTES
    }

    /// Adds one commit to the group: all its writes, or none if a condition does not hold.
    pub(super) fn stage(&mut self, writes: Vec<Write<O>>) -> Outcome<O> {
        let start = self.staged.len();
        for (index, write) in writes.into_iter().enumerate() {
            let previous = self.lookup(write.collection.index, &write.key);
            let found = previous.as_ref().map(|record| record.revision);
            let is_met = write.precondition.as_ref().is_none_or(|other| {
                self.lookup(other.collection.index, &other.key)
                    .is_some_and(|record| record.revision == other.revision)
            });
            if found != write.expected || !is_met {
                self.roll_back_to(start);
                return Err(CommitError::Conflict {
                    write: index,
                    found,
                });
            }
            let key = previous
                .as_ref()
                .map_or(write.key, |record| record.key.clone());
            let expiry = write.time_to_live.map(|time| self.now.plus(time));
            let revision = self.next_revision();
            let current = write.object.map(|object| {
                Arc::new(Record {
                    key,
                    revision,
                    object,
                    expiry,
                    is_stale: false,
                })
            });
            let change = Change {
                revision,
                previous,
                current,
            };
            self.push(write.collection, change, write.encrypted);
        }
        Ok(self.staged[start..]
            .iter()
            .map(|staged| staged.change.clone())
            .collect())
    }

    /// Takes back the writes that were staged from index `start` on.
    fn roll_back_to(&mut self, start: usize) {
        for staged in self.staged.drain(start..).rev() {
            let address = (staged.collection.index, staged.change.record().key.clone());
            self.latest.insert(address, staged.change.previous.clone());
        }
    }

    /// Stages the deletion of the records whose time to live has run out, unless this group has
    /// written them again.
    pub(super) fn stage_expired(&mut self, expiries: &BTreeSet<Expiry>) {
        let now = self.now;
        let due = expiries.iter().take_while(|(time, ..)| *time <= now);
        for (time, table, key) in due.take(MAX_WRITES) {
            if let Some(record) = self
                .lookup(*table, key)
                .filter(|record| record.expiry == Some(*time))
            {
                let collection = self.shared.state.read().tables[*table].identity.clone();
                let change = Change {
                    revision: self.next_revision(),
                    previous: Some(record),
                    current: None,
                };
                self.push(collection, change, None);
            }
        }
    }

    /// Each change, with the index of its table.
    pub(super) fn changes(&self) -> impl Iterator<Item = (usize, &Arc<Change<O>>)> {
        self.staged
            .iter()
            .map(|staged| (staged.collection.index, &staged.change))
    }

    /// The group's changes, as the backend persists them.
    pub(super) fn mutations(&self) -> Vec<Mutation<'_>> {
        self.staged.iter().map(Staged::mutation).collect()
    }

    fn next_revision(&self) -> u64 {
        self.base_revision + self.staged.len() as u64 + 1
    }

    fn lookup(&self, table: usize, key: &Arc<str>) -> Option<Arc<Record<O>>> {
        match self.latest.get(&(table, key.clone())) {
            Some(staged) => staged.clone(),
            None => self.shared.state.read().tables[table]
                .records
                .get(key)
                .cloned(),
        }
    }

    fn push(&mut self, collection: Arc<CollectionId>, change: Change<O>, encrypted: Option<Bytes>) {
        self.bytes += change
            .current
            .as_ref()
            .map_or(0, |record| record.object.size());
        self.latest.insert(
            (collection.index, change.record().key.clone()),
            change.current.clone(),
        );
        self.staged.push(Staged {
            collection,
            change: Arc::new(change),
            encrypted,
        });
    }
}
