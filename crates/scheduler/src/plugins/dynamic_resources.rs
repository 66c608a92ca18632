//! The `DynamicResources` plugin of dynamic resource allocation (DRA). A node fits if it can reach
//! the devices of each allocated ResourceClaim, and if the pod's other claims can be allocated
//! there.

mod allocator;
mod requests;
mod slices;

use std::collections::HashSet;

use skeg_client::Key;
use skeg_kinds::placement::RequiredNodeAffinity;
use skeg_object::{Str, Value};
use skeg_schema::View;
use skeg_schema::api::core::v1::Pod;
use skeg_schema::api::resource::v1::{AllocationResult, ResourceClaim};

use self::requests::UnallocatedClaim;
use self::slices::Inventory;
pub(crate) use self::slices::Slice;
use crate::reasons::{Reason, Verdict};
use crate::{Host, Snapshot};

/// The most pods that one claim can be reserved for.
const MAX_USERS: usize = 256;

/// A device's driver, pool and name.
type DeviceId<'a> = [&'a str; 3];

/// The scheduler's projection of a ResourceClaim.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DeviceClaim {
    pub key: Key,
    pub uid: Str,
    /// Its resourceVersion.
    pub version: Str,
    /// Its `spec.devices`, until it is allocated.
    wanted: Value,
    /// The nodes on which it can be used, once it is allocated.
    nodes: Option<RequiredNodeAffinity>,
    /// The devices that it keeps from other claims.
    held: Vec<[Str; 3]>,
    /// The UIDs in its `reservedFor`.
    pub users: Vec<Str>,
    /// The UID of its controller, which is its pod if it was generated from a template.
    controller: Str,
    is_deleted: bool,
}

/// The devices that an allocation keeps from other claims. Admin access keeps none.
fn held(allocation: AllocationResult<'_>) -> impl Iterator<Item = DeviceId<'_>> {
    let exclusive = allocation
        .devices()
        .results()
        .iter()
        .filter(|result| !result.admin_access().get());
    exclusive.map(|result| {
        [
            result.driver().get(),
            result.pool().get(),
            result.device().get(),
        ]
    })
}

impl DeviceClaim {
    pub(crate) fn new(tree: &Value) -> Self {
        let claim = ResourceClaim::of(tree);
        let allocation = claim.status().allocation();
        let mut owners = claim.metadata().owner_references().iter();
        Self {
            key: Key::of(tree),
            uid: tree.uid().into(),
            version: tree.resource_version().into(),
            wanted: if allocation.is_set() {
                Value::Null
            } else {
                claim.spec().devices().to_value()
            },
            nodes: allocation
                .is_set()
                .then(|| RequiredNodeAffinity::new(allocation.node_selector())),
            held: held(allocation).map(|id| id.map(Str::from)).collect(),
            users: claim
                .status()
                .reserved_for()
                .iter()
                .map(|user| user.uid().get().into())
                .collect(),
            controller: owners
                .find(|owner| owner.controller().get())
                .map_or("", |owner| owner.uid().get())
                .into(),
            is_deleted: claim.metadata().deletion_timestamp().is_set(),
        }
    }
}

/// A claim to reserve for a pod, with its new allocation if it has none yet.
#[derive(Clone, Debug)]
pub(crate) struct Reservation {
    pub claim: DeviceClaim,
    pub allocation: Option<Value>,
}

/// The plugin's state for one pending pod.
#[derive(Default)]
pub(crate) struct DynamicResources<'a> {
    pod_uid: &'a str,
    allocated: Vec<&'a DeviceClaim>,
    wanted: Vec<UnallocatedClaim<'a>>,
    inventory: Inventory<'a>,
}

