//! The data that a change deletes: volumes, custom resources, and the contents of namespaces.
//!
//! What goes with a namespace or a claim is part of that one's finding, and gets none of its own.

use std::collections::HashSet;

use itertools::Itertools;
use skeg_client::Key;
use skeg_client::resources::{
    CRDS, NAMESPACES, PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, PODS,
};
use skeg_object::Value;
use skeg_schema::api::apiextensions::v1::CustomResourceDefinition;
use skeg_schema::api::core::v1::{PersistentVolume, PersistentVolumeClaim};

use super::changes::{DERIVED, Difference};
use crate::objects::{controller_of, is_namespace_default};
use crate::report::{Code, Finding, ObjectRef, Severity, counted, listed};
use crate::world::World;

const KEEP: &str =
    "If a chart has dropped it, annotate it with helm.sh/resource-policy=keep first.";

/// `before` is the world that still had the objects.
pub(super) fn findings(before: &World, after: &World, difference: &Difference) -> Vec<Finding> {
    let deleted = difference.deleted().collect_vec();
    let references: HashSet<_> = deleted.iter().map(|object| ObjectRef::of(object)).collect();
    let is_deleted = |object: Option<&Value>| {
        object.is_some_and(|object| references.contains(&ObjectRef::of(object)))
    };
    let mut findings = Vec::new();
    for object in deleted {
        if is_deleted(before.get(NAMESPACES, "", object.namespace())) {
            continue;
        }
        findings.extend(match (object.api_version(), object.kind()) {
            ("v1", "Namespace") => lost_namespace(before, object),
            ("v1", "PersistentVolumeClaim") => lost_claim(before, object),
            ("v1", "PersistentVolume") if !is_deleted(claim_of(before, object)) => {
                lost_volume(before, object)
            }
            (_, kind) if kind == CRDS.kind => lost_definition(before, object),
            _ => None,
        });
    }
    let updated = difference
        .written
        .iter()
        .filter(|write| write.old.kind() == CRDS.kind);
    findings.extend(updated.filter_map(|write| lost_fields(before, after, &write.new)));
    findings
}

/// The API server drops a field from each object as soon as its CRD's schema no longer has it.
fn lost_fields(before: &World, after: &World, crd: &Value) -> Option<Finding> {
    let spec = CustomResourceDefinition::of(crd).spec();
    let old = before.table(spec.group().get(), spec.names().kind().get())?;
    let new = after.table(spec.group().get(), spec.names().kind().get())?;
    let old_rules = old.resource.rules().ok()?;
    let new_rules = new.resource.rules().ok()?;
    let mut objects = Vec::new();
    let mut fields = Vec::new();
    // An object of another version would be converted first.
    for object in old
        .objects()
        .filter(|it| it.api_version() == new.resource.api_version)
    {
        let mut pruned = object.clone();
        let is_readable = old_rules.schema.conform_request(&mut pruned).is_ok();
        let dropped = new_rules
            .schema
            .conform_request(&mut pruned)
            .unwrap_or_default();
        if is_readable && !dropped.is_empty() {
            objects.push(Key::of(object));
            fields.extend(dropped.iter().map(|path| path.as_str().to_owned()));
        }
    }
    if objects.is_empty() {
        return None;
    }
    let fields = listed(fields.into_iter().unique());
    let cause = format!(
        "Its new schema drops {fields}, and so the values in {}.",
        listed(objects)
    );
    let fix = "Keep those fields in the schema until the objects have moved to others.";
    Some(after.finding(Code::DataLoss, crd, cause).with_fix(fix))
}

