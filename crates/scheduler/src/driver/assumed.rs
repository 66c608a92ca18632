//! The claims of assumed pods. Such a pod has a node in the snapshot, but is bound only after its
//! PVCs are bound and its ResourceClaims are allocated. Upstream calls this `AssumePod`.

use skeg_client::Key;
use skeg_object::Str;

use crate::plugins::dynamic_resources::{Readiness, Reservation};
use crate::plugins::volume_binding::Binding;
use crate::{Host, Placement, Reason, Snapshot};

/// Why the PVCs or the devices of an assumed pod will not get ready for its node.
#[derive(Debug, thiserror::Error)]
pub(super) enum PreBindError {
    #[error("node {0} has gone")]
    NodeDeleted(Str),
    #[error("claim {0} was deleted")]
    ClaimDeleted(Str),
    #[error("claim {0}: {reason}", reason = Reason::VolumeNodeAffinity)]
    BoundOutOfReach(Str),
    #[error("claim {0}: its volume was taken")]
    VolumeTaken(Str),
    #[error("claim {0}: provisioning failed")]
    ProvisioningFailed(Str),
    #[error("claim {0}: a binding failure condition of its devices is true")]
    DevicesFailed(Str),
    #[error("they were not bound in time")]
    TimedOut,
}

/// Whether `key` names a PVC, a PersistentVolume or a ResourceClaim that the pod waits for.
pub(super) fn waits_for(placement: &Placement, key: &Key) -> bool {
    let mut reservations = placement.devices.iter();
    reservations.any(|reservation| reservation.claim.key == *key)
        || placement.volumes.iter().any(|Binding { claim, volume }| {
            if key.namespace.is_empty() {
                volume
                    .as_ref()
                    .is_some_and(|volume| volume.name == key.name)
            } else {
                claim.id.name == key.name && claim.id.namespace == key.namespace
            }
        })
}

/// Whether by now all of the pod's PVCs are bound, and the binding conditions of its devices hold.
pub(super) fn is_ready_to_bind(
    placement: &Placement,
    snapshot: &Snapshot,
) -> Result<bool, PreBindError> {
    let Some(host) = snapshot.host(&placement.node) else {
        return Err(PreBindError::NodeDeleted(placement.node.clone()));
    };
    let mut are_all_bound = true;
    for binding in &placement.volumes {
        are_all_bound &= is_bound(binding, host, snapshot)?;
    }
    for reservation in placement.devices.iter().filter(|it| it.awaits_devices()) {
        are_all_bound &= are_devices_ready(reservation, snapshot)?;
    }
    Ok(are_all_bound)
}

fn are_devices_ready(reservation: &Reservation, snapshot: &Snapshot) -> Result<bool, PreBindError> {
    let key = &reservation.claim.key;
    match snapshot
        .objects
        .device_claims
        .get(&key.namespace, &key.name)
    {
        Some(claim) if claim.readiness == Readiness::Failed => {
            Err(PreBindError::DevicesFailed(key.name.clone()))
        }
        Some(claim) => Ok(claim.readiness == Readiness::Ready),
        // A claim for extended resources may be yet to be created.
        None if reservation.extended.is_some() => Ok(false),
        None => Err(PreBindError::ClaimDeleted(key.name.clone())),
    }
}

fn is_bound(binding: &Binding, host: &Host, snapshot: &Snapshot) -> Result<bool, PreBindError> {
    let objects = &snapshot.objects;
    let id = &binding.claim.id;
    let claim = objects.claims.get(&id.namespace, &id.name);
    let Some(claim) = claim.filter(|claim| claim.id == *id && !claim.is_deleted) else {
        return Err(PreBindError::ClaimDeleted(id.name.clone()));
    };
    if claim.is_bound {
        let volume = objects.volumes.get("", &claim.volume);
        if volume.is_some_and(|volume| !host.is_in(&volume.nodes)) {
            return Err(PreBindError::BoundOutOfReach(id.name.clone()));
        }
    } else if let Some(chosen) = &binding.volume {
        let volume = objects.volumes.get("", &chosen.name);
        if volume.is_none_or(|volume| volume.version != chosen.version && !volume.is_for(claim)) {
            return Err(PreBindError::VolumeTaken(id.name.clone()));
        }
    } else if claim.version != binding.claim.version && claim.selected_node != host.name() {
        // A provisioner reports a failure by removing the `selected-node` annotation.
        return Err(PreBindError::ProvisioningFailed(id.name.clone()));
    }
    Ok(claim.is_bound)
}
