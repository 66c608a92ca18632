//! Pods that have a node in the snapshot, and wait for their volumes or devices before they are
//! bound.

use skeg_client::Key;
use skeg_kinds::storage::matching::Claim;

use crate::rules::volumes::{Binding, UNREACHABLE};
use crate::{Placement, Snapshot};

/// Whether another pod is having one of the same claims bound or allocated. The two must not both
/// choose for it.
pub(super) fn is_contested(placement: &Placement, snapshot: &Snapshot) -> bool {
    let shares_volume = |other: &Binding| {
        placement
            .volumes
            .iter()
            .any(|own| own.claim.id == other.claim.id)
    };
    let mut allocating = placement
        .devices
        .iter()
        .filter(|own| own.allocation.is_some());
    let others = || snapshot.promises.values();
    (!placement.volumes.is_empty() && others().flat_map(|other| &other.volumes).any(shares_volume))
        || allocating.any(|own| {
            others()
                .flat_map(|other| &other.devices)
                .any(|other| other.claim.key == own.claim.key)
        })
}

/// Whether a claim or a volume is one that the pod waits for.
pub(super) fn involves(placement: &Placement, key: &Key) -> bool {
    placement
        .volumes
        .iter()
        .any(|Binding { claim, volume }| match key.namespace.is_empty() {
            true => volume
                .as_ref()
                .is_some_and(|volume| volume.name == key.name),
            false => claim.id.name == key.name && claim.id.namespace == key.namespace,
        })
}

/// Whether all claims are bound by now. Fails if one of them will not be, or not within the node's
/// reach.
pub(super) fn volumes_ready(placement: &Placement, snapshot: &Snapshot) -> Result<bool, String> {
    let objects = &snapshot.objects;
    let mut ready = true;
    let host = snapshot
        .host(&placement.node)
        .ok_or_else(|| format!("node {} has gone", placement.node))?;
    for Binding {
        claim: Claim { id, version, .. },
        volume,
    } in &placement.volumes
    {
        let claim = objects
            .claims
            .get(&id.namespace, &id.name)
            .filter(|claim| claim.id == *id && !claim.is_deleted);
        let claim = claim.ok_or_else(|| format!("claim {} was deleted", id.name))?;
        let obstacle = match volume {
            _ if claim.is_bound => objects
                .volumes
                .get("", &claim.volume)
                .filter(|bound| !host.is_in(&bound.nodes))
                .map(|_| UNREACHABLE),
            Some(chosen) => {
                let now = objects.volumes.get("", &chosen.name);
                now.is_none_or(|now| now.version != chosen.version && !now.is_for(claim))
                    .then_some("its volume was taken")
            }
            None => (claim.version != version && claim.selected_node != placement.node)
                .then_some("provisioning failed"),
        };
        if let Some(obstacle) = obstacle {
            return Err(format!("claim {}: {obstacle}", id.name));
        }
        ready &= claim.is_bound;
    }
    Ok(ready)
}
