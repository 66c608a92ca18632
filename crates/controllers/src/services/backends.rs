//! The pods that a Service selects.

use std::sync::Arc;

use skeg_client::{Entry, Informer};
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
    spec.selector()
        .value()
        .filter(|_| spec.r#type() != "ExternalName")
}

/// The Service's labels, and whether it is headless.
pub(super) fn labels(service: &Value) -> Map {
    let mut labels: Map = service["metadata"]["labels"]
        .entries()
        .filter(|(key, _)| *key != HEADLESS_LABEL)
        .collect();
    labels.extend(
        (Service::of(service).spec().cluster_ip() == "None").then_some((HEADLESS_LABEL, "")),
    );
    labels
}

/// `family` is `IPv4` or `IPv6`. Pods that have finished are left out, and those that are being
/// deleted are not.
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

fn resolve(port: ServicePort<'_>, pod: PodSpec<'_>) -> Option<Value> {
    let number = port.target_port().int().or_else(|| {
        let running = pod.containers().iter().chain(
            pod.init_containers()
                .iter()
                .filter(|&init| is_sidecar(init)),
        );
        let mut offered = running.flat_map(|container| container.ports());
        let found = offered.find(|own| {
            own.name().opt() == port.target_port().text() && own.protocol().same(port.protocol())
        });
        Some(found?.container_port().get())
    })?;
    let mut resolved =
        value!({"name": (port.name().get()), "port": number, "protocol": (port.protocol().get())});
    resolved.make_map().extend(
        port.app_protocol()
            .opt()
            .map(|protocol| ("appProtocol", protocol)),
    );
    Some(resolved)
}
