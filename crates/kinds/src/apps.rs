//! The `apps` group.

pub(crate) mod daemon_set;
pub(crate) mod deployment;
pub(crate) mod replica_set;
pub(crate) mod revision;
pub(crate) mod stateful_set;
