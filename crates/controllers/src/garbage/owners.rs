//! What the garbage collector remembers about owners that it cannot look up.

use std::collections::{HashMap, HashSet};

use skeg_client::{Entry, Owner};
use skeg_object::{Str, split_api_version};

use super::Item;
use crate::everything::{GroupKind, Source};

/// Owners whose dependents have all gone are forgotten in batches of at least this size.
const PRUNING_BATCH: usize = 1000;

/// Owners whose removal was seen. That is the only proof that one is gone once its kind is no
/// longer served.
#[derive(Default)]
pub(super) struct RemovedOwners {
    by_uid: HashMap<Str, RemovedOwner>,
    /// How many were left by the last pruning.
    pruned_to: usize,
}

struct RemovedOwner {
    kind: GroupKind,
    versions: Vec<Str>,
    namespace: Str,
}

impl RemovedOwners {
    pub(super) fn insert(
        &mut self,
        source: &Source,
        owner: &Entry,
        has_dependents: impl Fn(&str) -> bool,
    ) {
        if self.by_uid.len() >= PRUNING_BATCH + 2 * self.pruned_to {
            self.by_uid.retain(|uid, _| has_dependents(uid));
            self.pruned_to = self.by_uid.len();
        }
        let removed = RemovedOwner {
            kind: GroupKind::of(&source.resource),
            versions: source.versions.clone(),
            namespace: owner.key.namespace.clone(),
        };
        self.by_uid.insert(owner.uid.clone(), removed);
    }

    /// Whether the reference would have led `dependent` to one of them.
    pub(super) fn contains(&self, dependent: &Entry, owner: &Owner) -> bool {
        let Some(removed) = self.by_uid.get(&owner.uid) else {
            return false;
        };
        let version = split_api_version(&owner.api_version).1;
        removed.kind == GroupKind::new(&owner.api_version, &owner.kind)
            && removed.versions.iter().any(|served| served == version)
            && (removed.namespace.is_empty() || removed.namespace == dependent.key.namespace)
    }
}

/// Dependents that wait for their owner's API to be served.
#[derive(Default)]
pub(super) struct Waiting(HashMap<GroupKind, HashSet<Item>>);

impl Waiting {
    pub(super) fn insert(&mut self, owner: &Owner, dependent: Item) {
        self.0
            .entry(GroupKind::new(&owner.api_version, &owner.kind))
            .or_default()
            .insert(dependent);
    }

    pub(super) fn remove(&mut self, owner: &Owner, dependent: &Item) {
        let kind = GroupKind::new(&owner.api_version, &owner.kind);
        if let Some(dependents) = self.0.get_mut(&kind)
            && dependents.remove(dependent)
            && dependents.is_empty()
        {
            self.0.remove(&kind);
        }
    }

    pub(super) fn take(&mut self, source: &Source) -> HashSet<Item> {
        self.0
            .remove(&GroupKind::of(&source.resource))
            .unwrap_or_default()
    }
}
