//! Picks the diagnosis for a pod, by the stage of its life that it is stuck in.

use skeg_object::Value;

use super::{deletion, readiness, scheduling};
use crate::objects::{has_ended, is_terminating, node_name};
use crate::report::Finding;
use crate::world::World;

/// Says why a pod is not gone, not scheduled or not ready.
pub(super) fn explain(world: &World, pod: &Value) -> Vec<Finding> {
    if is_terminating(pod) {
        deletion::explain(world, pod)
    } else if node_name(pod).is_empty() && !has_ended(pod) {
        scheduling::explain(world, pod)
    } else {
        Vec::from_iter(readiness::explain(world, pod))
    }
}
