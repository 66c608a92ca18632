//! One write in a commit. Every write is a compare-and-swap on its key's revision.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::state::CollectionId;
use crate::{BoxError, Collection, Record, Stored, Transformer, Unreadable};

/// One conditional write in a commit. Keys are whole: they start with the collection's prefix and a
/// slash.
pub struct Write<O> {
    pub(crate) collection: Arc<CollectionId>,
    pub(crate) key: Arc<str>,
    /// The revision that the key must be at, or `None` if it must be absent.
    pub(crate) expected: Option<u64>,
    /// The new value, or `None` for a deletion.
    pub(crate) object: Option<O>,
    pub(crate) time_to_live: Option<Duration>,
    /// The value as the transformer encrypted it, if it did.
    pub(crate) encrypted: Option<Bytes>,
    pub(crate) precondition: Option<Precondition>,
    /// Whether the key is known to hold an unreadable value. No other write may touch one.
    pub(crate) is_for_unreadable: bool,
}

/// A condition on another key, which must be at a revision and is not written.
pub(crate) struct Precondition {
    pub(crate) collection: Arc<CollectionId>,
    pub(crate) key: Arc<str>,
    pub(crate) revision: u64,
}

impl<O: Stored> Write<O> {
    /// Puts `object` at a key that must be absent.
    pub fn create(collection: &Collection<O>, key: impl Into<Arc<str>>, object: O) -> Self {
        Self::new(collection, key.into(), None, Some(object))
    }

    /// Puts `object` at a key that must be at `revision`.
    pub fn update(
        collection: &Collection<O>,
        key: impl Into<Arc<str>>,
        revision: u64,
        object: O,
    ) -> Self {
        Self::new(collection, key.into(), Some(revision), Some(object))
    }

    /// Deletes a key that must be at `revision`.
    pub fn delete(collection: &Collection<O>, key: impl Into<Arc<str>>, revision: u64) -> Self {
        Self::new(collection, key.into(), Some(revision), None)
    }

    /// Deletes a value that cannot be read, unless it has been written again.
    pub fn delete_unreadable(collection: &Collection<O>, value: &Unreadable) -> Self {
        Self {
            is_for_unreadable: true,
            ..Self::delete(collection, value.key.clone(), value.revision)
        }
    }

    /// Has the store delete the record after `time_to_live`, unless it is written again. `None`
    /// keeps it for good.
    pub fn expiring_after(self, time_to_live: impl Into<Option<Duration>>) -> Self {
        Self {
            time_to_live: time_to_live.into(),
            ..self
        }
    }

    /// Makes the write conflict unless `record`, of `collection`, is still the latest of its key.
    pub fn provided_unchanged(self, collection: &Collection<O>, record: &Record<O>) -> Self {
        let precondition = Precondition {
            collection: collection.identity.clone(),
            key: record.key.clone(),
            revision: record.revision,
        };
        Self {
            precondition: Some(precondition),
            ..self
        }
    }

    /// `create`, `update` or `delete`.
    pub fn operation(&self) -> &'static str {
        match (self.expected, &self.object) {
            (None, _) => "create",
            (_, Some(_)) => "update",
            (_, None) => "delete",
        }
    }

    fn new(
        collection: &Collection<O>,
        key: Arc<str>,
        expected: Option<u64>,
        object: Option<O>,
    ) -> Self {
        Self::to(collection.identity.clone(), key, expected, object)
    }

    pub(crate) fn to(
        collection: Arc<CollectionId>,
        key: Arc<str>,
        expected: Option<u64>,
        object: Option<O>,
    ) -> Self {
        Self {
            collection,
            key,
            expected,
            object,
            time_to_live: None,
            encrypted: None,
            precondition: None,
            is_for_unreadable: false,
        }
    }

    /// Checks the key, and encrypts the value if it is to be encrypted at rest. The caller does
    /// this, which spares the committer's one thread the work.
    pub(crate) fn prepare(
        &mut self,
        transformer: Option<&dyn Transformer>,
    ) -> Result<(), BoxError> {
        let prefix = &*self.collection.prefix;
        let key = &self.key;
        let is_inside = key
            .strip_prefix(prefix)
            .is_some_and(|rest| rest.starts_with('/'));
        if !is_inside {
            return Err(format!("the key {key:?} is outside the collection {prefix:?}").into());
        }
        if let Some(transformer) = transformer.filter(|it| it.encrypts(prefix))
            && let Some(object) = &self.object
        {
            self.encrypted = transformer.encrypt(prefix, &self.key, &object.bytes())?;
        }
        Ok(())
    }
}
