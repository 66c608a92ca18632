//! Tests of Nodes.

use skeg_release::Minor;

use crate::harness::Subject;

fn node() -> Subject {
    Subject::cluster_wide("v1 Node", "{}")
}

#[test]
fn a_node_registers_with_its_status() {
    node().becomes(&[
        (
            "status: {capacity: {cpu: '4'}}",
            "status: {allocatable: {cpu: '4'}}",
        ),
        (
            "spec: {podCIDR: 10.0.0.0/24}",
            "spec: {podCIDRs: [10.0.0.0/24]}",
        ),
        (
            "spec: {podCIDRs: [10.0.0.0/24, 'fd00::/64']}",
            "spec: {podCIDR: 10.0.0.0/24}",
        ),
    ]);
    node().creates(&[
        (
            "status: {capacity: {pods: '1.5'}, allocatable: {pods: '1'}}",
            "Invalid status.capacity.pods",
        ),
        (
            "spec: {podCIDRs: [10.0.0.0/24, 10.0.1.0/24]}",
            "Invalid spec.podCIDRs",
        ),
        (
            "spec: {taints: [{key: a}]}",
            "Required metadata.taints[0].effect",
        ),
        (
            "spec: {taints: [{key: a, effect: NoExecute}, {key: a, effect: NoExecute}]}",
            "Duplicate metadata.taints[1]",
        ),
        (
            "metadata: {annotations: {scheduler.alpha.kubernetes.io/taints: a}}",
            "Invalid metadata.annotations",
        ),
    ]);
}

#[test]
fn a_nodes_ranges_and_provider_are_set_once() {
    let assigned = "{podCIDR: 10.0.0.0/24, providerID: a}";
    node().at("spec").updates(&[(assigned, "")]);
    node().at("spec").with(assigned).updates(&[(
        "{podCIDR: 10.0.1.0/24, providerID: b}",
        "Forbidden .podCIDRs, Forbidden .providerID",
    )]);
    let twice = "addresses: [{type: Hostname, address: a}, {type: Hostname, address: a}]";
    node()
        .at("status")
        .updates_through("status", &[(twice, "Duplicate .addresses[1]")]);
}

#[test]
fn a_row_shows_readiness_and_roles() {
    let cordoned = node().with("spec: {unschedulable: true}");
    let wide = "<none>|<none>|<unknown>|<unknown>|<unknown>";
    cordoned.shows(&[
        (
            "status: {conditions: [{type: Ready, status: 'False'}]}",
            &format!("NotReady,SchedulingDisabled|<none>|5m||{wide}"),
        ),
        (
            "metadata: {labels: {node-role.kubernetes.io/b: '', kubernetes.io/role: a}}",
            &format!("Unknown,SchedulingDisabled|a,b|5m||{wide}"),
        ),
    ]);
    assert_eq!(
        cordoned.field("spec.unschedulable").as_deref(),
        Some("true")
    );
}

#[test]
fn declared_features_are_sorted_names() {
    let status = Subject::cluster_wide("v1 Node", "{}").at("status");
    status
        .on(Minor::V1_35)
        .keeps_only_if_stored(&["declaredFeatures: [A]"]);
    status.on(Minor::V1_36).creates(&[
        ("declaredFeatures: [A, A/b]", ""),
        ("declaredFeatures: [B, A, A, lower]", "Invalid .declaredFeatures[1], Duplicate .declaredFeatures[2], Invalid .declaredFeatures[3]"),
    ]);
}
