//! Why a Service has no ready endpoint.
//!
//! `extensions` asks this too, of the Service behind a webhook or an aggregated API.

use itertools::Itertools;
use skeg_client::resources::{ENDPOINT_SLICES, ENDPOINTS, PODS};
use skeg_kinds::conditions;
use skeg_kinds::core::pod::all_containers;
use skeg_object::{Value, value};
use skeg_schema::api::core::v1::{Endpoints, Pod, Service};
use skeg_schema::api::discovery::v1::EndpointSlice;

use crate::objects::{has_ended, is_terminating, metadata};
use crate::report::{Basis, Code, Finding, counted};
use crate::world::World;

/// How many pods are searched for a near miss. A hint is not worth comparing every Service with
/// every pod.
const MAX_PODS_COMPARED: usize = 500;

/// The pods that a Service's selector matches, and that have not ended.
pub(crate) fn selected_pods<'a>(world: &'a World, service: &'a Value) -> Vec<&'a Value> {
    let selector = Service::of(service).spec().selector();
    if selector.is_empty() {
        return Vec::new();
    }
    let mut pods = world.labelled(PODS, service.namespace(), selector);
    pods.retain(|pod| !has_ended(pod));
    pods
}

/// Whether a Service has a ready endpoint, or `None` if a dump has neither its EndpointSlices nor
/// its Endpoints.
fn has_endpoints(world: &World, service: &Value) -> Option<bool> {
    if !world.knows(ENDPOINT_SLICES) {
        let endpoints = world.get(ENDPOINTS, service.namespace(), service.name())?;
        let mut subsets = Endpoints::of(endpoints).subsets().iter();
        return Some(subsets.any(|subset| !subset.addresses().is_empty()));
    }
    let needs_port = !Service::of(service).spec().ports().is_empty();
    let like = value!({"metadata": {"labels": {"kubernetes.io/service-name": (service.name())}}});
    let slices = world.labelled(
        ENDPOINT_SLICES,
        service.namespace(),
        metadata(&like).labels(),
    );
    let mut endpoints = slices
        .into_iter()
        .map(EndpointSlice::of)
        .filter(|slice| !needs_port || !slice.ports().is_empty())
        .flat_map(|slice| slice.endpoints());
    Some(endpoints.any(|endpoint| endpoint.conditions().ready().opt() != Some(false)))
}

/// Reports a Service that is known to have no ready endpoint, and says why.
pub(crate) fn no_endpoints(world: &World, service: &Value) -> Option<Finding> {
    let spec = Service::of(service).spec();
    let has_endpoints = has_endpoints(world, service);
    // The copy's own `kubernetes` Service stands in the place of the source's.
    let is_api_server = service.namespace() == "default" && service.name() == "kubernetes";
    if spec.r#type() == "ExternalName" || is_api_server || has_endpoints == Some(true) {
        return None;
    }
    let is_known_empty = has_endpoints == Some(false);
    let finding = |cause: &str| world.finding(Code::NoEndpoints, service, cause);

    if spec.selector().is_empty() {
        let cause = "It has no selector, and nobody has given it a ready endpoint.";
        let fix =
            "Give it a selector, or an EndpointSlice with the label kubernetes.io/service-name.";
        return is_known_empty.then(|| finding(cause).with_fix(fix));
    }
    let mut pods = selected_pods(world, service);
    if pods.is_empty() && !world.knows(PODS) {
        return is_known_empty.then(|| finding("It has no ready endpoint."));
    }
    if pods.is_empty() {
        let selector = spec
            .selector()
            .strs()
            .map(|(key, value)| format!("{key}={value}"))
            .join(",");
        let finding = finding(&format!("Its selector {selector} matches no pod."))
            .with_evidence(near_miss(world, service))
            .with_fix("Correct the selector or the pods' labels, or start the pods.");
        return Some(finding);
    }

    let selected = counted(pods.len(), "pod");
    pods.retain(|pod| conditions::holds(pod, "Ready") && !is_terminating(pod));
    if pods.is_empty() && !spec.publish_not_ready_addresses().get() {
        let finding = finding(&format!("It selects {selected}, and none is ready."));
        return Some(finding.with_basis(Some(Basis::UnreadyPods)));
    }
    if let Some(finding) = unresolved_port(world, service, &pods) {
        return Some(finding);
    }
    let cause = "It selects ready pods, but none of them is among its endpoints.";
    is_known_empty.then(|| finding(cause).with_fix("Check that the controller manager runs."))
}

/// Reports a Service that has ready endpoints, but not for each of its ports.
pub(super) fn partly_served(world: &World, service: &Value) -> Option<Finding> {
    let pods = selected_pods(world, service);
    unresolved_port(world, service, &pods).filter(|_| !pods.is_empty())
}

fn unresolved_port(world: &World, service: &Value, pods: &[&Value]) -> Option<Finding> {
    let ports = Service::of(service).spec().ports().iter();
    let mut names = ports.filter_map(|port| port.target_port().text());
    let name = names.find(|name| !pods.iter().any(|pod| has_port_named(pod, name)))?;
    let cause = format!("Its targetPort {name} is not the name of a port of its pods.");
    let fix = "Name that port in the container, or give the targetPort as a number.";
    Some(
        world
            .finding(Code::NoEndpoints, service, cause)
            .with_fix(fix),
    )
}

fn has_port_named(pod: &Value, name: &str) -> bool {
    let mut ports = all_containers(Pod::of(pod).spec()).flat_map(|container| container.ports());
    ports.any(|port| port.name() == name)
}

/// A sentence about the pod that comes closest to a Service's selector, among those that have at
/// least one of its keys.
fn near_miss(world: &World, service: &Value) -> Option<String> {
    let selector = Service::of(service).spec().selector();
    let unmatched_keys = |pod: &Value| {
        let unmatched = selector
            .strs()
            .filter(|&(key, value)| pod.label(key) != Some(value));
        unmatched.map(|(key, _)| key).collect_vec()
    };
    let pod = world
        .within(PODS, service.namespace())
        .take(MAX_PODS_COMPARED)
        .filter(|pod| !has_ended(pod) && selector.keys().any(|key| pod.label(key).is_some()))
        .min_by_key(|pod| unmatched_keys(pod).len())?;
    let mut labels = unmatched_keys(pod)
        .into_iter()
        .map(|key| match pod.label(key) {
            Some(value) => format!("{key}={value}"),
            None => format!("no {key}"),
        });
    Some(format!(
        "The closest is the pod {}, which has {}.",
        pod.name(),
        labels.join(" and ")
    ))
}
