//! The indexes of an [`Informer`](crate::Informer), which spare a controller a scan of all objects.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use skeg_object::Str;

use crate::Entry;
use crate::entry::ByKey;

/// Defines an index, like client-go's `IndexFunc`. An informer builds the index on its first use.
pub struct Indexer {
    /// Tells this indexer from the informer's others.
    pub name: &'static str,
    /// Gives the terms under which an object can be found.
    pub terms: fn(&Entry) -> Vec<Str>,
}

/// Finds objects by namespace and one label, as [`label_term`] joins them.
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

/// The entries under each term, in the order of their keys.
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

    /// The empty term is not indexed, so a pod without a node is not found under "".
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
