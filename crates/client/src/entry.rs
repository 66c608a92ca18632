//! What an [`Informer`](crate::Informer) keeps of one object, and what it tells its listeners.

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
use skeg_schema::api::core::v1::Pod;
use skeg_schema::api::meta::v1::OwnerReference;

/// Names an object within its resource, like `NamespacedName`. It displays as `namespace/name`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// Empty for a cluster-scoped object.
    pub namespace: Str,
    /// The object's `metadata.name`.
    pub name: Str,
}

/// The key of the PodGroup that a pod names.
pub fn pod_group_of(pod: &Value) -> Option<Key> {
    let group = Pod::of(pod).spec().scheduling_group();
    Some(Key::new(pod.namespace(), group.pod_group_name().opt()?))
}

impl Key {
    /// The key with this namespace and name.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    /// The key of an object.
    pub fn of(object: &Value) -> Self {
        Self::new(object.namespace(), object.name())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() {
            f.write_str(&self.name)
        } else {
            write!(f, "{}/{}", self.namespace, self.name)
        }
    }
}

/// An owner reference: one item of `metadata.ownerReferences`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    /// The owner's apiVersion.
    pub api_version: Str,
    /// The owner's kind.
    pub kind: Str,
    /// The owner's name.
    pub name: Str,
    /// The owner's UID.
    pub uid: Str,
    /// Whether the owner is the object's controller. At most one is.
    pub controller: bool,
    /// Whether a foreground deletion of the owner waits for this object.
    pub block_owner_deletion: bool,
}

impl Owner {
    /// The controller reference to `owner`, for an object that it creates or adopts. This is
    /// upstream's `NewControllerRef`.
    pub fn reference(owner: &Value) -> Value {
        value!({
            "apiVersion": (owner.api_version()),
            "kind": (owner.kind()),
            "name": (owner.name()),
            "uid": (owner.uid()),
            "controller": true,
            "blockOwnerDeletion": true,
        })
    }

    fn from_value(reference: &Value) -> Self {
        let reference = OwnerReference::of(reference);
        Self {
            api_version: reference.api_version().get().into(),
            kind: reference.kind().get().into(),
            name: reference.name().get().into(),
            uid: reference.uid().get().into(),
            controller: reference.controller().get(),
            block_owner_deletion: reference.block_owner_deletion().get(),
        }
    }
}

/// One version of an object in an informer. Only the metadata that controllers always need is
/// parsed. The rest stays in the store's bytes until [`Self::tree`] is called.
pub struct Entry {
    /// The object's namespace and name.
    pub key: Key,
    /// The object's UID.
    pub uid: Str,
    /// The object's owner references.
    pub owners: Box<[Owner]>,
    /// The object's finalizers.
    pub finalizers: Box<[Str]>,
    /// Whether the object has a deletionTimestamp, and so is terminating.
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

impl Metadata {
    /// Reads the metadata alone, which is far quicker than parsing the whole object.
    fn of(object: &Object) -> Self {
        if let Some(metadata) = object.cached_metadata() {
            return Self::from_value(&metadata);
        }
        let json = object.metadata_onwards();
        let strict = Self::deserialize(&mut serde_json::Deserializer::from_slice(&json));
        // Another server may order its fields differently, or send `null` for an empty list.
        strict.unwrap_or_else(|_| {
            let tree = parsed(object.tree_without_managed_fields(), "an object");
            Self::from_value(&tree["metadata"])
        })
    }

    fn from_value(metadata: &Value) -> Self {
        let owners = metadata["ownerReferences"].items().iter();
        let finalizers = metadata["finalizers"].items().iter();
        Self {
            namespace: metadata["namespace"].text().into(),
            name: metadata["name"].text().into(),
            uid: metadata["uid"].text().into(),
            owner_references: owners.map(Owner::from_value).collect(),
            finalizers: finalizers.map(|name| name.text().into()).collect(),
            deletion_timestamp: (!metadata["deletionTimestamp"].is_null()).then_some(IgnoredAny),
        }
    }
}

/// Skeg itself encoded these bytes, so a failure to parse them means a bug or corrupt storage. A
/// controller that went on with an empty object might delete its dependents, so this panics. That
/// is logged and counted, and costs one reconcile or the restart of one task.
fn parsed(tree: crate::Result<Value>, what: impl fmt::Display) -> Value {
    tree.unwrap_or_else(|error| panic!("the JSON of {what} is corrupt: {}", error.message))
}

impl Entry {
    pub(crate) fn new(object: Object) -> Self {
        let metadata = Metadata::of(&object);
        Self {
            key: Key {
                namespace: metadata.namespace,
                name: metadata.name,
            },
            uid: metadata.uid,
            owners: metadata.owner_references,
            finalizers: metadata.finalizers,
            is_deleted: metadata.deletion_timestamp.is_some(),
            object,
            digest: OnceLock::new(),
        }
    }

    /// Parses the object without its `managedFields`. Each call parses anew. To keep memory low,
    /// hold no tree beyond one reconcile.
    ///
    /// # Panics
    ///
    /// If the stored JSON is corrupt.
    pub fn tree(&self) -> Value {
        parsed(self.object.tree_without_managed_fields(), &self.key)
    }

    /// As [`Self::tree`], with the `managedFields`.
    pub fn tree_with_managers(&self) -> Value {
        parsed(self.object.tree(), &self.key)
    }

