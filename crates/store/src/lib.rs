//! A revisioned key-value store with watches: what etcd and the watch cache are to upstream.
//!
//! All objects are in memory, and every read comes from there. A write is durable before it is
//! visible. There are two backends:
//!
//! - The embedded one keeps a file. One thread, the committer, checks each commit's conditions,
//!   persists all waiting commits with one fsync, and then publishes them to readers and watchers.
//! - On [`etcd`], a commit is a transaction there, and one task publishes what etcd's watch
//!   reports.
//!
//! The store knows nothing of Kubernetes' kinds. `skeg-registry` is its only writer.

#![warn(missing_docs)]
#![cfg_attr(
    test,
    allow(
        clippy::disallowed_methods,
        reason = "the store's own tests commit to it"
    )
)]

mod backend;
mod backup;
mod checkpoint;
mod collection;
mod committer;
mod contents;
#[cfg(any(test, feature = "contract"))]
#[allow(clippy::disallowed_methods, reason = "these tests commit to the store")]
pub mod contract;
mod embedded;
pub mod encryption;
mod error;
pub mod etcd;
#[cfg(feature = "faults")]
mod faults;
mod record;
mod retention;
mod snapshot;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod watch;
mod write;

pub use backend::{Decrypted, Transformer};
pub use backup::{Backup, salvage_folder, save_folder};
pub use checkpoint::Checkpoint;
pub use collection::Collection;
pub use embedded::{DATA_FILE, FolderLock, Loss};
pub use error::{
    BoxError, CommitError, Gone, OpenError, OpenFailure, SnapshotError, Unavailable, Unreadable,
};
pub use etcd::{Codec, Endpoint, Etcd, EtcdRestore, Layout, RestoreError};
pub use record::{Change, Record, Stored};
pub use snapshot::{Records, Snapshot};
pub use store::{Options, Store};
pub use watch::{Keys, Scope, Watcher};
pub use write::Write;
