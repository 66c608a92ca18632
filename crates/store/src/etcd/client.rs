//! A connection to one member of an etcd cluster: gRPC on HTTP/2, with the few messages that Skeg
//! needs. KMS plugins are called through it too.
//!
//! It never retries and has no time limits. Only its caller knows which request may be repeated.

mod connection;
mod endpoint;
mod error;
pub mod messages;
mod replies;

pub use connection::{Call, Connection};
pub use endpoint::Endpoint;
pub use error::Error;
pub use replies::Replies;
