//! Nodes, and what becomes of their pods when they fail.

pub(crate) mod eviction;
pub(crate) mod lifecycle;
pub(crate) mod pod_garbage;
pub(crate) mod ranges;
mod zones;

use skeg_kinds::conditions::Condition;
use skeg_object::Value;
use skeg_runtime::Clock;

/// Says on a pod why it is about to be deleted.
fn mark_disrupted(pod: &mut Value, reason: &str, message: &str) {
    Condition {
        kind: "DisruptionTarget",
        holds: true,
        reason,
        message,
    }
    .set(pod, Clock::now());
}
