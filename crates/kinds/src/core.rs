//! The strategies of the core group (`apiVersion: v1`), with a module for each kind or family of
//! kinds.

pub mod claim;
pub(crate) mod component;
pub(crate) mod config;
pub(crate) mod endpoints;
pub(crate) mod event;
pub(crate) mod limit_range;
pub(crate) mod namespace;
pub(crate) mod node;
pub mod pod;
pub mod quota;
pub(crate) mod replication;
pub mod service;
pub(crate) mod template;
pub(crate) mod volume;
