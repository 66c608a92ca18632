//! Decides which pods may be simulated, so that real work is never reported as done. Any scheduler
//! can bind a pod to a simulated node, so this is the last check.

use skeg_kinds::simulation::asks_for_simulation;
use skeg_object::Value;
use skeg_schema::View;
use skeg_schema::api::core::v1::Pod;

use crate::fleet::is_reported_by_kubelet;

/// Why the pod's status must be left as it is, if it must. The tree must have its `managedFields`.
pub(super) fn refusal(tree: &Value, is_beside_real_nodes: bool) -> Option<&'static str> {
    if is_reported_by_kubelet(tree) {
        return Some(
            "A real kubelet has run this pod, so the simulated node of the same name \
             leaves it alone",
        );
    }
    let pod = Pod::of(tree);
    if !is_beside_real_nodes || asks_for_simulation(pod.spec()) || names_its_node(tree) {
        return None;
    }
    // A server that was running before the first real node came goes on, and any pod can be
    // deleted. Neither of these completes a Job.
    let is_serving = pod.status().phase() == "Running" && pod.spec().restart_policy() == "Always";
    if is_serving || pod.metadata().deletion_timestamp().is_set() {
        return None;
    }
    Some(
        "The cluster has real nodes, and this pod did not ask for a simulated one; \
         delete it to have it placed again",
    )
}

/// Whether the pod's author set `spec.nodeName`. A binding leaves that field without a manager.
fn names_its_node(pod: &Value) -> bool {
    let mut managers = Pod::of(pod).metadata().managed_fields().iter();
    managers.any(|entry| {
        let fields = entry.fields_v1().value().unwrap_or(&Value::Null);
        !fields["f:spec"]["f:nodeName"].is_null()
    })
}
