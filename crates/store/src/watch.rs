//! Watches without queues: the committer notes which revisions concern a watcher, and the watcher
//! reads them from the collection's history. A watcher that stalls therefore holds no memory.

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
    pub keys: Keys,
    /// Only changes whose previous or current value has this [topic](Stored::topic).
    pub topic: Option<String>,
}

/// The keys that a watcher wants. They include the collection's prefix.
#[derive(Clone, Debug, Default)]
pub enum Keys {
    #[default]
    All,
    /// Such as `/registry/pods/default/`.
    Prefix(String),
    Exact(String),
}

impl Scope {
    fn covers<O: Stored>(&self, change: &Change<O>) -> bool {
        let wanted_key = match &self.keys {
            Keys::All => true,
            Keys::Prefix(prefix) => change.record().key.starts_with(prefix),
            Keys::Exact(key) => *change.record().key == **key,
        };
        wanted_key
            && self
                .topic
                .as_deref()
                .is_none_or(|topic| change.sides().any(|it| it.object.topic() == Some(topic)))
    }
}

/// What the committer knows of a watcher.
pub(crate) struct Subscription {
    scope: Scope,
    after: u64,
    /// Spans the undelivered changes in scope. Changed only under the store's lock, so that it
    /// agrees with history.
    pending: Mutex<Option<RangeInclusive<u64>>>,
    pub(crate) wake: Notify,
}

impl Subscription {
    fn mark(self: &Arc<Self>, revision: u64, woken: &mut Vec<Arc<Self>>) {
        let mut pending = self.pending.lock();
        if pending.is_none() {
            woken.push(self.clone());
        }
        *pending = Some(pending.as_ref().map_or(revision, |it| *it.start())..=revision);
    }
}

/// Subscriptions by a name, and then by their address.
type Buckets = HashMap<Box<str>, HashMap<usize, Arc<Subscription>>>;

/// The watchers of a collection, arranged so that a change visits few that do not want it.
#[derive(Default)]
pub(crate) struct WatchIndex {
    /// By whole key, or by a prefix that ends in a slash, both relative to the collection. The
    /// empty name is for all.
    by_path: Buckets,
    by_topic: Buckets,
}

impl WatchIndex {
    /// The narrowest bucket that sees every change in `scope`.
    fn place<'a>(&mut self, collection: &str, scope: &'a Scope) -> (&mut Buckets, &'a str) {
        match (&scope.keys, &scope.topic) {
            (Keys::Exact(key), _) => (&mut self.by_path, relative(collection, key)),
            (_, Some(topic)) => (&mut self.by_topic, topic),
            (Keys::Prefix(prefix), None) => (
                &mut self.by_path,
                relative(collection, prefix).trim_end_matches(|it| it != '/'),
            ),
            (Keys::All, None) => (&mut self.by_path, ""),
        }
    }

    fn insert(&mut self, collection: &str, subscription: &Arc<Subscription>) {
        let (buckets, name) = self.place(collection, &subscription.scope);
        buckets
            .entry(name.into())
            .or_default()
            .insert(Arc::as_ptr(subscription).addr(), subscription.clone());
    }

    fn remove(&mut self, collection: &str, subscription: &Arc<Subscription>) {
        let (buckets, name) = self.place(collection, &subscription.scope);
        if let Some(bucket) = buckets.get_mut(name) {
            bucket.remove(&Arc::as_ptr(subscription).addr());
            if bucket.is_empty() {
                buckets.remove(name);
            }
        }
    }

    /// Notes `change` as pending for those who want it, and adds those who were idle to `woken`.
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

    /// Notes `revision` as pending for all who started before it.
    pub(crate) fn mark_all(&self, revision: u64, woken: &mut Vec<Arc<Subscription>>) {
        let all = self
            .by_path
            .values()
            .chain(self.by_topic.values())
            .flat_map(HashMap::values);
        for it in all.filter(|subscription| revision > subscription.after) {
            it.mark(revision, woken);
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

    /// A revision up to which everything was delivered: the store's own when nothing is pending. It
    /// is never before the revision that the watch started after.
    pub fn progress(&self) -> u64 {
        let state = self.collection.shared.state.read();
        match &*self.subscription.pending.lock() {
            Some(pending) => pending.start() - 1,
            None => state.revision.max(self.subscription.after),
        }
    }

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
            .filter(|it| self.subscription.scope.covers(it))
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
