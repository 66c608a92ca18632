//! The client and the informers that controllers use, like client-go's `rest` and `cache` packages.
//!
//! A [`Connection`] leads to one cluster through a [`Transport`]: in process to the registry, or
//! over the network with `skeg_egress`. It hands out a [`Client`] for each identity, and one shared
//! [`Informer`] for each [`Resource`]. Work queues and the reconcile loop are in `skeg_runtime`.
//!
//! In process, an informer reflects every write that was acknowledged before it is read. A
//! controller therefore always sees its own writes, and everyone else's.

#![warn(missing_docs)]

mod client;
mod connection;
mod entry;
mod index;
mod informer;
mod local;
pub mod resources;
mod transport;

pub use skeg_registry::{DeleteOptions, Families, Histogram, PatchType, histogram_metric};

pub use self::client::Client;
pub use self::connection::Connection;
pub use self::entry::{Change, Entry, Key, Owner, pod_group_of};
pub use self::index::Indexer;
pub use self::informer::{Feed, Informer};
pub use self::resources::Resource;
pub use self::transport::{Identity, Operation, Request, Transport};

/// The result of a request. Its error is the `Status` that the API server answered with.
pub type Result<T, E = skeg_object::Status> = std::result::Result<T, E>;

/// Turns a 404 into `Ok(None)`, like `IgnoreNotFound`. Use it for a request whose object may have
/// been deleted in the meantime.
pub fn unless_gone<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.code == 404 => Ok(None),
        outcome => outcome.map(Some),
    }
}
