//! `skeg doctor`: what is wrong with a cluster as a whole, or soon will be.
//!
//! This module chooses the objects to look at. `diagnosis` judges them.

use itertools::Itertools;
use skeg_client::resources::{NAMESPACES, NODES, PERSISTENT_VOLUME_CLAIMS, PODS};
use skeg_object::{Time, Value};
use skeg_schema::api::core::v1::Pod;

use crate::Replica;
use crate::diagnosis::{
    claims, conditions, deletion, diagnose, drain, extensions, latent, limits, readiness,
};
use crate::objects::{condition, is_terminating, is_workload, metadata, node_name};
use crate::report::{Code, Finding, ObjectRef, Report, Severity, fold_sibling_pods};
use crate::world::World;

/// How long Kubernetes' own controllers get to finish a deletion.
const DELETION_GRACE_SECONDS: i64 = 60;
/// How long a new pod that shows no fault may take to become ready.
const START_GRACE_SECONDS: i64 = 120;

/// Looks for webhooks and aggregated APIs that are down, nodes that are not ready, unhealthy
/// workloads, obstacles to a drain, stuck deletions, and limits that are nearly reached.
pub fn doctor(replica: &Replica) -> Report {
    let world = replica.world();
    let objects = || world.tables.iter().flat_map(|table| table.objects());

    let mut findings = replica.upgrade_obstacles.clone();
    findings.extend(extensions::review_all(&world));
    findings.extend(
        world
            .all(NODES)
            .filter_map(|node| readiness::unready_node(&world, node)),
    );
    findings.extend(
        world
            .all(NODES)
            .filter_map(|node| latent::pressure(&world, node)),
    );
    findings.extend(unhealthy_workloads(&world));
    findings.extend(
        world
            .all(PODS)
            .filter_map(|pod| latent::restarts(&world, pod)),
    );
    findings.extend(overdue_claims(&world, &findings));
    for object in objects().filter(|object| world.is_custom(object)) {
        // An operator may report a failure of something that is not in use.
        let finding = conditions::explain(&world, object);
        findings.extend(finding.map(|finding| finding.with_severity(Severity::Warning)));
    }
    let pods_on_nodes = world.all(PODS).filter(|pod| world.node_of(pod).is_some());
    findings.extend(drain::obstacles(&world, &pods_on_nodes.collect_vec()));
    for object in objects().filter(|object| is_deletion_overdue(&world, object)) {
        findings.extend(deletion::explain(&world, object));
    }
    findings.extend(objects().flat_map(|object| limits::review(&world, object)));
    findings.extend(limits::nearly_full_ranges(&world));

    let report = Report {
        findings: fold_sibling_pods(findings),
        ..replica.report()
    };
    report.sorted()
}

/// The findings about every workload and every pod that belongs to none, in the order of their
/// codes. What is on purpose, or is just under way, is left out.
fn unhealthy_workloads(world: &World) -> Vec<Finding> {
    let mut findings = Vec::new();
    let is_judged =
        |object: &&Value| object.kind() == PODS.kind || is_workload(&ObjectRef::of(object));
    let objects = world.tables.iter().flat_map(|table| table.objects());
    for object in objects.filter(is_judged) {
        let namespace = world.get(NAMESPACES, "", object.namespace());
        let is_leaving = is_terminating(object) || namespace.is_some_and(is_terminating);
        if !is_leaving && !has_workload_above(world, object) {
            findings.extend(diagnose(world, object));
        }
    }
    findings.retain(
        |finding| match (finding.code, world.find(&finding.object)) {
            // Deletions and nodes are judged by themselves.
            (Code::Paused | Code::DeletionStuck | Code::NodeNotReady, _) => false,
            (Code::RolloutStuck, Some(workload)) => condition(workload, "Progressing")
                .is_some_and(|progress| progress.status() == "False"),
            (Code::PodNotReady | Code::PodWaiting, Some(pod)) => !is_starting(world, pod),
            _ => true,
        },
    );
    findings.sort_by_key(|finding| finding.code);
    findings
}

/// The claims that are not bound, beside those that are `known` as the cause of a pod's trouble.
fn overdue_claims(world: &World, known: &[Finding]) -> Vec<Finding> {
    let claims = world
        .all(PERSISTENT_VOLUME_CLAIMS)
        .filter(|claim| !is_new(claim) && !is_terminating(claim));
    let unbound = claims.filter_map(|claim| claims::obstacle(world, claim));
    let unknown =
        unbound.filter(|finding| known.iter().all(|other| other.object != finding.object));
    unknown
        .map(|finding| finding.with_severity(Severity::Warning))
        .collect()
}

fn is_new(object: &Value) -> bool {
    let created = metadata(object).creation_timestamp().opt();
    created.is_some_and(|time| Time::now() < time.plus_seconds(START_GRACE_SECONDS))
}

fn has_workload_above(world: &World, object: &Value) -> bool {
    let mut owners = world.owners(object).into_iter();
    owners.any(|owner| is_workload(&owner) && world.find(&owner).is_some())
}

/// Whether a pod is new, and nothing has gone wrong with it so far.
fn is_starting(world: &World, pod: &Value) -> bool {
    let has_lost_node =
        !node_name(pod).is_empty() && world.knows(NODES) && world.node_of(pod).is_none();
    let status = Pod::of(pod).status();
    let mut containers = status
        .init_container_statuses()
        .iter()
        .chain(status.container_statuses());
    let has_fault = containers.any(|container| {
        let waiting = container.state().waiting().reason().get();
        container.restart_count().get() > 0
            || !matches!(waiting, "" | "ContainerCreating" | "PodInitializing")
    });
    // A probe often fails once or twice while a program starts.
    let mut warnings = world.warnings(pod);
    is_new(pod)
        && !has_lost_node
        && !has_fault
        && warnings.all(|event| matches!(event.reason, "Unhealthy" | "FailedScheduling"))
}

/// Whether a terminating object should be gone by now. Nothing tells how long another program's
/// finalizer may take, so one of those counts at once.
fn is_deletion_overdue(world: &World, object: &Value) -> bool {
    let Some(due) = metadata(object).deletion_timestamp().opt() else {
        return false;
    };
    let is_foreign = |finalizer: &str| {
        finalizer != "batch.kubernetes.io/job-tracking"
            && deletion::blockers(world, object, finalizer).is_none()
    };
    let now = Time::now();
    due.plus_seconds(DELETION_GRACE_SECONDS) < now
        || (due <= now && metadata(object).finalizers().strs().any(is_foreign))
}
