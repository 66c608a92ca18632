//! The EndpointSlices of a Service that has a selector.

use skeg_client::resources::{ENDPOINT_SLICES, NODES, PODS, SERVICES};
use skeg_client::{Change, Entry, Informer, Key, Next, Recorder, Result};
use skeg_object::{Value, value};
use skeg_schema::api::core::v1::{Service, ServiceSpec};

use super::backends::{self, Backend, Selectors};
use super::publish::{Groups, Publisher};
use crate::Context;

struct Slicer {
    publisher: Publisher,
    recorder: Recorder,
    services: Informer,
    pods: Informer,
    nodes: Informer,
    selectors: Selectors,
}

pub(crate) async fn run(context: Context) {
    let (client, slices) = (context.client.clone(), context.informer(ENDPOINT_SLICES));
    let slicer = Slicer {
        publisher: Publisher { client, slices, manager: "endpointslice-controller.k8s.io", max_endpoints: 100 },
        recorder: context.recorder("endpoint-slice-controller"),
        services: context.informer(SERVICES),
        pods: context.informer(PODS),
        nodes: context.informer(NODES),
        selectors: Selectors::default(),
    };
    let controller = (slicer.selectors.controller(context.name, &slicer.services, &slicer.pods))
        .watch_with(&slicer.publisher.slices, |change| slicer.publisher.hear(change))
        .watch_with(&slicer.nodes, |change| slicer.hear_node(change));
    controller.run(|key| slicer.reconcile(key)).await;
}

fn zone(node: &Entry) -> Option<&str> {
    node.labels()["topology.kubernetes.io/zone"].as_str().filter(|zone| !zone.is_empty())
}

impl Slicer {
    fn hear_node(&self, change: &Change) -> Vec<Key> {
        if change.old.as_deref().map(zone) == change.new.as_deref().map(zone) {
            return Vec::new();
        }
        self.pods.on_node(&change.entry().key.name).iter().flat_map(|pod| self.selectors.selecting(pod)).collect()
    }

    async fn reconcile(&self, key: Key) -> Result<Next> {
        // The garbage collector takes the slices of a Service that has gone.
        let service = self.services.get(&key).filter(|service| !service.is_deleted).map(|service| service.tree());
        let Some(service) = service.filter(|service| backends::selector(service).is_some()) else {
            return Ok(Next::Never);
        };
        let (spec, mut groups) = (Service::of(&service).spec(), Groups::default());
        for family in spec.ip_families().strs() {
            let mut is_empty = true;
            for backend in backends::backends(&service, family, &self.pods) {
                if let Some(endpoint) = self.endpoint(&backend, spec) {
                    groups.add(family, &backend.ports, Some(endpoint));
                    is_empty = false;
                }
            }
            if is_empty {
                groups.add(family, &[], None);
            }
        }
        let outcome = self.publisher.publish(&key, &service, backends::labels(&service), groups).await;
        if let Some(error) = outcome.as_ref().err().filter(|error| error.code != 409) {
            let why = format!("Error updating Endpoint Slices for Service {key}: {}", error.message);
            self.recorder.warning(&service, "FailedToUpdateEndpointSlices", why);
        }
        outcome.map(|()| Next::Never)
    }

    /// A pod whose node has gone gets no traffic.
    fn endpoint(&self, backend: &Backend, service: ServiceSpec<'_>) -> Option<Value> {
        let (pod, takes_all) = (&backend.pod, service.publish_not_ready_addresses().get());
        let node = self.nodes.find("", pod.node());
        let zone = node.as_deref().and_then(zone);
        let is_ready = takes_all || (backend.is_ready && !pod.is_deleted);
        let mut endpoint = value!({
            "addresses": [(&backend.address)],
            "conditions": {"ready": is_ready, "serving": (backend.is_ready), "terminating": (pod.is_deleted)},
            "targetRef": (backend.reference()),
            "nodeName": (Some(pod.node()).filter(|name| !name.is_empty())), "zone": zone, "hostname": (backend.hostname.as_ref()),
        });
        let preference = service.traffic_distribution().get();
        if let Some(zone) = zone.filter(|_| is_ready && !preference.is_empty()) {
            endpoint.entry("hints").set("forZones", value!([{"name": zone}]));
        }
        if is_ready && preference == "PreferSameNode" {
            endpoint.entry("hints").set("forNodes", value!([{"name": (pod.node())}]));
        }
        (takes_all || node.is_some()).then_some(endpoint)
    }
}
