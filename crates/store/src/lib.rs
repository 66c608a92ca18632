//! A revisioned key-value store with watches. Reads come from memory; a write is durable before it
//! is visible.
//!
//! In the embedded store one thread, the committer, makes every change. It checks conditions,
//! persists all waiting commits with one fsync, and then publishes them under the one lock that
//! readers take. On etcd, one task publishes what etcd reports.

mod backend;
mod backup;
mod collection;
mod committer;
mod contents;
#[cfg(any(test, feature = "contract"))]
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

pub use backend::{Transformer, Unsealed};
pub use backup::{Backup, salvage_folder, save_folder};
pub use collection::Collection;
pub use embedded::{DATA_FILE, FolderLock, Loss};
pub use error::{
    CommitError, Gone, OpenError, OpenFailure, SnapshotError, Unavailable, Unreadable,
};
pub use etcd::{Codec, Endpoint, Etcd, EtcdRestore, Layout, RestoreError};
pub use record::{Change, Record, Stored};
pub use snapshot::{Records, Snapshot};
pub use store::{Options, Store};
pub use watch::{Keys, Scope, Watcher};
pub use write::Write;