/// Finds a pod's ResourceClaims. Fails, in upstream's words, if no node could use one of them.
fn claims<'a>(tree: &Value, snapshot: &'a Snapshot) -> Result<Vec<&'a DeviceClaim>, Reason> {
    let unusable = |why: String| Err(Reason::UnusableResourceClaim(why));
    let pod = Pod::of(tree);
    let key = Key::of(tree);
    let mut claims = Vec::new();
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
        if !entry.resource_claim_name().is_set() && claim.controller != tree.uid() {
            return unusable(format!(
                "ResourceClaim {} was not created for pod {key} (pod is not owner)",
                claim.key
            ));
        }
        if claim.users.len() >= MAX_USERS && !claim.users.contains(&tree.uid().into()) {
            return unusable("resourceclaim in use".to_owned());
        }
        if !claims.contains(&claim) {
            claims.push(claim);
        }
    }
    Ok(claims)
}

/// The devices of all allocated claims, and those that assumed pods are about to get.
fn taken_devices(snapshot: &Snapshot) -> HashSet<DeviceId<'_>> {
    let mut taken = HashSet::new();
    for claim in snapshot.objects.device_claims.all() {
        taken.extend(claim.held.iter().map(|id| id.each_ref().map(Str::as_str)));
    }
    for reservation in snapshot
        .assumed
        .values()
        .flat_map(|placement| &placement.devices)
    {
        if let Some(allocation) = &reservation.allocation {
            taken.extend(held(AllocationResult::of(allocation)));
        }
    }
    taken
}

impl<'a> DynamicResources<'a> {
    /// Fails if a claim rules out every node.
    pub(crate) fn new(tree: &'a Value, snapshot: &'a Snapshot) -> Result<Self, Reason> {
        let mut devices = Self {
            pod_uid: tree.uid(),
            ..Self::default()
        };
        for claim in claims(tree, snapshot)? {
            if claim.nodes.is_some() {
                devices.allocated.push(claim);
            } else {
                devices
                    .wanted
                    .push(UnallocatedClaim::new(claim, &snapshot.objects)?);
            }
        }
        if !devices.wanted.is_empty() {
            devices.inventory =
                Inventory::new(snapshot.objects.slices.all(), taken_devices(snapshot));
        }
        Ok(devices)
    }

    /// Whether the pod has any ResourceClaim.
    pub(crate) fn is_needed(&self) -> bool {
        !(self.allocated.is_empty() && self.wanted.is_empty())
    }

    pub(crate) fn filter(&self, host: &Host) -> Verdict {
        self.allocate(host)?;
        let is_reachable = self
            .allocated
            .iter()
            .flat_map(|claim| &claim.nodes)
            .all(|nodes| host.is_in(nodes));
        Reason::DevicesElsewhere.unless(is_reachable)
    }

    fn allocate(&self, host: &Host) -> Verdict<Vec<Value>> {
        if self.wanted.is_empty() {
            return Ok(Vec::new());
        }
        allocator::allocate(&self.wanted, &self.inventory, host).map_err(|reason| vec![reason])
    }

    /// The claims to reserve for the pod on a node that has passed the filter.
    pub(crate) fn reservations(&self, host: &Host) -> Vec<Reservation> {
        let new = self
            .wanted
            .iter()
            .map(|wanted| wanted.claim)
            .zip(self.allocate(host).into_iter().flatten().map(Some));
        let unreserved = self
            .allocated
            .iter()
            .filter(|claim| !claim.users.iter().any(|user| user == self.pod_uid));
        let all = unreserved.map(|&claim| (claim, None)).chain(new);
        all.map(|(claim, allocation)| Reservation {
            claim: claim.clone(),
            allocation,
        })
        .collect()
    }

    /// Finds an allocated claim that keeps the pod off one of `hosts` and that no other pod uses,
    /// so that it can be deallocated and allocated anew.
    pub(crate) fn releasable(&self, hosts: &[&Host]) -> Option<&'a DeviceClaim> {
        let unshared = self
            .allocated
            .iter()
            .filter(|claim| claim.users.iter().all(|user| user == self.pod_uid));
        unshared.copied().find(|claim| {
            claim
                .nodes
                .iter()
                .any(|nodes| hosts.iter().any(|host| !host.is_in(nodes)))
        })
    }
}
