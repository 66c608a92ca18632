//! Finds the ResourceClaims that a pod names, and what assumed pods have already chosen for them.

use std::collections::HashSet;

use skeg_kinds::devices::{Consumer, ConsumerKind, is_group_claim};
use skeg_kinds::placement::RequiredNodeAffinity;
use skeg_object::Value;
use skeg_release::Feature;
use skeg_schema::View;
use skeg_schema::api::core::v1::Pod;
use skeg_schema::api::resource::v1::AllocationResult;

use super::{DeviceClaim, Reservation};
use crate::reasons::Reason;
use crate::{Candidate, Snapshot};

/// The most items that a claim's `reservedFor` can have.
const MAX_CONSUMERS: usize = 256;

/// One of a pod's claims, and for whom it is to be reserved.
pub(super) struct PodClaim<'a> {
    pub claim: &'a DeviceClaim,
    pub consumer: Consumer,
}

/// Finds a pod's ResourceClaims. Fails, in upstream's words, if no node could use one of them.
pub(super) fn of<'a>(
    candidate: &Candidate<'_>,
    snapshot: &'a Snapshot,
) -> Result<Vec<PodClaim<'a>>, Reason> {
    let unusable = |why: String| Err(Reason::UnusableResourceClaim(why));
    let pod = Pod::of(candidate.tree);
    let key = &candidate.pod.key;
    let has_group_claims = snapshot
        .release
        .is_enabled(Feature::DRAWorkloadResourceClaims);
    let group = snapshot
        .group_of(&candidate.pod)
        .filter(|_| has_group_claims);
    let mut claims = Vec::<PodClaim<'_>>::new();
    for entry in pod.spec().resource_claims() {
        let mut statuses = pod.status().resource_claim_statuses().iter();
        let name = if let Some(name) = entry.resource_claim_name().opt() {
            name
        } else if let Some(generated) = statuses.find(|status| status.name().same(entry.name())) {
            // A status without a name says that no claim is needed.
            let Some(name) = generated.resource_claim_name().opt() else {
                continue;
            };
            name
        } else {
            return unusable(format!("pod \"{key}\": ResourceClaim not created yet"));
        };
        let Some(claim) = snapshot.objects.device_claims.get(&key.namespace, name) else {
            return unusable(format!(
                "could not find ResourceClaim \"{}/{name}\"",
                key.namespace
            ));
        };
        if claim.is_deleted {
            return unusable(format!("resourceclaim {name:?} is being deleted"));
        }
        let consumer = match group {
            Some(group) if is_group_claim(entry, &group.claims) => group.consumer.clone(),
            _ => Consumer::new(ConsumerKind::Pod, candidate.tree),
        };
        if !entry.resource_claim_name().is_set() && claim.controller != consumer.uid {
            return unusable(format!(
                "ResourceClaim {} was not created for pod {key} (pod is not owner)",
                claim.key
            ));
        }
        if !has_room_for(&consumer, claim, snapshot) {
            return unusable("resourceclaim in use".to_owned());
        }
        if !claims.iter().any(|earlier| earlier.claim == claim) {
            claims.push(PodClaim { claim, consumer });
        }
    }
    Ok(claims)
}

/// Whether a consumer fits into a claim's `reservedFor`, beside those of the assumed pods.
fn has_room_for(consumer: &Consumer, claim: &DeviceClaim, snapshot: &Snapshot) -> bool {
    let assumed = assumed_reservations(claim, snapshot).map(|it| &it.consumer.uid);
    let consumers: HashSet<_> = claim.users.iter().chain(assumed).collect();
    consumers.len() < MAX_CONSUMERS || consumers.contains(&consumer.uid)
}

fn assumed_reservations<'a>(
    claim: &'a DeviceClaim,
    snapshot: &'a Snapshot,
) -> impl Iterator<Item = &'a Reservation> {
    let assumed = snapshot.assumed.values();
    assumed
        .flat_map(|placement| &placement.devices)
        .filter(|reservation| reservation.claim.uid == claim.uid)
}

/// The devices that an assumed pod has chosen for a claim which does not show them yet. Other pods
/// with that claim must go where those devices are.
pub(super) struct PendingAllocation<'a> {
    pub claim: &'a DeviceClaim,
    pub allocation: &'a Value,
    pub nodes: RequiredNodeAffinity,
}

impl<'a> PendingAllocation<'a> {
    pub(super) fn find(claim: &'a DeviceClaim, snapshot: &'a Snapshot) -> Option<Self> {
        let allocation = assumed_reservations(claim, snapshot)
            .find_map(|reservation| reservation.allocation.as_ref())?;
        Some(Self {
            claim,
            allocation,
            nodes: RequiredNodeAffinity::new(AllocationResult::of(allocation).node_selector()),
        })
    }
}
