//! The EndpointSlice mirroring controller. It copies the Endpoints that somebody writes for a
//! Service without a selector into EndpointSlices.

use skeg_client::Key;
use skeg_client::resources::{ENDPOINT_SLICES, ENDPOINTS, SERVICES};
use skeg_kinds::net::parse_ip;
use skeg_object::{Value, value};
use skeg_runtime::{Action, Controller};
use skeg_schema::View;
use skeg_schema::api::core::v1::{EndpointPort, Endpoints, Service};

use super::slice_reconciler::{Groups, Metadata, SliceReconciler};
use crate::Context;
use crate::util::metadata;

const MAX_PER_SUBSET: usize = 1000;
const NOT_MIRRORED: [&str; 2] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "endpoints.kubernetes.io/last-change-trigger-time",
];

pub(crate) async fn run(context: Context) {
    let services = context.informer(SERVICES);
    let endpoints = context.informer(ENDPOINTS);
    let slices = SliceReconciler {
        client: context.client.clone(),
        slices: context.informer(ENDPOINT_SLICES),
        manager: "endpointslicemirroring-controller.k8s.io",
        max_endpoints: MAX_PER_SUBSET,
    };
    let reconcile = async |key: Key| {
        let is_manual = services
            .get(&key)
            .is_some_and(|service| !Service::of(&service.tree()).spec().selector().is_set());
        // With nothing to mirror, the source is null, and all mirrored slices are deleted.
        let source = endpoints
            .get(&key)
            .filter(|_| is_manual)
            .map(|entry| entry.tree())
            .filter(is_mirrored)
            .unwrap_or(Value::Null);
        let annotations = metadata(&source).annotations().strs();
        let slice_metadata = Metadata {
            owner: &source,
            labels: metadata(&source).labels().strs().collect(),
            annotations: Some(
                annotations
                    .filter(|(key, _)| !NOT_MIRRORED.contains(key))
                    .collect(),
            ),
        };
        slices
            .reconcile(&key, slice_metadata, groups(Endpoints::of(&source)))
            .await?;
        Ok(Action::await_change())
    };
    Controller::new("endpoint_slice_mirroring")
        .watch(&services)
        .watch(&endpoints)
        .watch_with(&slices.slices, |change| slices.on_slice_change(change))
        .run(reconcile)
        .await;
}

/// Endpoints can opt out with a label. Those that serve as a lock for leader election are left out
/// too.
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
        let not_ready = subset
            .not_ready_addresses()
            .iter()
            .map(|address| (address, false));
        for (address, is_ready) in ready.chain(not_ready).take(MAX_PER_SUBSET) {
            let Some(ip) = parse_ip(address.ip().get()) else {
                continue;
            };
            let endpoint = value!({
                "addresses": [(ip.to_string())],
                "conditions": {"ready": is_ready},
                "targetRef": (address.target_ref().value()),
                "nodeName": (address.node_name().opt()),
                "hostname": (address.hostname().opt()),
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
