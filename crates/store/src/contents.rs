//! Collects the records of the embedded store while its file is being read, and writes them to a
//! new file if some are encrypted with an old key.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::backend::{Backend, Mutation, Row};
use crate::state::State;
use crate::{BoxError, OpenFailure, Record, Stored, Transformer};

/// How many rows [`Contents::copy_to`] encrypts and writes at a time, which bounds its memory.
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

    /// Decrypts one row if it is encrypted, and loads it. The order does not matter, as a backend
    /// holds one row for each key.
    pub(crate) fn add(&self, revision: u64, row: Row<'_>) -> Result<(), OpenFailure> {
        let Row {
            collection,
            key,
            expiry,
            value,
        } = row;
        let unreadable = |reason| OpenFailure::unreadable(key, reason);
        let object = match self.transformer {
            Some(transformer) => {
                let decrypted = transformer
                    .decrypt(collection, key, &value)
                    .map_err(unreadable)?;
                if decrypted.is_stale {
                    self.has_stale.store(true, Ordering::Relaxed);
                }
                O::load(key, &decrypted.plain)
            }
            None => O::load(key, &value),
        };
        let object = object.map_err(unreadable)?;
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

    /// Whether any row would be encrypted differently now, as after a key rotation.
    pub(crate) fn has_stale(&self) -> bool {
        self.has_stale.load(Ordering::Relaxed)
    }

    pub(crate) fn into_state(self) -> State<O> {
        self.state.into_inner()
    }

    /// Writes every record to an empty backend, encrypted as the transformer now does it. The
    /// records and the store keep their revisions.
    pub(crate) fn copy_to(&self, backend: &mut dyn Backend, revision: u64) -> Result<(), BoxError> {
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
            let encrypt = |&(collection, record): &(&str, &Arc<Record<O>>)| match self.transformer {
                Some(transformer) => {
                    transformer.encrypt(collection, &record.key, &record.object.bytes())
                }
                None => Ok(None),
            };
            let encrypted = batch.iter().map(encrypt).collect::<Result<Vec<_>, _>>()?;
            let mutations =
                batch
                    .iter()
                    .zip(&encrypted)
                    .map(|(&(collection, record), encrypted)| {
                        let value = encrypted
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
        // A mutation without a row records the store's own revision.
        backend.persist(&[Mutation {
            revision,
            replaces: None,
            row: None,
        }])
    }
}
