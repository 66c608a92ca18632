//! The core group.

pub mod claim;
pub(crate) mod config;
pub(crate) mod event;
pub(crate) mod namespace;
pub mod pod;
pub(crate) mod replication;
pub(crate) mod template;
