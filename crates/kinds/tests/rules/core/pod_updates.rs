//! Tests of updates to a Pod and its subresources.

use super::pod::pod;

#[test]
fn little_of_a_spec_can_change() {
    pod()
        .at("spec.containers[0]")
        .updates(&[("image: shop:2", ""), ("command: [sh]", "Forbidden spec")]);
    pod()
        .at("spec")
        .with("{activeDeadlineSeconds: 60, tolerations: [{key: a}]}")
        .updates(&[
            (
                "{activeDeadlineSeconds: 30, tolerations: [{key: a}, {key: b}]}",
                "",
            ),
            (
                "activeDeadlineSeconds: 90",
                "Invalid .activeDeadlineSeconds",
            ),
            ("tolerations: []", "Forbidden .tolerations"),
            ("nodeName: a", "Forbidden spec"),
            (
                "schedulingGates: [{name: wait}]",
                "Forbidden .schedulingGates[0].name",
            ),
        ]);
}

#[test]
fn a_gated_pod_can_be_narrowed() {
    pod()
        .at("spec")
        .with("{schedulingGates: [{name: wait}], nodeSelector: {a: b}}")
        .updates(&[
            ("{schedulingGates: null, nodeSelector: {c: d}}", ""),
            ("nodeSelector: {a: c}", "Invalid .nodeSelector"),
        ]);
}

#[test]
fn ephemeral_containers_are_added_through_their_subresource() {
    let debug = "ephemeralContainers: [{name: debug, image: tools, targetContainerName: app}]";
    let spec = pod().at("spec");
    spec.updates(&[(debug, "Forbidden spec")]);
    spec.becomes_through(
        "ephemeralcontainers",
        &[(
            &format!("{{{debug}, hostPID: true}}"),
            &format!("{{{debug}, hostPID: null}}"),
        )],
    );
    spec.updates_through(
        "ephemeralcontainers",
        &[(
            "ephemeralContainers: [{name: app, image: tools, ports: [{containerPort: 1}]}]",
            "Duplicate .ephemeralContainers[0].name, Forbidden .ephemeralContainers[0].ports",
        )],
    );
}

#[test]
fn a_resize_changes_cpu_and_memory_within_the_class() {
    let container = pod()
        .at("spec.containers[0]")
        .with("resources: {requests: {cpu: '1', memory: 1Gi}}");
    container.becomes_through(
        "resize",
        &[(
            "{image: other, resources: {requests: {cpu: '2'}}}",
            "{image: 'shop:1', resources: {requests: {cpu: '2'}}}",
        )],
    );
    container.updates_through(
        "resize",
        &[
            (
                "resources: {limits: {cpu: '1', memory: 1Gi}}",
                "Invalid spec",
            ),
            (
                "resources: {requests: {memory: null}}",
                "Forbidden .resources.requests",
            ),
            (
                "resources: {requests: {ephemeral-storage: 1Gi}}",
                "Forbidden spec",
            ),
            ("name: other", "Forbidden .name"),
        ],
    );
    pod()
        .with("spec: {resources: {limits: {cpu: '1'}}}")
        .updates_through("resize", &[("{}", "Forbidden []")]);
}

#[test]
fn a_status_must_be_possible() {
    let ended = "containerStatuses: [{name: app, state: {terminated: {exitCode: 1}}}]";
    let running = "containerStatuses: [{name: app, state: {running: {}}}]";
    pod().at("status").with(ended).updates_through(
        "status",
        &[
            (running, ""),
            ("qosClass: Guaranteed", "Invalid .qosClass"),
            (
                "podIPs: [{ip: 10.0.0.1}, {ip: 10.0.0.2}]",
                "Invalid .podIPs",
            ),
            (
                "{hostIP: 10.0.0.1, hostIPs: [{ip: 10.0.0.2}]}",
                "Invalid .hostIPs[0].ip",
            ),
            (
                "containerStatuses: [{name: app, user: {linux: {uid: -1}}}]",
                "Invalid .containerStatuses[0].user.linux.uid",
            ),
        ],
    );
    let once = pod()
        .with("spec: {restartPolicy: Never}")
        .at("status")
        .with(ended);
    once.updates_through(
        "status",
        &[(running, "Forbidden .containerStatuses[0].state")],
    );
    once.becomes_through(
        "status",
        &[(
            "{podIP: 10.0.0.1, qosClass: null}",
            "{podIPs: [{ip: 10.0.0.1}], qosClass: BestEffort}",
        )],
    );
}
