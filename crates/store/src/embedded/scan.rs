//! Reads and verifies all rows of a data file at a start, on one thread or two.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::{panic, thread};

use super::pages::{self, Pair, PairSizes, Pointer};
use super::staged_file::StagedFile;
use super::verified::{Page, PageReader};
use super::{damaged, row};
use crate::OpenFailure;
use crate::backend::Row;

/// The table is split until it has this many parts, or only leaves, so that both threads end at
/// about one time. Tests split less, so that the parts of their small tables have branches too.
const ENOUGH_SUBTREES: usize = if cfg!(test) { 2 } else { 256 };

/// A function that is called with each persisted row and its revision.
pub(crate) trait Visitor: FnMut(u64, Row<'_>) -> Result<(), OpenFailure> {}

impl<F: FnMut(u64, Row<'_>) -> Result<(), OpenFailure>> Visitor for F {}

/// A failure, with the index of the subtree that caused it.
type Failure = (usize, OpenFailure);

/// The table `rows`, as subtrees that threads take in turn.
pub(super) struct Scan<'a> {
    file: &'a StagedFile,
    /// In the order of their revisions.
    subtrees: Vec<Pointer>,
    /// The index of the first subtree that no thread has taken.
    next: AtomicUsize,
    rows_read: AtomicU64,
}

impl<'a> Scan<'a> {
    pub(super) fn new(file: &'a StagedFile) -> Result<Self, OpenFailure> {
        let mut reader = PageReader::new(file);
        let mut subtrees = Vec::from_iter(reader.root_of_rows()?);
        while subtrees.len() < ENOUGH_SUBTREES
            && let Some(children) = level_below(&mut reader, &subtrees)?
        {
            subtrees = children;
        }
        Ok(Self {
            file,
            subtrees,
            next: AtomicUsize::new(0),
            rows_read: AtomicU64::new(0),
        })
    }

    pub(super) fn rows_read(&self) -> u64 {
        self.rows_read.load(Ordering::Relaxed)
    }

    pub(super) fn in_order(&self, visit: impl Visitor) -> Result<(), OpenFailure> {
        self.visit_share(visit).map_err(|(_, failure)| failure)
    }

    /// Visits each row once, in no fixed order, and reports the failure that [`Self::in_order`]
    /// would.
    pub(super) fn on_two_threads(
        &self,
        visit: impl Visitor + Sync + Copy,
    ) -> Result<(), OpenFailure> {
        if self.subtrees.len() < 2 {
            return self.in_order(visit);
        }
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
                .min_by_key(|(index, _)| *index);
            earliest.map_or(Ok(()), |(_, failure)| Err(failure))
        })
    }

    /// Visits the rows of the subtrees that no other thread takes.
    fn visit_share(&self, mut visit: impl Visitor) -> Result<(), Failure> {
        let mut reader = PageReader::new(self.file);
        loop {
            let index = self.next.fetch_add(1, Ordering::Relaxed);
            let Some(&subtree) = self.subtrees.get(index) else {
                return Ok(());
            };
            let outcome = reader.walk(subtree, PairSizes::ROWS, |pair| {
                self.rows_read.fetch_add(1, Ordering::Relaxed);
                visit_row(pair, &mut visit)
            });
            if let Err(failure) = outcome {
                // The other thread stops after its present subtree.
                self.next.store(self.subtrees.len(), Ordering::Relaxed);
                return Err((index, failure));
            }
        }
    }
}

/// The children of all pages of one level of the tree. `None` if the level has a leaf, or is empty.
fn level_below(
    reader: &mut PageReader<'_>,
    level: &[Pointer],
) -> Result<Option<Vec<Pointer>>, OpenFailure> {
    let mut below = Vec::new();
    for &pointer in level {
        match reader.page(pointer, PairSizes::ROWS)? {
            Page::Branch(children) => below.extend(children),
            Page::Leaf(_) => return Ok(None),
        }
    }
    Ok(Some(below).filter(|below| !below.is_empty()))
}

fn visit_row((key, value): Pair<'_>, visit: &mut impl Visitor) -> Result<(), OpenFailure> {
    let revision = pages::number(key).unwrap_or_default();
    let row = row::decode(revision, value).ok_or_else(|| {
        damaged(format!(
            "the record at revision {revision} fails its checksum"
        ))
    })?;
    visit(revision, row)
}
