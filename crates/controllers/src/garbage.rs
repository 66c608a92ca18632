//! The garbage collector: an object goes when its owners have, and an owner's deletion follows its policy.

use std::fmt;
use std::sync::Arc;

use skeg_client::resources::DEFINITIONS;
use skeg_client::simulation::Unseen;
use skeg_client::{
    Change, Client, Controller, DeleteOptions, Entry, Key, Next, Owner, Queue, Recorder, Resource, Result,
};
use skeg_object::{Status, Value, value};

use crate::Context;
use crate::everything::{Everything, Source};

const FOREGROUND: &str = "foregroundDeletion";
const ORPHAN: &str = "orphan";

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
}

struct Collector {
    client: Client,
    recorder: Recorder,
    everything: Everything,
    queue: Queue<Item>,
    unseen: Arc<Unseen>,
}

pub(crate) async fn run(context: Context) {
    let (client, recorder) = (context.client.clone(), context.recorder("garbage-collector-controller"));
    let unseen = context.settings.unseen.clone().unwrap_or_default();
    let collector = Collector { client, recorder, everything: Everything::default(), queue: Queue::default(), unseen };
    let controller = Controller::with_queue(context.name, collector.queue.clone());
    tokio::join!(
        collector.everything.follow(&context.connection, |source, change| collector.hear(source, change)),
        controller.run(|item| collector.reconcile(item)),
    );
}

fn has_policy(entry: &Entry, finalizer: &str) -> bool {
    entry.is_deleted && entry.has_finalizer(finalizer)
}

impl Collector {
    fn hear(&self, source: &Source, change: &Change) {
        let (entry, add) =
            (change.entry(), |source: &Source, key: &Key| self.queue.add(Item(source.resource.clone(), key.clone())));
        let has_new_owners = change.old.as_ref().is_none_or(|old| old.owners != entry.owners);
        if (has_new_owners && !entry.owners.is_empty()) || has_policy(entry, FOREGROUND) || has_policy(entry, ORPHAN) {
            add(source, &entry.key);
        }
        if change.new.is_none() || has_policy(entry, FOREGROUND) {
            self.dependents(entry).iter().for_each(|(source, dependent)| add(source, &dependent.key));
        }
        // An owner may have been waiting for this object alone.
        for owner in change.old.iter().filter(|_| change.new.is_none() || has_new_owners).flat_map(|old| &old.owners) {
            if let Some((source, found)) = self.find(entry, owner).filter(|(_, found)| found.is_deleted) {
                add(&source, &found.key);
            }
        }
        // Objects may have waited for this kind, to learn whether their owner exists.
        if source.resource == *DEFINITIONS {
            self.queue_waiting_for(change.new_tree()["status"]["acceptedNames"]["kind"].text(), change);
        }
    }

    fn queue_waiting_for(&self, kind: &str, change: &Change) {
        if kind.is_empty() || change.old_tree()["status"]["acceptedNames"]["kind"] == kind {
            return;
        }
        for source in self.everything.sources().iter() {
            let waiting =
                source.objects.all().into_iter().filter(|entry| entry.owners.iter().any(|owner| owner.kind == kind));
            waiting.for_each(|entry| self.queue.add(Item(source.resource.clone(), entry.key.clone())));
        }
    }

    fn dependents(&self, owner: &Entry) -> Vec<(Arc<Source>, Arc<Entry>)> {
        let of = |source: &Arc<Source>| std::iter::repeat(source.clone()).zip(source.objects.owned_by(&owner.uid));
        self.everything.sources().iter().flat_map(of).collect()
    }

    fn find(&self, dependent: &Entry, owner: &Owner) -> Option<(Arc<Source>, Arc<Entry>)> {
        let source = self.everything.of_kind(&owner.api_version, &owner.kind)?;
        let found = source.objects.find(if source.namespaced { &dependent.key.namespace } else { "" }, &owner.name);
        Some((source, found.filter(|found| found.uid == owner.uid)?))
    }

