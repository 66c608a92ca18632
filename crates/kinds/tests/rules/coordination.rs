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

#[test]
fn a_candidate_is_no_older_than_the_version_that_it_emulates() {
    let fields = "spec: {leaseName: a, binaryVersion: 1.10.0, strategy: example.com/a}";
    let spec = Subject::namespaced("coordination.k8s.io/v1beta1 LeaseCandidate", fields).at("spec");
    spec.creates(&[
        ("emulationVersion: 1.9.0", ""),
        ("emulationVersion: 1.11.0", "Invalid .binaryVersion"),
        (
            "strategy: OldestEmulationVersion",
            "Required .emulationVersion",
        ),
    ]);
    spec.updates(&[("leaseName: b", "Invalid .leaseName")]);
}
