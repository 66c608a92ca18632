//! [`Map`], the JSON object inside a [`Value`].

use std::cmp::Ordering;
use std::fmt;

use ecow::EcoVec;

use crate::{Str, Value, counters};

/// Up to this size a linear scan, which mostly compares lengths, is faster than a binary search.
const SCAN_LIMIT: usize = 16;

/// A JSON object. Its entries are sorted by key in one allocation, so equal maps are equal slices
/// and a merge takes one pass.
///
/// Clones share that allocation until one of them is edited. So a clone of a whole object costs next
/// to nothing, and an edit copies only the maps on the way to it. Every method that takes `&mut self`
/// counts as an edit, so read through `&self` wherever nothing may change.
///
/// An insert moves the later entries: collect a large map from an iterator instead.
#[derive(Clone, Default)]
pub struct Map(EcoVec<(Str, Value)>);

impl Map {
    /// An empty map.
    pub const fn new() -> Self {
        Self(EcoVec::new())
    }

    /// Builds a map from entries in any order. If several have the same key, the last wins and
    /// `repeated` is called with that key.
    pub fn from_entries(
        entries: impl IntoIterator<Item = (Str, Value)>,
        repeated: impl FnMut(&str),
    ) -> Self {
        Self(EcoVec::from_iter(entries)).sorted(repeated)
    }

    /// Brings entries that are in any order into the order of their keys.
    fn sorted(mut self, mut repeated: impl FnMut(&str)) -> Self {
        if self.has_ascending_keys() {
            return self;
        }
        self.edit().make_mut().sort_by(|a, b| order(&a.0, &b.0));
        if self.has_ascending_keys() {
            return self;
        }
        let mut entries = Vec::from_iter(self.0);
        entries.dedup_by(|later, kept| {
            let same = later.0 == kept.0;
            if same {
                repeated(&kept.0);
                kept.1 = later.1.take();
            }
            same
        });
        Self(entries.into())
    }

    /// The entries, for an edit. That will copy them if they are shared.
    #[inline]
    fn edit(&mut self) -> &mut EcoVec<(Str, Value)> {
        if !self.0.is_unique() {
            counters::MAP_COPIES.increment();
        }
        &mut self.0
    }

    fn has_ascending_keys(&self) -> bool {
        self.0.is_sorted_by(|a, b| order(&a.0, &b.0).is_lt())
    }

    /// Whether one is an unedited clone of the other. They are then equal, without a look inside.
    pub fn is_shared_with(&self, other: &Self) -> bool {
        std::ptr::eq(self.as_slice(), other.as_slice())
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
            self.0.iter().position(|entry| is_same_key(&entry.0, key))
        }
    }

    /// The value under `key`.
    #[inline]
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.position(key).map(|at| &self.0[at].1)
    }

    /// The value under `key`, for editing.
    pub fn get_mut(&mut self, key: &str) -> Option<&mut Value> {
        let at = self.position(key)?;
        Some(&mut self.edit().make_mut()[at].1)
    }

    /// Whether there is an entry under `key`.
    pub fn contains_key(&self, key: &str) -> bool {
        self.position(key).is_some()
    }

    /// The value under `key`, added as null if it is missing.
    pub fn entry(&mut self, key: &str) -> &mut Value {
        let at = self.position(key).unwrap_or_else(|| {
            let at = self.0.partition_point(|entry| order(&entry.0, key).is_lt());
            self.edit().insert(at, (key.into(), Value::Null));
            at
        });
        &mut self.edit().make_mut()[at].1
    }

    /// As [`Self::insert`], and quick for a key that sorts after all the others.
    pub fn push(&mut self, key: Str, value: Value) {
        if self
            .0
            .last()
            .is_none_or(|last| order(&last.0, &key).is_lt())
        {
            self.edit().push((key, value));
        } else {
            self.insert(&key, value);
        }
    }

    /// Sets the value under `key`.
    pub fn insert(&mut self, key: &str, value: impl Into<Value>) {
        *self.entry(key) = value.into();
    }

    /// Removes an entry, and returns its value.
    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.position(key).map(|at| self.edit().remove(at).1)
    }

    /// Keeps the entries for which `keep` returns true.
    pub fn retain(&mut self, mut keep: impl FnMut(&str, &mut Value) -> bool) {
        self.edit().retain(|(key, value)| keep(key, value));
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
        let entries = self.edit().make_mut().iter_mut();
        entries.map(|(key, value)| (key.as_str(), value))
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

/// Whether two keys are equal. A key of a usual length is compared as its first and its last bytes,
/// which may overlap. That takes less time than a call to `memcmp`.
#[inline]
pub fn is_same_key(a: &str, b: &str) -> bool {
    fn have_same_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
    }
    let a = a.as_bytes();
    let b = b.as_bytes();
    a.len() == b.len()
        && match a.len() {
            4..8 => have_same_ends::<4>(a, b),
            8..16 => have_same_ends::<8>(a, b),
            16..=32 => have_same_ends::<16>(a, b),
            _ => a == b,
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
        Self(entries.into()).sorted(|_| ())
    }
}

impl<const N: usize> From<[(Str, Value); N]> for Map {
    fn from(entries: [(Str, Value); N]) -> Self {
        Self(entries.into()).sorted(|_| ())
    }
}

impl PartialEq for Map {
    fn eq(&self, other: &Self) -> bool {
        self.is_shared_with(other) || self.0 == other.0
    }
}

impl<K: Into<Str>, V: Into<Value>> FromIterator<(K, V)> for Map {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut map = Self::new();
        map.extend(entries);
        map
    }
}

/// Later entries replace earlier ones.
impl<K: Into<Str>, V: Into<Value>> Extend<(K, V)> for Map {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        self.edit().extend(
            entries
                .into_iter()
                .map(|(key, value)| (key.into(), value.into())),
        );
        *self = std::mem::take(self).sorted(|_| ());
    }
}

impl IntoIterator for Map {
    type Item = (Str, Value);
    type IntoIter = ecow::vec::IntoIter<(Str, Value)>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl fmt::Debug for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value;

    #[test]
    fn keys_that_differ_in_any_one_place_are_not_the_same() {
        for length in 0..40 {
            let key = "a".repeat(length);
            assert!(is_same_key(&key, &key.clone()));
            assert!(!is_same_key(&key, &format!("{key}a")));
            for at in 0..length {
                let other = format!("{}b{}", &key[..at], &key[at + 1..]);
                assert!(!is_same_key(&key, &other), "{other}");
            }
        }
    }

    #[test]
    fn a_push_in_any_order_keeps_the_keys_sorted_and_distinct() {
        let mut map = Map::new();
        for (key, number) in [("b", 1), ("c", 2), ("a", 3), ("c", 4)] {
            map.push(key.into(), number.into());
        }
        assert_eq!(Value::Map(map), value!({"a": 3, "b": 1, "c": 4}));
    }

    #[test]
    fn an_edit_of_a_clone_copies_only_the_maps_on_its_way() {
        let pod = value!({"spec": {"nodeName": "a"}, "status": {"phase": "Pending"}});
        let mut edited = pod.clone();
        edited.entry("status").set("phase", "Running");
        assert_eq!(pod["status"]["phase"], "Pending");
        assert!(edited["spec"].is_shared_with(&pod["spec"]));
        assert!(!edited["status"].is_shared_with(&pod["status"]));
    }
}
