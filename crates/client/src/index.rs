//! The indexes of an informer, which spare a controller a walk over all objects.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use skeg_object::Str;

use crate::Entry;
use crate::entry::ByKey;

/// Says under which terms an object is found. An informer builds the index when it is first asked.
pub struct Indexer {
    /// Tells it from the informer's other indexers.
    pub name: &'static str,
    pub terms: fn(&Entry) -> Vec<Str>,
}

pub(crate) static BY_LABEL: Indexer = Indexer {
    name: "label",
    terms: |entry| {
        entry
            .labels()
            .entries()
            .map(|(key, value)| label_term(&entry.key.namespace, key, value.text()))
            .collect()
    },
};

pub(crate) fn label_term(namespace: &str, key: &str, value: &str) -> Str {
    [namespace, "/", key, "=", value].into_iter().collect()
}

/// Entries by term, each list in the order of their keys.
#[derive(Default)]
pub(crate) struct Index(HashMap<Str, BTreeSet<ByKey>>);

impl Index {
    pub(crate) fn get(&self, term: &str) -> Vec<Arc<Entry>> {
        self.0
            .get(term)
            .into_iter()
            .flatten()
            .map(ByKey::share)
            .collect()
    }

    pub(crate) fn count(&self, term: &str) -> usize {
        self.0.get(term).map_or(0, BTreeSet::len)
    }

    /// Nothing is found under the empty term.
    pub(crate) fn insert(&mut self, term: &str, entry: &Arc<Entry>) {
        if !term.is_empty() {
            self.0
                .entry(term.into())
                .or_default()
                .insert(ByKey(entry.clone()));
        }
    }

    pub(crate) fn remove(&mut self, term: &str, entry: &Arc<Entry>) {
        let Some(entries) = self.0.get_mut(term) else {
            return;
        };
        entries.remove(&entry.key);
        if entries.is_empty() {
            self.0.remove(term);
        }
    }
}