    /// A small summary of the object, which is cached so that it need not be parsed again. Only the
    /// first type that is asked for is cached.
    pub fn digest<T: for<'a> From<&'a Value> + Any + Clone + Send + Sync>(&self) -> T {
        let make = || T::from(&self.tree());
        self.digest
            .get_or_init(|| Box::new(make()))
            .downcast_ref()
            .cloned()
            .unwrap_or_else(make)
    }

    /// Whether a text occurs anywhere in the object's JSON. This is far quicker than parsing, so
    /// use it to rule out most objects first.
    pub fn mentions(&self, name: &str) -> bool {
        memchr::memmem::find(&self.object.metadata_onwards(), name.as_bytes()).is_some()
    }

    /// As [`Self::mentions`] for any of several texts. A compressed object is unpacked only once.
    pub fn mentions_any(&self, texts: &[&str]) -> bool {
        let json = self.object.metadata_onwards();
        texts
            .iter()
            .any(|text| memchr::memmem::find(&json, text.as_bytes()).is_some())
    }

    /// The object's resourceVersion.
    pub fn resource_version(&self) -> String {
        match self.object.revision() {
            0 => self.tree().resource_version().to_owned(),
            revision => revision.to_string(),
        }
    }

    /// The object's labels, as a map.
    pub fn labels(&self) -> &Value {
        self.object.labels()
    }

    /// Whether a label selector matches the object.
    pub fn matches(&self, selector: &LabelSelector) -> bool {
        selector.matches(|key| self.labels()[key].as_str())
    }

    /// A field that a field selector can name on a built-in kind, such as a pod's `status.phase`.
    /// Empty if it is unset.
    pub fn field(&self, name: &str) -> &str {
        self.object.field(name)
    }

    /// A pod's `spec.nodeName`, which is empty until the pod is bound.
    pub fn node(&self) -> &str {
        self.field(NODE_FIELD)
    }

    /// Whether a pod's phase is `Succeeded` or `Failed`.
    pub fn has_finished(&self) -> bool {
        matches!(self.field("status.phase"), "Succeeded" | "Failed")
    }

    /// The owner reference to the object's controller, like upstream's `GetControllerOf`.
    pub fn controller(&self) -> Option<&Owner> {
        self.owners.iter().find(|owner| owner.controller)
    }

    /// Whether the object has this finalizer.
    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|name| name == finalizer)
    }
}

/// Orders entries by key, so that a set can hold them. A map would need a copy of each key.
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

/// An informer's event: an object was added, updated or removed.
pub struct Change {
    /// The object before the change, or `None` if it was added.
    pub old: Option<Arc<Entry>>,
    /// The object after the change, or `None` if it was removed.
    pub new: Option<Arc<Entry>>,
    latest: Arc<Entry>,
    // Each listener parses for itself. Shared trees would pile up behind the slowest listener.
    old_tree: OnceLock<Value>,
    new_tree: OnceLock<Value>,
}

impl Change {
    pub(crate) fn new(old: Option<Arc<Entry>>, new: Option<Arc<Entry>>) -> Option<Self> {
        Some(Self {
            latest: new.clone().or_else(|| old.clone())?,
            old,
            new,
            old_tree: OnceLock::new(),
            new_tree: OnceLock::new(),
        })
    }

    /// The object as it is now, or as it was before its removal.
    pub fn entry(&self) -> &Arc<Entry> {
        &self.latest
    }

    /// The object before and after the change, as far as it existed.
    pub fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.old.iter().chain(&self.new)
    }

    /// Whether the object is gone. One that only got a deletionTimestamp is not.
    pub fn is_removal(&self) -> bool {
        self.new.is_none()
    }

    /// The parsed object before the change, or null if it was added.
    pub fn old_tree(&self) -> &Value {
        self.old_tree
            .get_or_init(|| self.old.as_deref().map_or(Value::Null, Entry::tree))
    }

    /// The parsed object after the change, or null if it was removed.
    pub fn new_tree(&self) -> &Value {
        self.new_tree
            .get_or_init(|| self.new.as_deref().map_or(Value::Null, Entry::tree))
    }
}

#[cfg(test)]
mod tests {
    use skeg_registry::{Encoded, Store, StoreWrite, collection_of};
    use skeg_store::Stored;

    use super::*;

    async fn entry(after_uid: &str) -> Entry {
        let start = r#"{"kind":"Secret","apiVersion":"v1","metadata":{"name":"a","uid":"b""#;
        let encoded = Encoded::load("", format!("{start}{after_uid}").as_bytes()).unwrap();
        let store = Store::in_memory(Default::default());
        let secrets = collection_of(&store, "", "secrets");
        let key = format!("{}/a", secrets.prefix());
        #[expect(
            clippy::disallowed_methods,
            reason = "the test needs the record of invalid bytes"
        )]
        let changes = store
            .commit(vec![StoreWrite::create(&secrets, key, encoded)])
            .await
            .unwrap();
        Entry::new(Object::from(&**changes[0].record()))
    }

    #[tokio::test]
    async fn unusual_metadata_is_read_all_the_same() {
        let entry = entry(r#","finalizers":null,"ownerReferences":[{"uid":"c"}]}}"#).await;
        assert_eq!(entry.key, Key::new("", "a"));
        assert_eq!(entry.owners[0].uid, "c");
    }

    #[tokio::test]
    #[should_panic = "the JSON of a is corrupt"]
    async fn a_corrupt_object_is_never_taken_for_an_empty_one() {
        entry(r#"},"data":{"#).await.tree();
    }
}
