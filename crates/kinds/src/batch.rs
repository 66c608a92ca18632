//! The `batch` group: the strategies of Jobs and CronJobs, and the cron schedules and completion
//! indexes that their controllers also read.

pub(crate) mod cron_job;
pub mod indexes;
pub(crate) mod job;
pub mod schedule;
