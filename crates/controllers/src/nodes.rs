//! The controllers for nodes, and for what becomes of pods when their node fails.

pub(crate) mod node_ipam;
pub(crate) mod node_lifecycle;
pub(crate) mod pod_gc;
pub(crate) mod taint_eviction;
pub(crate) mod ttl;

use skeg_kinds::conditions::Condition;
use skeg_object::Value;
use skeg_runtime::Clock;

/// Gives a pod the `DisruptionTarget` condition, which says why it is about to be deleted.
pub(crate) fn mark_disrupted(pod: &mut Value, reason: &str, message: &str) {
    let condition = Condition {
        kind: "DisruptionTarget",
        holds: true,
        reason,
        message,
    };
    condition.set(pod, Clock::now());
}
