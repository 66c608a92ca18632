//! A Service that leads nowhere.

use itertools::Itertools;
use skeg_client::resources::{ENDPOINT_SLICES, ENDPOINTS, PODS};
use skeg_kinds::conditions;
use skeg_kinds::core::pod::all_containers;
use skeg_object::{Value, value};
use skeg_schema::api::core::v1::{Endpoints, Pod, Service};
use skeg_schema::api::discovery::v1::EndpointSlice;

use super::troubles;
use crate::report::{Code, Finding, counted};
use crate::world::{World, has_ended, is_deleted};

const MAX_PODS_EXPLAINED: usize = 5;
/// A hint is not worth comparing every Service with every pod.
const MAX_PODS_COMPARED: usize = 500;

pub(super) fn explain(world: &World, service: &Value) -> Vec<Finding> {
    let Some(own) = emptiness(world, service) else {
        return Vec::new();
    };
    let pods = selected(world, service)
        .into_iter()
        .take(MAX_PODS_EXPLAINED);
    [own]
        .into_iter()
        .chain(pods.flat_map(|pod| troubles(world, pod)))
        .collect()
}

fn mismatches<'a>(
    service: &'a Value,
    pod: &'a Value,
) -> impl Iterator<Item = (&'a str, &'a Value)> {
    service["spec"]["selector"]
        .entries()
        .filter(|(key, wanted)| pod.label(key) != wanted.as_str())
}

pub(crate) fn selected<'a>(world: &'a World, service: &'a Value) -> Vec<&'a Value> {
    if Service::of(service).spec().selector().is_empty() {
        return Vec::new();
    }
    let mut pods = world.labelled(PODS, service.namespace(), &service["spec"]["selector"]);
    pods.retain(|pod| !has_ended(pod));
    pods
}

/// Nothing if a dump has neither slices nor Endpoints.
fn has_endpoints(world: &World, service: &Value) -> Option<bool> {
    let needs_port = !Service::of(service).spec().ports().is_empty();
    if world.knows(ENDPOINT_SLICES) {
        let label = value!({"kubernetes.io/service-name": (service.name())});
        let slices = world
            .labelled(ENDPOINT_SLICES, service.namespace(), &label)
            .into_iter();
        let slices = slices
            .map(EndpointSlice::of)
            .filter(|slice| !needs_port || !slice.ports().is_empty());
        return Some(
            slices
                .flat_map(|slice| slice.endpoints())
                .any(|it| it.conditions().ready().opt() != Some(false)),
        );
    }
    let endpoints = world.get(ENDPOINTS, service.namespace(), service.name())?;
    Some(
        Endpoints::of(endpoints)
            .subsets()
            .iter()
            .any(|subset| !subset.addresses().is_empty()),
    )
}

/// Why it has no ready endpoint, if that is known to be so.
pub(crate) fn emptiness(world: &World, service: &Value) -> Option<Finding> {
    let spec = Service::of(service).spec();
    let has_endpoints = has_endpoints(world, service);
    // The copy's own stands in the place of the source's.
    let is_api_server = (service.namespace(), service.name()) == ("default", "kubernetes");
    if spec.r#type() == "ExternalName" || is_api_server || has_endpoints == Some(true) {
        return None;
    }
    let finding = |cause: &str| world.finding(Code::NoEndpoints, service, cause);
    let pods = selected(world, service);
    let ready: Vec<_> = pods
        .iter()
        .filter(|pod| conditions::holds(pod, "Ready") && !is_deleted(pod))
        .collect();
    let names_port = |name: &str| {
        let mut ports = ready
            .iter()
            .flat_map(|pod| all_containers(Pod::of(pod).spec()))
            .flat_map(|container| container.ports());
        ports.any(|port| port.name() == name)
    };
    let unknown_port = service["spec"]["ports"]
        .items()
        .iter()
        .filter_map(|port| port["targetPort"].as_str())
        .find(|name| !names_port(name));
    if spec.selector().is_empty() {
        let fix =
            "Give it a selector, or an EndpointSlice with the label kubernetes.io/service-name.";
        has_endpoints.map(|_| {
            finding("It has no selector, and nobody has given it a ready endpoint.").fixed_by(fix)
        })
    } else if pods.is_empty() && !world.knows(PODS) {
        has_endpoints.map(|_| finding("It has no ready endpoint."))
    } else if pods.is_empty() {
        let selector = service["spec"]["selector"]
            .entries()
            .map(|(key, value)| format!("{key}={}", value.text()))
            .join(",");
        let finding = finding(&format!("Its selector {selector} matches no pod."))
            .shown_by(near_miss(world, service));
        Some(finding.fixed_by("Correct the selector or the pods' labels, or start the pods."))
    } else if ready.is_empty() && !spec.publish_not_ready_addresses().get() {
        Some(finding(&format!(
            "It selects {}, and none is ready.",
            counted(pods.len(), "pod")
        )))
    } else if let Some(name) = unknown_port {
        let finding = finding(&format!(
            "Its targetPort {name} is not the name of a port of its pods."
        ));
        Some(
            finding
                .fixed_by("Name that port in the container, or give the targetPort as a number."),
        )
    } else {
        has_endpoints.map(|_| {
            finding("It selects ready pods, but none is listed.")
                .fixed_by("Check that the controller manager runs.")
        })
    }
}

/// The pod that comes closest, among those that have at least the selector's keys or some of its
/// values.
fn near_miss(world: &World, service: &Value) -> Option<String> {
    let selector = &service["spec"]["selector"];
    let pods = world
        .within(PODS, service.namespace())
        .take(MAX_PODS_COMPARED)
        .filter(|pod| selector.entries().any(|(key, _)| pod.label(key).is_some()));
    let pod = pods
        .filter(|pod| !has_ended(pod))
        .min_by_key(|pod| mismatches(service, pod).count())?;
    let mut faults = mismatches(service, pod).map(|(key, _)| {
        pod.label(key)
            .map_or(format!("no {key}"), |own| format!("{key}={own}"))
    });
    Some(format!(
        "The closest is the pod {}, which has {}.",
        pod.name(),
        faults.join(" and ")
    ))
}
