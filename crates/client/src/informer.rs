//! The informer: an indexed cache of one resource's objects, and the stream of their changes.
//!
//! It is client-go's shared informer and lister in one. In process it follows a collection of the
//! store, and catches up on every read. For another cluster, a task lists and watches, and writes
//! to it through a [`Feed`].

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Poll, ready};

use futures_channel::mpsc;
use futures_util::{Stream, StreamExt, stream};
use parking_lot::{Mutex, MutexGuard};
use skeg_object::selector::{LabelSelector, Operator};
use skeg_registry::{Collection, Object};
use skeg_supervisor::Supervisor;
use tokio::sync::watch;
use tokio::task::{AbortHandle, coop};

use crate::entry::ByKey;
use crate::index::{BY_LABEL, Index, label_term};
use crate::{Change, Entry, Indexer, Key};

/// The cached objects of one resource. Clones share one cache. Every list is in the order of keys.
#[derive(Clone)]
pub struct Informer(Arc<Shared>);

#[derive(Clone, Default)]
pub(crate) struct WeakInformer(Weak<Shared>);

struct Shared {
    /// The collection from which each read catches up. `None` for another cluster.
    source: Option<Collection>,
    state: Mutex<State>,
    is_filled: watch::Sender<bool>,
    task: OnceLock<AbortHandle>,
}

#[derive(Default)]
struct State {
    /// The revision of the collection that has been applied. It is 0 before the first read.
    revision: u64,
    entries: BTreeSet<ByKey>,
    by_owner: Index,
    /// Kept only for a built-in kind that has a `spec.nodeName`, as reading that field may cost a parse.
    by_node: Option<Index>,
    /// The objects without a controller, by namespace.
    orphans: Index,
    /// The custom indexes that have been used so far.
    indexes: Vec<(&'static Indexer, Index)>,
    /// Each listener gets the entry before a change and the entry after it. A cluster has hundreds
    /// of listeners that never hear anything, and tokio's channel would take a kilobyte for each.
    listeners: Vec<mpsc::UnboundedSender<[Option<Arc<Entry>>; 2]>>,
}

impl Informer {
    fn new(source: Option<Collection>, is_filled: bool, has_node_name: bool) -> Self {
        let state = Mutex::new(State {
            by_node: has_node_name.then(Index::default),
            ..State::default()
        });
        let is_filled = watch::Sender::new(is_filled);
        Self(Arc::new(Shared {
            source,
            state,
            is_filled,
            task: OnceLock::new(),
        }))
    }

    /// An informer that is synced and never has an object, as for a resource that is not served.
    pub fn empty() -> Self {
        Self::new(None, true, false)
    }

    pub(crate) fn of(source: Collection, has_node_name: bool, supervisor: &Supervisor) -> Self {
        let informer = Self::new(Some(source.clone()), true, has_node_name);
        informer.driven_by(supervisor, move |weak| follow(source.clone(), weak))
    }

    /// An informer that `task` fills from another cluster. Its reads may lag behind that cluster.
    pub fn fed<Task: Future<Output = ()> + Send + 'static>(
        task: impl Fn(Feed) -> Task + Send + 'static,
    ) -> Self {
        Self::new(None, false, true).driven_by(&Supervisor::default(), move |weak| task(Feed(weak)))
    }

