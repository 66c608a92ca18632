//! Why a read, a commit or the opening of a store failed.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use thiserror::Error;

/// An error from code that plugs into the store: a codec, a transformer or a stored type.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The history that a read or a watch needs has been compacted. Clients get this as a 410.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[error("too old resource version: {requested} ({oldest})")]
pub struct Gone {
    /// The revision that was asked for.
    pub requested: u64,
    /// The oldest revision that the collection can still be read at, or watched after.
    pub oldest: u64,
}

/// Why a collection cannot be read at a revision.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
pub enum SnapshotError {
    /// The revision is older than the collection's history.
    #[error(transparent)]
    Gone(#[from] Gone),
    /// The store has not reached the revision.
    #[error("Too large resource version: {requested}, current: {current}")]
    TooNew {
        /// The revision that was asked for.
        requested: u64,
        /// The store's revision.
        current: u64,
    },
}

/// Why a store takes no writes.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub enum Unavailable {
    /// The store has been closed.
    #[error("the store is closed")]
    Closed,
    /// The disk has failed or is full. The store keeps trying it.
    #[error("the store takes no writes for now: {0}")]
    Failed(Arc<str>),
    /// No member of etcd can be used.
    #[error("etcd is unavailable: {0}")]
    Etcd(Arc<str>),
}

impl Unavailable {
    pub(crate) fn etcd(why: impl std::fmt::Display) -> Self {
        Self::Etcd(why.to_string().into())
    }
}

/// A value in etcd that cannot be decrypted or decoded. The store leaves it there untouched.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[error("the value of {key:?} in etcd cannot be read ({})", .reason.replace(char::is_control, " "))]
pub struct Unreadable {
    /// The value's key.
    pub key: Arc<str>,
    /// The revision at which it was written.
    pub revision: u64,
    /// What the transformer or the codec said.
    pub reason: String,
    /// The value as etcd has it, for another try.
    pub(crate) value: bytes::Bytes,
}

/// Why a commit was not acknowledged. Except after `Uncertain`, none of its writes happened.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub enum CommitError {
    /// Another writer came first.
    #[error("the condition of write {write} does not hold")]
    Conflict {
        /// The index of the write whose condition failed.
        write: usize,
        /// The revision that its key is at, or `None` if the key is absent.
        found: Option<u64>,
    },
    /// A write has a key outside its collection, or a value that cannot be encoded or encrypted.
    #[error("write {write} cannot be stored: {reason}")]
    Rejected {
        /// The index of the write.
        write: usize,
        /// What is wrong with it.
        reason: String,
    },
    /// The store takes no writes at the moment.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    /// The disk or etcd failed during this commit. It is not visible now, but may be later.
    #[error("the write may or may not have been stored: {0}")]
    Uncertain(Arc<str>),
}

/// A data folder that cannot be used.
#[derive(Debug, Error)]
#[error("cannot open the data folder {folder:?}: {failure}{}", advice(.failure))]
pub struct OpenError {
    /// The data folder.
    pub folder: PathBuf,
    /// What is wrong with it.
    pub failure: OpenFailure,
}

fn advice(failure: &OpenFailure) -> &'static str {
    match failure {
        OpenFailure::Damaged(_) => {
            "; restore a snapshot, or save what is readable with `skeg snapshot salvage`"
        }
        _ => "",
    }
}

/// What is wrong with a data folder or a backup.
#[derive(Debug, Error)]
pub enum OpenFailure {
    /// Another process holds the folder's lock.
    #[error("it is in use by another process; stop that, or name another with --data-dir")]
    Locked,
    /// A restore found a cluster that it was not told to replace.
    #[error("it holds a cluster already; --replace discards that")]
    Occupied,
    /// A file could not be read or written.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file fails its checksums, or lacks an acknowledged write.
    #[error("it is damaged ({})", .0.replace(char::is_control, " "))]
    Damaged(String),
    /// A later release of Skeg wrote the file.
    #[error("it has format {found}, from a newer version; this version reads format {supported}")]
    NewerFormat {
        /// The file's format.
        found: u64,
        /// The newest format that this release reads.
        supported: u64,
    },
    /// The bytes are intact, but the transformer or [`Stored::load`](crate::Stored::load) refused
    /// them.
    #[error("the record {key:?} cannot be read ({})", .reason.replace(char::is_control, " "))]
    Unreadable {
        /// The record's key.
        key: String,
        /// Why it was refused.
        reason: String,
    },
}

impl OpenFailure {
    pub(crate) fn unreadable(key: &str, reason: impl std::fmt::Display) -> Self {
        Self::Unreadable {
            key: key.into(),
            reason: reason.to_string(),
        }
    }
}
