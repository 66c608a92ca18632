//! Prepares and validates updates of a Service, chiefly changes of its type or IP families.

use skeg_object::Errors;
use skeg_schema::api::core::v1::{ServiceMut, ServiceSpec};
use skeg_schema::{List, Slot, Text, View, Writable};

use super::{
    is_external_name, is_externally_accessible, is_headless, is_load_balancer, needs_health_check,
    node_ports, takes_node_ports,
};
use crate::check::Check;

const FIXED: &str = "may not change once set";

/// Clears the fields that only the old type needed, so that changing `spec.type` takes one edit. A
/// value that this same update changed is kept, so that validation rejects it. Upstream calls this
/// `dropTypeDependentFields`.
pub(super) fn drop_leftovers(mut service: ServiceMut<'_>, old: ServiceSpec<'_>) {
    let mut spec = service.spec();
    let lost = |spec: ServiceSpec<'_>, feature: fn(ServiceSpec<'_>) -> bool| {
        feature(old) && !feature(spec)
    };
    if lost(spec.view(), |spec| !is_external_name(spec)) {
        if spec.view().cluster_ip().same(old.cluster_ip())
            && spec.view().cluster_ips().same(old.cluster_ips())
        {
            spec.cluster_ip().clear();
            spec.cluster_ips().clear();
        }
        clear_if_unchanged(spec.ip_families(), old.ip_families());
        clear_if_unchanged(spec.ip_family_policy(), old.ip_family_policy());
    }
    if lost(spec.view(), takes_node_ports) && node_ports(spec.view()).is_subset(&node_ports(old)) {
        for mut port in spec.ports().iter() {
            port.node_port().clear();
        }
    }
    if lost(spec.view(), needs_health_check) {
        clear_if_unchanged(spec.health_check_node_port(), old.health_check_node_port());
    }
    if lost(spec.view(), is_load_balancer) {
        clear_if_unchanged(
            spec.allocate_load_balancer_node_ports(),
            old.allocate_load_balancer_node_ports(),
        );
        clear_if_unchanged(spec.load_balancer_class(), old.load_balancer_class());
    }
    if lost(spec.view(), is_externally_accessible) {
        clear_if_unchanged(
            spec.external_traffic_policy(),
            old.external_traffic_policy(),
        );
    }
    if !is_load_balancer(spec.view()) {
        service.status().load_balancer().ingress().clear();
    }
}

fn clear_if_unchanged<'a, T: Writable>(field: Slot<'_, T>, old: impl View<'a>) {
    if field.view().same(old) {
        field.clear();
    }
}

pub(super) fn validate(spec: ServiceSpec<'_>, old: ServiceSpec<'_>, errors: &mut Errors) {
    if !is_external_name(spec) && !is_external_name(old) {
        validate_stack(spec, old, errors);
    }
    if is_load_balancer(spec) && is_load_balancer(old) {
        let class = spec.load_balancer_class();
        errors.immutable_if(!class.same(old.load_balancer_class()), class, FIXED);
    }
    if needs_health_check(spec) && needs_health_check(old) {
        let port = spec.health_check_node_port();
        errors.forbidden_change_if(
            !port.same(old.health_check_node_port()),
            port,
            "field is immutable",
        );
    }
}

/// A secondary cluster IP and IP family may be added or removed, but none may change its value.
fn validate_stack(spec: ServiceSpec<'_>, old: ServiceSpec<'_>, errors: &mut Errors) {
    let addresses = spec.cluster_ips();
    let families = spec.ip_families();
    errors.extend(
        changed(addresses, old.cluster_ips()).map(|address| address.invalid(FIXED).immutable()),
    );
    let mut shrinks = addresses.len() == 1 && old.cluster_ips().len() > 1;
    if !is_headless(spec) && !is_headless(old) {
        errors.immutable_if(
            changed(families, old.ip_families()).next().is_some(),
            families.at(0),
            FIXED,
        );
        shrinks |= families.len() == 1 && old.ip_families().len() > 1;
    }
    let policy = spec.ip_family_policy();
    errors.invalid_if(
        shrinks && policy != "SingleStack",
        policy,
        "must be set to 'SingleStack' when releasing the secondary clusterIP",
    );
}

/// The items that differ from the old ones at the same index. If the length changes, only the first
/// item is compared.
fn changed<'a>(
    list: List<'a, Text<'a>>,
    old: List<'a, Text<'a>>,
) -> impl Iterator<Item = Text<'a>> {
    let compared = if list.len() == old.len() {
        old.len()
    } else {
        old.len().min(1)
    };
    (0..compared)
        .filter(move |&index| !list.at(index).same(old.at(index)))
        .map(move |index| list.at(index))
}
