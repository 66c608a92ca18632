//! Which pods may be simulated. Any scheduler can bind a pod to a simulated node, so this is the
//! last check.

use skeg_kinds::simulation::asks_for_simulation;
use skeg_object::Value;
use skeg_schema::View;
use skeg_schema::api::core::v1::Pod;

use crate::fleet::is_reported_by_kubelet;

/// Why the pod's status must stay as it is. The tree must have its managers.
pub(super) fn refusal(tree: &Value, is_beside_real_nodes: bool) -> Option<&'static str> {
    if is_reported_by_kubelet(tree) {
        return Some(
            "A real kubelet has run this pod, so the simulated node of the same name leaves it alone",
        );
    }
    let pod = Pod::of(tree);
    if !is_beside_real_nodes || asks_for_simulation(pod.spec()) || names_its_node(tree) {
        return None;
    }
    // One that was serving before the first real node came goes on, and any can be deleted. Neither
    // completes a Job.
    let is_serving = pod.status().phase() == "Running" && pod.spec().restart_policy() == "Always";
    if is_serving || pod.metadata().deletion_timestamp().is_set() {
        return None;
    }
    Some(
        "The cluster has real nodes, and this pod did not ask for a simulated one; delete it to have it placed again",
    )
}

/// Whether its author set `spec.nodeName`. A binding leaves that field without a manager.
fn names_its_node(pod: &Value) -> bool {
    let mut writers = pod["metadata"]["managedFields"].items().iter();
    writers.any(|writer| !writer["fieldsV1"]["f:spec"]["f:nodeName"].is_null())
}
