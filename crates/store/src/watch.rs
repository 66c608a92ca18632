//! Watches without queues. A commit only notes which revisions concern a watcher, and the watcher
//! reads those changes from the collection's history. So a slow watcher costs no memory and delays
//! no writer.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{Change, Collection, Gone, Stored};

/// The most changes that a watcher examines under one hold of the lock, and so the largest batch.
const BATCH: usize = 512;

/// The changes that a watcher wants. The default is the whole collection.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Which keys it wants.
    pub keys: Keys,
    /// Only changes whose previous or current value has this [topic](Stored::topic), such as the
    /// name of a pod's node.
    pub topic: Option<String>,
}

/// The keys that a watcher wants. They include the collection's prefix.
#[derive(Clone, Debug, Default)]
pub enum Keys {
    /// Every key in the collection.
    #[default]
    All,
    /// The keys with this prefix, such as `/registry/pods/default/`.
    Prefix(String),
    /// One key.
    Exact(String),
}

impl Scope {
    fn covers<O: Stored>(&self, change: &Change<O>) -> bool {
        let wanted_key = match &self.keys {
            Keys::All => true,
            Keys::Prefix(prefix) => change.record().key.starts_with(prefix),
            Keys::Exact(key) => *change.record().key == **key,
        };
        let has_topic = |topic| {
            change
                .sides()
                .any(|record| record.object.topic() == Some(topic))
        };
        wanted_key && self.topic.as_deref().is_none_or(has_topic)
    }
}

/// A watcher's entry in the index, through which a commit tells it of changes.
pub(crate) struct Subscription {
    scope: Scope,
    /// The revision that the watch started after.
    after: u64,
    /// The revisions from its first undelivered change to its last. This is changed only under the
    /// store's lock, so that it agrees with history.
    pending: Mutex<Option<RangeInclusive<u64>>>,
    pub(crate) wake: Notify,
}

impl Subscription {
    /// Extends the pending range to `revision`. If nothing was pending, adds this to `woken`.
    fn mark(self: &Arc<Self>, revision: u64, woken: &mut Vec<Arc<Self>>) {
        let mut pending = self.pending.lock();
        if pending.is_none() {
            woken.push(self.clone());
        }
        let first = pending.as_ref().map_or(revision, |range| *range.start());
        *pending = Some(first..=revision);
    }
}

/// Subscriptions by a key, a prefix or a topic, and then by their address in memory.
type Buckets = HashMap<Box<str>, HashMap<usize, Arc<Subscription>>>;

/// The watchers of a collection, indexed so that a change visits few watchers that do not want it.
#[derive(Default)]
pub(crate) struct WatchIndex {
    /// By whole key, or by a prefix that ends in a slash, both relative to the collection. Those
    /// that want every key are under the empty string.
    by_path: Buckets,
    by_topic: Buckets,
}

impl WatchIndex {
    /// The narrowest bucket that sees every change in `scope`.
    fn bucket_for<'a>(&mut self, collection: &str, scope: &'a Scope) -> (&mut Buckets, &'a str) {
        match (&scope.keys, &scope.topic) {
            (Keys::Exact(key), _) => (&mut self.by_path, relative(collection, key)),
            (_, Some(topic)) => (&mut self.by_topic, topic),
            (Keys::Prefix(prefix), None) => (
                &mut self.by_path,
                relative(collection, prefix).trim_end_matches(|character| character != '/'),
            ),
            (Keys::All, None) => (&mut self.by_path, ""),
        }
    }

    fn insert(&mut self, collection: &str, subscription: &Arc<Subscription>) {
        let (buckets, name) = self.bucket_for(collection, &subscription.scope);
        buckets
            .entry(name.into())
            .or_default()
            .insert(Arc::as_ptr(subscription).addr(), subscription.clone());
    }

    fn remove(&mut self, collection: &str, subscription: &Arc<Subscription>) {
        let (buckets, name) = self.bucket_for(collection, &subscription.scope);
        if let Some(bucket) = buckets.get_mut(name) {
            bucket.remove(&Arc::as_ptr(subscription).addr());
            if bucket.is_empty() {
                buckets.remove(name);
            }
        }
    }

    /// Marks `change` as pending for each watcher that wants it, and adds the idle ones to `woken`.
    pub(crate) fn mark<O: Stored>(
        &self,
        collection: &str,
        change: &Change<O>,
        woken: &mut Vec<Arc<Subscription>>,
    ) {
        let path = relative(collection, &change.record().key);
        let folders = path.match_indices('/').map(|(slash, _)| &path[..=slash]);
        let by_path = folders
            .chain(["", path])
            .filter_map(|name| self.by_path.get(name));
        let sides = change.sides().filter(|_| !self.by_topic.is_empty());
        let by_topic = sides.filter_map(|record| self.by_topic.get(record.object.topic()?));
        for subscription in by_path.chain(by_topic).flat_map(HashMap::values) {
            if change.revision > subscription.after && subscription.scope.covers(change) {
                subscription.mark(change.revision, woken);
            }
        }
    }

    /// Marks `revision` as pending for every watcher that started before it.
    pub(crate) fn mark_all(&self, revision: u64, woken: &mut Vec<Arc<Subscription>>) {
        let all = self
            .by_path
            .values()
            .chain(self.by_topic.values())
            .flat_map(HashMap::values);
        for subscription in all.filter(|subscription| revision > subscription.after) {
            subscription.mark(revision, woken);
        }
    }
}

