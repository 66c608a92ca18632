//! The pods that a Service selects.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use skeg_client::{Change, Controller, Entry, Informer, Key};
use skeg_kinds::conditions;
use skeg_kinds::core::pod::is_sidecar;
use skeg_kinds::net::parse_ip;
use skeg_object::{Map, Str, Value, value};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Pod, PodSpec, Service, ServicePort};

use super::HEADLESS_LABEL;

/// One pod's address in one IP family.
pub(super) struct Backend {
    pub address: String,
    pub pod: Arc<Entry>,
    pub is_ready: bool,
    /// Set if the pod has a name of its own under this Service.
    pub hostname: Option<Str>,
    /// Those of the Service's that the pod has, with its numbers for them.
    pub ports: Vec<Value>,
}

impl Backend {
    pub(super) fn reference(&self) -> Value {
        let Entry { key, uid, .. } = &*self.pod;
        value!({"kind": "Pod", "namespace": (&key.namespace), "name": (&key.name), "uid": uid})
    }
}

/// `None` if somebody else says where the Service's traffic goes.
pub(super) fn selector(service: &Value) -> Option<&Value> {
    let spec = Service::of(service).spec();
    spec.selector().value().filter(|_| spec.r#type() != "ExternalName")
}

fn selects(selector: &Value, pod: &Entry) -> bool {
    selector.entries().all(|(key, wanted)| pod.labels()[key] == *wanted)
}

/// The Service's labels, and whether it is headless.
pub(super) fn labels(service: &Value) -> Map {
    let mut labels: Map = service["metadata"]["labels"].entries().filter(|(key, _)| *key != HEADLESS_LABEL).collect();
    labels.extend((Service::of(service).spec().cluster_ip() == "None").then_some((HEADLESS_LABEL, "")));
    labels
}

/// `family` is `IPv4` or `IPv6`. Pods that have finished are left out, and those that are being deleted are not.
pub(super) fn backends(service: &Value, family: &str, pods: &Informer) -> Vec<Backend> {
    let is_running = |pod: &Entry| !matches!(pod.field("status.phase"), "Succeeded" | "Failed");
    let is_selected =
        |pod: &Arc<Entry>| selector(service).is_some_and(|selector| selects(selector, pod)) && is_running(pod);
    let backend = |entry: Arc<Entry>| {
        let tree = entry.tree();
        let (spec, status) = (Pod::of(&tree).spec(), Pod::of(&tree).status());
        let mut addresses = status.pod_ips().iter().filter_map(|address| parse_ip(address.ip().get()));
        Some(Backend {
            address: addresses.find(|address| address.is_ipv4() == (family == "IPv4"))?.to_string(),
            is_ready: conditions::holds(&tree, "Ready"),
            hostname: spec.hostname().opt().filter(|_| spec.subdomain() == service.name()).map(Str::from),
            ports: Service::of(service).spec().ports().iter().filter_map(|port| resolve(port, spec)).collect(),
            pod: entry,
        })
    };
    pods.in_namespace(service.namespace()).into_iter().filter(is_selected).filter_map(backend).collect()
}

fn resolve(port: ServicePort<'_>, pod: PodSpec<'_>) -> Option<Value> {
    let number = port.target_port().int().or_else(|| {
        let running = pod.containers().iter().chain(pod.init_containers().iter().filter(|&init| is_sidecar(init)));
        let mut offered = running.flat_map(|container| container.ports());
        let found =
            offered.find(|own| own.name().opt() == port.target_port().text() && own.protocol().same(port.protocol()));
        Some(found?.container_port().get())
    })?;
    let mut resolved = value!({"name": (port.name().get()), "port": number, "protocol": (port.protocol().get())});
    resolved.make_map().extend(port.app_protocol().opt().map(|protocol| ("appProtocol", protocol)));
    Some(resolved)
}

/// Each namespace's Services, with their selectors.
#[derive(Default)]
pub(super) struct Selectors(Mutex<HashMap<Str, BTreeMap<Str, Value>>>);

impl Selectors {
    /// Reconciles a Service when it changes, and when a pod does that it selects or did select.
    pub(super) fn controller<'a>(&'a self, name: &'static str, services: &Informer, pods: &Informer) -> Controller<'a> {
        let controller = Controller::new(name).watch_with(services, |change| self.hear_service(change));
        controller.watch_with(pods, |change| change.entries().flat_map(|pod| self.selecting(pod)).collect())
    }

    fn hear_service(&self, change: &Change) -> Vec<Key> {
        let (key, mut namespaces) = (&change.entry().key, self.0.lock());
        let services = namespaces.entry(key.namespace.clone()).or_default();
        match selector(change.new_tree()) {
            Some(selector) => drop(services.insert(key.name.clone(), selector.clone())),
            None => drop(services.remove(&key.name)),
        }
        if services.is_empty() {
            namespaces.remove(&key.namespace);
        }
        vec![key.clone()]
    }

    pub(super) fn selecting(&self, pod: &Entry) -> Vec<Key> {
        let namespaces = self.0.lock();
        let services = namespaces.get(&pod.key.namespace).filter(|_| !pod.field("status.podIP").is_empty());
        let selecting = services.into_iter().flatten().filter(|(_, selector)| selects(selector, pod));
        selecting.map(|(name, _)| Key::new(&pod.key.namespace, name)).collect()
    }
}
