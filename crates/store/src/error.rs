use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use thiserror::Error;

/// The history that a read or watch needs was dropped.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[error("too old resource version: {requested} ({oldest})")]
pub struct Gone {
    pub requested: u64,
    /// The oldest revision that the collection can still be read at, or watched after.
    pub oldest: u64,
}

/// Why a collection cannot be read at a revision.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
pub enum SnapshotError {
    #[error(transparent)]
    Gone(#[from] Gone),
    #[error("Too large resource version: {requested}, current: {current}")]
    TooNew { requested: u64, current: u64 },
}

/// Why a store takes no writes.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub enum Unavailable {
    #[error("the store is closed")]
    Closed,
    #[error("the store takes no writes for now: {0}")]
    Failed(Arc<str>),
    #[error("etcd is unavailable: {0}")]
    Etcd(Arc<str>),
}

impl Unavailable {
    pub(crate) fn etcd(why: impl std::fmt::Display) -> Self {
        Self::Etcd(why.to_string().into())
    }
}

/// A value in etcd that the transformer or the codec refuses. It stays there as it is.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[error("the value of {key:?} in etcd cannot be read ({})", .reason.replace(char::is_control, " "))]
pub struct Unreadable {
    pub key: Arc<str>,
    pub reason: String,
}

/// Why a commit was not acknowledged. Except after `Uncertain`, none of its writes happened.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub enum CommitError {
    /// The write at index `write` found its key at revision `found`, or absent.
    #[error("the condition of write {write} does not hold")]
    Conflict { write: usize, found: Option<u64> },
    /// The write at index `write` has a key outside its collection, or the transformer refused its
    /// value.
    #[error("write {write} cannot be stored: {reason}")]
    Rejected { write: usize, reason: String },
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
    pub folder: PathBuf,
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
    #[error("it is in use by another process; stop that, or name another with --data-dir")]
    Locked,
    #[error("it holds a cluster already; --replace discards that")]
    Occupied,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is damaged ({})", .0.replace(char::is_control, " "))]
    Damaged(String),
    #[error("it has format {found}, from a newer version; this version reads format {supported}")]
    NewerFormat { found: u64, supported: u64 },
    /// The bytes are intact, but the transformer or [`Stored::load`](crate::Stored::load) refused
    /// them.
    #[error("the record {key:?} cannot be read ({})", .reason.replace(char::is_control, " "))]
    Unreadable { key: String, reason: String },
}
