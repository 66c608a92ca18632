//! Tests of Services and Endpoints.

use skeg_release::Minor;

use crate::harness::Subject;

/// A Service as it is after its cluster IP has been allocated.
fn service(fields: &str) -> Subject {
    let spec = "spec: {ports: [{port: 80}], clusterIP: 10.96.0.9, clusterIPs: [10.96.0.9], ipFamilies: [IPv4], \
                ipFamilyPolicy: SingleStack}";
    Subject::namespaced("v1 Service", spec)
        .at("spec")
        .with(fields)
}

fn balancer() -> Subject {
    service(
        "{type: LoadBalancer, ports: [{port: 80, nodePort: 30080}], externalTrafficPolicy: Local, \
         healthCheckNodePort: 30081, loadBalancerClass: example.com/lb}",
    )
}

#[test]
fn a_services_defaults_depend_on_its_type() {
    service("{}").becomes(&[
        ("{}", "{type: ClusterIP, sessionAffinity: None, internalTrafficPolicy: Cluster, externalTrafficPolicy: null}"),
        ("{}", "ports: [{protocol: TCP, targetPort: 80}]"),
        ("externalIPs: [192.0.2.1]", "externalTrafficPolicy: Cluster"),
        ("type: LoadBalancer", "{allocateLoadBalancerNodePorts: true, externalTrafficPolicy: Cluster}"),
        ("sessionAffinity: ClientIP", "sessionAffinityConfig: {clientIP: {timeoutSeconds: 10800}}"),
        ("sessionAffinityConfig: {clientIP: {timeoutSeconds: 5}}", "sessionAffinityConfig: null"),
    ]);
}

#[test]
fn a_service_has_only_the_fields_of_its_type() {
    service("{}").creates(&[
        ("ports: []", "Required .ports"),
        ("{ports: [], clusterIP: None, clusterIPs: [None]}", ""),
        (
            "{type: NodePort, clusterIP: None, clusterIPs: [None]}",
            "Invalid .clusterIPs[0]",
        ),
        (
            "ports: [{port: 80}, {name: a, port: 80}]",
            "Required .ports[0].name, Duplicate .ports[1]",
        ),
        (
            "ports: [{port: 80, nodePort: 30080}]",
            "Forbidden .ports[0].nodePort",
        ),
        (
            "type: ExternalName",
            "Forbidden .clusterIPs, Forbidden .ipFamilies, Forbidden .ipFamilyPolicy, Required \
             .externalName",
        ),
        ("externalIPs: [127.0.0.1]", "Invalid .externalIPs[0]"),
        (
            "loadBalancerSourceRanges: [x]",
            "Forbidden .LoadBalancerSourceRanges, Invalid .LoadBalancerSourceRanges[0]",
        ),
        (
            "{externalTrafficPolicy: Local, healthCheckNodePort: 1}",
            "Invalid .externalTrafficPolicy, Invalid .healthCheckNodePort",
        ),
        (
            "trafficDistribution: Far",
            "NotSupported .trafficDistribution",
        ),
    ]);
}

#[test]
fn addresses_agree_with_their_families() {
    service("{}").creates(&[
        ("clusterIP: 10.96.0.8", "Invalid .clusterIPs"),
        ("ipFamilies: [IPv6]", "Invalid .clusterIPs[0]"),
        ("ipFamilies: [IPv4, IPv4]", "Duplicate .ipFamilies[1]"),
        ("clusterIPs: [10.96.0.9, 10.96.0.8]", "Invalid .clusterIPs"),
        (
            "clusterIPs: [10.96.0.9, nonsense]",
            "Invalid .clusterIPs[1]",
        ),
    ]);
}

#[test]
fn a_second_address_may_come_and_go_but_none_may_change() {
    let dual = "{clusterIPs: [10.96.0.9, 'fd00::9'], ipFamilies: [IPv4, IPv6], ipFamilyPolicy: \
                PreferDualStack}";
    service("{}").updates(&[
        (dual, ""),
        (
            "{clusterIP: 10.96.0.8, clusterIPs: [10.96.0.8]}",
            "Invalid .clusterIPs[0]",
        ),
    ]);
    service(dual).updates(&[
        (
            "clusterIPs: [10.96.0.9, 'fd00::8']",
            "Invalid .clusterIPs[1]",
        ),
        (
            "{clusterIPs: [10.96.0.9], ipFamilies: [IPv4]}",
            "Invalid .ipFamilyPolicy",
        ),
        (
            "{clusterIPs: [10.96.0.9], ipFamilies: [IPv4], ipFamilyPolicy: SingleStack}",
            "",
        ),
    ]);
}

