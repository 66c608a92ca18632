//! A walk through all rows of a data file.

use std::{panic, thread};

use parking_lot::Mutex;
use redb::{AccessGuard, Range};

use super::{damaged, row};
use crate::OpenFailure;
use crate::backend::Row;

/// How much a thread reads in one turn.
const BATCH_BYTES: usize = 128 << 10;

type Entry<'a> = (AccessGuard<'a, u64>, AccessGuard<'a, &'static [u8]>);

/// Is shown each persisted row, with its revision.
pub(crate) trait Visitor: FnMut(u64, Row<'_>) -> Result<(), OpenFailure> {}

impl<F: FnMut(u64, Row<'_>) -> Result<(), OpenFailure>> Visitor for F {}

/// Empty after a read has failed, as a later one would fail without telling the cause.
pub(super) struct Scan<'a>(Mutex<Option<Range<'a, u64, &'static [u8]>>>);

impl<'a> Scan<'a> {
    pub(super) fn new(entries: Range<'a, u64, &'static [u8]>) -> Self {
        Self(Some(entries).into())
    }

    /// Shows the rows that no other thread takes.
    pub(super) fn in_order(&self, mut visit: impl Visitor) -> Result<(), OpenFailure> {
        while let Some(batch) = self.next_batch()? {
            for (revision, bytes) in batch {
                let revision = revision.value();
                let row = row::decode(revision, bytes.value())
                    .ok_or_else(|| damaged(format!("the record at revision {revision} fails its checksum")))?;
                visit(revision, row)?;
            }
        }
        Ok(())
    }

    /// More would mostly wait, as only one can read at a time.
    pub(super) fn on_two_threads(&self, visit: impl Visitor + Sync + Copy) -> Result<(), OpenFailure> {
        thread::scope(|scope| {
            let other = thread::Builder::new().spawn_scoped(scope, || self.in_order(visit))?;
            self.in_order(visit).and(other.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
        })
    }

    fn next_batch(&self) -> redb::Result<Option<Vec<Entry<'a>>>> {
        let (mut rest, mut batch, mut bytes) = (self.0.lock(), Vec::new(), 0);
        let Some(mut entries) = rest.take() else { return Ok(None) };
        while bytes < BATCH_BYTES
            && let Some((revision, row)) = entries.next().transpose()?
        {
            bytes += row.value().len();
            batch.push((revision, row));
        }
        *rest = Some(entries);
        Ok(Some(batch).filter(|batch| !batch.is_empty()))
    }
}
