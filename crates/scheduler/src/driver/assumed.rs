//! The claims of assumed pods. Such a pod has a node in the snapshot, but is bound only after its
//! PVCs are bound and its ResourceClaims are allocated. Upstream calls this `AssumePod`.

use skeg_client::Key;
use skeg_object::Str;

use crate::plugins::volume_binding::Binding;
use crate::{Host, Placement, Reason, Snapshot};

/// Why the PVCs of an assumed pod will not be bound for its node.
#[derive(Debug, thiserror::Error)]
pub(super) enum VolumeBindingError {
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
    #[error("they were not bound in time")]
    TimedOut,
}

/// Whether `placement` would bind a PVC, or allocate a ResourceClaim, that an assumed pod already
/// waits for. Two pods must not both choose a volume or devices for one claim.
pub(super) fn shares_a_claim(placement: &Placement, snapshot: &Snapshot) -> bool {
    let assumed = || snapshot.assumed.values();
    let shares_a_pvc = placement.volumes.iter().any(|own| {
        let mut others = assumed().flat_map(|other| &other.volumes);
        others.any(|other| other.claim.id == own.claim.id)
    });
    let shares_a_resource_claim = placement.devices.iter().any(|own| {
        let mut others = assumed().flat_map(|other| &other.devices);
        own.allocation.is_some() && others.any(|other| other.claim.key == own.claim.key)
    });
    shares_a_pvc || shares_a_resource_claim
}

/// Whether `key` names a PVC or a PersistentVolume that the pod waits for.
pub(super) fn waits_for(placement: &Placement, key: &Key) -> bool {
    placement.volumes.iter().any(|Binding { claim, volume }| {
        if key.namespace.is_empty() {
            volume
                .as_ref()
                .is_some_and(|volume| volume.name == key.name)
        } else {
            claim.id.name == key.name && claim.id.namespace == key.namespace
        }
    })
}

/// Whether all of the pod's PVCs are bound by now, like upstream's `checkBindings`.
pub(super) fn are_volumes_bound(
    placement: &Placement,
    snapshot: &Snapshot,
) -> Result<bool, VolumeBindingError> {
    let Some(host) = snapshot.host(&placement.node) else {
        return Err(VolumeBindingError::NodeDeleted(placement.node.clone()));
    };
    let mut are_all_bound = true;
    for binding in &placement.volumes {
        are_all_bound &= is_bound(binding, host, snapshot)?;
    }
    Ok(are_all_bound)
}

fn is_bound(
    binding: &Binding,
    host: &Host,
    snapshot: &Snapshot,
) -> Result<bool, VolumeBindingError> {
    let objects = &snapshot.objects;
    let id = &binding.claim.id;
    let claim = objects.claims.get(&id.namespace, &id.name);
    let Some(claim) = claim.filter(|claim| claim.id == *id && !claim.is_deleted) else {
        return Err(VolumeBindingError::ClaimDeleted(id.name.clone()));
    };
    if claim.is_bound {
        let volume = objects.volumes.get("", &claim.volume);
        if volume.is_some_and(|volume| !host.is_in(&volume.nodes)) {
            return Err(VolumeBindingError::BoundOutOfReach(id.name.clone()));
        }
    } else if let Some(chosen) = &binding.volume {
        let volume = objects.volumes.get("", &chosen.name);
        if volume.is_none_or(|volume| volume.version != chosen.version && !volume.is_for(claim)) {
            return Err(VolumeBindingError::VolumeTaken(id.name.clone()));
        }
    } else if claim.version != binding.claim.version && claim.selected_node != host.name() {
        // A provisioner reports a failure by removing the `selected-node` annotation.
        return Err(VolumeBindingError::ProvisioningFailed(id.name.clone()));
    }
    Ok(claim.is_bound)
}
