//! The garbage collector: an object goes when its owners have, and an owner's deletion follows its
//! policy.

mod owners;

use std::fmt;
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
use tokio::time::Instant;

use self::owners::{RemovedOwners, Waiting};
use crate::Context;
use crate::everything::{Everything, Observer, Source};

const FOREGROUND: &str = "foregroundDeletion";
const ORPHAN: &str = "orphan";
/// How long after a start an owner waits to learn of its dependents in aggregated APIs. Upstream
/// waits as long.
const SYNC_TIMEOUT: Duration = Duration::from_secs(30);
const SYNC_PERIOD: Duration = Duration::from_millis(100);

static BY_UID: Indexer = Indexer {
    name: "uid",
    terms: |entry| vec![entry.uid.clone()],
};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Item(Resource, Key);

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.0.kind, self.1)
    }
}

/// What an owner reference leads to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Present,
    /// It is being deleted in the foreground, and waits for its dependents.
    Waiting,
    Gone,
    /// It cannot be looked up, so nothing may be done to its dependent.
    Unknown,
}

struct Collector {
    aggregator: Arc<Aggregator>,
    started: Instant,
    recorder: EventRecorder,
    everything: Everything,
    queue: WorkQueue<Item>,
    unseen: Arc<Unseen>,
    removed_owners: Mutex<RemovedOwners>,
    waiting: Mutex<Waiting>,
}

pub(crate) async fn run(context: Context) {
    let collector = Collector {
        aggregator: context.settings.aggregator.clone(),
        started: Instant::now(),
        recorder: context.recorder("garbage-collector-controller"),
        everything: Everything::default(),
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
        collector.everything.follow(&context, &collector),
        controller.run(|item| collector.reconcile(item)),
    );
}

/// Events last for their time, whoever owns them.
fn is_collected(source: &Source) -> bool {
    source.resource != *EVENTS
}

fn has_policy(entry: &Entry, finalizer: &str) -> bool {
    entry.is_deleted && entry.has_finalizer(finalizer)
}

impl Observer for Collector {
    /// Enqueues every object that this change may have turned into garbage, or freed from waiting.
    fn on_change(&self, source: &Source, change: &Change) {
        if !is_collected(source) {
            return;
        }
        let entry = change.entry();
        let is_removed = change.new.is_none();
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
        if let Some(old) = change.old.as_ref().filter(|_| is_removed || has_new_owners) {
            for owner in &old.owners {
                self.waiting
                    .lock()
                    .remove(owner, &Item(source.resource.clone(), old.key.clone()));
                // The owner may have been waiting for this object alone.
                if let Some((source, found)) =
                    self.find(old, owner).filter(|(_, found)| found.is_deleted)
                {
                    self.enqueue(&source, &found);
                }
            }
        }
    }

    fn on_served(&self, source: &Source) {
        for dependent in self.waiting.lock().take(source) {
            self.queue.add(dependent);
        }
    }
}

impl Collector {
    fn enqueue(&self, source: &Source, entry: &Entry) {
        self.queue
            .add(Item(source.resource.clone(), entry.key.clone()));
    }

    fn dependents(&self, owner_uid: &str) -> Vec<(Arc<Source>, Arc<Entry>)> {
        let mut dependents = Vec::new();
        for source in self
            .everything
            .sources()
            .filter(|source| is_collected(source))
        {
            dependents.extend(
                source
                    .objects
                    .owned_by(owner_uid)
                    .into_iter()
                    .map(|entry| (source.clone(), entry)),
            );
        }
        dependents
    }

    fn find(&self, dependent: &Entry, owner: &Owner) -> Option<(Arc<Source>, Arc<Entry>)> {
        let source = self.everything.of_kind(&owner.api_version, &owner.kind)?;
        let found = source.objects.find(
            if source.namespaced {
                &dependent.key.namespace
            } else {
                ""
            },
            &owner.name,
        );
        Some((source, found.filter(|found| found.uid == owner.uid)?))
    }

