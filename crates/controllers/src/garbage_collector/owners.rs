//! What the garbage collector remembers about owners that it cannot look up.

use std::collections::{HashMap, HashSet};
use std::fmt;

use skeg_client::{Entry, Key, Owner, Resource};
use skeg_object::{Str, split_api_version};

use crate::all_resources::{GroupKind, WatchedResource};

/// Owners whose dependents have all gone are forgotten in batches of at least this size.
const PRUNING_BATCH: usize = 1000;

/// Names an object of any resource. It is the key of the garbage collector's work queue.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ObjectRef {
    pub resource: Resource,
    pub key: Key,
}

impl ObjectRef {
    pub(super) fn new(resource: &Resource, entry: &Entry) -> Self {
        Self {
            resource: resource.clone(),
            key: entry.key.clone(),
        }
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.resource.kind, self.key)
    }
}

/// The owners whose removal was seen. That is the only proof that an owner is gone once its kind is
/// no longer served.
#[derive(Default)]
pub(super) struct RemovedOwners {
    by_uid: HashMap<Str, RemovedOwner>,
    /// The size of the map after it was last pruned.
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
        source: &WatchedResource,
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

    /// Whether this owner reference of `dependent` would have led to one of the removed owners.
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

/// The dependents that wait for the API of their owner to be served, by that owner's kind.
#[derive(Default)]
pub(super) struct WaitingDependents(HashMap<GroupKind, HashSet<ObjectRef>>);

impl WaitingDependents {
    pub(super) fn insert(&mut self, owner: &Owner, dependent: ObjectRef) {
        self.0
            .entry(GroupKind::new(&owner.api_version, &owner.kind))
            .or_default()
            .insert(dependent);
    }

    pub(super) fn remove(&mut self, owner: &Owner, dependent: &ObjectRef) {
        let kind = GroupKind::new(&owner.api_version, &owner.kind);
        if let Some(dependents) = self.0.get_mut(&kind)
            && dependents.remove(dependent)
            && dependents.is_empty()
        {
            self.0.remove(&kind);
        }
    }

    pub(super) fn take(&mut self, source: &WatchedResource) -> HashSet<ObjectRef> {
        self.0
            .remove(&GroupKind::of(&source.resource))
            .unwrap_or_default()
    }
}
