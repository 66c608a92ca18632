//! Why a PersistentVolumeClaim is not bound.
//!
//! Volumes are matched by the same code as in the PersistentVolume controller.

use itertools::Itertools;
use skeg_client::resources::{CSI_DRIVERS, PERSISTENT_VOLUMES, PODS, STORAGE_CLASSES};
use skeg_kinds::storage::matching::{Claim, NO_PROVISIONER, Volume, claim_names};
use skeg_object::Value;
use skeg_schema::api::storage::v1::StorageClass;

use crate::report::{Code, Finding, listed};
use crate::world::World;

const MAX_VOLUMES_SHOWN: usize = 5;
const MAX_EVENTS_SHOWN: usize = 2;

/// The pods that have a volume from this PVC.
pub(super) fn users<'a>(world: &'a World, claim: &'a Value) -> impl Iterator<Item = &'a Value> {
    let pods = world.within(PODS, claim.namespace());
    pods.filter(|pod| claim_names(pod).any(|name| name == claim.name()))
}

/// Says what keeps a PVC from being bound, unless it only waits for its first consumer.
pub(crate) fn obstacle(world: &World, object: &Value) -> Option<Finding> {
    let claim = Claim::new(object);
    let volume_name = &claim.volume;
    if claim.is_lost {
        let cause = format!("Its volume {volume_name} is gone, or belongs to another claim.");
        let fix = "Restore the PersistentVolume, or recreate the claim.";
        return Some(unbound(world, object, &cause).with_fix(fix));
    }
    if claim.is_bound {
        return None;
    }
    if volume_name.is_empty() {
        return class_obstacle(world, object, &claim);
    }
    let why = match world.get(PERSISTENT_VOLUMES, "", volume_name) {
        Some(volume) => mismatch(&Volume::new(volume), &claim),
        None => "it does not exist",
    };
    let cause = format!("It asks for the volume {volume_name}, but {why}.");
    Some(unbound(world, object, &cause).with_fix("Correct or create that volume."))
}

/// For a PVC that names no volume: why its StorageClass has given it none.
fn class_obstacle(world: &World, object: &Value, claim: &Claim) -> Option<Finding> {
    let name = &claim.terms.class;
    let class = world.get(STORAGE_CLASSES, "", name).map(StorageClass::of);
    let waits_for_consumer = claim.selected_node.is_empty()
        && class.is_some_and(|class| class.volume_binding_mode() == "WaitForFirstConsumer");
    let volumes = world
        .all(PERSISTENT_VOLUMES)
        .map(Volume::new)
        .filter(|volume| volume.terms.class == *name)
        .collect_vec();
    if waits_for_consumer && volumes.iter().any(|volume| volume.is_available_for(claim)) {
        return None;
    }

    let mismatches = volumes
        .iter()
        .take(MAX_VOLUMES_SHOWN)
        .map(|volume| format!("The volume {}: {}.", volume.name, mismatch(volume, claim)));
    let finding = |cause: &str| unbound(world, object, cause);
    Some(match class.map(|class| class.provisioner().get()) {
        None if name.is_empty() => {
            finding("It has no storage class, and no volume without a class fits.")
                .with_evidence(mismatches)
                .with_evidence(existing_classes(world))
                .with_fix(
                    "Set spec.storageClassName, mark a class as the default, or create a volume.",
                )
        }
        None if !world.knows(STORAGE_CLASSES) => finding(&format!(
            "No volume of the class {name} has been bound to it."
        )),
        None => finding(&format!(
            "Its storage class {name} does not exist, and no volume of that class fits."
        ))
        .with_evidence(mismatches)
        .with_evidence(existing_classes(world))
        .with_fix("Create that class, or recreate the claim with another class."),
        Some(NO_PROVISIONER) => {
            let size = claim.terms.size;
            finding(&format!(
                "The class {name} has no provisioner, and none of its volumes fits."
            ))
            .with_evidence(mismatches)
            .with_fix(format_args!(
                "Create a PersistentVolume of that class with at least {size}."
            ))
        }
        Some(_) if waits_for_consumer => return None,
        Some(provisioner) => {
            let lacks_driver =
                world.knows(CSI_DRIVERS) && world.get(CSI_DRIVERS, "", provisioner).is_none();
            finding(&format!(
                "The provisioner {provisioner} has not created its volume."
            ))
            .with_evidence(lacks_driver.then_some("No CSIDriver of that name is installed."))
            .with_fix("Check that this provisioner runs, and read its log.")
        }
    })
}

/// A finding about a PVC, with its latest Warning Events as evidence.
fn unbound(world: &World, claim: &Value, cause: &str) -> Finding {
    let events = world.warnings(claim).take(MAX_EVENTS_SHOWN);
    world
        .finding(Code::ClaimUnbound, claim, cause)
        .with_evidence(events)
}

/// A sentence that lists the StorageClasses, if there are any.
fn existing_classes(world: &World) -> Option<String> {
    let names = listed(world.all(STORAGE_CLASSES).map(Value::name));
    (!names.is_empty()).then(|| format!("The classes are: {names}."))
}

/// Why a volume is not bound to a claim, as a clause in which "it" is the volume.
fn mismatch(volume: &Volume, claim: &Claim) -> &'static str {
    if let Some(why) = volume.mismatch_reason(claim) {
        why
    } else if volume.claim.is_some() && !volume.is_for(claim) {
        "its claimRef names another claim"
    } else if volume.terms.class != claim.terms.class {
        "it has another class"
    } else if !claim.selector.matches(|key| volume.labels[key].as_str()) {
        "its labels do not match the selector"
    } else {
        "the volume controller has yet to bind it"
    }
}
