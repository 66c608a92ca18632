//! Writes a snapshot file in pieces, so that a running server can stream one to its client.

use std::io;

use bytes::Bytes;
use sha2::{Digest, Sha256};

use super::{Backup, FORMAT};
use crate::backend::Row;
use crate::embedded::row;
use crate::record::WallTime;
use crate::{Snapshot, Store, Stored, Unreadable};

const PIECE_BYTES: usize = 128 << 10;

pub(super) struct Writer {
    taken: WallTime,
    hasher: Sha256,
    piece: Vec<u8>,
    row: Vec<u8>,
}

impl Writer {
    pub(super) fn new() -> Self {
        let piece = [Backup::MAGIC, &FORMAT.to_le_bytes()].concat();
        Self {
            taken: WallTime::now(),
            hasher: Sha256::new(),
            piece,
            row: Vec::new(),
        }
    }

    /// Adds a row. Returns a piece of the file when one is full.
    pub(super) fn add(&mut self, revision: u64, row: &Row<'_>) -> Option<Bytes> {
        row::encode(revision, row, &mut self.row);
        self.piece.extend(revision.to_le_bytes());
        self.piece.extend((self.row.len() as u32).to_le_bytes());
        self.piece.extend_from_slice(&self.row);
        (self.piece.len() >= PIECE_BYTES).then(|| {
            self.hasher.update(&self.piece);
            std::mem::take(&mut self.piece).into()
        })
    }

    /// Returns the last piece, which ends with the checksum.
    pub(super) fn finish(mut self, revision: u64) -> Bytes {
        self.piece.extend(revision.to_le_bytes());
        self.piece.extend(self.taken.0.to_le_bytes());
        let sum = self.hasher.chain_update(&self.piece).finalize();
        self.piece.extend(sum);
        self.piece.into()
    }
}

impl<O: Stored> Store<O> {
    /// The pieces of a [`Backup`] of the store as it is now, without the collections in `left_out`.
    /// `substitute` is a key, and the value to save in place of its own. Writers never wait for it.
    pub fn backup(
        &self,
        left_out: &[&str],
        substitute: Option<(&'static str, Vec<u8>)>,
    ) -> Result<impl Iterator<Item = io::Result<Bytes>> + Send + use<O>, Unreadable> {
        let state = self.shared().state.read();
        let revision = state.revision;
        // In etcd, other programs may keep keys under the same prefix.
        let owned = self
            .replica()
            .map(|replica| replica.format.layout().collections_in(&state));
        let is_saved = |prefix: &str| {
            !left_out.contains(&prefix) && owned.as_ref().is_none_or(|owned| owned.contains(prefix))
        };
        let tables = || {
            state
                .tables
                .iter()
                .filter(|table| is_saved(&table.identity.prefix))
        };
        for table in tables() {
            for key in table.unreadable.keys() {
                table.check(key)?;
            }
        }
        let tables: Vec<_> = tables()
            .map(|table| (table.identity.prefix.clone(), table.records.clone()))
            .collect();
        drop(state);

        let mut records = tables.into_iter().flat_map(move |(collection, records)| {
            Snapshot { records, revision }
                .into_range("", None)
                .map(move |record| (collection.clone(), record))
        });
        let transformer = self.transformer();
        let mut writer = Some(Writer::new());
        Ok(std::iter::from_fn(move || {
            // After an error the writer is gone, so the file ends without its checksum and cannot
            // be restored.
            let mut open = writer.take()?;
            for (collection, record) in &mut records {
                let key = &*record.key;
                let plain = match &substitute {
                    Some((replaced, value)) if *replaced == key => value[..].into(),
                    _ => record.object.bytes(),
                };
                let encrypted = match transformer.as_ref().map_or(Ok(None), |transformer| {
                    transformer.encrypt(&collection, key, &plain)
                }) {
                    Ok(encrypted) => encrypted,
                    Err(cause) => return Some(Err(io::Error::other(cause))),
                };
                let value = encrypted.as_deref().map_or(plain, Into::into);
                let row = Row {
                    collection: &collection,
                    key,
                    expiry: record.expiry,
                    value,
                };
                if let Some(piece) = open.add(record.revision, &row) {
                    writer = Some(open);
                    return Some(Ok(piece));
                }
            }
            Some(Ok(open.finish(revision)))
        }))
    }
}