    /// An owner of a kind that is not served is not known to be gone.
    fn standing(&self, dependent: &Entry, owner: &Owner) -> Result<Standing> {
        if self.unseen.owners.contains(&owner.uid) {
            return Ok(Standing::Present);
        }
        let unknown =
            || Status::unavailable(format_args!("its owner's kind {} {} is not served", owner.api_version, owner.kind));
        let source = self.everything.of_kind(&owner.api_version, &owner.kind).ok_or_else(unknown)?;
        if source.namespaced && dependent.key.namespace.is_empty() {
            let why =
                format!("a cluster-scoped object cannot be owned by the namespaced {} {}", owner.kind, owner.name);
            self.recorder.warning(&dependent.tree(), "OwnerRefInvalidNamespace", why);
            return Ok(Standing::Present);
        }
        Ok(match self.find(dependent, owner) {
            Some((_, found)) if has_policy(&found, FOREGROUND) => Standing::Waiting,
            Some(_) => Standing::Present,
            None => Standing::Gone,
        })
    }

    async fn reconcile(&self, Item(resource, key): Item) -> Result<Next> {
        let source = self.everything.of_kind(&resource.api_version, &resource.kind);
        match source.and_then(|source| source.objects.get(&key)) {
            Some(entry) if has_policy(&entry, ORPHAN) => self.orphan(&resource, &entry).await?,
            Some(entry) if has_policy(&entry, FOREGROUND) => {
                let blocks = |owner: &Owner| owner.uid == entry.uid && owner.block_owner_deletion;
                if !self.dependents(&entry).iter().any(|(_, dependent)| dependent.owners.iter().any(blocks)) {
                    self.client.set_finalizer(&resource, &entry, FOREGROUND, false).await?;
                }
            }
            Some(entry) if !entry.is_deleted => self.collect(&resource, &entry).await?,
            _ => {}
        }
        Ok(Next::Never)
    }

    async fn orphan(&self, resource: &Resource, entry: &Entry) -> Result<()> {
        for (source, dependent) in self.dependents(entry) {
            self.edit_owners(&source.resource, &dependent, |owners| {
                owners.retain(|owner| owner["uid"] != entry.uid.as_str())
            })
            .await?;
        }
        self.client.set_finalizer(resource, entry, ORPHAN, false).await
    }

    async fn collect(&self, resource: &Resource, entry: &Entry) -> Result<()> {
        let standings: Vec<_> = entry.owners.iter().map(|owner| self.standing(entry, owner)).collect::<Result<_>>()?;
        if standings.iter().all(|&standing| standing == Standing::Present) {
            return Ok(());
        }
        if standings.contains(&Standing::Present) {
            let mut standings = standings.iter();
            return self
                .edit_owners(resource, entry, |owners| owners.retain(|_| standings.next() == Some(&Standing::Present)))
                .await;
        }
        let dependents = self.dependents(entry);
        let is_awaited = standings.contains(&Standing::Waiting) && !dependents.is_empty();
        let blocks = entry.owners.iter().any(|owner| owner.block_owner_deletion);
        if is_awaited && blocks && dependents.iter().any(|(_, dependent)| has_policy(dependent, FOREGROUND)) {
            // Owners in a circle would wait for each other for ever. The change brings this object back here.
            let unblock =
                |owners: &mut Vec<Value>| owners.iter_mut().for_each(|owner| owner.set("blockOwnerDeletion", false));
            return self.edit_owners(resource, entry, unblock).await;
        }
        let policy = match () {
            () if is_awaited => "Foreground",
            () if entry.has_finalizer(ORPHAN) => "Orphan",
            () if entry.has_finalizer(FOREGROUND) => "Foreground",
            () => "Background",
        };
        // It may have been adopted or orphaned since it was read.
        let (propagation_policy, resource_version) = (Some(policy.to_owned()), Some(entry.resource_version()));
        self.client
            .delete_with(resource, entry, DeleteOptions { propagation_policy, resource_version, ..Default::default() })
            .await
    }

    async fn edit_owners(&self, resource: &Resource, entry: &Entry, edit: impl FnOnce(&mut Vec<Value>)) -> Result<()> {
        let mut owners = entry.tree()["metadata"]["ownerReferences"].items().to_vec();
        edit(&mut owners);
        self.client.set_metadata(resource, entry, value!({"ownerReferences": owners})).await
    }
}
