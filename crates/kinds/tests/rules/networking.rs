//! Tests of the kinds in the `networking.k8s.io` group.

use crate::harness::Subject;

fn ingress() -> Subject {
    let route = "{path: /, pathType: Prefix, backend: {service: {name: shop, port: {number: 80}}}}";
    Subject::namespaced(
        "networking.k8s.io/v1 Ingress",
        &format!("spec: {{rules: [{{http: {{paths: [{route}]}}}}]}}"),
    )
}

#[test]
fn an_ingress_routes_host_names_and_plain_paths_to_one_backend() {
    ingress().at("spec").creates(&[
        ("rules: []", "Invalid spec"),
        (
            "rules: [{host: '*.example.com'}, {host: 'a*.example.com'}, {host: 10.0.0.1}]",
            "Invalid .rules[1].host, Invalid .rules[2].host",
        ),
        (
            "tls: [{hosts: [A], secretName: A}]",
            "Invalid .tls[0].hosts[0], Invalid .tls[0].secretName",
        ),
        (
            "defaultBackend: {resource: {name: a/b}}",
            "Required .defaultBackend.resource.kind, Invalid .defaultBackend.resource.name",
        ),
    ]);
    ingress().at("spec.rules[0].http.paths[0]").creates(&[
        ("pathType: null", "Required .pathType"),
        ("path: /a/../b", "Invalid .path"),
        ("{path: /a/../b, pathType: ImplementationSpecific}", ""),
        (
            "backend: {service: {port: {name: web}}}",
            "Invalid .backend",
        ),
        ("backend: {service: {port: null}}", "Required .backend"),
    ]);
}

#[test]
fn the_class_annotation_must_match_the_field_only_on_create() {
    let annotated = ingress()
        .with("metadata: {annotations: {kubernetes.io/ingress.class: old}}")
        .at("spec");
    annotated.creates(&[(
        "ingressClassName: new",
        "Invalid annotations.kubernetes.io/ingress.class",
    )]);
    annotated.updates(&[("ingressClassName: new", "")]);
    annotated.warns(&[
        ("{}", "metadata.annotations[kubernetes.io/ingress.class]"),
        ("ingressClassName: old", ""),
    ]);
}

#[test]
fn an_ingress_shows_its_first_hosts() {
    ingress().at("spec").shows(&[
        ("{}", "<none>|*||80|5m"),
        (
            "{tls: [{}], rules: [{host: a}, {host: b}, {host: c}, {host: d}]}",
            "<none>|a,b,c + 1 more...||80, 443|5m",
        ),
    ]);
}

#[test]
fn an_ingress_class_keeps_its_controller_and_scopes_its_parameters() {
    let fields = "spec: {controller: example.com/proxy, parameters: {apiGroup: example.com, kind: \
                  Tuning, name: fast}}";
    let class = Subject::cluster_wide("networking.k8s.io/v1 IngressClass", fields).at("spec");
    class.creates(&[
        ("controller: proxy", "Invalid .controller"),
        (
            "parameters: {namespace: shop}",
            "Forbidden .parameters.namespace",
        ),
        (
            "parameters: {scope: Namespace}",
            "Required .parameters.namespace",
        ),
    ]);
    class.updates(&[("controller: example.com/other", "Invalid .controller")]);
    class.shows(&[("{}", "example.com/proxy|Tuning.example.com/fast|5m")]);
}

#[test]
fn a_policy_names_peers_one_way_and_ports_in_order() {
    let policy = Subject::namespaced(
        "networking.k8s.io/v1 NetworkPolicy",
        "spec: {ingress: [{}]}",
    );
    policy.at("spec").becomes(&[
        ("{}", "policyTypes: [Ingress]"),
        ("egress: [{}]", "policyTypes: [Ingress, Egress]"),
    ]);
    policy.at("spec.ingress[0]").creates(&[
        ("from: [{}]", "Required .from[0]"),
        (
            "from: [{podSelector: {}, ipBlock: {cidr: 10.0.0.0/8}}]",
            "Forbidden .from[0]",
        ),
        (
            "from: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.1.0.0/16, 10.0.0.0/8, 11.0.0.0/9]}}]",
            "Invalid .from[0].ipBlock.except[1], Invalid .from[0].ipBlock.except[2]",
        ),
        (
            "ports: [{port: 9, endPort: 8}, {port: web, endPort: 8}, {port: 8, endPort: 8}]",
            "Invalid .ports[0].endPort, Invalid .ports[1].endPort",
        ),
    ]);
    policy.at("spec.ingress[0]").warns(&[(
        "from: [{ipBlock: {cidr: 10.0.0.1/8}}]",
        ".from[0].ipBlock.cidr",
    )]);
}

#[test]
fn an_address_is_named_canonically_and_keeps_its_parent() {
    let fields =
        "{metadata: {name: 'fd00::1'}, spec: {parentRef: {resource: services, name: shop}}}";
    let address = Subject::cluster_wide("networking.k8s.io/v1 IPAddress", fields);
    address.creates(&[
        ("metadata: {name: 'fd00:0::1'}", "Invalid metadata.name"),
        ("spec: null", "Required spec.parentRef"),
    ]);
    address.updates(&[("spec: {parentRef: {name: till}}", "Invalid spec.parentRef")]);
}

#[test]
fn a_service_range_can_only_gain_the_other_family() {
    let range = Subject::cluster_wide(
        "networking.k8s.io/v1 ServiceCIDR",
        "spec: {cidrs: [10.0.0.0/24]}",
    )
    .at("spec");
    range.creates(&[
        ("cidrs: []", "Required .cidrs"),
        ("cidrs: [10.0.0.1/24]", "Invalid .cidrs[0]"),
    ]);
    range.updates(&[
        ("cidrs: [10.0.0.0/24, 'fd00::/64']", ""),
        ("cidrs: [10.0.0.0/24, 10.1.0.0/24]", "Invalid .cidrs"),
        ("cidrs: [10.0.0.0/16]", "Invalid .cidrs[0]"),
        ("cidrs: []", "Invalid .cidrs"),
    ]);
}
