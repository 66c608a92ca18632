//! The `batch` group.

pub(crate) mod cron_job;
pub mod indexes;
pub(crate) mod job;
pub mod schedule;