fn lost_namespace(world: &World, namespace: &Value) -> Option<Finding> {
    let tables = world.tables.iter().filter(|table| {
        table.resource.namespaced && !DERIVED.contains(&table.resource.kind.as_str())
    });
    // What a controller has made follows from its owner, which is listed.
    let contents = tables
        .flat_map(|table| table.within(namespace.name()))
        .filter(|object| !is_namespace_default(object) && controller_of(object).is_none())
        .collect_vec();
    if contents.is_empty() {
        return None;
    }
    let kinds = contents.iter().map(|object| object.kind());
    let kinds = kinds
        .dedup_with_count()
        .map(|(count, kind)| format!("{kind} ({count})"));
    let cause = format!(
        "It is deleted with all that is in it: {}.",
        kinds.format(", ")
    );
    let claims = world
        .within(PERSISTENT_VOLUME_CLAIMS, namespace.name())
        .filter_map(|claim| lost_claim(world, claim))
        .filter(|loss| loss.severity == Severity::Error);
    let claims = listed(claims.map(|loss| loss.object.name));
    let evidence =
        (!claims.is_empty()).then(|| format!("The data of the claims {claims} is lost."));
    let finding = world.finding(Code::DataLoss, namespace, cause);
    Some(
        finding
            .with_evidence(evidence)
            .with_fix(format_args!("Save what you need. {KEEP}")),
    )
}

fn lost_definition(world: &World, crd: &Value) -> Option<Finding> {
    let spec = CustomResourceDefinition::of(crd).spec();
    let table = world.table(spec.group().get(), spec.names().kind().get())?;
    if table.stored.is_empty() {
        return None;
    }
    let cause = format!(
        "It is deleted, and with it its {}: {}.",
        counted(table.stored.len(), "object"),
        listed(table.objects().map(Key::of))
    );
    let finding = world.finding(Code::DataLoss, crd, cause);
    Some(finding.with_fix(format_args!("Keep the CRD, or save its objects. {KEEP}")))
}

/// A claim without a volume has no data, though offline it is taken to have one. That of an ephemeral
/// volume is meant to go with its pod.
fn lost_claim(world: &World, claim: &Value) -> Option<Finding> {
    let name = PersistentVolumeClaim::of(claim).spec().volume_name().get();
    let is_ephemeral = controller_of(claim).is_some_and(|owner| owner.kind().get() == PODS.kind);
    if is_ephemeral || (name.is_empty() && !world.is_offline) {
        return None;
    }
    if name.is_empty() {
        let cause = "It is deleted, and with it the data on its volume, unless that is retained.";
        return Some(world.finding(Code::DataLoss, claim, cause).with_fix(KEEP));
    }
    let volume = world.get(PERSISTENT_VOLUMES, "", name);
    if volume.is_some_and(is_retained) {
        let cause = format!(
            "It is deleted. Its volume {name} keeps the data, but no new claim will be bound to it."
        );
        let finding = world.finding(Code::DataLoss, claim, cause);
        return Some(finding.with_severity(Severity::Warning).with_fix(KEEP));
    }
    let cause = format!("It is deleted, and with it the data on its volume {name}.");
    let retain = volume.map(|volume| {
        format!(
            " To keep the data in any case: {}",
            world.commands.retain(volume)
        )
    });
    let keep = match claim.annotation("helm.sh/hook") {
        Some(_) => {
            "Helm deletes a hook's object to create it anew, so it must not be a hook of upgrades."
        }
        None => KEEP,
    };
    let fix = format!("{keep}{}", retain.unwrap_or_default());
    Some(world.finding(Code::DataLoss, claim, cause).with_fix(fix))
}

fn lost_volume(world: &World, volume: &Value) -> Option<Finding> {
    if PersistentVolume::of(volume).status().phase() == "Available" {
        return None;
    }
    if is_retained(volume) {
        let cause = "It is deleted. Its storage keeps the data, but the cluster loses track of it.";
        let finding = world.finding(Code::DataLoss, volume, cause);
        return Some(finding.with_severity(Severity::Warning).with_fix(KEEP));
    }
    let cause = "It is deleted, and once no claim is bound to it, so is its data.";
    let fix = format!("To keep the data: {}", world.commands.retain(volume));
    Some(world.finding(Code::DataLoss, volume, cause).with_fix(fix))
}

fn claim_of<'a>(world: &'a World, volume: &Value) -> Option<&'a Value> {
    let claim = PersistentVolume::of(volume).spec().claim_ref();
    world.get(
        PERSISTENT_VOLUME_CLAIMS,
        claim.namespace().get(),
        claim.name().get(),
    )
}

fn is_retained(volume: &Value) -> bool {
    PersistentVolume::of(volume)
        .spec()
        .persistent_volume_reclaim_policy()
        == "Retain"
}
