//! The core group.

pub mod claim;
pub(crate) mod config;
pub(crate) mod endpoints;
pub(crate) mod event;
pub(crate) mod namespace;
pub mod pod;
pub(crate) mod replication;
pub mod service;
pub(crate) mod template;
