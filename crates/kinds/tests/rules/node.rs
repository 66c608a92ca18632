//! Tests of the kinds in the `node.k8s.io` group.

use crate::harness::Subject;

#[test]
fn a_runtime_class_keeps_its_handler() {
    let class = Subject::cluster_wide("node.k8s.io/v1 RuntimeClass", "handler: kata");
    class.creates(&[
        ("handler: a.b", "Invalid handler"),
        (
            "overhead: {podFixed: {cpu: '-1'}}",
            "Invalid overhead.limits[cpu]",
        ),
        (
            "scheduling: {tolerations: [{key: a}, {key: a}]}",
            "Duplicate scheduling.tolerations[1]",
        ),
    ]);
    class.updates(&[("handler: runc", "Invalid handler")]);
    class.warns(&[(
        "scheduling: {nodeSelector: {beta.kubernetes.io/os: linux}}",
        "scheduling.nodeSelector",
    )]);
}
