//! The seam between the in-memory store and whatever makes it durable.

use std::borrow::Cow;
use std::io;
use std::path::PathBuf;

use bytes::Bytes;

use crate::OpenFailure;
use crate::record::WallTime;

/// The revision of an empty store. Clients give 0 a meaning of its own.
pub(crate) const FIRST_REVISION: u64 = 1;

/// Changes values on their way to and from the disk, for example to encrypt them. Memory holds
/// plain values.
pub trait Transformer: Send + Sync {
    /// Turns a plain value into what is persisted. `None` persists it as it is.
    fn seal(&self, collection: &str, key: &str, plain: &[u8]) -> Result<Option<Bytes>, String>;

    /// Reverses `seal`.
    fn unseal(&self, collection: &str, key: &str, sealed: &[u8]) -> Result<Unsealed, String>;
}

pub struct Unsealed {
    pub plain: Bytes,
    /// Whether it would be sealed in another way now. Opening a store does that.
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
    pub(crate) row: Option<Row<'a>>,
}

/// Durable storage. Dropping it releases what it holds.
pub(crate) trait Backend: Send {
    /// Makes all the mutations durable, or none. After an error, [`Self::reopen`] comes first.
    fn persist(&mut self, mutations: &[Mutation<'_>]) -> Result<(), String>;

    /// Makes durable what it has noted since its last fsync.
    fn sync(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// Forgets what it knew, and returns the revision that is stored, if it stores any.
    fn reopen(&mut self) -> Result<Option<u64>, OpenFailure> {
        Ok(None)
    }

    /// False if it was opened on a full disk, and so could only be read.
    fn is_open(&self) -> bool {
        true
    }

    /// Whether its disk has space to speak of.
    fn has_room(&self) -> bool {
        true
    }

    fn file(&self) -> Option<PathBuf> {
        None
    }
}

/// The backend of a store that lives only in memory.
pub(crate) struct Volatile;

impl Backend for Volatile {
    fn persist(&mut self, _: &[Mutation<'_>]) -> Result<(), String> {
        Ok(())
    }
}
