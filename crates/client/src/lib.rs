//! What controllers are built from: a client, informers, a work queue, an event recorder and leader
//! election.
//!
//! In process, an informer reflects every write that was acknowledged before it is read. A
//! controller therefore sees its own writes and everyone else's, and needs no record of what it
//! expects to happen.

mod client;
mod connection;
mod election;
mod entry;
mod events;
mod index;
mod informer;
mod local;
mod queue;
pub mod resources;

pub use skeg_registry::{DeleteOptions, PatchType};

pub use self::client::Client;
pub use self::connection::{Connection, Identity, Operation, Request, Transport};
pub use self::election::Election;
pub use self::entry::{Change, Entry, Key, Owner};
pub use self::events::Recorder;
pub use self::index::Indexer;
pub use self::informer::{Feed, Informer};
pub use self::queue::{Controller, Next, Queue};
pub use self::resources::Resource;

pub type Result<T, E = skeg_object::Status> = std::result::Result<T, E>;

/// For a write whose object may have gone in the meantime, which is no failure.
pub fn unless_gone<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.code == 404 => Ok(None),
        outcome => outcome.map(Some),
    }
}
