//! The strategies of the `apps` group. What the workload kinds share is in [`crate::workload`].

pub(crate) mod daemon_set;
pub(crate) mod deployment;
pub(crate) mod replica_set;
pub(crate) mod revision;
pub(crate) mod stateful_set;
