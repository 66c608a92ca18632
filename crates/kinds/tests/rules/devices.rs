//! Tests of what `resource.k8s.io` has behind feature gates, and of its version v1beta1.

use skeg_release::Minor;

use crate::harness::{Subject, parse};

const POOL: &str = "driver: d, allNodes: true, pool: {name: p, resourceSliceCount: 1}";

fn slice() -> Subject {
    let fields = format!("spec: {{{POOL}, devices: [{{name: one}}]}}");
    Subject::cluster_wide("resource.k8s.io/v1 ResourceSlice", &fields).on(Minor::V1_37)
}

#[test]
fn a_gated_field_is_stored_from_the_release_that_turns_it_on() {
    let device = slice().at("spec.devices[0]");
    let shared = "allowMultipleAllocations: true";
    device
        .on(Minor::V1_35)
        .becomes(&[(shared, "allowMultipleAllocations: null")]);
    device.on(Minor::V1_36).becomes(&[(shared, shared)]);
    let list = "attributes: {a: {int: 1, ints: [1]}}";
    device.becomes(&[(list, "attributes: {a: {ints: null}}")]);
    device
        .gated("DRAListTypeAttributes=true")
        .creates(&[(list, "Invalid .attributes[a]")]);
}

#[test]
fn a_request_policy_fits_its_capacity() {
    let device = slice().at("spec.devices[0]");
    let shared = device.with("{allowMultipleAllocations: true, capacity: {a: {value: '8'}}}");
    let policy = |text: &str| format!("capacity: {{a: {{requestPolicy: {{{text}}}}}}}");
    let invalid = |field: &str| format!("Invalid .capacity[a].requestPolicy.{field}");
    let fraction = policy("default: 500m, validRange: {min: 200m, step: 200m}");
    shared.creates(&[
        (
            &policy("default: 4, validRange: {min: 2, max: 8, step: 2}"),
            "",
        ),
        (
            &policy("default: 3, validRange: {min: 2, step: 2}"),
            &invalid("validRange.step"),
        ),
        (
            &policy("default: 2, validRange: {min: 2, step: 0}"),
            &invalid("validRange.step"),
        ),
        (
            &policy("default: 2, validRange: {min: 2, max: 9}"),
            &invalid("validRange.max"),
        ),
        (
            &policy("default: 1, validValues: [2, 1]"),
            &invalid("validValues[1]"),
        ),
        (
            &policy("default: 3, validValues: [1, 2]"),
            &invalid("validValues"),
        ),
        (&fraction, ""),
    ]);
    let exact = shared.gated("DRAFractionalCapacityRange=true");
    exact.creates(&[(&fraction, &invalid("validRange.step"))]);
}

#[test]
fn counters_and_devices_share_a_slice_only_in_1_34() {
    let counters = "sharedCounters: [{name: gpu, counters: {a: {value: 1}}}]";
    let consumer =
        "devices: [{name: one, consumesCounters: [{counterSet: gpu, counters: {a: {value: 1}}}]}]";
    let spec = slice().at("spec");
    spec.creates(&[(counters, "Invalid spec"), (consumer, "")]);
    spec.on(Minor::V1_34)
        .gated("DRAPartitionableDevices=true")
        .creates(&[
            (counters, ""),
            (
                consumer,
                "Invalid .devices[0].consumesCounters[0].counterSet",
            ),
        ]);
}

#[test]
fn a_taint_rule_has_a_known_effect_and_a_time() {
    let fields = "spec: {taint: {key: hot, effect: None, timeAdded: '2024-01-01T00:01:00Z'}}";
    let rule = Subject::cluster_wide("resource.k8s.io/v1 DeviceTaintRule", fields).on(Minor::V1_37);
    rule.creates(&[
        (
            "spec: {taint: {effect: Melt}}",
            "NotSupported spec.taint.effect",
        ),
        (
            "spec: {deviceSelector: {device: A}}",
            "Invalid spec.deviceSelector.device",
        ),
    ]);
    rule.shows(&[("{}", "hot||None|4m|5m")]);
    let time_after = |patch| rule.updated("", patch)["spec"]["taint"]["timeAdded"].clone();
    assert_eq!(
        time_after("spec: {taint: {value: very}}"),
        "2024-01-01T00:01:00Z"
    );
    assert_ne!(
        time_after("spec: {taint: {effect: NoExecute}}"),
        "2024-01-01T00:01:00Z"
    );
}

#[test]
fn v1beta1_converts_both_ways() {
    for (kind, beta, stable) in [
        (
            "ResourceClaim",
            "{devices: {requests: [{name: a, deviceClassName: b, count: 2}, \
             {name: c, firstAvailable: []}]}}",
            "{devices: {requests: [{name: a, exactly: {deviceClassName: b, count: 2}}, \
             {name: c, firstAvailable: []}]}}",
        ),
        (
            "ResourceSlice",
            "{devices: [{name: a, basic: {allNodes: true}}, {name: b, basic: {}}]}",
            "{devices: [{name: a, allNodes: true}, {name: b}]}",
        ),
    ] {
        let [beta, stable] = [("v1beta1", beta), ("v1", stable)].map(|(version, spec)| {
            parse(&format!(
                "{{apiVersion: resource.k8s.io/{version}, kind: {kind}, spec: {spec}}}"
            ))
        });
        assert_eq!(
            skeg_kinds::convert(beta.clone(), stable.api_version()),
            stable
        );
        assert_eq!(skeg_kinds::convert(stable, beta.api_version()), beta);
    }
    let fields = "spec: {devices: {requests: [{name: a, deviceClassName: b}]}}";
    let claim = Subject::namespaced("resource.k8s.io/v1beta1 ResourceClaim", fields);
    let request = claim.at("spec.devices.requests[0]");
    request.becomes(&[("capacity: {requests: {a: 1}}", "{count: 1, capacity: null}")]);
    request.creates(&[("count: -1", "Invalid .exactly.count")]);
}

#[test]
fn a_claims_tolerations_are_dropped_in_1_35() {
    let fields = "spec: {devices: {requests: [{name: a, exactly: {deviceClassName: b}}]}}";
    let claim = Subject::namespaced("resource.k8s.io/v1 ResourceClaim", fields);
    let request = claim.at("spec.devices.requests[0].exactly");
    let all = "tolerations: [{operator: Exists}]";
    request.becomes(&[(all, all)]);
    let without_taints = request.on(Minor::V1_35);
    without_taints.becomes(&[(all, "tolerations: null")]);
    request.on(Minor::V1_36).becomes(&[(all, all)]);
}
