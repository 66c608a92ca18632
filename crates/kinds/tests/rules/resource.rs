//! Tests of the kinds in the `resource.k8s.io` group.

use crate::harness::Subject;

const REQUESTS: &str = "requests: [{name: gpu, exactly: {deviceClassName: gpu}}, \
                        {name: nic, firstAvailable: [{name: fast, deviceClassName: nic}]}]";
const ALLOCATION: &str =
    "allocation: {devices: {results: [{request: nic/fast, driver: d, pool: p, device: one}]}}";

fn claim() -> Subject {
    Subject::namespaced(
        "resource.k8s.io/v1 ResourceClaim",
        &format!("spec: {{devices: {{{REQUESTS}}}}}"),
    )
}

#[test]
fn a_request_is_exact_or_a_list_of_alternatives() {
    let request = claim().at("spec.devices.requests[0]");
    request.becomes(&[(
        "exactly: {capacity: {requests: {a: 1}}}",
        "exactly: {allocationMode: ExactCount, count: 1, capacity: null}",
    )]);
    request.creates(&[
        ("exactly: null", "Required spec.devices.requests[0]"),
        (
            "firstAvailable: [{name: a}]",
            "Invalid spec.devices.requests[0], Required .firstAvailable[0].deviceClassName",
        ),
        (
            "exactly: {allocationMode: All, count: 2}",
            "Invalid .exactly.count",
        ),
        ("name: nic", "Duplicate spec.devices.requests[1].name"),
    ]);
    claim().updates(&[("spec: {devices: {requests: []}}", "Invalid spec")]);
}

#[test]
fn constraints_and_configuration_refer_to_requests() {
    claim().at("spec.devices").creates(&[
        (
            "constraints: [{requests: [gpu, nic/fast, nic/slow], matchAttribute: a.b/c}]",
            "Invalid .constraints[0].requests[2]",
        ),
        (
            "constraints: [{matchAttribute: c}, {}]",
            "Invalid .constraints[0].matchAttribute, Required .constraints[1].matchAttribute",
        ),
        (
            "config: [{opaque: {driver: d, parameters: [1]}}, {}]",
            "Invalid .config[0].opaque.parameters, Required .config[1].opaque",
        ),
    ]);
}

#[test]
fn an_allocation_is_fixed_and_carries_users_and_reports() {
    let pending = claim().at("status");
    let user = "reservedFor: [{resource: pods, name: a, uid: b}]";
    pending.updates_through(
        "status",
        &[
            (ALLOCATION, ""),
            (
                &ALLOCATION.replace("nic/fast", "disk"),
                "Invalid .allocation.devices.results[0].request",
            ),
            (user, "Forbidden .reservedFor"),
        ],
    );
    let allocated = pending
        .with(ALLOCATION)
        .with("devices: [{driver: d, pool: p, device: one}]");
    allocated.updates_through(
        "status",
        &[
            (user, ""),
            (
                &ALLOCATION.replace("nic/fast", "gpu"),
                "Invalid .allocation",
            ),
            (
                "devices: [{driver: d, pool: p, device: two, networkData: {ips: [10.0.0.1]}}]",
                "Invalid .devices[0], Invalid .devices[0].networkData.ips[0]",
            ),
        ],
    );
    allocated.becomes_through("status", &[("allocation: null", "devices: null")]);
    allocated.shows(&[
        (user, "allocated,reserved|5m"),
        ("allocation: null", "pending|5m"),
    ]);
}

#[test]
fn a_template_has_only_labels_and_annotations_and_never_changes() {
    let template =
        Subject::namespaced("resource.k8s.io/v1 ResourceClaimTemplate", "spec: {}").at("spec");
    template.creates(&[(
        "metadata: {name: a, labels: {b: c}}",
        "Forbidden .metadata.name",
    )]);
    template.updates(&[("metadata: {labels: {b: c}}", "Invalid spec")]);
}

#[test]
fn a_slice_offers_devices_in_one_place() {
    let fields = "spec: {driver: d, nodeName: one, pool: {name: a/b, resourceSliceCount: 1}, \
                  devices: [{name: gpu}]}";
    let slice = Subject::cluster_wide("resource.k8s.io/v1 ResourceSlice", fields);
    slice.at("spec").creates(&[
        ("nodeName: null", "Required spec"),
        ("allNodes: true", "Invalid spec"),
        ("allNodes: false", "Invalid .allNodes"),
    ]);
    slice.at("spec").updates(&[(
        "{driver: e, nodeName: two, pool: {generation: 2}}",
        "Invalid .driver, Invalid .nodeName",
    )]);
    slice.at("spec.devices[0]").becomes(&[(
        "{taints: [{key: a}], nodeName: b}",
        "{taints: null, nodeName: null}",
    )]);
    slice.at("spec.devices[0]").creates(&[
        ("attributes: {a.b/c: {version: 1.2.3-rc.1+007}}", ""),
        (
            "attributes: {a: {version: 1.02.3}, b: {}, c: {int: 1, bool: true}}",
            "Invalid .attributes[a].version, Required .attributes[b], Invalid .attributes[c]",
        ),
        (
            "capacity: {1a: {value: 1}, b/: {value: 1}}",
            "Invalid .capacity[1a], Required .capacity[b/]",
        ),
    ]);
    assert_eq!(slice.field("spec.nodeName").unwrap(), "one");
}

#[test]
fn a_selector_is_a_cheap_condition_on_a_device() {
    let class = Subject::cluster_wide(
        "resource.k8s.io/v1 DeviceClass",
        "spec: {selectors: [{cel: {expression: 'true'}}]}",
    );
    let nested = ["a", "b", "c", "d"]
        .map(|name| format!("device.attributes.all({name}, "))
        .concat()
        + "a == b))))";
    for (source, expected) in [
        ("device.attributes['a'].b", ""),
        ("device.capacity['a'].b.isLessThan(quantity('1Gi'))", ""),
        ("cel.bind(own, device.attributes['a'], own.b && own.c)", ""),
        ("device.attributes['a'].b.matches('^a.*b$')", ""),
        ("", "Invalid .expression"),
        ("device.driver", "Invalid .expression"),
        ("device.name == 'a'", "Invalid .expression"),
        ("device.capacity['a'].b > 1", "Invalid .expression"),
        (&nested, "Forbidden .expression"),
        (&"a".repeat(10_241), "TooLong .expression"),
    ] {
        class
            .at("spec.selectors[0].cel")
            .creates(&[(&format!("expression: {source:?}"), expected)]);
    }
}
