//! Validates a Service's `spec`, on both create and update.

use std::collections::HashSet;

use skeg_object::{Errors, names};
use skeg_release::{Feature, Release};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Service, ServiceSpec};

use super::{
    TOPOLOGY_HINTS, TOPOLOGY_MODE, is_external_name, is_externally_accessible, is_headless,
    is_load_balancer, needs_health_check, takes_node_ports, validate_addresses,
};
use crate::check::Check;
use crate::{metadata, net};

const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const ONLY_FOR_BALANCERS: &str = "may only be used when `type` is 'LoadBalancer'";

pub(super) fn validate(service: Service<'_>, release: Release, errors: &mut Errors) {
    let spec = service.spec();
    let annotations = service.metadata().annotations();
    let mode = annotations.get(TOPOLOGY_MODE);
    let hints = annotations.get(TOPOLOGY_HINTS);
    if mode.is_set() && hints.is_set() && !mode.same(hints) {
        errors.push(mode.invalid(format!(
            "must match {TOPOLOGY_HINTS} when both are specified"
        )));
    }
    errors.one_of(
        spec.r#type(),
        &["ClusterIP", "ExternalName", "LoadBalancer", "NodePort"],
    );
    if is_external_name(spec) {
        validate_external_name(spec, errors);
    }
    if takes_node_ports(spec) && is_headless(spec) {
        let why = format!(
            "may not be set to 'None' for {} services",
            spec.r#type().get()
        );
        errors.push(spec.cluster_ips().at(0).invalid(why));
    }
    validate_ports(spec, errors);
    metadata::validate_labels(spec.selector(), errors);
    errors.one_of(spec.session_affinity(), &["ClientIP", "None"]);
    if spec.session_affinity() == "ClientIP" {
        let timeout = spec.session_affinity_config().client_ip().timeout_seconds();
        errors.invalid_if(
            !(1..=86_400).contains(&timeout.get()),
            timeout,
            "must be greater than 0 and less than 86400",
        );
    }
    validate_addresses(spec, errors);
    for address in spec.cluster_ips() {
        // An address that does not parse at all has been reported already.
        if net::parse_ip(address.get()).is_some() {
            net::validate_ip(address, release, errors);
        }
    }
    for address in spec.external_ips().iter() {
        net::validate_routable(address, release, errors);
    }
    validate_source_ranges(service, release, errors);
    if is_load_balancer(spec) {
        errors.optional_format(spec.load_balancer_class(), names::qualified_name);
    } else {
        errors.forbidden(spec.allocate_load_balancer_node_ports(), ONLY_FOR_BALANCERS);
        errors.forbidden(spec.load_balancer_class(), ONLY_FOR_BALANCERS);
    }
    validate_traffic(spec, release, errors);
}

fn validate_external_name(spec: ServiceSpec<'_>, errors: &mut Errors) {
    let why = "may not be set for ExternalName services";
    for list in [spec.cluster_ips(), spec.ip_families()] {
        errors.forbidden_if(!list.is_empty(), list, why);
    }
    errors.forbidden(spec.ip_family_policy(), why);
    match spec.external_name().get() {
        "" | "." => errors.push(spec.external_name().required("")),
        _ => errors.format(spec.external_name(), |name| {
            names::dns_subdomain(name.strip_suffix('.').unwrap_or(name))
        }),
    }
}

fn validate_ports(spec: ServiceSpec<'_>, errors: &mut Errors) {
    let ports = spec.ports();
    errors.required_if(
        ports.is_empty() && !is_headless(spec) && !is_external_name(spec),
        ports,
        "",
    );
    errors.unique(ports.iter().filter_map(|port| port.name().present()));
    let mut numbers = HashSet::new();
    let mut node_ports = HashSet::new();
    for port in ports {
        crate::core::endpoints::validate_port(port.cast(), ports.len() > 1, errors);
        net::validate_port(port.target_port(), errors);
        let protocol = port.protocol().get();
        if !numbers.insert((protocol, port.port().get())) {
            errors.push(port.duplicate());
        }
        if let Some(number) = port.node_port().opt() {
            let why = "may not be used when `type` is 'ClusterIP'";
            errors.forbidden_if(spec.r#type() == "ClusterIP", port.node_port(), why);
            if !node_ports.insert((protocol, number)) {
                errors.push(port.node_port().duplicate());
            }
        }
    }
}

/// Validates `loadBalancerSourceRanges`, or else the older annotation that it replaces.
fn validate_source_ranges(service: Service<'_>, release: Release, errors: &mut Errors) {
    let spec = service.spec();
    let annotation = service.metadata().annotations().get(SOURCE_RANGES);
    let ranges = spec.load_balancer_source_ranges();
    if !ranges.is_empty() {
        let check = |errors: &mut Errors| {
            errors.forbidden_if(!is_load_balancer(spec), ranges, ONLY_FOR_BALANCERS);
            for range in ranges.iter() {
                net::validate_cidr(range, range.get().trim(), release, errors);
            }
        };
        errors.relocated(
            ranges,
            || spec.path().child("LoadBalancerSourceRanges"),
            check,
        );
    } else if annotation.is_set() {
        errors.forbidden_if(!is_load_balancer(spec), annotation, ONLY_FOR_BALANCERS);
        if !annotation.get().trim().is_empty() {
            for range in annotation.get().split(',') {
                net::validate_cidr(annotation, range.trim(), release, errors);
            }
        }
    }
}

fn validate_traffic(spec: ServiceSpec<'_>, release: Release, errors: &mut Errors) {
    let external = spec.external_traffic_policy();
    let health = spec.health_check_node_port();
    if is_externally_accessible(spec) {
        errors.one_of(external, &["Cluster", "Local"]);
    } else {
        errors.invalid_if(
            external.is_set(),
            external,
            "may only be set for externally-accessible services",
        );
    }
    if !needs_health_check(spec) {
        let why =
            "may only be set when `type` is 'LoadBalancer' and `externalTrafficPolicy` is 'Local'";
        errors.invalid_if(health.is_set(), health, why);
    } else if errors.required(health) {
        errors.within(health, net::PORTS);
    }
    errors.optional_one_of(spec.internal_traffic_policy(), &["Cluster", "Local"]);
    let distributions: &[&str] = if release.is_enabled(Feature::PreferSameTrafficDistribution) {
        &["PreferClose", "PreferSameZone", "PreferSameNode"]
    } else {
        &["PreferClose"]
    };
    errors.optional_one_of(spec.traffic_distribution(), distributions);
}
