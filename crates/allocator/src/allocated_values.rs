//! Carries allocated values over from the stored Service, like upstream's `patchAllocatedValues`. A
//! client can then update a Service without repeating its cluster IPs and node ports.

use std::collections::HashMap;

use skeg_kinds::core::service::{
    is_external_name, is_load_balancer, needs_health_check, node_ports,
};
use skeg_schema::View;
use skeg_schema::api::core::v1::{ServiceSpec, ServiceSpecMut};

/// Whether the Service's ports are allocated node ports when they name none.
pub(super) fn wants_node_ports(spec: ServiceSpec<'_>) -> bool {
    spec.r#type() == "NodePort"
        || (is_load_balancer(spec) && spec.allocate_load_balancer_node_ports().get())
}

/// Fills in the allocated values that an update omits, and makes `clusterIPs` follow `clusterIP`.
pub(super) fn keep_allocated_values(mut spec: ServiceSpecMut<'_>, old: Option<ServiceSpec<'_>>) {
    if let Some(old) = old {
        keep_addresses(&mut spec, old);
        keep_ports(&mut spec, old);
    }
    // Older clients know only `clusterIP`, so `clusterIPs` follows it when only the former is set
    // or changed.
    let address = spec.view().cluster_ip();
    let addresses = spec.view().cluster_ips();
    let follows = match old {
        None => addresses.is_empty(),
        Some(old) => !address.same(old.cluster_ip()) && addresses.same(old.cluster_ips()),
    };
    if follows {
        let addresses = address.value().map(|address| vec![address].into());
        spec.cluster_ips().set_raw(addresses);
    }
}

fn keep_addresses(spec: &mut ServiceSpecMut<'_>, old: ServiceSpec<'_>) {
    if !is_external_name(spec.view()) {
        spec.cluster_ip().set_if_unset(old.cluster_ip().get());
    }
    let is_kept = !is_external_name(spec.view()) || spec.view().cluster_ip().same(old.cluster_ip());
    if is_kept && spec.view().cluster_ips().is_empty() {
        spec.cluster_ips().copy_from(old.cluster_ips());
    }
}

/// Gives each port the node port that the stored port of the same name had, unless another port now
/// requests that number. Keeps the health check node port too.
fn keep_ports(spec: &mut ServiceSpecMut<'_>, old: ServiceSpec<'_>) {
    if wants_node_ports(spec.view()) && wants_node_ports(old) {
        let named = node_ports(spec.view());
        let before: HashMap<_, _> = old
            .ports()
            .iter()
            .map(|port| (port.name().get(), port.node_port().get()))
            .collect();
        for mut port in spec.ports().iter() {
            if let Some(&number) = before
                .get(port.view().name().get())
                .filter(|number| !named.contains(number))
            {
                port.node_port().set_if_unset(number);
            }
        }
    }
    if needs_health_check(spec.view()) && needs_health_check(old) {
        spec.health_check_node_port()
            .set_if_unset(old.health_check_node_port().get());
    }
}
