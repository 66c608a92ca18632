//! Reads all rows of a data file at a start, on one thread or two.

use std::{panic, thread};

use parking_lot::Mutex;
use redb::{AccessGuard, Range};

use super::{damaged, row};
use crate::OpenFailure;
use crate::backend::Row;

/// How much a thread reads in one turn.
const BATCH_BYTES: usize = 128 << 10;

type Entry<'a> = (AccessGuard<'a, u64>, AccessGuard<'a, &'static [u8]>);

/// A function that is called with each persisted row and its revision.
pub(crate) trait Visitor: FnMut(u64, Row<'_>) -> Result<(), OpenFailure> {}

impl<F: FnMut(u64, Row<'_>) -> Result<(), OpenFailure>> Visitor for F {}

/// A failure, with the revision of the row that caused it.
type Failure = (u64, OpenFailure);

/// The rows that are still to be read. A failure empties it, which stops every thread.
pub(super) struct Scan<'a>(Mutex<Option<Range<'a, u64, &'static [u8]>>>);

impl<'a> Scan<'a> {
    pub(super) fn new(entries: Range<'a, u64, &'static [u8]>) -> Self {
        Self(Some(entries).into())
    }

    pub(super) fn in_order(&self, visit: impl Visitor) -> Result<(), OpenFailure> {
        self.visit_share(visit).map_err(|(_, failure)| failure)
    }

    /// Visits each row once, in no fixed order, and reports the failure that [`Self::in_order`]
    /// would. More threads would mostly wait, as only one can read from the file at a time.
    pub(super) fn on_two_threads(
        &self,
        visit: impl Visitor + Sync + Copy,
    ) -> Result<(), OpenFailure> {
        thread::scope(|scope| {
            let other = thread::Builder::new().spawn_scoped(scope, || self.visit_share(visit))?;
            let outcomes = [
                self.visit_share(visit),
                other
                    .join()
                    .unwrap_or_else(|cause| panic::resume_unwind(cause)),
            ];
            let earliest = outcomes
                .into_iter()
                .filter_map(Result::err)
                .min_by_key(|(revision, _)| *revision);
            earliest.map_or(Ok(()), |(_, failure)| Err(failure))
        })
    }

    /// Visits the rows that no other thread takes.
    fn visit_share(&self, mut visit: impl Visitor) -> Result<(), Failure> {
        // A failure to read sorts after that of any row that was read.
        while let Some(batch) = self
            .next_batch()
            .map_err(|cause| (u64::MAX, cause.into()))?
        {
            for (revision, bytes) in batch {
                let revision = revision.value();
                let row = row::decode(revision, bytes.value()).ok_or_else(|| {
                    damaged(format!(
                        "the record at revision {revision} fails its checksum"
                    ))
                });
                if let Err(failure) = row.and_then(|row| visit(revision, row)) {
                    *self.0.lock() = None;
                    return Err((revision, failure));
                }
            }
        }
        Ok(())
    }

    fn next_batch(&self) -> redb::Result<Option<Vec<Entry<'a>>>> {
        let mut rest = self.0.lock();
        let mut batch = Vec::new();
        let mut bytes = 0;
        let Some(mut entries) = rest.take() else {
            return Ok(None);
        };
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
