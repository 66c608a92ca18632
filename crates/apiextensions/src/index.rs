//! The controller's cache of CRDs, without their schemas and other bulky fields. It is indexed so
//! that reconciling one CRD does not take longer as their number grows.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use skeg_kinds::conditions;
use skeg_object::{Str, Value};
use skeg_registry::{Object, Projection, Result};

use super::names::{self, Claim};

/// All stored CRDs, trimmed and indexed.
#[derive(Default)]
pub(super) struct CrdIndex {
    by_name: HashMap<Str, Arc<Value>>,
    /// For each accepted name, the CRDs that have it.
    holders: HashMap<Claim, BTreeSet<Str>>,
    /// The CRDs whose names are not all accepted.
    waiting: BTreeSet<Str>,
}

impl CrdIndex {
    pub(super) fn get(&self, name: &str) -> Option<Arc<Value>> {
        self.by_name.get(name).cloned()
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &Str> {
        self.by_name.keys()
    }

    /// Returns the CRDs with a name conflict, which a change to any other CRD may resolve.
    pub(super) fn waiting(&self) -> impl Iterator<Item = &Str> {
        self.waiting.iter()
    }

    /// Whether a name has been accepted for a CRD other than the given one.
    pub(super) fn is_held_by_another(&self, claim: &Claim, crd: &str) -> bool {
        self.holders
            .get(claim)
            .is_some_and(|holders| holders.iter().any(|holder| holder != crd))
    }
}

impl Projection for CrdIndex {
    fn parse(stored: &Object) -> Result<Value> {
        stored.crd_outline()
    }

    fn put(&mut self, source: usize, mut crd: Value, _: Object) {
        let name = Str::from(crd.name());
        self.remove(source, "", &name);
        crd.entry("spec").remove("versions");

        for claim in names::held_by(&crd) {
            self.holders.entry(claim).or_default().insert(name.clone());
        }
        if !conditions::holds(&crd, "NamesAccepted") {
            self.waiting.insert(name.clone());
        }
        self.by_name.insert(name, Arc::new(crd));
    }

    fn remove(&mut self, _: usize, _: &str, name: &str) {
        let Some(crd) = self.by_name.remove(name) else {
            return;
        };
        self.waiting.remove(name);
        for claim in names::held_by(&crd) {
            let Some(holders) = self.holders.get_mut(&claim) else {
                continue;
            };
            holders.remove(name);
            if holders.is_empty() {
                self.holders.remove(&claim);
            }
        }
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}
