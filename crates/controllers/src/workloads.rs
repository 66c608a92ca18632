//! The controllers that create pods, and those that scale or protect them.
//!
//! They share [`control::WorkloadControl`], which holds the [`pod_control::PodControl`] that
//! creates and deletes pods and the [`controller_ref::ControllerRefManager`] that adopts and
//! releases them.

mod control;
mod controller_ref;
pub(crate) mod cron_job;
pub(crate) mod daemon_set;
pub(crate) mod deployment;
pub(crate) mod disruption;
mod history;
pub(crate) mod horizontal_pod_autoscaler;
pub(crate) mod job;
mod pod_control;
mod pod_summary;
pub(crate) mod replica_set;
mod scale;
pub(crate) mod stateful_set;
mod template;

use skeg_kinds::amounts::{Round, scaled_value};
use skeg_object::Time;
use skeg_runtime::Action;

/// Counts items, as the integer type of status fields.
fn count<T>(items: impl IntoIterator<Item = T>) -> i64 {
    items.into_iter().count() as i64
}

/// Turns a count into a length. A negative count becomes 0.
fn length(count: i64) -> usize {
    count.try_into().unwrap_or(0)
}

/// Requeues at a time that is given in seconds since 1970.
fn requeue_at_second(second: i64) -> Action {
    Time::from_unix(second, 0).map_or(Action::await_change(), Action::requeue_at)
}
