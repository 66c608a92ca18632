//! The Endpoints controller, which writes the Endpoints of each Service that has a selector.

use std::collections::HashSet;

use parking_lot::Mutex;
use skeg_client::resources::{ENDPOINTS, PODS, SERVICES};
use skeg_client::{Change, Client, Informer, Key, Result};
use skeg_object::{Value, value};
use skeg_runtime::{Action, Controller, WorkQueue};
use skeg_schema::api::core::v1::{
    EndpointSubset, EndpointSubsetMut, Endpoints, EndpointsMut, Service,
};

use super::backends::{self, Backend};
use super::selectors::Selectors;
use crate::Context;
use crate::util::pause_after_reading;

const MANAGER_LABEL: &str = "endpoints.kubernetes.io/managed-by";
const MANAGER: &str = "endpoint-controller";
const OVER_CAPACITY: &str = "endpoints.kubernetes.io/over-capacity";
const MAX_ADDRESSES: usize = 1000;

struct EndpointsController {
    client: Client,
    services: Informer,
    pods: Informer,
    endpoints: Informer,
    /// The Endpoints that this controller may have written for a Service that is gone.
    suspects: Mutex<HashSet<Key>>,
}

pub(crate) async fn run(context: Context) {
    let endpoints = context.informer(ENDPOINTS);
    // The API server deletes Endpoints along with their Service, so only a write that raced with
    // that leaves any behind. Those that appear later without a Service are somebody else's,
    // whatever their labels say.
    let leftovers: HashSet<Key> = endpoints
        .all()
        .iter()
        .map(|found| found.key.clone())
        .collect();
    let queue = WorkQueue::default();
    for key in &leftovers {
        queue.add(key.clone());
    }
    let this = EndpointsController {
        client: context.client.clone(),
        services: context.informer(SERVICES),
        pods: context.informer(PODS),
        endpoints,
        suspects: Mutex::new(leftovers),
    };
    let selectors = Selectors::default();
    selectors
        .watch(
            Controller::with_queue("endpoint", queue),
            &this.services,
            &this.pods,
        )
        .watch_if(&this.services, |change| {
            if change.is_removal() {
                this.suspects.lock().insert(change.entry().key.clone());
            }
            change.is_removal()
        })
        // As upstream, someone's edit of the Endpoints stands until the Service or its pods change.
        // Undoing it at once could start a fight.
        .watch_if(&this.endpoints, Change::is_removal)
        .run(|key| this.reconcile(key))
        .await;
}

impl EndpointsController {
    async fn reconcile(&self, key: Key) -> Result<Action> {
        let is_suspect = self.suspects.lock().contains(&key);
        let found = self.endpoints.get(&key);
        match (self.services.get(&key).map(|service| service.tree()), found) {
            (Some(service), found) if backends::selector(&service).is_some() => {
                self.write(&service, found.map(|found| found.tree()))
                    .await?;
            }
            (None, Some(found)) if is_suspect && found.labels()[MANAGER_LABEL] == MANAGER => {
                self.client.delete(ENDPOINTS, &found).await?;
            }
            _ => {}
        }
        if is_suspect {
            self.suspects.lock().remove(&key);
        }
        Ok(Action::await_change())
    }

    /// Creates or updates a Service's Endpoints. `found` is what is stored now.
    async fn write(&self, service: &Value, found: Option<Value>) -> Result<()> {
        let spec = Service::of(service).spec();
        let publishes_not_ready = spec.publish_not_ready_addresses().get();
        let mut backends = backends::backends(service, spec.ip_families().at(0).get(), &self.pods);
        backends.retain(|backend| {
            (publishes_not_ready || !backend.pod.is_deleted)
                && (!backend.ports.is_empty() || spec.ports().is_empty())
        });
        for backend in backends.iter_mut() {
            backend.is_ready |= publishes_not_ready;
        }
        // Ready addresses come first, so that they are the last to be truncated.
        backends.sort_by(|a, b| (!a.is_ready, &a.address).cmp(&(!b.is_ready, &b.address)));

        let fresh =
            || value!({"metadata": {"namespace": (service.namespace()), "name": (service.name())}});
        let mut wanted = found.clone().unwrap_or_else(fresh);
        let mut endpoints = EndpointsMut::of(&mut wanted);
        endpoints.metadata().labels().set(backends::labels(service));
        endpoints.metadata().labels().insert(MANAGER_LABEL, MANAGER);
        endpoints.metadata().annotations().remove(OVER_CAPACITY);
        if backends.len() > MAX_ADDRESSES {
            endpoints
                .metadata()
                .annotations()
                .insert(OVER_CAPACITY, "truncated");
        }
        endpoints
            .subsets()
            .set(subsets(&backends[..backends.len().min(MAX_ADDRESSES)]));
        Endpoints::schema()
            .conform(&mut wanted)
            .map_err(skeg_object::Status::internal)?;
        match found {
            Some(found) if Endpoints::schema().same(&found, &wanted) => {}
            Some(_) => drop(self.client.update(ENDPOINTS, wanted).await?),
            None => drop(self.client.create(ENDPOINTS, wanted).await?),
        }
        pause_after_reading(backends.len()).await;
        Ok(())
    }
}

/// Groups the backends into one subset for each set of ports.
fn subsets(backends: &[Backend]) -> Vec<Value> {
    let mut subsets = Vec::<Value>::new();
    for backend in backends {
        let has_ports =
            |subset: &Value| EndpointSubset::of(subset).ports().as_slice() == backend.ports;
        let index = subsets.iter().position(has_ports).unwrap_or(subsets.len());
        if index == subsets.len() {
            let ports = backend.ports.clone();
            subsets.push(value!({"ports": ports, "addresses": [], "notReadyAddresses": []}));
        }
        let address = value!({
            "ip": (&backend.address),
            "nodeName": (backend.pod.node()),
            "hostname": (backend.hostname.as_ref()),
            "targetRef": (backend.reference()),
        });
        let mut subset = EndpointSubsetMut::of(&mut subsets[index]);
        if backend.is_ready {
            subset.addresses().push(address);
        } else {
            subset.not_ready_addresses().push(address);
        }
    }
    subsets
}
