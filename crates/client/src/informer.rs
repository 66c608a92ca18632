//! The objects of one resource, indexed, with their changes.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock, Weak};

use futures_util::{Stream, StreamExt, stream};
use parking_lot::{Mutex, MutexGuard};
use skeg_object::selector::{LabelSelector, Operator};
use skeg_registry::{Collection, Object};
use skeg_supervisor::Supervisor;
use tokio::sync::{mpsc, watch};
use tokio::task::AbortHandle;

use crate::entry::ByKey;
use crate::index::{BY_LABEL, Index, label_term};
use crate::{Change, Entry, Indexer, Key};

/// Clones share one copy. Whatever lists entries does so in the order of their keys.
#[derive(Clone)]
pub struct Informer(Arc<Shared>);

#[derive(Clone, Default)]
pub(crate) struct WeakInformer(Weak<Shared>);

struct Shared {
    /// Where each read catches up from, in process.
    source: Option<Collection>,
    state: Mutex<State>,
    is_filled: watch::Sender<bool>,
    task: OnceLock<AbortHandle>,
}

#[derive(Default)]
struct State {
    /// How far `source` has been followed. 0 before the first read.
    revision: u64,
    entries: BTreeSet<ByKey>,
    by_owner: Index,
    /// Only for a kind that names its node, as asking may cost a parse.
    by_node: Option<Index>,
    /// Those without a controller, by namespace.
    orphans: Index,
    /// Those that have been asked for so far.
    indexes: Vec<(&'static Indexer, Index)>,
    /// Each hears of the entry before and the entry after.
    listeners: Vec<mpsc::UnboundedSender<[Option<Arc<Entry>>; 2]>>,
}

impl Informer {
    fn new(source: Option<Collection>, is_filled: bool, names_nodes: bool) -> Self {
        let state = Mutex::new(State {
            by_node: names_nodes.then(Index::default),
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

    pub(crate) fn empty() -> Self {
        Self::new(None, true, false)
    }

    pub(crate) fn of(source: Collection, names_nodes: bool, supervisor: &Supervisor) -> Self {
        let informer = Self::new(Some(source.clone()), true, names_nodes);
        informer.driven_by(supervisor, move |weak| follow(source.clone(), weak))
    }

    /// An informer that `task` fills, from another cluster. Its reads may lag behind that cluster.
    pub fn fed<Task: Future<Output = ()> + Send + 'static>(
        task: impl Fn(Feed) -> Task + Send + 'static,
    ) -> Self {
        Self::new(None, false, true).driven_by(&Supervisor::default(), move |weak| task(Feed(weak)))
    }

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

    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.0.state.lock();
        if let Some(source) = self
            .0
            .source
            .as_ref()
            .filter(|source| source.changed_at() > state.revision)
        {
            state.catch_up(source);
        }
        state
    }

    /// Waits for the first list, which in process takes no time.
    pub async fn filled(&self) {
        drop(
            self.0
                .is_filled
                .subscribe()
                .wait_for(|&is_filled| is_filled)
                .await,
        );
    }

    pub fn is_filled(&self) -> bool {
        *self.0.is_filled.borrow()
    }

    /// Hands the listeners of [`Self::changes`] every write that has been acknowledged, without
    /// delay.
    pub fn catch_up(&self) {
        drop(self.state());
    }

    pub fn get(&self, key: &Key) -> Option<Arc<Entry>> {
        self.state().entries.get(key).map(ByKey::share)
    }

    /// [`Self::get`], for the parts of a key.
    pub fn find(&self, namespace: &str, name: &str) -> Option<Arc<Entry>> {
        self.get(&Key::new(namespace, name))
    }

    pub fn all(&self) -> Vec<Arc<Entry>> {
        self.state().all()
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<Entry>> {
        let state = self.state();
        let entries = state.entries.range(Key::new(namespace, "")..);
        entries
            .take_while(|entry| entry.0.key.namespace == namespace)
            .map(ByKey::share)
            .collect()
    }

    /// Those that name an owner of this uid, as their controller or not.
    pub fn owned_by(&self, uid: &str) -> Vec<Arc<Entry>> {
        self.state().by_owner.get(uid)
    }

    /// Those in a namespace that have no controller.
    pub fn orphans(&self, namespace: &str) -> Vec<Arc<Entry>> {
        self.state().orphans.get(namespace)
    }

    /// Those whose `spec.nodeName` is `node`.
    pub fn on_node(&self, node: &str) -> Vec<Arc<Entry>> {
        self.state()
            .by_node
            .as_ref()
            .map(|index| index.get(node))
            .unwrap_or_default()
    }

    /// Those for which `indexer` gives this term.
    pub fn by_index(&self, indexer: &'static Indexer, term: &str) -> Vec<Arc<Entry>> {
        self.state().index(indexer).get(term)
    }

    /// Those in a namespace that have all of these labels.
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

    /// Those in a namespace that a selector matches.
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

    /// Each object as an addition, then every change. They are queued, so take them promptly.
    pub fn changes(&self) -> impl Stream<Item = Change> + Send + Unpin + use<> {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let mut state = self.state();
        let existing = stream::iter(state.all()).map(|entry| [None, Some(entry)]);
        state.listeners.push(sender);
        let informer = self.clone();
        let later = stream::poll_fn(move |context| {
            let _kept_alive = &informer;
            receiver.poll_recv(context)
        });
        existing
            .chain(later)
            .filter_map(|[old, new]| std::future::ready(Change::new(old, new)))
    }
}

/// Lets listeners hear of a change even if nobody reads.
async fn follow(source: Collection, informer: WeakInformer) {
    while let Some(seen) = informer.upgrade().map(|informer| informer.state().revision) {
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
        self.task.get().into_iter().for_each(AbortHandle::abort);
    }
}

impl State {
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

    #[expect(
        clippy::mutable_key_type,
        reason = "what an entry fills in later has no bearing on its order"
    )]
    fn replace(&mut self, objects: impl Iterator<Item = Object>) {
        let mut missing = self.entries.clone();
        for entry in objects.map(Entry::new) {
            if missing
                .take(&entry.key)
                .is_none_or(|known| known.0.resource_version() != entry.resource_version())
            {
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
        // An object that took the name of another while nobody looked is two changes.
        if new
            .as_ref()
            .zip(self.entries.get(key))
            .is_some_and(|(new, old)| new.uid != old.0.uid)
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
            .retain(|listener| listener.send([old.clone(), new.clone()]).is_ok());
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

    fn index(&mut self, indexer: &'static Indexer) -> &Index {
        if let Some(position) = self
            .indexes
            .iter()
            .position(|(known, _)| known.name == indexer.name)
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
    /// The result of a list.
    pub fn replace(&self, objects: Vec<Object>) {
        if let Some(informer) = self.0.upgrade() {
            informer.state().replace(objects.into_iter());
            informer.0.is_filled.send_replace(true);
        }
    }

    /// One event of a watch.
    pub fn apply(&self, object: Object, exists: bool) {
        if let Some(informer) = self.0.upgrade() {
            informer.state().apply(object, exists);
        }
    }
}
