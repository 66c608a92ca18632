//! Authorization: what a user may do.
//!
//! The registry asks the [`UnionAuthorizer`] about every request. It holds the authorizers that the
//! flags name, in order: [`rbac`], the Node authorizer and webhooks.

#![warn(missing_docs)]

mod chain;
mod config_file;
mod node;
pub mod rbac;
pub mod reviews;
mod webhook;

pub use self::chain::{Authorization, Mode, UnionAuthorizer};
pub use self::webhook::AuthorizationWebhook;