    /// An owner is gone only if its own API says so, or if its removal was seen.
    fn standing(&self, resource: &Resource, dependent: &Entry, owner: &Owner) -> Standing {
        if self.unseen.owners.contains(&owner.uid) {
            return Standing::Present;
        }
        let source = self.everything.of_kind(&owner.api_version, &owner.kind);
        let Some(source) = source.filter(|source| source.serves(&owner.api_version)) else {
            if self.removed_owners.lock().contains(dependent, owner) {
                return Standing::Gone;
            }
            self.waiting
                .lock()
                .insert(owner, Item(resource.clone(), dependent.key.clone()));
            return Standing::Unknown;
        };
        if source.namespaced && dependent.key.namespace.is_empty() {
            self.warn_of_namespace(dependent, owner);
            return Standing::Unknown;
        }
        match self.find(dependent, owner) {
            Some((_, found)) if has_policy(&found, FOREGROUND) => Standing::Waiting,
            Some(_) => Standing::Present,
            None if !source.namespaced || self.removed_owners.lock().contains(dependent, owner) => {
                Standing::Gone
            }
            None => {
                let namesakes = source.objects.by_index(&BY_UID, &owner.uid);
                if namesakes
                    .iter()
                    .any(|found| found.key.namespace != dependent.key.namespace)
                {
                    self.warn_of_namespace(dependent, owner);
                }
                Standing::Gone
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

    /// An aggregated API's informer may lag, so only the server can say that an owner is gone.
    async fn confirmed_standing(
        &self,
        resource: &Resource,
        dependent: &Entry,
        owner: &Owner,
    ) -> Result<Standing> {
        let standing = self.standing(resource, dependent, owner);
        let source = self.everything.of_kind(&owner.api_version, &owner.kind);
        let is_doubtful = |source: &Arc<Source>| standing == Standing::Gone && source.is_aggregated;
        let Some(source) = source.filter(is_doubtful) else {
            return Ok(standing);
        };
        let key = Key::new(
            if source.namespaced {
                &dependent.key.namespace
            } else {
                ""
            },
            &owner.name,
        );
        let found = unless_gone(
            source
                .client
                .send(&source.resource, &key, "", Operation::Get)
                .await,
        )?;
        Ok(if found.is_some_and(|found| found.uid() == owner.uid) {
            Standing::Present
        } else {
            Standing::Gone
        })
    }

    fn may_miss_dependents(&self) -> bool {
        let is_synced = || {
            self.aggregator.is_discovered()
                && self
                    .everything
                    .sources()
                    .all(|source| source.objects.is_filled())
        };
        self.started.elapsed() < SYNC_TIMEOUT && !is_synced()
    }

    async fn reconcile(&self, Item(resource, key): Item) -> Result<Action> {
        let Some(source) = self
            .everything
            .of_kind(&resource.api_version, &resource.kind)
        else {
            return Ok(Action::await_change());
        };
        let Some(entry) = source.objects.get(&key) else {
            return Ok(Action::await_change());
        };
        if !entry.is_deleted {
            self.collect(&source, &entry).await?;
        } else if self.may_miss_dependents() {
            return Ok(Action::requeue(SYNC_PERIOD));
        } else if entry.has_finalizer(ORPHAN) {
            self.orphan(&source, &entry).await?;
        } else if entry.has_finalizer(FOREGROUND) {
            let blocks = |owner: &Owner| owner.uid == entry.uid && owner.block_owner_deletion;
            if !self
                .dependents(&entry.uid)
                .iter()
                .any(|(_, dependent)| dependent.owners.iter().any(blocks))
            {
                source
                    .client
                    .set_finalizer(&source.resource, &entry, FOREGROUND, false)
                    .await?;
            }
        }
        Ok(Action::await_change())
    }

    async fn orphan(&self, source: &Source, entry: &Entry) -> Result<()> {
        for (source, dependent) in self.dependents(&entry.uid) {
            edit_owners(&source, &dependent, |owners| {
                owners.retain(|owner| owner["uid"] != entry.uid.as_str())
            })
            .await?;
        }
        source
            .client
            .set_finalizer(&source.resource, entry, ORPHAN, false)
            .await
    }

    async fn collect(&self, source: &Source, entry: &Entry) -> Result<()> {
        let mut standings = Vec::new();
        for owner in &entry.owners {
            standings.push(
                self.confirmed_standing(&source.resource, entry, owner)
                    .await?,
            );
        }
        if standings.contains(&Standing::Unknown)
            || standings
                .iter()
                .all(|&standing| standing == Standing::Present)
        {
            return Ok(());
        }
        if standings.contains(&Standing::Present) {
            let mut standings = standings.iter();
            return edit_owners(source, entry, |owners| {
                owners.retain(|_| standings.next() == Some(&Standing::Present))
            })
            .await;
        }
        let dependents = self.dependents(&entry.uid);
        let is_awaited = standings.contains(&Standing::Waiting) && !dependents.is_empty();
        let blocks = entry.owners.iter().any(|owner| owner.block_owner_deletion);
        if is_awaited
            && blocks
            && dependents
                .iter()
                .any(|(_, dependent)| has_policy(dependent, FOREGROUND))
        {
            // Owners in a circle would wait for each other for ever. The change brings this object
            // back here.
            let unblock = |owners: &mut Vec<Value>| {
                for owner in owners.iter_mut() {
                    owner.set("blockOwnerDeletion", false);
                }
            };
            return edit_owners(source, entry, unblock).await;
        }
        let policy = match () {
            () if is_awaited => "Foreground",
            () if entry.has_finalizer(ORPHAN) => "Orphan",
            () if entry.has_finalizer(FOREGROUND) => "Foreground",
            () => "Background",
        };
        // It may have been adopted or orphaned since it was read.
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
    source: &Source,
    entry: &Entry,
    edit: impl FnOnce(&mut Vec<Value>),
) -> Result<()> {
    let mut owners = entry.tree()["metadata"]["ownerReferences"].items().to_vec();
    edit(&mut owners);
    source
        .client
        .set_metadata(&source.resource, entry, value!({"ownerReferences": owners}))
        .await
}
