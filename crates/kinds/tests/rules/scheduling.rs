//! Tests of the kinds in the `scheduling.k8s.io` group.

use skeg_release::Minor;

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

#[test]
fn a_pod_group_can_only_be_resized_and_only_since_1_37() {
    let fields = "spec: {schedulingPolicy: {gang: {minCount: 2}}}";
    let resized = "schedulingPolicy: {gang: {minCount: 3}}";
    let group = |version: &str| {
        Subject::namespaced(&format!("scheduling.k8s.io/{version} PodGroup"), fields)
    };
    let spec = group("v1beta1").on(Minor::V1_37).at("spec");
    spec.becomes(&[(
        "preemptionPolicy: Never",
        "{disruptionMode: {single: {}}, preemptionPolicy: null}",
    )]);
    spec.creates(&[("schedulingPolicy: {basic: {}}", "Invalid .schedulingPolicy")]);
    spec.updates(&[(resized, ""), ("priority: 1", "Invalid .priority")]);
    let older = group("v1alpha2").on(Minor::V1_36).at("spec");
    older.updates(&[(resized, "Invalid .schedulingPolicy")]);
}

#[test]
fn a_workloads_templates_form_a_shallow_tree_of_unique_names() {
    let tree = |names: &[&str]| {
        let leaf = "podGroupTemplates: [{name: leaf, schedulingPolicy: {basic: {}}}]".to_owned();
        names.iter().rev().fold(leaf, |below, name| {
            format!("compositePodGroupTemplates: [{{name: {name}, schedulingPolicy: {{basic: {{}}}}, {below}}}]")
        })
    };
    let workload = Subject::namespaced("scheduling.k8s.io/v1beta1 Workload", "spec: {}");
    let spec = workload.on(Minor::V1_37).at("spec");
    spec.creates(&[(&tree(&[]), ""), (&tree(&["a"]), "Invalid spec")]);
    spec.gated("AllAlpha=true,AllBeta=true").creates(&[
        (&tree(&["a", "b", "c"]), ""),
        (
            &tree(&["a", "b", "c", "d"]),
            "Invalid .compositePodGroupTemplates[0]",
        ),
        (
            &tree(&["leaf"]),
            "Duplicate .compositePodGroupTemplates[0].podGroupTemplates[0].name",
        ),
    ]);
}
