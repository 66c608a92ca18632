//! An object that has been deleted, and is still there.

use skeg_client::resources::{API_SERVICES, PERSISTENT_VOLUME_CLAIMS, PODS};
use skeg_kinds::apiextensions::CLEANUP_FINALIZER;
use skeg_kinds::conditions;
use skeg_kinds::storage::matching::claim_names;
use skeg_object::{Time, Value};
use skeg_schema::api::apiextensions::v1::CustomResourceDefinition;
use skeg_schema::api::core::v1::{PersistentVolume, Pod};

use super::readiness::lost_node;
use crate::doctor::extensions;
use crate::report::{Code, Finding, Subject, listed};
use crate::world::{World, has_ended, is_deleted, node_name};

/// Objects may wait for each other in a circle.
const MAX_DEPTH: usize = 4;
/// Of the objects that one waits for, so many are followed.
const MAX_FOLLOWED: usize = 5;

pub(crate) fn explain(world: &World, object: &Value) -> Vec<Finding> {
    follow(world, object, 0)
}

fn follow(world: &World, object: &Value, depth: usize) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut awaited = Vec::new();
    let own = object["spec"]["finalizers"]
        .items()
        .iter()
        .filter(|_| object.kind() == "Namespace");
    for finalizer in object["metadata"]["finalizers"]
        .items()
        .iter()
        .chain(own)
        .map(Value::text)
    {
        let Some((what, objects)) = waits_for(world, object, finalizer) else {
            findings.push(foreign_finalizer(world, object, finalizer));
            continue;
        };
        let cause = match objects.is_empty() {
            true => format!("The finalizer {finalizer} holds it, though it has no {what} left."),
            false => format!(
                "It waits for its {what}: {}.",
                listed(objects.iter().map(|it| Subject::of(it)))
            ),
        };
        let living = objects
            .iter()
            .find(|it| !is_deleted(it))
            .map(|it| Subject::of(it).kubectl("delete"));
        findings.push(
            world
                .finding(Code::DeletionStuck, object, cause)
                .fixed_by(living.unwrap_or_default()),
        );
        awaited.extend(objects.into_iter().filter(|it| is_deleted(it)));
    }
    if conditions::holds(object, "NamespaceDeletionDiscoveryFailure") {
        findings.extend(
            world
                .all(API_SERVICES)
                .flat_map(|api| extensions::review(world, api)),
        );
    }
    if let Some(failure) = conditions::find(object, "NamespaceDeletionContentFailure")
        .filter(|it| it["status"] == "True")
    {
        for finding in findings.iter_mut() {
            finding.evidence.push(failure["message"].text().to_owned());
        }
    }
    if object.kind() == PODS.kind && !node_name(object).is_empty() && !has_ended(object) {
        findings.push(lost_node(world, object).unwrap_or_else(|| slow_pod(world, object)));
    }
    let deeper = awaited
        .into_iter()
        .take(if depth < MAX_DEPTH { MAX_FOLLOWED } else { 0 });
    findings
        .into_iter()
        .chain(deeper.flat_map(|object| follow(world, object, depth + 1)))
        .collect()
}

/// For a finalizer of Kubernetes' own: what has to go first.
pub(crate) fn waits_for<'a>(
    world: &'a World,
    object: &'a Value,
    finalizer: &str,
) -> Option<(&'static str, Vec<&'a Value>)> {
    let tables = || {
        world
            .tables
            .iter()
            .filter(|table| table.resource.kind != "Event")
    };
    Some(match finalizer {
        "kubernetes" => (
            "objects",
            tables()
                .filter(|it| it.resource.namespaced)
                .flat_map(|it| it.within(object.name()))
                .collect(),
        ),
        "foregroundDeletion" | "orphan" => {
            let is_dependent = |other: &&Value| {
                other["metadata"]["ownerReferences"]
                    .items()
                    .iter()
                    .any(|it| it["uid"] == object.uid())
            };
            (
                "dependents",
                tables()
                    .flat_map(|table| table.objects())
                    .filter(is_dependent)
                    .collect(),
            )
        }
        "kubernetes.io/pvc-protection" => {
            let users = world
                .within(PODS, object.namespace())
                .filter(|pod| claim_names(pod).any(|name| name == object.name()));
            (
                "users",
                users.filter(|pod| !node_name(pod).is_empty()).collect(),
            )
        }
        "kubernetes.io/pv-protection" => {
            let claim = PersistentVolume::of(object).spec().claim_ref();
            (
                "claim",
                Vec::from_iter(world.get(
                    PERSISTENT_VOLUME_CLAIMS,
                    claim.namespace().get(),
                    claim.name().get(),
                )),
            )
        }
        CLEANUP_FINALIZER => {
            let spec = CustomResourceDefinition::of(object).spec();
            let table = world.table(spec.group().get(), spec.names().kind().get());
            (
                "objects",
                table
                    .into_iter()
                    .flat_map(|table| table.objects())
                    .collect(),
            )
        }
        _ => return None,
    })
}

fn foreign_finalizer(world: &World, object: &Value, finalizer: &str) -> Finding {
    let metadata = &object["metadata"];
    let key = format!("v:{}", Value::from(finalizer));
    let writers = metadata["managedFields"].items().iter();
    let writers = writers.filter(|writer| {
        writer["fieldsV1"]["f:metadata"]["f:finalizers"]
            .get(&key)
            .is_some()
    });
    let cause = format!(
        "The finalizer {finalizer} has held it since {}.",
        metadata["deletionTimestamp"].text()
    );
    let others: Value = metadata["finalizers"]
        .items()
        .iter()
        .filter(|other| **other != finalizer)
        .cloned()
        .collect();
    let patch = crate::report::quoted(
        &skeg_object::value!({"metadata": {"finalizers": others}}).to_string(),
    );
    let fix = format!(
        "Start the controller that owns it. If that is gone for good, skip its clean-up: {} --type merge -p {patch}",
        Subject::of(object).kubectl("patch")
    );
    let evidence = writers.map(|writer| format!("It was added by {}.", writer["manager"].text()));
    world
        .finding(Code::DeletionStuck, object, cause)
        .shown_by(evidence)
        .fixed_by(fix)
}

fn slow_pod(world: &World, pod: &Value) -> Finding {
    let end = Pod::of(pod)
        .metadata()
        .deletion_timestamp()
        .opt()
        .unwrap_or_else(Time::now);
    let events = world
        .warnings(pod)
        .filter(|(reason, _)| ["FailedKillPod", "FailedPreStopHook"].contains(reason));
    let finding = |cause| world.finding(Code::DeletionStuck, pod, cause);
    match end > Time::now() {
        true => finding(format!("Its containers have until {end} to stop.")),
        false => finding(format!(
            "Its containers had until {end} to stop, and the kubelet of {} has not confirmed that.",
            node_name(pod)
        ))
        .shown_by(events.map(|(_, message)| message))
        .fixed_by(format_args!(
            "Read that kubelet's log. If the containers are surely gone: {}",
            Subject::of(pod).kubectl("delete --force")
        )),
    }
}
