//! What a client may leave out because it was allocated before.

use std::collections::HashMap;

use skeg_kinds::core::service::{
    is_external_name, is_load_balancer, needs_health_check, node_ports,
};
use skeg_schema::View;
use skeg_schema::api::core::v1::{ServiceSpec, ServiceSpecMut};

/// Whether a port that names no node port is given one.
pub(super) fn wants_node_ports(spec: ServiceSpec<'_>) -> bool {
    spec.r#type() == "NodePort"
        || (is_load_balancer(spec) && spec.allocate_load_balancer_node_ports().get())
}

pub(super) fn fill_in(mut spec: ServiceSpecMut<'_>, old: Option<ServiceSpec<'_>>) {
    if let Some(old) = old {
        keep_addresses(&mut spec, old);
        keep_ports(&mut spec, old);
    }
    // Older clients know only the singular field, so the plural one follows it.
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
        spec.cluster_ip().or(old.cluster_ip().get());
    }
    let is_kept = !is_external_name(spec.view()) || spec.view().cluster_ip().same(old.cluster_ip());
    if is_kept && spec.view().cluster_ips().is_empty() {
        spec.cluster_ips().copy_from(old.cluster_ips());
    }
}

/// A port keeps the node port of its namesake, unless another port has asked for that.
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
                port.node_port().or(number);
            }
        }
    }
    if needs_health_check(spec.view()) && needs_health_check(old) {
        spec.health_check_node_port()
            .or(old.health_check_node_port().get());
    }
}