fn relative<'a>(collection: &str, key: &'a str) -> &'a str {
    key.strip_prefix(collection)
        .and_then(|rest| rest.strip_prefix('/'))
        .unwrap_or_default()
}

/// Delivers each change in a [`Scope`] once, in order.
pub struct Watcher<O> {
    collection: Collection<O>,
    subscription: Arc<Subscription>,
}

impl<O: Stored> Watcher<O> {
    pub(crate) fn start(collection: Collection<O>, after: u64, scope: Scope) -> Result<Self, Gone> {
        let mut state = collection.shared.state.write();
        let table = &mut state.tables[collection.identity.index];
        let mut backlog = table.changes_since(after)?.map(|change| change.revision);
        let pending = backlog
            .next()
            .map(|first| first..=backlog.next_back().unwrap_or(first));
        let subscription = Arc::new(Subscription {
            scope,
            after,
            pending: pending.into(),
            wake: Notify::new(),
        });
        table.watchers.insert(collection.prefix(), &subscription);
        drop(state);
        Ok(Self {
            collection,
            subscription,
        })
    }

    /// Waits for changes, and returns at least one. Cancelling it loses none.
    pub async fn next_batch(&mut self) -> Result<Vec<Arc<Change<O>>>, Gone> {
        loop {
            match self.take_pending()? {
                None => self.subscription.wake.notified().await,
                Some(batch) if batch.is_empty() => tokio::task::coop::consume_budget().await,
                Some(batch) => return Ok(batch),
            }
        }
    }

    /// A revision up to which every change has been delivered, for a bookmark. It is the store's
    /// own when nothing is pending, and never less than the one that the watch started after.
    pub fn progress(&self) -> u64 {
        let state = self.collection.shared.state.read();
        match &*self.subscription.pending.lock() {
            Some(pending) => pending.start() - 1,
            None => state.revision.max(self.subscription.after),
        }
    }

    /// Takes the next batch of pending changes, or `None` if there are none. The batch is empty if
    /// all the changes that it examined were out of scope.
    fn take_pending(&self) -> Result<Option<Vec<Arc<Change<O>>>>, Gone> {
        let state = self.collection.shared.state.read();
        let mut pending = self.subscription.pending.lock();
        let Some((first, last)) = pending.clone().map(RangeInclusive::into_inner) else {
            return Ok(None);
        };
        let history = state.tables[self.collection.identity.index].changes_since(first - 1)?;
        // Changes that share a revision stay in one batch.
        let end = history
            .clone()
            .nth(BATCH - 1)
            .map_or(last, |change| change.revision.min(last));
        let mut changes = history
            .take_while(|change| change.revision <= last)
            .peekable();
        let examined = std::iter::from_fn(|| changes.next_if(|change| change.revision <= end));
        let batch = examined
            .filter(|change| self.subscription.scope.covers(change))
            .cloned()
            .collect();
        *pending = changes.next().map(|next| next.revision..=last);
        Ok(Some(batch))
    }
}

impl<O> Drop for Watcher<O> {
    fn drop(&mut self) {
        let Collection { shared, identity } = &self.collection;
        shared.state.write().tables[identity.index]
            .watchers
            .remove(&identity.prefix, &self.subscription);
    }
}
