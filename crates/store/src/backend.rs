//! The interface between the store's memory and whatever makes it durable, and the hook for
//! encryption at rest.

use std::borrow::Cow;
use std::io;
use std::path::PathBuf;

use bytes::Bytes;

use crate::record::WallTime;
use crate::{BoxError, OpenFailure};

/// The revision of an empty store. It is not 0, as resourceVersion 0 means "any" to clients.
pub(crate) const FIRST_REVISION: u64 = 1;

/// Changes values on their way to and from the disk, as upstream's value transformers do for
/// encryption at rest. Memory always holds plain values.
pub trait Transformer: Send + Sync {
    /// Turns a plain value into what is persisted. `None` means that it is persisted as it is.
    fn encrypt(&self, collection: &str, key: &str, plain: &[u8])
    -> Result<Option<Bytes>, BoxError>;

    /// False if [`Self::encrypt`] leaves every value of this collection as it is.
    fn encrypts(&self, _collection: &str) -> bool {
        true
    }

    /// Turns a persisted value back into the plain one.
    fn decrypt(&self, collection: &str, key: &str, stored: &[u8]) -> Result<Decrypted, BoxError>;

    /// How often the key that encrypts a collection has changed since the start.
    fn rotations(&self, _collection: &str) -> u64 {
        0
    }

    /// For each KMS plugin that it depends on, why that is not well, or `None` if it is.
    fn kms_failures(&self) -> Vec<Option<String>> {
        Vec::new()
    }
}

/// What [`Transformer::decrypt`] returns.
pub struct Decrypted {
    /// The plain value.
    pub plain: Bytes,
    /// Whether it would be encrypted differently now, as after a key rotation. The embedded store
    /// rewrites such values when it opens.
    pub is_stale: bool,
}

/// A record as it is persisted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Row<'a> {
    /// The start of `key` that names its collection.
    pub(crate) collection: &'a str,
    pub(crate) key: &'a str,
    pub(crate) expiry: Option<WallTime>,
    pub(crate) value: Cow<'a, [u8]>,
}

/// A change as it is persisted.
pub(crate) struct Mutation<'a> {
    pub(crate) revision: u64,
    /// The revision of the row that this one replaces or deletes.
    pub(crate) replaces: Option<u64>,
    /// The new row, or `None` for a deletion.
    pub(crate) row: Option<Row<'a>>,
}

/// Durable storage for the committer. Dropping it closes its file and releases its lock.
pub(crate) trait Backend: Send {
    /// Makes all the mutations durable, or none. After an error, call [`Self::reopen`] before this.
    fn persist(&mut self, mutations: &[Mutation<'_>]) -> Result<(), BoxError>;

    /// Flushes what was written after the last commit's fsync: the note of the acknowledged
    /// revision.
    fn sync(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// Opens the storage afresh after a failure. Returns the revision that it holds, if it holds
    /// any.
    fn reopen(&mut self) -> Result<Option<u64>, OpenFailure> {
        Ok(None)
    }

    /// False if it was opened on a full disk, and so could only be read.
    fn is_open(&self) -> bool {
        true
    }

    /// Whether its disk has enough free space for writes to be worth trying.
    fn has_room(&self) -> bool {
        true
    }

    /// The data file, if there is one.
    fn file(&self) -> Option<PathBuf> {
        None
    }
}

/// The backend of a store that lives only in memory.
pub(crate) struct Volatile;

impl Backend for Volatile {
    fn persist(&mut self, _: &[Mutation<'_>]) -> Result<(), BoxError> {
        Ok(())
    }
}
