//! What is wrong with one object, for all four commands.
//!
//! Each submodule judges one kind of problem from a [`World`]. This module picks the ones that fit
//! an object, and follows a problem down to the pods behind it.

mod autoscalers;
mod budgets;
pub(crate) mod claims;
pub(crate) mod conditions;
pub(crate) mod cordon;
pub(crate) mod deletion;
pub(crate) mod drain;
pub(crate) mod extensions;
pub(crate) mod latent;
pub(crate) mod limits;
pub(crate) mod missing_config;
pub(crate) mod placement;
mod pods;
pub(crate) mod readiness;
mod remedies;
mod routes;
mod scheduling;
pub(crate) mod services;
mod workloads;

use skeg_client::resources::PODS;
use skeg_kinds::storage::matching::Claim;
use skeg_object::{Value, split_api_version};

use crate::objects::{is_terminating, is_workload};
use crate::report::{Code, Finding, ObjectRef, Severity};
use crate::world::World;

/// How many of the pods behind a Service without endpoints are explained.
const MAX_SERVICE_PODS: usize = 5;

/// Says why an object does not do its job. There is no finding if it does.
pub(crate) fn diagnose(world: &World, object: &Value) -> Vec<Finding> {
    if is_terminating(object) {
        return deletion::explain(world, object);
    }
    let (group, _) = split_api_version(object.api_version());
    match (group, object.kind()) {
        ("", "Pod") => pods::explain(world, object),
        ("", "Node") => drain::explain(world, object),
        ("", "Service") => diagnose_service(world, object),
        ("", "PersistentVolumeClaim") => diagnose_claim(world, object),
        ("", "ReplicationController") | ("apps" | "batch", _) => workloads::explain(world, object),
        ("policy", "PodDisruptionBudget") => {
            Vec::from_iter(budgets::never_allows_eviction(world, object))
        }
        ("autoscaling", "HorizontalPodAutoscaler") => {
            Vec::from_iter(autoscalers::explain(world, object))
        }
        (group, kind) if is_route(group, kind) => diagnose_route(world, object),
        _ => diagnose_other(world, object),
    }
}

/// Whether [`diagnose`] can tell that an object does its job. If not, no finding is no good news.
pub(crate) fn can_vouch_for(world: &World, object: &Value) -> bool {
    let reference = ObjectRef::of(object);
    if has_links(&reference.group, &reference.kind) || is_workload(&reference) {
        return true;
    }
    if world.is_custom(object) {
        return conditions::tell_health(object);
    }
    matches!(
        object.kind(),
        "APIService"
            | "CustomResourceDefinition"
            | "MutatingWebhookConfiguration"
            | "Node"
            | "PersistentVolumeClaim"
            | "Pod"
            | "PodDisruptionBudget"
            | "ValidatingWebhookConfiguration"
    )
}

fn is_route(group: &str, kind: &str) -> bool {
    (group, kind) == ("networking.k8s.io", "Ingress")
        || (group == routes::GATEWAY_GROUP && kind.ends_with("Route"))
}

/// Whether objects of this kind lead to others, so that a change to those can break them.
pub(crate) fn has_links(group: &str, kind: &str) -> bool {
    is_route(group, kind)
        || matches!(
            (group, kind),
            ("", "Service") | ("autoscaling", "HorizontalPodAutoscaler")
        )
}

/// Reports what an object of such a kind leads to in vain. This does not rest on any status that a
/// program outside the copy writes.
pub(crate) fn broken_links(world: &World, object: &Value) -> Vec<Finding> {
    match object.kind() {
        "Service" => {
            let finding = services::no_endpoints(world, object);
            Vec::from_iter(finding.or_else(|| services::partly_served(world, object)))
        }
        "HorizontalPodAutoscaler" => Vec::from_iter(autoscalers::missing_target(world, object)),
        _ => routes::dangling_references(world, object),
    }
}

fn diagnose_route(world: &World, route: &Value) -> Vec<Finding> {
    let mut findings = routes::dangling_references(world, route);
    if route.kind() == "Ingress" {
        findings.extend(routes::no_address(world, route));
    } else if findings.is_empty() {
        findings.extend(routes::unattached(world, route));
    }
    for dependency in routes::dependencies(world, route) {
        // A route reaches a Service's pods without that Service's own load balancer.
        findings.extend(match dependency.kind() {
            "Service" => diagnose_endpoints(world, dependency),
            _ => diagnose(world, dependency),
        });
    }
    findings
}

fn diagnose_service(world: &World, service: &Value) -> Vec<Finding> {
    let mut findings = diagnose_endpoints(world, service);
    findings.extend(routes::no_address(world, service));
    findings
}

fn diagnose_endpoints(world: &World, service: &Value) -> Vec<Finding> {
    let Some(finding) = services::no_endpoints(world, service) else {
        // A chart often names a port that is switched off, such as one for metrics.
        let finding = services::partly_served(world, service);
        return Vec::from_iter(finding.map(|it| it.with_severity(Severity::Warning)));
    };
    let mut findings = vec![finding];
    for pod in services::selected_pods(world, service)
        .into_iter()
        .take(MAX_SERVICE_PODS)
    {
        findings.extend(pods::explain(world, pod));
    }
    findings
}

fn diagnose_claim(world: &World, claim: &Value) -> Vec<Finding> {
    if let Some(finding) = claims::obstacle(world, claim) {
        return vec![finding];
    }
    if Claim::new(claim).is_bound {
        return Vec::new();
    }
    // Only `WaitForFirstConsumer` is left, so the cause lies with the pod.
    let Some(pod) = claims::users(world, claim).next() else {
        let cause = "Its storage class binds it only once a pod uses it, and no pod does.";
        let finding = world
            .finding(Code::ClaimUnbound, claim, cause)
            .with_severity(Severity::Warning)
            .with_fix("Nothing needs doing if its pod has yet to be created.");
        return vec![finding];
    };
    let cause = format!(
        "It will be bound only once the pod {} has a node.",
        pod.name()
    );
    let mut findings = vec![world.finding(Code::ClaimUnbound, claim, cause)];
    findings.extend(pods::explain(world, pod));
    findings
}

/// For any other kind. An operator's custom resource is judged by its conditions, and by the
/// workloads and pods that it controls.
fn diagnose_other(world: &World, object: &Value) -> Vec<Finding> {
    let mut findings = extensions::review(world, object);
    findings.extend(limits::review(world, object));
    if world.is_custom(object) {
        findings.extend(conditions::explain(world, object));
    }
    for workload in world.workloads_of(object) {
        findings.extend(diagnose(world, workload));
    }
    for child in world.children(object) {
        if child.kind() == PODS.kind {
            findings.extend(pods::explain(world, child));
        }
    }
    findings
}
