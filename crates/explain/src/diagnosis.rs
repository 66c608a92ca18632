//! What is wrong with one object, for all four commands.
//!
//! Each submodule judges one kind of problem from a [`World`]. This module picks the ones that fit
//! an object, and follows a problem down to the pods behind it.

mod budgets;
mod claims;
pub(crate) mod cordon;
pub(crate) mod deletion;
pub(crate) mod drain;
pub(crate) mod extensions;
pub(crate) mod limits;
mod missing_config;
pub(crate) mod placement;
mod pods;
pub(crate) mod readiness;
mod remedies;
mod scheduling;
pub(crate) mod services;
mod workloads;

use skeg_client::resources::PODS;
use skeg_kinds::storage::matching::Claim;
use skeg_object::{Value, split_api_version};

use crate::objects::is_terminating;
use crate::report::{Code, Finding, Severity};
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
        ("policy", "PodDisruptionBudget") => Vec::from_iter(budgets::never_allows_eviction(object)),
        _ => diagnose_other(world, object),
    }
}

fn diagnose_service(world: &World, service: &Value) -> Vec<Finding> {
    let Some(finding) = services::no_endpoints(world, service) else {
        return Vec::new();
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

/// For any other kind. An operator's custom resource is judged by the workloads and pods that it
/// controls.
fn diagnose_other(world: &World, object: &Value) -> Vec<Finding> {
    let mut findings = extensions::review(world, object);
    findings.extend(limits::review(object));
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
