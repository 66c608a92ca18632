//! Why an object that has been deleted is still there.
//!
//! A finalizer holds it, or it is a pod whose kubelet has not confirmed that it stopped. Where a
//! finalizer waits for other terminating objects, those are explained in turn.

use itertools::Itertools;
use skeg_client::resources::{
    API_SERVICES, NAMESPACES, PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, PODS,
};
use skeg_kinds::apiextensions::CLEANUP_FINALIZER;
use skeg_kinds::conditions;
use skeg_object::{Time, Value, value};
use skeg_schema::View;
use skeg_schema::api::apiextensions::v1::CustomResourceDefinition;
use skeg_schema::api::core::v1::{Namespace, PersistentVolume, PersistentVolumeClaim};

use super::{claims, extensions, readiness};
use crate::objects::{
    condition, has_ended, is_terminating, metadata, node_name, what_deletion_loses,
};
use crate::report::{Code, Finding, ObjectRef, listed, shell_quoted};
use crate::world::{Table, World};

const DISCOVERY_FAILURE: &str = "NamespaceDeletionDiscoveryFailure";
/// How far blockers are followed, as objects may wait for each other in a circle.
const MAX_DEPTH: usize = 4;
/// How many of the terminating objects that one object waits for are explained.
const MAX_FOLLOWED: usize = 5;

/// The objects that have to go before one of Kubernetes' own finalizers is removed.
pub(crate) struct Blockers<'a> {
    /// What they are to the terminating object, such as `dependents`.
    noun: &'static str,
    objects: Vec<&'a Value>,
}

/// Says what holds a terminating object.
pub(crate) fn explain(world: &World, object: &Value) -> Vec<Finding> {
    follow(world, object, 0)
}

fn follow(world: &World, object: &Value, depth: usize) -> Vec<Finding> {
    let mut finalizers = metadata(object).finalizers().strs().collect_vec();
    if object.kind() == NAMESPACES.kind {
        finalizers.extend(Namespace::of(object).spec().finalizers().strs());
    }
    let mut findings = Vec::new();
    let mut terminating_blockers = Vec::new();
    for finalizer in finalizers {
        let Some(blockers) = blockers(world, object, finalizer) else {
            findings.push(foreign_finalizer(world, object, finalizer));
            findings.extend(extensions::blocking(world, "UPDATE", object));
            continue;
        };
        findings.extend(built_in_finalizer(world, object, finalizer, &blockers));
        terminating_blockers.extend(
            blockers
                .objects
                .into_iter()
                .filter(|other| is_terminating(other)),
        );
    }

    for r#type in [DISCOVERY_FAILURE, "NamespaceDeletionContentFailure"] {
        if let Some(failure) = condition(object, r#type)
            && failure.status() == "True"
        {
            for finding in &mut findings {
                finding.evidence.push(failure.message().get().to_owned());
            }
        }
    }
    // The namespace controller cannot finish while an aggregated API is down.
    if conditions::holds(object, DISCOVERY_FAILURE) {
        findings.extend(
            world
                .all(API_SERVICES)
                .flat_map(|api| extensions::review(world, api)),
        );
    }
    if object.kind() == PODS.kind && !node_name(object).is_empty() && !has_ended(object) {
        findings.push(
            readiness::lost_node(world, object).unwrap_or_else(|| still_stopping(world, object)),
        );
    }
    if depth < MAX_DEPTH {
        for blocker in terminating_blockers.into_iter().take(MAX_FOLLOWED) {
            findings.extend(follow(world, blocker, depth + 1));
        }
    }
    findings
}

/// What a finalizer waits for, or `None` if it is not one of Kubernetes' own.
pub(crate) fn blockers<'a>(
    world: &'a World,
    object: &'a Value,
    finalizer: &str,
) -> Option<Blockers<'a>> {
    let tables = world
        .tables
        .iter()
        .filter(|table| table.resource.kind != "Event");
    let (noun, objects) = match finalizer {
        "kubernetes" => {
            let namespaced = tables.filter(|table| table.resource.namespaced);
            let content = namespaced.flat_map(|table| table.within(object.name()));
            ("objects", content.collect())
        }
        "foregroundDeletion" | "orphan" => {
            let others = tables.flat_map(Table::objects);
            let dependents = others.filter(|other| is_owned_by(other, object));
            ("dependents", dependents.collect())
        }
        "kubernetes.io/pvc-protection" => {
            let pods = claims::users(world, object).filter(|pod| !node_name(pod).is_empty());
            ("users", pods.collect())
        }
        "kubernetes.io/pv-protection" => {
            let reference = PersistentVolume::of(object).spec().claim_ref();
            let namespace = reference.namespace().get();
            let claim = world.get(PERSISTENT_VOLUME_CLAIMS, namespace, reference.name().get());
            ("claim", Vec::from_iter(claim))
        }
        CLEANUP_FINALIZER => {
            let spec = CustomResourceDefinition::of(object).spec();
            let table = world.table(spec.group().get(), spec.names().kind().get());
            (
                "objects",
                table.into_iter().flat_map(Table::objects).collect(),
            )
        }
        _ => return None,
    };
    Some(Blockers { noun, objects })
}

