//! Finds the pods that a Service selects, with their addresses and ports. Both the Endpoints and
//! the EndpointSlice controller start from these.

use std::sync::Arc;

use skeg_client::{Entry, Informer};
use skeg_kinds::conditions;
use skeg_kinds::core::pod::is_sidecar;
use skeg_kinds::net::parse_ip;
use skeg_object::{Map, Str, Value, value};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Pod, PodSpec, Service, ServicePort};

use super::HEADLESS_LABEL;
use crate::util::metadata;

/// One pod's address in one IP family.
pub(super) struct Backend {
    pub address: String,
    pub pod: Arc<Entry>,
    pub is_ready: bool,
    /// The pod's hostname, if its `subdomain` is this Service.
    pub hostname: Option<Str>,
    /// The Service's ports that the pod has, with its own numbers for them.
    pub ports: Vec<Value>,
}

impl Backend {
    /// The `targetRef` of this backend's endpoint.
    pub(super) fn reference(&self) -> Value {
        let Entry { key, uid, .. } = &*self.pod;
        value!({"kind": "Pod", "namespace": (&key.namespace), "name": (&key.name), "uid": uid})
    }
}

/// A Service's selector. It is `None` if the Service has none or is an `ExternalName`, in which
/// case somebody else says where its traffic goes.
pub(super) fn selector(service: &Value) -> Option<&Value> {
    let spec = Service::of(service).spec();
    spec.selector()
        .value()
        .filter(|_| spec.r#type() != "ExternalName")
}

/// The labels of a Service's Endpoints and EndpointSlices: its own, and a mark if it is headless.
pub(super) fn labels(service: &Value) -> Map {
    let own = metadata(service).labels().strs();
    let mut labels: Map = own.filter(|(key, _)| *key != HEADLESS_LABEL).collect();
    if Service::of(service).spec().cluster_ip() == "None" {
        labels.extend([(HEADLESS_LABEL, "")]);
    }
    labels
}

/// The selected pods that have an address in `family`, which is `IPv4` or `IPv6`. Finished pods are
/// left out, and terminating ones are not.
pub(super) fn backends(service: &Value, family: &str, pods: &Informer) -> Vec<Backend> {
    let Some(selector) = selector(service) else {
        return Vec::new();
    };
    let labels: Vec<_> = selector
        .entries()
        .map(|(key, value)| (key, value.text()))
        .collect();
    let backend = |entry: Arc<Entry>| {
        let tree = entry.tree();
        let spec = Pod::of(&tree).spec();
        let status = Pod::of(&tree).status();
        let mut addresses = status
            .pod_ips()
            .iter()
            .filter_map(|address| parse_ip(address.ip().get()));
        Some(Backend {
            address: addresses
                .find(|address| address.is_ipv4() == (family == "IPv4"))?
                .to_string(),
            is_ready: conditions::holds(&tree, "Ready"),
            hostname: spec
                .hostname()
                .opt()
                .filter(|_| spec.subdomain() == service.name())
                .map(Str::from),
            ports: Service::of(service)
                .spec()
                .ports()
                .iter()
                .filter_map(|port| resolve(port, spec))
                .collect(),
            pod: entry,
        })
    };
    pods.with_labels(service.namespace(), &labels)
        .into_iter()
        .filter(|pod| !pod.has_finished())
        .filter_map(backend)
        .collect()
}

/// A Service's port with the number that it has on a pod. It is `None` if the `targetPort` is a
/// name that none of the pod's containers has.
fn resolve(port: ServicePort<'_>, pod: PodSpec<'_>) -> Option<Value> {
    let number = port
        .target_port()
        .int()
        .or_else(|| find_named_port(port, pod))?;
    let mut resolved =
        value!({"name": (port.name().get()), "port": number, "protocol": (port.protocol().get())});
    if let Some(protocol) = port.app_protocol().opt() {
        resolved.set("appProtocol", protocol);
    }
    Some(resolved)
}

fn find_named_port(port: ServicePort<'_>, pod: PodSpec<'_>) -> Option<i64> {
    let sidecars = pod
        .init_containers()
        .iter()
        .filter(|&init| is_sidecar(init));
    let containers = pod.containers().iter().chain(sidecars);
    let named = containers
        .flat_map(|container| container.ports())
        .find(|own| {
            own.name().opt() == port.target_port().text() && own.protocol().same(port.protocol())
        })?;
    Some(named.container_port().get())
}
