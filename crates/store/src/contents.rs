//! The records of a store that is being opened.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::backend::{Backend, Mutation, Row};
use crate::state::State;
use crate::{OpenFailure, Record, Stored, Transformer};

/// Bounds the sealed values that a copy holds in memory.
const ROWS_AT_ONCE: usize = 1024;

pub(crate) struct Contents<'a, O> {
    transformer: Option<&'a dyn Transformer>,
    state: Mutex<State<O>>,
    has_stale: AtomicBool,
}

impl<'a, O: Stored> Contents<'a, O> {
    pub(crate) fn new(transformer: Option<&'a dyn Transformer>) -> Self {
        Self {
            transformer,
            state: State::new().into(),
            has_stale: false.into(),
        }
    }

    /// The order does not matter, as a backend holds one row for each key.
    pub(crate) fn add(&self, revision: u64, row: Row<'_>) -> Result<(), OpenFailure> {
        let Row {
            collection,
            key,
            expiry,
            value,
        } = row;
        let unreadable = |reason| OpenFailure::Unreadable {
            key: key.into(),
            reason,
        };
        let unsealed = self
            .transformer
            .map(|it| it.unseal(collection, key, &value))
            .transpose()
            .map_err(unreadable)?;
        if unsealed.as_ref().is_some_and(|it| it.is_stale) {
            self.has_stale.store(true, Ordering::Relaxed);
        }
        let object =
            O::load(key, unsealed.as_ref().map_or(&value, |it| &it.plain)).map_err(unreadable)?;
        let record = Arc::new(Record {
            key: key.into(),
            revision,
            object,
            expiry,
            is_stale: false,
        });
        self.state
            .lock()
            .find_or_create(collection)
            .records
            .insert(record.key.clone(), record);
        Ok(())
    }

    pub(crate) fn has_stale(&self) -> bool {
        self.has_stale.load(Ordering::Relaxed)
    }

    pub(crate) fn into_state(self) -> State<O> {
        self.state.into_inner()
    }

    /// Seals every record anew into an empty backend. Each keeps its revision, and so does the
    /// store.
    pub(crate) fn copy_to(&self, backend: &mut dyn Backend, revision: u64) -> Result<(), String> {
        let state = self.state.lock();
        let tables = state.tables.iter();
        let mut records: Vec<_> = tables
            .flat_map(|table| {
                table
                    .records
                    .values()
                    .map(|record| (&*table.identity.prefix, record))
            })
            .collect();
        records.sort_by_key(|(_, record)| record.revision);
        for batch in records.chunks(ROWS_AT_ONCE) {
            let seal = |&(collection, record): &(&str, &Arc<Record<O>>)| {
                self.transformer.map_or(Ok(None), |it| {
                    it.seal(collection, &record.key, &record.object.bytes())
                })
            };
            let sealed = batch.iter().map(seal).collect::<Result<Vec<_>, _>>()?;
            let mutations = batch
                .iter()
                .zip(&sealed)
                .map(|(&(collection, record), sealed)| {
                    let value = sealed
                        .as_deref()
                        .map_or_else(|| record.object.bytes(), Into::into);
                    let row = Row {
                        collection,
                        key: &record.key,
                        expiry: record.expiry,
                        value,
                    };
                    Mutation {
                        revision: record.revision,
                        replaces: None,
                        row: Some(row),
                    }
                });
            backend.persist(&mutations.collect::<Vec<_>>())?;
        }
        backend.persist(&[Mutation {
            revision,
            replaces: None,
            row: None,
        }])
    }
}