    /// Spawns the task that keeps this informer current. It is aborted with the last clone.
    fn driven_by<Task: Future<Output = ()> + Send + 'static>(
        self,
        supervisor: &Supervisor,
        start: impl Fn(WeakInformer) -> Task + Send + 'static,
    ) -> Self {
        let weak = self.downgrade();
        let task = supervisor.keep("informers", move || start(weak.clone()));
        self.0
            .task
            .get_or_init(|| tokio::spawn(task).abort_handle());
        self
    }

    pub(crate) fn downgrade(&self) -> WeakInformer {
        WeakInformer(Arc::downgrade(&self.0))
    }

    /// Locks the cache, and first applies what it has missed.
    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.0.state.lock();
        if let Some(source) = &self.0.source
            && source.changed_at() > state.revision
        {
            state.catch_up(source);
        }
        state
    }

    /// Waits for the first list, like `WaitForCacheSync`. In process that takes no time.
    pub async fn filled(&self) {
        let mut receiver = self.0.is_filled.subscribe();
        // This cannot fail, because `self` holds the sender.
        drop(receiver.wait_for(|&is_filled| is_filled).await);
    }

    /// Whether the first list has arrived, like `HasSynced`.
    pub fn is_filled(&self) -> bool {
        *self.0.is_filled.borrow()
    }

    /// Delivers every acknowledged write to the listeners of [`Self::changes`] at once.
    pub fn catch_up(&self) {
        drop(self.state());
    }

    /// The object with this key.
    pub fn get(&self, key: &Key) -> Option<Arc<Entry>> {
        self.state().entries.get(key).map(ByKey::share)
    }

    /// The object with this namespace and name.
    pub fn find(&self, namespace: &str, name: &str) -> Option<Arc<Entry>> {
        self.get(&Key::new(namespace, name))
    }

    /// All objects.
    pub fn all(&self) -> Vec<Arc<Entry>> {
        self.state().all()
    }

    /// The objects in a namespace.
    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<Entry>> {
        let state = self.state();
        let entries = state.entries.range(Key::new(namespace, "")..);
        entries
            .take_while(|entry| entry.0.key.namespace == namespace)
            .map(ByKey::share)
            .collect()
    }

    /// The objects that have an owner reference to this UID, whether or not as their controller.
    pub fn owned_by(&self, uid: &str) -> Vec<Arc<Entry>> {
        self.state().by_owner.get(uid)
    }

    /// The objects in a namespace that have no controller.
    pub fn orphans(&self, namespace: &str) -> Vec<Arc<Entry>> {
        self.state().orphans.get(namespace)
    }

    /// The objects whose `spec.nodeName` is `node`.
    pub fn on_node(&self, node: &str) -> Vec<Arc<Entry>> {
        self.state()
            .by_node
            .as_ref()
            .map(|index| index.get(node))
            .unwrap_or_default()
    }

    /// The objects for which `indexer` gives this term.
    pub fn by_index(&self, indexer: &'static Indexer, term: &str) -> Vec<Arc<Entry>> {
        self.state().index(indexer).get(term)
    }

    /// The objects in a namespace that have all of these labels.
    pub fn with_labels(&self, namespace: &str, labels: &[(&str, &str)]) -> Vec<Arc<Entry>> {
        if labels.is_empty() {
            return self.in_namespace(namespace);
        }
        let mut state = self.state();
        let index = state.index(&BY_LABEL);
        let terms = labels
            .iter()
            .map(|(key, value)| label_term(namespace, key, value));
        let rarest = terms
            .min_by_key(|term| index.count(term))
            .unwrap_or_default();
        let mut entries = index.get(&rarest);
        entries.retain(|entry| {
            labels
                .iter()
                .all(|&(key, value)| entry.labels()[key] == value)
        });
        entries
    }

    /// The objects in a namespace that a label selector matches.
    pub fn selected(&self, namespace: &str, selector: &LabelSelector) -> Vec<Arc<Entry>> {
        let mut labels = Vec::new();
        for requirement in selector.requirements() {
            if let (Operator::Equals | Operator::In, [value]) =
                (&requirement.operator, &requirement.values[..])
            {
                labels.push((requirement.key.as_str(), value.as_str()));
            }
        }
        let mut entries = self.with_labels(namespace, &labels);
        entries.retain(|entry| entry.matches(selector));
        entries
    }

    /// Yields each existing object as an addition, and then every change. Changes queue up without
    /// a limit, so take them promptly.
    pub fn changes(&self) -> impl Stream<Item = Change> + Send + Unpin + use<> {
        let (sender, mut receiver) = mpsc::unbounded();
        let mut state = self.state();
        let existing = stream::iter(state.all()).map(|entry| [None, Some(entry)]);
        state.listeners.push(sender);
        let informer = self.clone();
        let later = stream::poll_fn(move |context| {
            let _kept_alive = &informer;
            // A listener with a long backlog must let other tasks run.
            let budget = ready!(coop::poll_proceed(context));
            let change = ready!(receiver.poll_next_unpin(context));
            budget.made_progress();
            Poll::Ready(change)
        });
        existing
            .chain(later)
            .filter_map(|[old, new]| std::future::ready(Change::new(old, new)))
    }
}

/// Catches the informer up after each write, so that its listeners hear of a change even if nobody
/// reads the cache.
async fn follow(source: Collection, informer: WeakInformer) {
    while let Some(seen) = informer.upgrade().map(|informer| informer.state().revision) {
        // The watch is only a signal. If it has expired, the next read lists again.
        if let Ok(mut changes) = source.watch(seen, skeg_store::Scope::default()) {
            drop(changes.next_batch().await);
        }
    }
}

