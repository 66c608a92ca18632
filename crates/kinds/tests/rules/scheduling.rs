//! Tests of the kinds in the `scheduling.k8s.io` group.

use crate::harness::Subject;

#[test]
fn the_highest_priorities_are_the_systems() {
    let class = Subject::cluster_wide("scheduling.k8s.io/v1 PriorityClass", "value: 10");
    class.creates(&[
        ("value: 1000000001", "Forbidden value"),
        ("metadata: {name: system-mine}", "Forbidden metadata.name"),
        (
            "{metadata: {name: system-node-critical}, value: 2000001000}",
            "",
        ),
    ]);
    class.updates(&[
        ("value: 11", "Forbidden value"),
        ("preemptionPolicy: Never", "Invalid preemptionPolicy"),
    ]);
    class.shows(&[("{}", "10|false|5m|PreemptLowerPriority")]);

    let strategy = skeg_kinds::strategy("scheduling.k8s.io/v1", "PriorityClass");
    assert_eq!(
        ["system-node-critical", "sample"].map(|name| strategy.protection(name).is_some()),
        [true, false]
    );
}
