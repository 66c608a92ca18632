//! A consistent view of one collection at one revision, from which lists are made. It is not the
//! file that `skeg snapshot` writes; that is in `backup.rs`.

use std::ops::Bound;
use std::sync::Arc;

use crate::Record;
use crate::state::RecordMap;

/// How many records [`Records`] fetches for each search in the map.
const CHUNK: usize = 256;

/// A collection as it was at one revision. It holds no lock, and is cheap to take and to clone.
pub struct Snapshot<O> {
    pub(crate) records: RecordMap<O>,
    pub(crate) revision: u64,
}

impl<O> Clone for Snapshot<O> {
    fn clone(&self) -> Self {
        Self {
            records: self.records.clone(),
            revision: self.revision,
        }
    }
}

impl<O> Snapshot<O> {
    /// The store-wide revision that this snapshot is consistent with.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// The record at `key`.
    pub fn get(&self, key: &str) -> Option<&Arc<Record<O>>> {
        self.records.get(key)
    }

    /// Every record, in key order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Record<O>>> {
        self.records.values()
    }

    /// The records whose keys start with `prefix`, in key order, from the key `start` (inclusive)
    /// if given.
    pub fn range<'a>(
        &'a self,
        prefix: &'a str,
        start: Option<&str>,
    ) -> impl Iterator<Item = &'a Arc<Record<O>>> + use<'a, O> {
        self.scan(prefix, Bound::Included(first_key(prefix, start)))
    }

    /// How many records [`Self::range`] would yield. It is quick when that is all of them.
    pub fn count(&self, prefix: &str, start: Option<&str>) -> usize {
        let in_range = |end: Option<&(Arc<str>, _)>| {
            end.is_some_and(|(key, _)| {
                key.starts_with(prefix) && **key >= *first_key(prefix, start)
            })
        };
        if in_range(self.records.get_min()) && in_range(self.records.get_max()) {
            return self.records.len();
        }
        self.range(prefix, start).count()
    }

    /// Like `range`, but owns the snapshot, so that a response can stream from it.
    pub fn into_range(self, prefix: &str, start: Option<&str>) -> Records<O> {
        let next = Bound::Included(first_key(prefix, start).into());
        Records {
            snapshot: self,
            prefix: prefix.into(),
            next,
            fetched: Vec::new().into_iter(),
        }
    }

    fn scan<'a>(
        &'a self,
        prefix: &'a str,
        from: Bound<&str>,
    ) -> impl Iterator<Item = &'a Arc<Record<O>>> + use<'a, O> {
        let entries = self.records.range::<_, str>((from, Bound::Unbounded));
        entries
            .take_while(move |(key, _)| key.starts_with(prefix))
            .map(|(_, record)| record)
    }
}

fn first_key<'a>(prefix: &'a str, start: Option<&'a str>) -> &'a str {
    start.map_or(prefix, |start| start.max(prefix))
}

/// An owning iterator over a range of a [`Snapshot`].
pub struct Records<O> {
    snapshot: Snapshot<O>,
    prefix: Box<str>,
    next: Bound<Arc<str>>,
    fetched: std::vec::IntoIter<Arc<Record<O>>>,
}

impl<O> Iterator for Records<O> {
    type Item = Arc<Record<O>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.fetched.next().or_else(|| {
            let from = self.next.as_ref().map(|key| &**key);
            let chunk: Vec<_> = self
                .snapshot
                .scan(&self.prefix, from)
                .take(CHUNK)
                .cloned()
                .collect();
            self.next = Bound::Excluded(chunk.last()?.key.clone());
            self.fetched = chunk.into_iter();
            self.fetched.next()
        })
    }
}
