//! A PersistentVolumeClaim that is not bound.

use skeg_client::resources::{CSI_DRIVERS, PERSISTENT_VOLUMES, PODS, STORAGE_CLASSES};
use skeg_kinds::storage::matching::{Claim, NO_PROVISIONER, Volume, claim_names};
use skeg_object::Value;
use skeg_schema::api::storage::v1::StorageClass;

use super::troubles;
use crate::report::{Code, Finding, Severity, listed};
use crate::world::World;

const MAX_VOLUMES_SHOWN: usize = 5;

pub(super) fn explain(world: &World, claim: &Value) -> Vec<Finding> {
    if Claim::new(claim).is_bound || obstacle(world, claim).is_some() {
        return Vec::from_iter(obstacle(world, claim));
    }
    let Some(user) = world
        .within(PODS, claim.namespace())
        .find(|pod| claim_names(pod).any(|name| name == claim.name()))
    else {
        let finding = world.finding(
            Code::ClaimUnbound,
            claim,
            "Its class binds it only once a pod uses it, and none does.",
        );
        return vec![
            finding
                .weighing(Severity::Warning)
                .fixed_by("Nothing, if its pod is yet to come."),
        ];
    };
    let own = world.finding(
        Code::ClaimUnbound,
        claim,
        format_args!("It is bound only once the pod {} has a node.", user.name()),
    );
    [own].into_iter().chain(troubles(world, user)).collect()
}

/// What keeps a claim from being bound, unless that is only the wait for its first pod.
pub(super) fn obstacle(world: &World, tree: &Value) -> Option<Finding> {
    let claim = Claim::new(tree);
    let finding = |cause: String| {
        let events = world
            .warnings(tree)
            .take(2)
            .map(|(reason, message)| format!("{reason}: {message}"));
        world
            .finding(Code::ClaimUnbound, tree, cause)
            .shown_by(events)
    };
    if claim.is_lost {
        let finding = finding(format!(
            "Its volume {} is gone, or belongs to another claim.",
            claim.volume
        ));
        return Some(finding.fixed_by("Restore the PersistentVolume, or create the claim anew."));
    }
    if claim.is_bound {
        return None;
    }
    if !claim.volume.is_empty() {
        let why = world
            .get(PERSISTENT_VOLUMES, "", &claim.volume)
            .map_or("it does not exist", |it| {
                unfitness(&Volume::new(it), &claim)
            });
        return Some(
            finding(format!(
                "It asks for the volume {}, but {why}.",
                claim.volume
            ))
            .fixed_by("Correct or create that volume."),
        );
    }
    let name = &claim.terms.class;
    let class = world
        .get(STORAGE_CLASSES, "", &claim.terms.class)
        .map(StorageClass::of);
    let waits_for_pod = class.is_some_and(|it| it.volume_binding_mode() == "WaitForFirstConsumer")
        && claim.selected_node.is_empty();
    let volumes: Vec<_> = world
        .all(PERSISTENT_VOLUMES)
        .map(Volume::new)
        .filter(|volume| volume.terms.class == *name)
        .collect();
    let unfit = volumes
        .iter()
        .take(MAX_VOLUMES_SHOWN)
        .map(|it| format!("The volume {}: {}.", it.name, unfitness(it, &claim)));
    let classes = || {
        format!(
            "The classes are: {}.",
            listed(world.all(STORAGE_CLASSES).map(Value::name))
        )
    };
    let classes = world.all(STORAGE_CLASSES).next().map(|_| classes());
    Some(match class.map(|class| class.provisioner().get()) {
        _ if waits_for_pod && volumes.iter().any(|volume| volume.is_open_to(&claim)) => {
            return None;
        }
        None if name.is_empty() => {
            finding("It has no storage class, and no volume without one fits.".to_owned())
                .shown_by(unfit.chain(classes))
                .fixed_by(
                    "Set spec.storageClassName, mark a class as the default, or create a volume.",
                )
        }
        None if !world.knows(STORAGE_CLASSES) => finding(format!(
            "No volume of the class {name} has been bound to it."
        )),
        None => finding(format!(
            "Its storage class {name} does not exist, and no volume of that class fits."
        ))
        .shown_by(unfit.chain(classes))
        .fixed_by("Create that class, or create the claim anew with another."),
        Some(NO_PROVISIONER) => finding(format!(
            "The class {name} makes no volumes, and none that exists fits."
        ))
        .shown_by(unfit)
        .fixed_by(format_args!(
            "Create a PersistentVolume of that class with at least {}.",
            claim.terms.size
        )),
        Some(_) if waits_for_pod => return None,
        Some(provisioner) => {
            let is_absent =
                world.knows(CSI_DRIVERS) && world.get(CSI_DRIVERS, "", provisioner).is_none();
            finding(format!(
                "The provisioner {provisioner} has not made its volume."
            ))
            .shown_by(is_absent.then_some("No CSIDriver of that name is installed."))
            .fixed_by("Check that this provisioner runs, and read its log.")
        }
    })
}

fn unfitness(volume: &Volume, claim: &Claim) -> &'static str {
    match volume.shortcoming(claim) {
        Some(why) => why,
        None if volume.claim.is_some() && !volume.is_for(claim) => {
            "it belongs to another claim, or did"
        }
        None if volume.terms.class != claim.terms.class => "it has another class",
        None if !claim.selector.matches(|key| volume.labels[key].as_str()) => {
            "its labels do not match the selector"
        }
        None => "the volume controller has yet to bind it",
    }
}
