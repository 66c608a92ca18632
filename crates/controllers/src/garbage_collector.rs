//! The garbage collector, which carries out cascading deletion through owner references.
//!
//! It deletes an object whose owners are all gone. For an owner that is being deleted, it does what
//! the finalizer of its propagation policy asks: `orphan` the dependents, or wait for them with
//! `foregroundDeletion`. There is no separate graph, as each informer indexes objects by owner.

mod owners;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use skeg_aggregation::Aggregator;
use skeg_client::resources::EVENTS;
use skeg_client::{
    Change, DeleteOptions, Entry, Indexer, Key, Operation, Owner, Resource, Result, unless_gone,
};
use skeg_kinds::simulation::Unseen;
use skeg_object::{Value, value};
use skeg_runtime::{Action, Controller, EventRecorder, WorkQueue};
use skeg_schema::api::meta::v1::OwnerReference;
use tokio::time::Instant;

use self::owners::{ObjectRef, RemovedOwners, WaitingDependents};
use crate::Context;
use crate::all_resources::{AllResources, ResourceEventHandler, WatchedResource};
use crate::util::metadata;

const FOREGROUND: &str = "foregroundDeletion";
const ORPHAN: &str = "orphan";
/// How long after a start the deletion of an owner waits for the informers of aggregated APIs,
/// which may have its dependents. Upstream waits as long.
const SYNC_TIMEOUT: Duration = Duration::from_secs(30);
const SYNC_PERIOD: Duration = Duration::from_millis(100);

static BY_UID: Indexer = Indexer {
    name: "uid",
    terms: |entry| vec![entry.uid.clone()],
};

/// What an owner reference leads to, like the classes of upstream's `classifyReferences`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OwnerState {
    Present,
    /// The owner is being deleted in the foreground, and waits for its dependents.
    Waiting,
    Gone,
    /// The owner cannot be looked up, so nothing may be done to its dependent.
    Unknown,
}

struct GarbageCollector {
    aggregator: Arc<Aggregator>,
    started: Instant,
    recorder: EventRecorder,
    all_resources: AllResources,
    queue: WorkQueue<ObjectRef>,
    /// In a copy of a cluster, this has the owners that were not copied and must count as present.
    unseen: Arc<Unseen>,
    removed_owners: Mutex<RemovedOwners>,
    waiting: Mutex<WaitingDependents>,
}

pub(crate) async fn run(context: Context) {
    let collector = GarbageCollector {
        aggregator: context.settings.aggregator.clone(),
        started: Instant::now(),
        recorder: context.recorder("garbage-collector-controller"),
        all_resources: AllResources::default(),
        queue: WorkQueue::default(),
        unseen: context.settings.unseen.clone().unwrap_or_default(),
        removed_owners: Mutex::default(),
        waiting: Mutex::default(),
    };
    let controller = Controller::with_queue(
        "garbage_collector_attempt_to_delete",
        collector.queue.clone(),
    );
    tokio::join!(
        collector.all_resources.follow(&context, &collector),
        controller.run(|item| collector.reconcile(item)),
    );
}

/// Events are never collected. They last until they expire, whoever owns them.
fn is_collected(source: &WatchedResource) -> bool {
    source.resource != *EVENTS
}

/// Whether an object is being deleted, with the finalizer of a propagation policy.
fn has_policy(entry: &Entry, finalizer: &str) -> bool {
    entry.is_deleted && entry.has_finalizer(finalizer)
}

/// Where the object that an owner reference names would be.
fn owner_key(source: &WatchedResource, dependent: &Entry, owner: &Owner) -> Key {
    let namespace = if source.namespaced {
        &dependent.key.namespace
    } else {
        ""
    };
    Key::new(namespace, &owner.name)
}

impl ResourceEventHandler for GarbageCollector {
    /// Enqueues every object that this change may have turned into garbage, or freed from waiting.
    fn on_change(&self, source: &WatchedResource, change: &Change) {
        if !is_collected(source) {
            return;
        }
        let entry = change.entry();
        let is_removed = change.is_removal();
        let has_new_owners = change
            .old
            .as_ref()
            .is_none_or(|old| old.owners != entry.owners);
        if (has_new_owners && !entry.owners.is_empty())
            || has_policy(entry, FOREGROUND)
            || has_policy(entry, ORPHAN)
        {
            self.enqueue(source, entry);
        }
        if is_removed || has_policy(entry, FOREGROUND) {
            let dependents = self.dependents(&entry.uid);
            if is_removed && !dependents.is_empty() {
                self.removed_owners
                    .lock()
                    .insert(source, entry, |uid| !self.dependents(uid).is_empty());
            }
            for (source, dependent) in dependents {
                self.enqueue(&source, &dependent);
            }
        }
        if let Some(old) = &change.old
            && (is_removed || has_new_owners)
        {
            for owner in &old.owners {
                self.waiting
                    .lock()
                    .remove(owner, &ObjectRef::new(&source.resource, old));
                // The owner may have been waiting for this object alone.
                if let Some((source, found)) = self.find_owner(old, owner)
                    && found.is_deleted
                {
                    self.enqueue(&source, &found);
                }
            }
        }
    }

