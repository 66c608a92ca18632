//! Decides which change is compacted out of the watch history next.
//!
//! A change goes when it is too old. When all of history is over its budget, the collection that
//! holds the most gives up its oldest change, so a busy resource does not cost a quiet one its
//! history.

use std::collections::{BTreeSet, VecDeque};
use std::time::Instant;

/// The size and age of each table's history. Tables are named by their index.
#[derive(Default)]
pub(crate) struct Retention {
    shares: Vec<Share>,
    /// Each table that has history, by its bytes.
    by_size: BTreeSet<(usize, usize)>,
    /// The same tables, by the time of their oldest change.
    by_age: BTreeSet<(Instant, usize)>,
    bytes: usize,
}

#[derive(Default)]
struct Share {
    changes: VecDeque<Retained>,
    bytes: usize,
}

struct Retained {
    bytes: usize,
    since: Instant,
}

impl Retention {
    pub(crate) fn add(&mut self, table: usize, bytes: usize, since: Instant) {
        if self.shares.len() <= table {
            self.shares.resize_with(table + 1, Share::default);
        }
        let share = &mut self.shares[table];
        if share.changes.is_empty() {
            self.by_age.insert((since, table));
        }
        share.changes.push_back(Retained { bytes, since });
        self.by_size.remove(&(share.bytes, table));
        share.bytes += bytes;
        self.by_size.insert((share.bytes, table));
        self.bytes += bytes;
    }

    /// When the oldest change was made.
    pub(crate) fn start(&self) -> Option<Instant> {
        self.by_age.first().map(|(since, _)| *since)
    }

    /// Forgets the oldest change if it is too old, and returns the index of its table.
    pub(crate) fn evict_if_too_old(&mut self, too_old: impl Fn(Instant) -> bool) -> Option<usize> {
        let &(since, table) = self.by_age.first()?;
        if !too_old(since) {
            return None;
        }
        self.evict_from(table)
    }

    /// Forgets a change of the largest table if history is over `budget`, and returns that table's
    /// index.
    pub(crate) fn evict_if_over(&mut self, budget: usize) -> Option<usize> {
        if self.bytes <= budget {
            return None;
        }
        let &(_, table) = self.by_size.last()?;
        self.evict_from(table)
    }

    fn evict_from(&mut self, table: usize) -> Option<usize> {
        let share = &mut self.shares[table];
        let oldest = share.changes.pop_front()?;
        self.by_age.remove(&(oldest.since, table));
        self.by_size.remove(&(share.bytes, table));
        share.bytes -= oldest.bytes;
        self.bytes -= oldest.bytes;
        if let Some(next) = share.changes.front() {
            self.by_age.insert((next.since, table));
            self.by_size.insert((share.bytes, table));
        }
        Some(table)
    }
}
