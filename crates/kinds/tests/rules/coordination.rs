//! Tests of the kinds in the `coordination.k8s.io` group.

use crate::harness::Subject;

#[test]
fn a_lease_lasts_some_time() {
    let spec = Subject::namespaced("coordination.k8s.io/v1 Lease", "spec: {holderIdentity: me}")
        .at("spec");
    spec.creates(&[
        ("leaseDurationSeconds: 0", "Invalid .leaseDurationSeconds"),
        ("leaseTransitions: -1", "Invalid .leaseTransitions"),
    ]);
    spec.becomes(&[(
        "{strategy: Any, preferredHolder: you}",
        "{strategy: null, preferredHolder: null}",
    )]);
    spec.shows(&[("{}", "me|5m")]);
}
