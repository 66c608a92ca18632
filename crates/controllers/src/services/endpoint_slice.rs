//! The EndpointSlice controller, which works out the endpoints of each Service that has a selector,
//! with their topology hints. `slice_reconciler` spreads them over slices.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;
use skeg_client::resources::{ENDPOINT_SLICES, NODES, PODS, SERVICES};
use skeg_client::{Change, Entry, Informer, Key, Result};
use skeg_object::{Str, Value, value};
use skeg_runtime::{Action, Controller, EventRecorder};
use skeg_schema::api::core::v1::{Service, ServiceSpec};
use skeg_schema::api::discovery::v1::Endpoint;

use super::ZONE_LABEL;
use super::backends::{self, Backend};
use super::selectors::Selectors;
use super::slice_reconciler::{Groups, Metadata, SliceReconciler};
use super::topology::{self, Capacity};
use crate::Context;
use crate::util::pause_after_reading;

struct EndpointSliceController {
    reconciler: SliceReconciler,
    recorder: EventRecorder,
    services: Informer,
    pods: Informer,
    nodes: Informer,
    selectors: Selectors,
    /// What each ready worker node adds to its zone, by the node's name.
    capacities: Mutex<HashMap<Str, Capacity>>,
    /// The Services whose hints depend on those capacities.
    topology_aware: Mutex<BTreeSet<Key>>,
}

pub(crate) async fn run(context: Context) {
    let client = context.client.clone();
    let slices = context.informer(ENDPOINT_SLICES);
    let this = EndpointSliceController {
        reconciler: SliceReconciler {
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
    this.selectors
        .watch(
            Controller::new("endpoint_slice"),
            &this.services,
            &this.pods,
        )
        .watch_with(&this.reconciler.slices, |change| {
            this.reconciler.on_slice_change(change)
        })
        .watch_with(&this.nodes, |change| this.on_node_change(change))
        .run(|key| this.reconcile(key))
        .await;
}

fn zone(node: &Entry) -> Option<&str> {
    node.labels()[ZONE_LABEL]
        .as_str()
        .filter(|zone| !zone.is_empty())
}

fn is_ready(endpoint: &Value) -> bool {
    Endpoint::of(endpoint).conditions().ready().get()
}

/// Adds the hints for a Service's `trafficDistribution`: the endpoint's own zone, and perhaps node.
fn add_distribution_hints(endpoint: &mut Value, traffic_distribution: &str) {
    if !traffic_distribution.is_empty()
        && let Some(zone) = Endpoint::of(endpoint).zone().opt()
    {
        let zones = value!([{"name": zone}]);
        endpoint.entry("hints").set("forZones", zones);
    }
    if traffic_distribution == "PreferSameNode" {
        let nodes = value!([{"name": (Endpoint::of(endpoint).node_name().opt())}]);
        endpoint.entry("hints").set("forNodes", nodes);
    }
}

impl EndpointSliceController {
    /// Finds the Services whose hints depend on the node's capacity, or whose endpoints have its
    /// zone.
    fn on_node_change(&self, change: &Change) -> Vec<Key> {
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

    /// A terminating Service is reconciled too, as it carries traffic for as long as a finalizer
    /// keeps it.
    async fn reconcile(&self, key: Key) -> Result<Action> {
        self.topology_aware.lock().remove(&key);
        // The garbage collector deletes the slices of a Service that is gone.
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
        let outcome = self.reconciler.reconcile(&key, metadata, groups).await;
        pause_after_reading(pods_read).await;
        if let Err(error) = &outcome
            && error.code != 409
        {
            let why = format!(
                "Error updating Endpoint Slices for Service {key}: {}",
                error.message
            );
            self.recorder
                .warning(&service, "FailedToUpdateEndpointSlices", why);
        }
        outcome?;
        Ok(Action::await_change())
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
            .map(|endpoint| Endpoint::of(endpoint).zone().get())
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

    /// The endpoint for a backend. A pod whose node is gone gets none, unless the Service publishes
    /// addresses that are not ready.
    fn endpoint(&self, backend: &Backend, service: ServiceSpec<'_>) -> Option<Value> {
        let pod = &backend.pod;
        let publishes_not_ready = service.publish_not_ready_addresses().get();
        let node = self.nodes.find("", pod.node());
        let is_ready = publishes_not_ready || (backend.is_ready && !pod.is_deleted);
        let endpoint = value!({
            "addresses": [(&backend.address)],
            "conditions": {
                "ready": is_ready,
                "serving": (backend.is_ready),
                "terminating": (pod.is_deleted),
            },
            "targetRef": (backend.reference()),
            "nodeName": (Some(pod.node()).filter(|name| !name.is_empty())),
            "zone": (node.as_deref().and_then(zone)),
            "hostname": (backend.hostname.as_ref()),
        });
        (publishes_not_ready || node.is_some()).then_some(endpoint)
    }
}