impl WeakInformer {
    pub(crate) fn upgrade(&self) -> Option<Informer> {
        self.0.upgrade().map(Informer)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Some(task) = self.task.get() {
            task.abort();
        }
    }
}

impl State {
    /// Applies the missed changes. On the first read, or if history no longer has them, it lists.
    fn catch_up(&mut self, source: &Collection) {
        let Some(changes) = source
            .changes_since(self.revision)
            .ok()
            .filter(|_| self.revision > 0)
        else {
            let snapshot = source.snapshot();
            self.revision = snapshot.revision();
            return self.replace(snapshot.iter().map(|record| Object::from(&**record)));
        };
        for change in changes {
            self.apply(Object::from(&**change.record()), change.current.is_some());
            self.revision = change.revision;
        }
    }

    /// Takes the result of a list, and tells the listeners how that differs from the cache.
    #[expect(
        clippy::mutable_key_type,
        reason = "what an entry fills in later has no bearing on its order"
    )]
    fn replace(&mut self, objects: impl Iterator<Item = Object>) {
        let mut missing = self.entries.clone();
        for entry in objects.map(Entry::new) {
            let cached = missing.take(&entry.key);
            if cached.is_none_or(|cached| cached.0.resource_version() != entry.resource_version()) {
                self.set(&entry.key.clone(), Some(entry));
            }
        }
        for gone in missing {
            self.set(&gone.0.key, None);
        }
    }

    fn apply(&mut self, object: Object, exists: bool) {
        let entry = Entry::new(object);
        self.set(&entry.key.clone(), exists.then_some(entry));
    }

    fn set(&mut self, key: &Key, new: Option<Entry>) {
        // An object that replaced another of its name between two reads is a removal and an
        // addition.
        if let Some(new) = &new
            && let Some(ByKey(old)) = self.entries.get(key)
            && new.uid != old.uid
        {
            self.set(key, None);
        }
        let new = new.map(Arc::new);
        let old = match &new {
            Some(new) => self.entries.replace(ByKey(new.clone())),
            None => self.entries.take(key),
        };
        let old = old.map(|old| old.0);
        if let Some(old) = &old {
            self.update_indexes(old, Index::remove);
        }
        if let Some(new) = &new {
            self.update_indexes(new, Index::insert);
        }
        self.listeners
            .retain(|listener| listener.unbounded_send([old.clone(), new.clone()]).is_ok());
    }

    fn update_indexes(&mut self, entry: &Arc<Entry>, update: fn(&mut Index, &str, &Arc<Entry>)) {
        for owner in &entry.owners {
            update(&mut self.by_owner, &owner.uid, entry);
        }
        if let Some(by_node) = &mut self.by_node {
            update(by_node, entry.node(), entry);
        }
        if entry.controller().is_none() {
            update(&mut self.orphans, &entry.key.namespace, entry);
        }
        for (indexer, index) in &mut self.indexes {
            for term in (indexer.terms)(entry) {
                update(index, &term, entry);
            }
        }
    }

    /// The index of `indexer`, which is built now if this is its first use.
    fn index(&mut self, indexer: &'static Indexer) -> &Index {
        if let Some(position) = self
            .indexes
            .iter()
            .position(|(built, _)| built.name == indexer.name)
        {
            return &self.indexes[position].1;
        }
        let mut index = Index::default();
        for ByKey(entry) in &self.entries {
            for term in (indexer.terms)(entry) {
                index.insert(&term, entry);
            }
        }
        &self.indexes.push_mut((indexer, index)).1
    }

    fn all(&self) -> Vec<Arc<Entry>> {
        self.entries.iter().map(ByKey::share).collect()
    }
}

/// The writing end of [`Informer::fed`].
pub struct Feed(WeakInformer);

impl Feed {
    /// Replaces the informer's objects with the result of a list, and marks it as synced.
    pub fn replace(&self, objects: Vec<Object>) {
        if let Some(informer) = self.0.upgrade() {
            informer.state().replace(objects.into_iter());
            informer.0.is_filled.send_replace(true);
        }
    }

    /// Applies one event of a watch. `exists` is false for `DELETED`.
    pub fn apply(&self, object: Object, exists: bool) {
        if let Some(informer) = self.0.upgrade() {
            informer.state().apply(object, exists);
        }
    }
}
