//! [`Map`], the JSON object inside a [`Value`].

use std::cmp::Ordering;
use std::fmt;

use crate::{Str, Value};

/// Up to this size a linear scan, which mostly compares lengths, is faster than a binary search.
const SCAN_LIMIT: usize = 16;

/// A JSON object. Its entries are sorted by key in one allocation, so equal maps are equal slices
/// and a merge takes one pass.
///
/// An insert moves the later entries: collect a large map from an iterator instead.
#[derive(Clone, Default, PartialEq)]
pub struct Map(Vec<(Str, Value)>);

impl Map {
    /// An empty map.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Builds a map from entries in any order. If several have the same key, the last wins and
    /// `repeated` is called with that key.
    pub fn from_entries(mut entries: Vec<(Str, Value)>, mut repeated: impl FnMut(&str)) -> Self {
        if !entries.is_sorted_by(|a, b| order(&a.0, &b.0).is_lt()) {
            entries.sort_by(|a, b| order(&a.0, &b.0));
            entries.dedup_by(|later, kept| {
                let same = later.0 == kept.0;
                if same {
                    repeated(&kept.0);
                    kept.1 = later.1.take();
                }
                same
            });
        }
        Self(entries)
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn search(&self, key: &str) -> Result<usize, usize> {
        self.0
            .binary_search_by(|(candidate, _)| order(candidate, key))
    }

    #[inline]
    fn position(&self, key: &str) -> Option<usize> {
        if self.len() > SCAN_LIMIT {
            self.search(key).ok()
        } else {
            self.0.iter().position(|entry| entry.0 == key)
        }
    }

    /// The value under `key`.
    #[inline]
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.position(key).map(|at| &self.0[at].1)
    }

    /// The value under `key`, for editing.
    pub fn get_mut(&mut self, key: &str) -> Option<&mut Value> {
        self.position(key).map(|at| &mut self.0[at].1)
    }

    /// Whether there is an entry under `key`.
    pub fn contains_key(&self, key: &str) -> bool {
        self.position(key).is_some()
    }

    /// The value under `key`, added as null if it is missing.
    pub fn entry(&mut self, key: &str) -> &mut Value {
        let at = self.search(key).unwrap_or_else(|at| {
            self.0.insert(at, (key.into(), Value::Null));
            at
        });
        &mut self.0[at].1
    }

    /// Sets the value under `key`.
    pub fn insert(&mut self, key: &str, value: impl Into<Value>) {
        *self.entry(key) = value.into();
    }

    /// Removes an entry, and returns its value.
    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.position(key).map(|at| self.0.remove(at).1)
    }

    /// Keeps the entries for which `keep` returns true.
    pub fn retain(&mut self, mut keep: impl FnMut(&str, &mut Value) -> bool) {
        self.0.retain_mut(|(key, value)| keep(key, value));
    }

    /// The entries in key order.
    pub fn as_slice(&self) -> &[(Str, Value)] {
        &self.0
    }

    /// Iterates over the entries in key order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> + Clone {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// Iterates over the entries in key order, for editing their values.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&str, &mut Value)> {
        self.0.iter_mut().map(|(key, value)| (key.as_str(), value))
    }

    /// Iterates over the keys in order.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.iter().map(|(key, _)| key)
    }

    /// Iterates over the values in key order.
    pub fn values(&self) -> impl Iterator<Item = &Value> {
        self.iter().map(|(_, value)| value)
    }
}

/// Compares two keys. Most differ in their first byte, so checking that first spares a call to
/// `memcmp`.
#[inline]
fn order(a: &str, b: &str) -> Ordering {
    a.as_bytes()
        .first()
        .cmp(&b.as_bytes().first())
        .then_with(|| a.cmp(b))
}

impl From<Vec<(Str, Value)>> for Map {
    fn from(entries: Vec<(Str, Value)>) -> Self {
        Self::from_entries(entries, |_| ())
    }
}

impl<K: Into<Str>, V: Into<Value>> FromIterator<(K, V)> for Map {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        entries
            .into_iter()
            .map(|(key, value)| (key.into(), value.into()))
            .collect::<Vec<_>>()
            .into()
    }
}

/// Later entries replace earlier ones.
impl<K: Into<Str>, V: Into<Value>> Extend<(K, V)> for Map {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        self.0.extend(
            entries
                .into_iter()
                .map(|(key, value)| (key.into(), value.into())),
        );
        *self = std::mem::take(&mut self.0).into();
    }
}

impl IntoIterator for Map {
    type Item = (Str, Value);
    type IntoIter = std::vec::IntoIter<(Str, Value)>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl fmt::Debug for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
