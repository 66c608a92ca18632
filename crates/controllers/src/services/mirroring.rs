//! The Endpoints that somebody writes for a Service without a selector appear as EndpointSlices
//! too.

use skeg_client::Key;
use skeg_client::resources::{ENDPOINT_SLICES, ENDPOINTS, SERVICES};
use skeg_kinds::net::parse_ip;
use skeg_object::{Value, value};
use skeg_runtime::{Action, Controller};
use skeg_schema::View;
use skeg_schema::api::core::v1::{EndpointPort, Endpoints, Service};

use super::publish::{Groups, Metadata, Publisher};
use crate::Context;

const MAX_PER_SUBSET: usize = 1000;
const NOT_MIRRORED: [&str; 2] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "endpoints.kubernetes.io/last-change-trigger-time",
];

pub(crate) async fn run(context: Context) {
    let services = context.informer(SERVICES);
    let endpoints = context.informer(ENDPOINTS);
    let client = context.client.clone();
    let slices = context.informer(ENDPOINT_SLICES);
    let manager = "endpointslicemirroring-controller.k8s.io";
    let publisher = Publisher {
        client,
        slices,
        manager,
        max_endpoints: MAX_PER_SUBSET,
    };
    let reconcile = async |key: Key| {
        let is_manual = services
            .get(&key)
            .is_some_and(|service| !Service::of(&service.tree()).spec().selector().is_set());
        let source = endpoints
            .get(&key)
            .filter(|_| is_manual)
            .map(|found| found.tree())
            .filter(is_mirrored)
            .unwrap_or_default();
        let annotations = source["metadata"]["annotations"].entries();
        let metadata = Metadata {
            owner: &source,
            labels: source["metadata"]["labels"].entries().collect(),
            annotations: Some(
                annotations
                    .filter(|(key, _)| !NOT_MIRRORED.contains(key))
                    .collect(),
            ),
        };
        publisher
            .publish(&key, metadata, groups(Endpoints::of(&source)))
            .await
            .map(|()| Action::await_change())
    };
    let controller = Controller::new("endpoint_slice_mirroring")
        .watch(&services)
        .watch(&endpoints);
    controller
        .watch_with(&publisher.slices, |change| publisher.hear(change))
        .run(reconcile)
        .await;
}

fn is_mirrored(endpoints: &Value) -> bool {
    endpoints.label("endpointslice.kubernetes.io/skip-mirror") != Some("true")
        && endpoints
            .annotation("control-plane.alpha.kubernetes.io/leader")
            .is_none()
}

fn groups(endpoints: Endpoints<'_>) -> Groups {
    let mut groups = Groups::default();
    for subset in endpoints.subsets() {
        let named = |port: EndpointPort<'_>| {
            let mut copy = port.to_value();
            copy.set("name", port.name().get());
            copy
        };
        let ports: Vec<_> = subset.ports().iter().map(named).collect();
        let ready = subset.addresses().iter().map(|address| (address, true));
        for (address, is_ready) in ready
            .chain(
                subset
                    .not_ready_addresses()
                    .iter()
                    .map(|address| (address, false)),
            )
            .take(MAX_PER_SUBSET)
        {
            let Some(ip) = parse_ip(address.ip().get()) else {
                continue;
            };
            let endpoint = value!({
                "addresses": [(ip.to_string())], "conditions": {"ready": is_ready}, "targetRef": (address.target_ref().value()),
                "nodeName": (address.node_name().opt()), "hostname": (address.hostname().opt()),
            });
            groups.add(
                if ip.is_ipv4() { "IPv4" } else { "IPv6" },
                &ports,
                Some(endpoint),
            );
        }
    }
    groups
}