    fn on_served(&self, source: &WatchedResource) {
        for dependent in self.waiting.lock().take(source) {
            self.queue.add(dependent);
        }
    }
}

impl GarbageCollector {
    fn enqueue(&self, source: &WatchedResource, entry: &Entry) {
        self.queue.add(ObjectRef::new(&source.resource, entry));
    }

    fn dependents(&self, owner_uid: &str) -> Vec<(Arc<WatchedResource>, Arc<Entry>)> {
        let mut dependents = Vec::new();
        for source in self
            .all_resources
            .sources()
            .filter(|source| is_collected(source))
        {
            for entry in source.objects.owned_by(owner_uid) {
                dependents.push((source.clone(), entry));
            }
        }
        dependents
    }

    fn find_owner(
        &self,
        dependent: &Entry,
        owner: &Owner,
    ) -> Option<(Arc<WatchedResource>, Arc<Entry>)> {
        let source = self
            .all_resources
            .of_kind(&owner.api_version, &owner.kind)?;
        let found = source.objects.get(&owner_key(&source, dependent, owner))?;
        (found.uid == owner.uid).then_some((source, found))
    }

    /// Looks an owner up in the informers. It is gone only if its own API is served and does not
    /// have it, or if its removal was seen.
    fn owner_state(&self, resource: &Resource, dependent: &Entry, owner: &Owner) -> OwnerState {
        if self.unseen.owners.contains(&owner.uid) {
            return OwnerState::Present;
        }
        let source = self.all_resources.of_kind(&owner.api_version, &owner.kind);
        let Some(source) = source.filter(|source| source.serves(&owner.api_version)) else {
            if self.removed_owners.lock().contains(dependent, owner) {
                return OwnerState::Gone;
            }
            self.waiting
                .lock()
                .insert(owner, ObjectRef::new(resource, dependent));
            return OwnerState::Unknown;
        };
        if source.namespaced && dependent.key.namespace.is_empty() {
            self.warn_of_namespace(dependent, owner);
            return OwnerState::Unknown;
        }
        match self.find_owner(dependent, owner) {
            Some((_, found)) if has_policy(&found, FOREGROUND) => OwnerState::Waiting,
            Some(_) => OwnerState::Present,
            None if !source.namespaced || self.removed_owners.lock().contains(dependent, owner) => {
                OwnerState::Gone
            }
            None => {
                // The owner may be in another namespace, which is a mistake that deserves a
                // warning.
                let namesakes = source.objects.by_index(&BY_UID, &owner.uid);
                if namesakes
                    .iter()
                    .any(|found| found.key.namespace != dependent.key.namespace)
                {
                    self.warn_of_namespace(dependent, owner);
                }
                OwnerState::Gone
            }
        }
    }

    fn warn_of_namespace(&self, dependent: &Entry, owner: &Owner) {
        let Owner {
            api_version,
            kind,
            name,
            uid,
            ..
        } = owner;
        let namespace = &dependent.key.namespace;
        let reference =
            format!("[{api_version}/{kind}, namespace: {namespace}, name: {name}, uid: {uid}]");
        let message = format!("ownerRef {reference} does not exist in namespace {namespace:?}");
        self.recorder
            .warning(&dependent.tree(), "OwnerRefInvalidNamespace", message);
    }

    /// As [`Self::owner_state`], but for an aggregated API it asks the server before it calls an
    /// owner gone, because that informer may lag.
    async fn confirmed_owner_state(
        &self,
        resource: &Resource,
        dependent: &Entry,
        owner: &Owner,
    ) -> Result<OwnerState> {
        let owner_state = self.owner_state(resource, dependent, owner);
        let source = self.all_resources.of_kind(&owner.api_version, &owner.kind);
        let is_doubtful =
            |source: &Arc<WatchedResource>| owner_state == OwnerState::Gone && source.is_aggregated;
        let Some(source) = source.filter(is_doubtful) else {
            return Ok(owner_state);
        };
        let key = owner_key(&source, dependent, owner);
        let found = unless_gone(
            source
                .client
                .send(&source.resource, &key, "", Operation::Get)
                .await,
        )?;
        Ok(if found.is_some_and(|found| found.uid() == owner.uid) {
            OwnerState::Present
        } else {
            OwnerState::Gone
        })
    }

