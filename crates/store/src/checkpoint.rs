//! Checkpoints of a store in memory: going back to one, and starting another store from one.
//!
//! The maps of records are persistent, so a checkpoint shares them with the store and copies nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::state::{RecordMap, State, Table};
use crate::{Record, Stored, Write};

/// Every record of a store at one revision.
pub struct Checkpoint<O> {
    revision: u64,
    /// The records of each collection, by its prefix.
    tables: BTreeMap<Arc<str>, RecordMap<O>>,
}

/// A request to bring a store's records back to those of a checkpoint.
pub(crate) struct Reset<O> {
    pub(crate) checkpoint: Arc<Checkpoint<O>>,
    /// Whether two values at one key are versions of one thing. If not, watchers are shown a
    /// deletion and a creation in place of an update.
    pub(crate) is_same: fn(&O, &O) -> bool,
}

impl<O: Stored> Checkpoint<O> {
    pub(crate) fn of(state: &State<O>) -> Self {
        let tables = state
            .tables
            .iter()
            .filter(|table| !table.records.is_empty());
        let tables = tables.map(|table| (table.identity.prefix.clone(), table.records.clone()));
        Self {
            revision: state.revision,
            tables: tables.collect(),
        }
    }

    /// The revision at which it was taken.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub(crate) fn to_state(&self) -> State<O> {
        let mut state = State::new();
        for (prefix, records) in &self.tables {
            state.find_or_create(prefix).records = records.clone();
        }
        state
    }
}

impl<O: Stored + Clone> Reset<O> {
    /// The writes that undo every difference. The checkpoint must be of this store, or of the one
    /// that it was forked from.
    pub(crate) fn writes(&self, state: &State<O>) -> Vec<Write<O>> {
        let empty = RecordMap::new();
        let mut writes = Vec::new();
        for table in &state.tables {
            let saved = self.checkpoint.tables.get(&table.identity.prefix);
            let saved = saved.unwrap_or(&empty);
            if !saved.ptr_eq(&table.records) {
                self.add_writes(table, saved, &mut writes);
            }
        }
        writes
    }

    fn add_writes(&self, table: &Table<O>, saved: &RecordMap<O>, writes: &mut Vec<Write<O>>) {
        let write = |key: &Arc<str>, expected, object| {
            Write::to(table.identity.clone(), key.clone(), expected, object)
        };
        let put_back = |old: &Record<O>, expected| {
            let time_to_live = old.expiry.map(|expiry| expiry.remaining());
            write(&old.key, expected, Some(old.object.clone())).expiring_after(time_to_live)
        };
        for (key, live) in &table.records {
            let expected = Some(live.revision);
            match saved.get(key) {
                Some(old) if has_same_value(old, live) => {}
                Some(old) if (self.is_same)(&old.object, &live.object) => {
                    writes.push(put_back(old, expected));
                }
                Some(old) => writes.extend([write(key, expected, None), put_back(old, None)]),
                None => writes.push(write(key, expected, None)),
            }
        }
        let deleted = saved
            .values()
            .filter(|old| !table.records.contains_key(&old.key));
        writes.extend(deleted.map(|old| put_back(old, None)));
    }
}

/// A record that an earlier reset has put back has the same value at another revision.
fn has_same_value<O: Stored>(one: &Arc<Record<O>>, other: &Arc<Record<O>>) -> bool {
    Arc::ptr_eq(one, other) || one.object.bytes() == other.object.bytes()
}