fn is_owned_by(dependent: &Value, owner: &Value) -> bool {
    let mut references = metadata(dependent).owner_references().iter();
    references.any(|reference| reference.uid() == owner.uid())
}

fn built_in_finalizer(
    world: &World,
    object: &Value,
    finalizer: &str,
    blockers: &Blockers<'_>,
) -> Vec<Finding> {
    let Blockers { noun, objects } = blockers;
    let cause = if objects.is_empty() {
        format!("The finalizer {finalizer} holds it, though it has no {noun} left.")
    } else {
        let names = listed(objects.iter().map(|other| ObjectRef::of(other)));
        format!("It waits for its {noun}: {names}.")
    };
    let finding = world.finding(Code::DeletionStuck, object, cause);
    let Some(undeleted) = objects.iter().find(|other| !is_terminating(other)) else {
        return vec![finding];
    };
    // What keeps Kubernetes from deleting that object would stop the user too.
    let mut obstacles = extensions::blocking(world, "DELETE", undeleted);
    if !obstacles.is_empty() {
        obstacles.insert(0, finding);
        return obstacles;
    }
    let delete = world.commands.on(*undeleted, "delete");
    let fix = match what_deletion_loses(undeleted) {
        Some(loss) => format!("Save what you need first, as this deletes {loss}: {delete}"),
        None => format!("{}{delete}", caution(world, object)),
    };
    vec![finding.with_fix(fix)]
}

/// What to say before a command that lets a deletion finish, if data goes with it.
fn caution(world: &World, object: &Value) -> String {
    if object.kind() != PERSISTENT_VOLUME_CLAIMS.kind {
        return String::new();
    }
    let name = PersistentVolumeClaim::of(object).spec().volume_name().get();
    let Some(volume) = world.get(PERSISTENT_VOLUMES, "", name) else {
        return "The volume's data may go with the claim, so save it first. Then: ".to_owned();
    };
    if PersistentVolume::of(volume)
        .spec()
        .persistent_volume_reclaim_policy()
        == "Retain"
    {
        return String::new();
    }
    let retain = world.commands.retain(volume);
    format!("The volume's data would go with the claim, so this keeps it: {retain} && ")
}

/// Reports a finalizer of another program. `managedFields` may tell which program added it.
fn foreign_finalizer(world: &World, object: &Value, finalizer: &str) -> Finding {
    let metadata = metadata(object);
    let key = format!("v:{}", Value::from(finalizer));
    let evidence = metadata
        .managed_fields()
        .iter()
        .filter(|entry| {
            let fields = entry.fields_v1().value().unwrap_or(&Value::Null);
            fields["f:metadata"]["f:finalizers"].get(&key).is_some()
        })
        .map(|entry| format!("It was added by {}.", entry.manager().get()));
    let cause = format!(
        "The finalizer {finalizer} has held it since {}.",
        metadata.deletion_timestamp().to_value().text()
    );
    let others: Value = metadata
        .finalizers()
        .strs()
        .filter(|other| *other != finalizer)
        .collect();
    let patch = shell_quoted(&value!({"metadata": {"finalizers": others}}).to_string());
    let fix = format!(
        "Start the controller that handles this finalizer. If that is gone for good, \
         skip its clean-up: {}{} --type merge -p {patch}",
        caution(world, object),
        world.commands.on(object, "patch")
    );
    world
        .finding(Code::DeletionStuck, object, cause)
        .with_evidence(evidence)
        .with_fix(fix)
}

/// Reports a terminating pod on a node that is ready.
fn still_stopping(world: &World, pod: &Value) -> Finding {
    let now = Time::now();
    let deadline = metadata(pod).deletion_timestamp().opt().unwrap_or(now);
    if deadline > now {
        let cause = format!("Its containers have until {deadline} to stop.");
        return world.finding(Code::DeletionStuck, pod, cause);
    }
    let cause = format!(
        "Its containers had until {deadline} to stop, \
         and the kubelet of {} has not confirmed that.",
        node_name(pod)
    );
    let events = world
        .warnings(pod)
        .filter(|event| matches!(event.reason, "FailedKillPod" | "FailedPreStopHook"));
    let fix = format!(
        "Read that kubelet's log. If the containers are surely gone: {}",
        world.commands.on(pod, "delete --force")
    );
    world
        .finding(Code::DeletionStuck, pod, cause)
        .with_evidence(events.map(|event| event.message))
        .with_fix(fix)
}
