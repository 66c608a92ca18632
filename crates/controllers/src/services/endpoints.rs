//! The Endpoints of a Service that has a selector.

use skeg_client::resources::{ENDPOINTS, PODS, SERVICES};
use skeg_client::{Client, Informer, Key, Next, Result};
use skeg_object::{Value, value};
use skeg_schema::api::core::v1::{Endpoints, EndpointsMut, Service};

use super::backends::{self, Backend, Selectors};
use crate::Context;

const MANAGER_LABEL: &str = "endpoints.kubernetes.io/managed-by";
const MANAGER: &str = "endpoint-controller";
const OVER_CAPACITY: &str = "endpoints.kubernetes.io/over-capacity";
const MAX_ADDRESSES: usize = 1000;

struct Lister {
    client: Client,
    services: Informer,
    pods: Informer,
    endpoints: Informer,
    /// The Services that were deleted. Their Endpoints go with them, whoever made those.
    deleted: parking_lot::Mutex<std::collections::HashSet<Key>>,
}

pub(crate) async fn run(context: Context) {
    let (services, pods, endpoints) = (context.informer(SERVICES), context.informer(PODS), context.informer(ENDPOINTS));
    let lister = Lister { client: context.client, services, pods, endpoints, deleted: Default::default() };
    let selectors = Selectors::default();
    let controller = selectors.controller(context.name, &lister.services, &lister.pods).watch(&lister.endpoints);
    let controller = controller.watch_with(&lister.services, |change| {
        let gone = Vec::from_iter(change.new.is_none().then(|| change.entry().key.clone()));
        lister.deleted.lock().extend(gone.clone());
        gone
    });
    controller.run(|key| lister.reconcile(key)).await;
}

impl Lister {
    async fn reconcile(&self, key: Key) -> Result<Next> {
        let found = self.endpoints.get(&key);
        match (self.services.get(&key).map(|service| service.tree()), found) {
            (Some(service), found) if backends::selector(&service).is_some() => {
                self.write(&service, found.map(|found| found.tree())).await?;
            }
            (None, Some(found)) if found.labels()[MANAGER_LABEL] == MANAGER || self.deleted.lock().contains(&key) => {
                self.client.delete(ENDPOINTS, &found).await?;
            }
            _ => {}
        }
        self.deleted.lock().remove(&key);
        Ok(Next::Never)
    }

    async fn write(&self, service: &Value, found: Option<Value>) -> Result<()> {
        let spec = Service::of(service).spec();
        let takes_all = spec.publish_not_ready_addresses().get();
        let mut backends = backends::backends(service, spec.ip_families().at(0).get(), &self.pods);
        backends.retain(|backend| {
            (takes_all || !backend.pod.is_deleted) && (!backend.ports.is_empty() || spec.ports().is_empty())
        });
        backends.iter_mut().for_each(|backend| backend.is_ready |= takes_all);
        backends.sort_by(|a, b| (!a.is_ready, &a.address).cmp(&(!b.is_ready, &b.address)));

        let fresh = || value!({"metadata": {"namespace": (service.namespace()), "name": (service.name())}});
        let mut wanted = found.clone().unwrap_or_else(fresh);
        let mut endpoints = EndpointsMut::of(&mut wanted);
        endpoints.metadata().labels().set(backends::labels(service));
        endpoints.metadata().labels().insert(MANAGER_LABEL, MANAGER);
        endpoints.metadata().annotations().remove(OVER_CAPACITY);
        if backends.len() > MAX_ADDRESSES {
            endpoints.metadata().annotations().insert(OVER_CAPACITY, "truncated");
        }
        endpoints.subsets().set(subsets(&backends[..backends.len().min(MAX_ADDRESSES)]));
        Endpoints::schema().conform(&mut wanted).map_err(skeg_object::Status::internal)?;
        match found {
            Some(found) if Endpoints::schema().same(&found, &wanted) => Ok(()),
            Some(_) => self.client.update(ENDPOINTS, wanted).await.map(drop),
            None => self.client.create(ENDPOINTS, wanted).await.map(drop),
        }
    }
}

/// One for each set of ports.
fn subsets(backends: &[Backend]) -> Vec<Value> {
    let mut subsets = Vec::<Value>::new();
    for backend in backends {
        let index = subsets.iter().position(|subset| subset["ports"].items() == backend.ports).unwrap_or_else(|| {
            subsets.push(value!({"ports": (backend.ports.clone()), "addresses": [], "notReadyAddresses": []}));
            subsets.len() - 1
        });
        let address = value!({
            "ip": (&backend.address), "nodeName": (backend.pod.node()), "hostname": (backend.hostname.as_ref()), "targetRef": (backend.reference()),
        });
        let list = subsets[index].entry(if backend.is_ready { "addresses" } else { "notReadyAddresses" });
        list.as_list_mut().into_iter().for_each(|list| list.push(address.clone()));
    }
    subsets
}
