//! What an informer keeps of one object.

use std::any::Any;
use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::sync::{Arc, OnceLock};

use serde::Deserialize;
use serde::de::IgnoredAny;
use skeg_object::selector::LabelSelector;
use skeg_object::{Str, Value, value};
use skeg_registry::{NODE_FIELD, Object};

/// Names an object within its resource. The namespace is empty for a cluster-scoped one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: Str,
    pub name: Str,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub fn of(object: &Value) -> Self {
        Self::new(object.namespace(), object.name())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}{}{}",
            self.namespace,
            if self.namespace.is_empty() { "" } else { "/" },
            self.name
        )
    }
}

/// One of `metadata.ownerReferences`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub api_version: Str,
    pub kind: Str,
    pub name: Str,
    pub uid: Str,
    pub controller: bool,
    pub block_owner_deletion: bool,
}

impl Owner {
    /// The reference by which `owner` controls an object.
    pub fn reference(owner: &Value) -> Value {
        value!({
            "apiVersion": (owner.api_version()), "kind": (owner.kind()), "name": (owner.name()), "uid": (owner.uid()),
            "controller": true, "blockOwnerDeletion": true,
        })
    }
}

/// An object's identity and ties. The rest stays in the bytes that the store has, until
/// [`Self::tree`] is called.
pub struct Entry {
    pub key: Key,
    pub uid: Str,
    pub owners: Box<[Owner]>,
    pub finalizers: Box<[Str]>,
    /// Whether it has a deletionTimestamp.
    pub is_deleted: bool,
    object: Object,
    digest: OnceLock<Box<dyn Any + Send + Sync>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: Str,
    name: Str,
    uid: Str,
    owner_references: Box<[Owner]>,
    finalizers: Box<[Str]>,
    deletion_timestamp: Option<IgnoredAny>,
}

impl Entry {
    pub(crate) fn new(object: Object) -> Self {
        let metadata = Metadata::deserialize(&mut serde_json::Deserializer::from_slice(
            &object.metadata_onwards(),
        ));
        let Metadata {
            namespace,
            name,
            uid,
            owner_references: owners,
            finalizers,
            deletion_timestamp,
        } = metadata.unwrap_or_default();
        let key = Key { namespace, name };
        let is_deleted = deletion_timestamp.is_some();
        Self {
            key,
            uid,
            owners,
            finalizers,
            is_deleted,
            object,
            digest: OnceLock::new(),
        }
    }

    /// Parses the object but for its managed fields, anew each time. Keep no tree beyond one
    /// reconcile.
    pub fn tree(&self) -> Value {
        self.object.content().unwrap_or_default()
    }

    pub fn tree_with_managers(&self) -> Value {
        self.object.tree().unwrap_or_default()
    }

    /// A small summary of the object, which saves parsing it again. Only the first type that is
    /// asked for is kept.
    pub fn digest<T: for<'a> From<&'a Value> + Any + Clone + Send + Sync>(&self) -> T {
        let make = || T::from(&self.tree());
        self.digest
            .get_or_init(|| Box::new(make()))
            .downcast_ref()
            .cloned()
            .unwrap_or_else(make)
    }

    /// Whether a name occurs anywhere in the object. This is far quicker than parsing it, and so
    /// rules most out.
    pub fn mentions(&self, name: &str) -> bool {
        memchr::memmem::find(&self.object.metadata_onwards(), name.as_bytes()).is_some()
    }

    pub fn resource_version(&self) -> String {
        match self.object.revision() {
            0 => self.tree().resource_version().to_owned(),
            revision => revision.to_string(),
        }
    }

    pub fn labels(&self) -> &Value {
        self.object.labels()
    }

    pub fn matches(&self, selector: &LabelSelector) -> bool {
        selector.matches(|key| self.labels()[key].as_str())
    }

    /// A field that selectors can name on a built-in kind, such as a pod's `status.phase`. Empty if
    /// it is unset.
    pub fn field(&self, name: &str) -> &str {
        self.object.field(name)
    }

    /// Where a pod runs. Empty until it is bound.
    pub fn node(&self) -> &str {
        self.field(NODE_FIELD)
    }

    /// Whether a pod has succeeded or failed.
    pub fn has_finished(&self) -> bool {
        matches!(self.field("status.phase"), "Succeeded" | "Failed")
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.owners.iter().find(|owner| owner.controller)
    }

    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|known| known == finalizer)
    }
}

/// An entry in a set, which spares a map's copy of its key.
#[derive(Clone)]
pub(crate) struct ByKey(pub(crate) Arc<Entry>);

impl ByKey {
    pub(crate) fn share(&self) -> Arc<Entry> {
        self.0.clone()
    }
}

impl Borrow<Key> for ByKey {
    fn borrow(&self) -> &Key {
        &self.0.key
    }
}

impl Ord for ByKey {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.key.cmp(&other.0.key)
    }
}

impl PartialOrd for ByKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ByKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.key == other.0.key
    }
}

impl Eq for ByKey {}

/// An object was added, changed or removed.
pub struct Change {
    pub old: Option<Arc<Entry>>,
    pub new: Option<Arc<Entry>>,
    latest: Arc<Entry>,
    trees: [OnceLock<Value>; 2],
}

impl Change {
    pub(crate) fn new(old: Option<Arc<Entry>>, new: Option<Arc<Entry>>) -> Option<Self> {
        Some(Self {
            latest: new.clone().or_else(|| old.clone())?,
            old,
            new,
            trees: Default::default(),
        })
    }

    /// The object as it is now, or as it last was.
    pub fn entry(&self) -> &Arc<Entry> {
        &self.latest
    }

    /// The object before and after, as far as it existed.
    pub fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.old.iter().chain(&self.new)
    }

    /// Null if it was added. Listeners share no trees, which would pile up behind the slowest.
    pub fn old_tree(&self) -> &Value {
        self.trees[0].get_or_init(|| {
            self.old
                .as_ref()
                .map(|entry| entry.tree())
                .unwrap_or_default()
        })
    }

    /// Null if it was removed.
    pub fn new_tree(&self) -> &Value {
        self.trees[1].get_or_init(|| {
            self.new
                .as_ref()
                .map(|entry| entry.tree())
                .unwrap_or_default()
        })
    }
}
