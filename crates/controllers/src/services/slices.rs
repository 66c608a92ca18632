//! The EndpointSlices of a Service that has a selector.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;
use skeg_client::resources::{ENDPOINT_SLICES, NODES, PODS, SERVICES};
use skeg_client::{Change, Entry, Informer, Key, Result};
use skeg_object::{Str, Value, value};
use skeg_runtime::{Action, Controller, EventRecorder};
use skeg_schema::api::core::v1::{Service, ServiceSpec};

use super::ZONE_LABEL;
use super::backends::{self, Backend};
use super::publish::{Groups, Metadata, Publisher};
use super::selectors::Selectors;
use super::topology::{self, Capacity};
use crate::Context;
use crate::pacing::pause_after_reading;

struct Slicer {
    publisher: Publisher,
    recorder: EventRecorder,
    services: Informer,
    pods: Informer,
    nodes: Informer,
    selectors: Selectors,
    /// By node.
    capacities: Mutex<HashMap<Str, Capacity>>,
    /// The Services whose hints depend on those.
    topology_aware: Mutex<BTreeSet<Key>>,
}

pub(crate) async fn run(context: Context) {
    let client = context.client.clone();
    let slices = context.informer(ENDPOINT_SLICES);
    let slicer = Slicer {
        publisher: Publisher {
            client,
            slices,
            manager: "endpointslice-controller.k8s.io",
            max_endpoints: 100,
        },
        recorder: context.recorder("endpoint-slice-controller"),
        services: context.informer(SERVICES),
        pods: context.informer(PODS),
        nodes: context.informer(NODES),
        selectors: Selectors::default(),
        capacities: Mutex::default(),
        topology_aware: Mutex::default(),
    };
    let controller = (slicer.selectors.watch(
        Controller::new("endpoint_slice"),
        &slicer.services,
        &slicer.pods,
    ))
    .watch_with(&slicer.publisher.slices, |change| {
        slicer.publisher.hear(change)
    })
    .watch_with(&slicer.nodes, |change| slicer.hear_node(change));
    controller.run(|key| slicer.reconcile(key)).await;
}

fn zone(node: &Entry) -> Option<&str> {
    node.labels()[ZONE_LABEL]
        .as_str()
        .filter(|zone| !zone.is_empty())
}

fn is_ready(endpoint: &Value) -> bool {
    endpoint["conditions"]["ready"].as_bool() == Some(true)
}

fn add_distribution_hints(endpoint: &mut Value, traffic_distribution: &str) {
    if let Some(zone) = endpoint["zone"]
        .as_str()
        .filter(|_| !traffic_distribution.is_empty())
    {
        let zones = value!([{"name": zone}]);
        endpoint.entry("hints").set("forZones", zones);
    }
    if traffic_distribution == "PreferSameNode" {
        let nodes = value!([{"name": (&endpoint["nodeName"])}]);
        endpoint.entry("hints").set("forNodes", nodes);
    }
}

impl Slicer {
    fn hear_node(&self, change: &Change) -> Vec<Key> {
        let name = &change.entry().key.name;
        let capacity = Capacity::of(change.new_tree());
        let before = match capacity.clone() {
            Some(capacity) => self.capacities.lock().insert(name.clone(), capacity),
            None => self.capacities.lock().remove(name),
        };
        let mut services = Vec::new();
        if before != capacity {
            services.extend(self.topology_aware.lock().iter().cloned());
        }
        if change.old.as_deref().map(zone) != change.new.as_deref().map(zone) {
            services.extend(
                self.pods
                    .on_node(name)
                    .iter()
                    .flat_map(|pod| self.selectors.selecting(pod)),
            );
        }
        services
    }

    /// A Service that is being deleted carries traffic for as long as a finalizer keeps it.
    async fn reconcile(&self, key: Key) -> Result<Action> {
        self.topology_aware.lock().remove(&key);
        // The garbage collector takes the slices of a Service that has gone.
        let service = self.services.get(&key).map(|service| service.tree());
        let Some(service) = service.filter(|service| backends::selector(service).is_some()) else {
            return Ok(Action::await_change());
        };
        let spec = Service::of(&service).spec();
        let mut groups = Groups::default();
        let mut pods_read = 0;
        for family in spec.ip_families().strs() {
            let backends = backends::backends(&service, family, &self.pods);
            pods_read += backends.len();
            let mut endpoints: Vec<_> = backends
                .iter()
                .filter_map(|backend| Some((backend, self.endpoint(backend, spec)?)))
                .collect();
            let ready = endpoints
                .iter_mut()
                .map(|(_, endpoint)| endpoint)
                .filter(|endpoint| is_ready(endpoint));
            self.add_hints(&service, ready.collect());
            if endpoints.is_empty() {
                groups.add(family, &[], None);
            }
            for (backend, endpoint) in endpoints {
                groups.add(family, &backend.ports, Some(endpoint));
            }
        }
        let metadata = Metadata {
            owner: &service,
            labels: backends::labels(&service),
            annotations: None,
        };
        let outcome = self.publisher.publish(&key, metadata, groups).await;
        pause_after_reading(pods_read).await;
        if let Some(error) = outcome.as_ref().err().filter(|error| error.code != 409) {
            let why = format!(
                "Error updating Endpoint Slices for Service {key}: {}",
                error.message
            );
            self.recorder
                .warning(&service, "FailedToUpdateEndpointSlices", why);
        }
        outcome.map(|()| Action::await_change())
    }

    fn add_hints(&self, service: &Value, ready: Vec<&mut Value>) {
        if !topology::is_auto(service) {
            for endpoint in ready {
                add_distribution_hints(
                    endpoint,
                    Service::of(service).spec().traffic_distribution().get(),
                );
            }
            return;
        }
        self.topology_aware.lock().insert(Key::of(service));
        let homes: Vec<_> = ready
            .iter()
            .map(|endpoint| endpoint["zone"].text())
            .collect();
        match topology::assign(self.capacities.lock().values(), &homes) {
            Ok(zones) => {
                for (endpoint, zone) in ready.into_iter().zip(zones) {
                    endpoint.set("hints", value!({"forZones": [{"name": zone}]}));
                }
            }
            Err(why) => self
                .recorder
                .warning(service, "TopologyAwareHintsDisabled", why),
        }
    }

    /// A pod whose node has gone gets no traffic.
    fn endpoint(&self, backend: &Backend, service: ServiceSpec<'_>) -> Option<Value> {
        let pod = &backend.pod;
        let takes_all = service.publish_not_ready_addresses().get();
        let node = self.nodes.find("", pod.node());
        let is_ready = takes_all || (backend.is_ready && !pod.is_deleted);
        let endpoint = value!({
            "addresses": [(&backend.address)],
            "conditions": {"ready": is_ready, "serving": (backend.is_ready), "terminating": (pod.is_deleted)},
            "targetRef": (backend.reference()),
            "nodeName": (Some(pod.node()).filter(|name| !name.is_empty())),
            "zone": (node.as_deref().and_then(zone)),
            "hostname": (backend.hostname.as_ref()),
        });
        (takes_all || node.is_some()).then_some(endpoint)
    }
}