#[test]
fn a_change_of_type_drops_what_only_the_old_type_needed() {
    balancer().becomes_through(
        "",
        &[
            (
                "type: NodePort",
                "{ports: [{nodePort: 30080}], healthCheckNodePort: null, loadBalancerClass: null}",
            ),
            (
                "type: ClusterIP",
                "{ports: [{nodePort: null}], externalTrafficPolicy: null, \
                 allocateLoadBalancerNodePorts: null}",
            ),
            (
                "{type: ExternalName, externalName: a.b}",
                "{clusterIP: null, ipFamilies: null, internalTrafficPolicy: Cluster}",
            ),
        ],
    );
    balancer().updates(&[
        (
            "{type: ClusterIP, ports: [{port: 80, nodePort: 30090}]}",
            "Forbidden .ports[0].nodePort",
        ),
        (
            "{healthCheckNodePort: 30090, loadBalancerClass: null}",
            "Forbidden .healthCheckNodePort, Invalid .loadBalancerClass",
        ),
    ]);
}

#[test]
fn only_a_load_balancer_reports_addresses() {
    let place = "status.loadBalancer";
    service("{}").at(place).updates_through(
        "status",
        &[("ingress: [{ip: 192.0.2.1}]", "Forbidden .ingress")],
    );
    balancer().at(place).becomes_through(
        "status",
        &[("ingress: [{ip: 192.0.2.1}]", "ingress: [{ipMode: VIP}]")],
    );
    let errors = "Invalid .ingress[0].hostname, Forbidden .ingress[0].ipMode";
    balancer().at(place).updates_through(
        "status",
        &[("ingress: [{hostname: 192.0.2.1, ipMode: VIP}]", errors)],
    );
}

#[test]
fn a_service_warns_shows_and_is_selected_by_its_addresses() {
    service("{}").warns(&[
        ("externalIPs: [192.0.02.1]", ".externalIPs[0]"),
        (
            "externalName: a.b",
            "spec.externalName is ignored when spec.type is not \"ExternalName\"",
        ),
    ]);
    service("{}").shows(&[(
        "selector: {app: shop}",
        "ClusterIP|10.96.0.9|<none>|80/TCP|5m|app=shop",
    )]);
    balancer().at("status.loadBalancer").shows(&[
        (
            "{}",
            "LoadBalancer|10.96.0.9|<pending>|80:30080/TCP|5m|<none>",
        ),
        (
            "ingress: [{hostname: lb}, {ip: 192.0.2.1}]",
            "LoadBalancer|10.96.0.9|192.0.2.1,lb|80:30080/TCP|5m|<none>",
        ),
    ]);
    assert_eq!(service("{}").field("spec.clusterIP").unwrap(), "10.96.0.9");
    assert_eq!(service("{}").field("spec.externalName"), None);
}

#[test]
fn endpoints_are_routable_addresses_with_ports() {
    let subset = Subject::namespaced("v1 Endpoints", "subsets: [{addresses: [{ip: 10.0.0.1}]}]")
        .at("subsets[0]");
    subset.creates(&[
        ("addresses: []", "Required subsets[0]"),
        (
            "notReadyAddresses: [{ip: 169.254.0.1, hostname: A}]",
            "Invalid .notReadyAddresses[0].ip, Invalid .notReadyAddresses[0].hostname",
        ),
        (
            "ports: [{port: 0}, {name: a, port: 1}]",
            "Required .ports[0].name, Invalid .ports[0].port",
        ),
    ]);
    subset.shows(&[
        ("{}", "10.0.0.1|5m"),
        (
            "{addresses: [{ip: 10.0.0.1}, {ip: 'fd00::1'}], ports: [{port: 1}, {port: 2}]}",
            "10.0.0.1:1,[fd00::1]:1,10.0.0.1:2 + 1 more...|5m",
        ),
    ]);
}

#[test]
fn an_ambiguous_address_is_refused_since_1_36_unless_it_is_stored() {
    let cases = [
        ("externalIPs: [192.0.02.1]", "Invalid .externalIPs[0]"),
        (
            "externalIPs: ['::ffff:192.0.2.1']",
            "Invalid .externalIPs[0]",
        ),
        (
            "loadBalancerSourceRanges: [192.0.2.1/24]",
            "Invalid .LoadBalancerSourceRanges[0]",
        ),
    ];
    balancer()
        .on(Minor::V1_35)
        .creates(&cases.map(|(patch, _)| (patch, "")));
    let strict = balancer().on(Minor::V1_36);
    strict.creates(&cases);
    assert_eq!(
        strict.errors_after_storing(
            "externalIPs: [192.0.02.1]",
            "externalIPs: [192.0.02.2, 192.0.02.1]"
        ),
        ["spec.externalIPs[0]"]
    );
}

#[test]
fn a_services_name_may_start_with_a_digit_since_1_36() {
    let metadata = service("{}").at("metadata");
    metadata
        .on(Minor::V1_35)
        .creates(&[("name: 1st", "Invalid .name")]);
    metadata.on(Minor::V1_36).creates(&[("name: 1st", "")]);
}
