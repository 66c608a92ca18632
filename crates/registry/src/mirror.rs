//! State derived from stored objects. It catches up when it is read, so it is never stale and needs
//! no task.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{MappedRwLockReadGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};
use skeg_object::{Str, Value};

use crate::resource::split_key;
use crate::{Collection, Object, Store, collection_of};

/// What a [`Mirror`] keeps. `source` is the index of the collection that an object is from.
pub trait Projection {
    fn put(&mut self, source: usize, tree: Value, stored: Object);

    fn remove(&mut self, source: usize, namespace: &str, name: &str);

    /// Forgets everything, ahead of a fresh start.
    fn clear(&mut self);
}

/// What a [`Mirror`] keeps if it has no need to decode every object.
pub trait Index {
    /// Applies a change to the object with the namespace and name in `key`. A creation has no
    /// `old`, and a deletion no `new`.
    fn replace(
        &mut self,
        source: usize,
        key: (&str, &str),
        old: Option<Object>,
        new: Option<Object>,
    );

    /// Forgets everything, ahead of a fresh start.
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
        match new.map(|stored| (stored.tree(), stored)) {
            Some((Ok(tree), stored)) => return self.put(source, tree, stored),
            Some((Err(error), _)) => {
                tracing::error!(?namespace, ?name, %error, "cannot read a stored object")
            }
            None => {}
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
    pub fn new(sources: Vec<Collection>, projection: P) -> Self {
        Self {
            sources,
            state: RwLock::new(State {
                seen: Vec::new(),
                projection,
            }),
        }
    }

    /// Catches up with the store, and returns the projection. Do not read the same mirror again
    /// while holding the guard.
    pub fn read(&self) -> MappedRwLockReadGuard<'_, P> {
        let mut state = self.state.read();
        if state.seen.is_empty()
            || self
                .sources
                .iter()
                .zip(&state.seen)
                .any(|(source, &seen)| source.changed_at() > seen)
        {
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
    /// Applies the changes since the last read. Returns `None` if history does not reach back far
    /// enough, or if this is the first read.
    fn catch_up(&mut self, sources: &[Collection]) -> Option<()> {
        for (index, source) in sources.iter().enumerate() {
            for change in source.changes_since(*self.seen.get(index)?).ok()? {
                let [old, new] = [&change.previous, &change.current]
                    .map(|side| side.as_deref().map(Object::from));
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

/// A small projection of each object of one built-in resource, by namespace and name.
pub struct Cache<T>(Mirror<Entries<T>>);

struct Entries<T> {
    project: fn(Value) -> T,
    namespaces: BTreeMap<Str, BTreeMap<Str, Arc<T>>>,
}

impl<T> Cache<T> {
    /// `project` sees each object in its storage version, and not before the cache is first read.
    pub fn new(store: &Store, group: &str, plural: &str, project: fn(Value) -> T) -> Self {
        Self(Mirror::new(
            vec![collection_of(store, group, plural)],
            Entries {
                project,
                namespaces: BTreeMap::new(),
            },
        ))
    }

    /// The namespace is empty for a cluster-scoped resource.
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.0.read().namespaces.get(namespace)?.get(name).cloned()
    }

    /// The entries of one namespace, sorted by name. Pass `""` for a cluster-scoped resource.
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

/// The stored object of a built-in resource, in its storage version. The namespace is empty if it
/// has none.
pub fn look_up(collection: &Collection, namespace: &str, name: &str) -> Option<Object> {
    let key: Vec<_> = [collection.prefix(), namespace, name]
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect();
    collection
        .get(&key.join("/"))
        .map(|record| Object::from(&*record))
}