    /// Whether the informers of aggregated APIs are still starting.
    fn may_miss_dependents(&self) -> bool {
        let is_synced = || {
            self.aggregator.is_discovered()
                && self
                    .all_resources
                    .sources()
                    .all(|source| source.objects.is_filled())
        };
        self.started.elapsed() < SYNC_TIMEOUT && !is_synced()
    }

    async fn reconcile(&self, ObjectRef { resource, key }: ObjectRef) -> Result<Action> {
        let Some(source) = self
            .all_resources
            .of_kind(&resource.api_version, &resource.kind)
        else {
            return Ok(Action::await_change());
        };
        let Some(entry) = source.objects.get(&key) else {
            return Ok(Action::await_change());
        };
        if !entry.is_deleted {
            self.attempt_to_delete(&source, &entry).await?;
        } else if self.may_miss_dependents() {
            return Ok(Action::requeue(SYNC_PERIOD));
        } else if entry.has_finalizer(ORPHAN) {
            self.orphan_dependents(&source, &entry).await?;
        } else if entry.has_finalizer(FOREGROUND) {
            let blocks = |owner: &Owner| owner.uid == entry.uid && owner.block_owner_deletion;
            let dependents = self.dependents(&entry.uid);
            let is_blocked = dependents
                .iter()
                .any(|(_, dependent)| dependent.owners.iter().any(blocks));
            if !is_blocked {
                source
                    .client
                    .set_finalizer(&source.resource, &entry, FOREGROUND, false)
                    .await?;
            }
        }
        Ok(Action::await_change())
    }

    /// Removes an owner from its dependents' references, and then lets it go.
    async fn orphan_dependents(&self, source: &WatchedResource, entry: &Entry) -> Result<()> {
        for (source, dependent) in self.dependents(&entry.uid) {
            edit_owners(&source, &dependent, |owners| {
                owners.retain(|owner| OwnerReference::of(owner).uid() != entry.uid.as_str())
            })
            .await?;
        }
        source
            .client
            .set_finalizer(&source.resource, entry, ORPHAN, false)
            .await
    }

    /// Deletes an object if none of its owners is present. If some are, it only loses the
    /// references to the others.
    async fn attempt_to_delete(&self, source: &WatchedResource, entry: &Entry) -> Result<()> {
        let mut owner_states = Vec::new();
        for owner in &entry.owners {
            owner_states.push(
                self.confirmed_owner_state(&source.resource, entry, owner)
                    .await?,
            );
        }
        if owner_states.contains(&OwnerState::Unknown)
            || owner_states
                .iter()
                .all(|&owner_state| owner_state == OwnerState::Present)
        {
            return Ok(());
        }
        if owner_states.contains(&OwnerState::Present) {
            let mut owner_states = owner_states.iter();
            return edit_owners(source, entry, |owners| {
                owners.retain(|_| owner_states.next() == Some(&OwnerState::Present))
            })
            .await;
        }
        let dependents = self.dependents(&entry.uid);
        let is_awaited = owner_states.contains(&OwnerState::Waiting) && !dependents.is_empty();
        let blocks = entry.owners.iter().any(|owner| owner.block_owner_deletion);
        if is_awaited
            && blocks
            && dependents
                .iter()
                .any(|(_, dependent)| has_policy(dependent, FOREGROUND))
        {
            // Objects that own each other would wait for each other for ever, so this one stops
            // blocking. That change requeues it.
            let unblock = |owners: &mut Vec<Value>| {
                for owner in owners.iter_mut() {
                    owner.set("blockOwnerDeletion", false);
                }
            };
            return edit_owners(source, entry, unblock).await;
        }
        let policy = if is_awaited {
            "Foreground"
        } else if entry.has_finalizer(ORPHAN) {
            "Orphan"
        } else if entry.has_finalizer(FOREGROUND) {
            "Foreground"
        } else {
            "Background"
        };
        // The resourceVersion saves an object that was adopted or orphaned since it was read.
        let propagation_policy = Some(policy.to_owned());
        let resource_version = Some(entry.resource_version());
        let options = DeleteOptions {
            propagation_policy,
            resource_version,
            ..Default::default()
        };
        source
            .client
            .delete_with(&source.resource, entry, options)
            .await
    }
}

async fn edit_owners(
    source: &WatchedResource,
    entry: &Entry,
    edit: impl FnOnce(&mut Vec<Value>),
) -> Result<()> {
    let mut owners = metadata(&entry.tree())
        .owner_references()
        .as_slice()
        .to_vec();
    edit(&mut owners);
    source
        .client
        .set_metadata(&source.resource, entry, value!({"ownerReferences": owners}))
        .await
}
