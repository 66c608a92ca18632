//! Tests of the kinds in the `discovery.k8s.io` group.

use crate::harness::Subject;

fn slice() -> Subject {
    let fields = "{addressType: IPv4, endpoints: [{addresses: [10.0.0.1]}], ports: [{port: 80}]}";
    Subject::namespaced("discovery.k8s.io/v1 EndpointSlice", fields)
}

#[test]
fn every_address_in_a_slice_is_of_its_type() {
    slice().creates(&[
        ("addressType: null", "Required addressType"),
        ("addressType: IPv6", "Invalid endpoints[0].addresses"),
        (
            "{addressType: IPv6, endpoints: [{addresses: ['FD00::1']}]}",
            "Invalid endpoints[0].addresses[0]",
        ),
        (
            "{addressType: FQDN, endpoints: [{addresses: [a.b, host]}]}",
            "Invalid endpoints[0].addresses[1]",
        ),
        (
            "endpoints: [{addresses: [127.0.0.1]}, {}]",
            "Invalid endpoints[0].addresses[0], Required endpoints[1].addresses",
        ),
        ("ports: [{port: 1}, {port: 2}]", "Duplicate ports[1].name"),
    ]);
    let hints = "hints: {forZones: [{name: a}, {name: a}], forNodes: [{name: A}]}";
    slice().at("endpoints[0]").creates(&[(
        hints,
        "Duplicate .hints.forZones[1].name, Invalid .hints.forNodes[0].name",
    )]);
    slice().updates(&[("addressType: FQDN", "Invalid addressType")]);
    slice().warns(&[
        ("addressType: FQDN", "addressType"),
        (
            "endpoints: [{addresses: [10.0.0.01]}]",
            "endpoints[0].addresses[0]",
        ),
    ]);
}

#[test]
fn a_slice_drops_old_topology_and_counts_labels_in_its_generation() {
    slice().becomes(&[("{}", "ports: [{name: '', protocol: TCP}]")]);
    slice()
        .at("endpoints[0]")
        .becomes(&[("deprecatedTopology: {a: b}", "deprecatedTopology: null")]);
    slice().at("metadata").becomes_through(
        "",
        &[
            ("labels: {a: b}", "generation: 2"),
            ("annotations: {a: b}", "generation: 1"),
        ],
    );
    slice().shows(&[
        ("{}", "IPv4|80|10.0.0.1|5m"),
        ("{ports: [], endpoints: []}", "IPv4|<unset>|<unset>|5m"),
    ]);
}
