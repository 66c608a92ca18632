//! State that is derived from stored objects, such as the RBAC policy or the list of webhooks.
//!
//! Upstream keeps such state with informers, which lag. A [`Mirror`] instead applies the changes
//! that it has missed whenever it is read, so it is never stale and needs no background task.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{MappedRwLockReadGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};
use skeg_object::{Str, Value};

use crate::resource::split_key;
use crate::{Collection, Object, Result, Store, collection_of};

/// The state in a [`Mirror`], built from parsed objects. In each method, `source` is the position
/// of the object's collection among those that the mirror was given.
pub trait Projection {
    /// Parses what [`Self::put`] needs of an object.
    fn parse(stored: &Object) -> Result<Value> {
        stored.tree()
    }

    /// Takes in an object that was created or updated.
    fn put(&mut self, source: usize, tree: Value, stored: Object);

    /// Forgets an object that was deleted.
    fn remove(&mut self, source: usize, namespace: &str, name: &str);

    /// Forgets everything, before the mirror lists all objects again.
    fn clear(&mut self);
}

/// Like [`Projection`], for state that has no need to parse every object.
pub trait Index {
    /// Applies one change to the object with this namespace and name. A creation has no `old`, and
    /// a deletion no `new`.
    fn replace(
        &mut self,
        source: usize,
        key: (&str, &str),
        old: Option<Object>,
        new: Option<Object>,
    );

    /// Forgets everything, before the mirror lists all objects again.
    fn reset(&mut self);
}

impl<P: Projection> Index for P {
    fn replace(
        &mut self,
        source: usize,
        (namespace, name): (&str, &str),
        _: Option<Object>,
        new: Option<Object>,
    ) {
        if let Some(stored) = new {
            match P::parse(&stored) {
                Ok(tree) => return self.put(source, tree, stored),
                Err(error) => {
                    tracing::error!(?namespace, ?name, %error, "cannot read a stored object")
                }
            }
        }
        self.remove(source, namespace, name);
    }

    fn reset(&mut self) {
        self.clear();
    }
}

/// A projection of some collections that reflects every write acknowledged before it is read.
pub struct Mirror<P> {
    sources: Vec<Collection>,
    state: RwLock<State<P>>,
}

struct State<P> {
    /// For each source, the revision that the projection has reached. Empty until the first read.
    seen: Vec<u64>,
    projection: P,
}

impl<P: Index> Mirror<P> {
    /// Mirrors `sources` into `projection`. Nothing is read until the first call to [`Self::read`].
    pub fn new(sources: Vec<Collection>, projection: P) -> Self {
        Self {
            sources,
            state: RwLock::new(State {
                seen: Vec::new(),
                projection,
            }),
        }
    }

    /// Brings the projection up to date, and returns it. Reading the same mirror again while
    /// holding the guard can deadlock.
    pub fn read(&self) -> MappedRwLockReadGuard<'_, P> {
        let mut state = self.state.read();
        if state.is_behind(&self.sources) {
            drop(state);
            let mut stale = self.state.write();
            if stale.catch_up(&self.sources).is_none() {
                stale.rebuild(&self.sources);
            }
            state = RwLockWriteGuard::downgrade(stale);
        }
        RwLockReadGuard::map(state, |state| &state.projection)
    }
}

impl<P: Index> State<P> {
    fn is_behind(&self, sources: &[Collection]) -> bool {
        let has_changed = |(source, &seen): (&Collection, &u64)| source.changed_at() > seen;
        self.seen.is_empty() || sources.iter().zip(&self.seen).any(has_changed)
    }

    /// Applies the missed changes. Returns `None` if history does not reach back far enough.
    fn catch_up(&mut self, sources: &[Collection]) -> Option<()> {
        for (index, source) in sources.iter().enumerate() {
            for change in source.changes_since(*self.seen.get(index)?).ok()? {
                let old = change.previous.as_deref().map(Object::from);
                let new = change.current.as_deref().map(Object::from);
                self.projection
                    .replace(index, split_key(source, &change.record().key), old, new);
                self.seen[index] = change.revision;
            }
        }
        Some(())
    }

    fn rebuild(&mut self, sources: &[Collection]) {
        self.seen.clear();
        self.projection.reset();
        for (index, source) in sources.iter().enumerate() {
            let snapshot = source.snapshot();
            for record in snapshot.iter() {
                self.projection.replace(
                    index,
                    split_key(source, &record.key),
                    None,
                    Some(Object::from(&**record)),
                );
            }
            self.seen.push(snapshot.revision());
        }
    }
}

/// A mirror that keeps a small value for each object of one built-in resource, like a lister.
pub struct Cache<T>(Mirror<Entries<T>>);

struct Entries<T> {
    project: fn(Value) -> T,
    namespaces: BTreeMap<Str, BTreeMap<Str, Arc<T>>>,
}

impl<T> Cache<T> {
    /// `project` makes the value from an object in its storage version. It first runs when the
    /// cache is first read.
    pub fn new(store: &Store, group: &str, plural: &str, project: fn(Value) -> T) -> Self {
        Self(Mirror::new(
            vec![collection_of(store, group, plural)],
            Entries {
                project,
                namespaces: BTreeMap::new(),
            },
        ))
    }

    /// The value for one object. The namespace is empty for a cluster-scoped resource.
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.0.read().namespaces.get(namespace)?.get(name).cloned()
    }

    /// The values for one namespace, in order of name.
    pub fn list(&self, namespace: &str) -> Vec<Arc<T>> {
        self.0
            .read()
            .namespaces
            .get(namespace)
            .into_iter()
            .flat_map(BTreeMap::values)
            .cloned()
            .collect()
    }
}

impl<T> Projection for Entries<T> {
    fn put(&mut self, _: usize, tree: Value, _: Object) {
        let names = self.namespaces.entry(tree.namespace().into()).or_default();
        names.insert(tree.name().into(), Arc::new((self.project)(tree)));
    }

    fn remove(&mut self, _: usize, namespace: &str, name: &str) {
        if let Some(names) = self.namespaces.get_mut(namespace) {
            names.remove(name);
            if names.is_empty() {
                self.namespaces.remove(namespace);
            }
        }
    }

    fn clear(&mut self) {
        self.namespaces.clear();
    }
}

/// Reads one object of a built-in resource straight from the store, in its storage version. The
/// namespace is empty for a cluster-scoped resource.
pub fn look_up(collection: &Collection, namespace: &str, name: &str) -> Option<Object> {
    let key: Vec<_> = [collection.prefix(), namespace, name]
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect();
    collection
        .get(&key.join("/"))
        .map(|record| Object::from(&*record))
}
