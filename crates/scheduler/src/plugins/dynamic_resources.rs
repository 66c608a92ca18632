//! The `DynamicResources` plugin of dynamic resource allocation (DRA). A node fits if it can reach
//! the devices of each allocated ResourceClaim, and if the pod's other claims can be allocated
//! there.

mod allocator;
mod capacity;
mod claim;
mod extended;
mod requests;
mod slices;
mod usage;

use skeg_client::Key;
use skeg_object::Value;
use skeg_release::Feature;
use skeg_schema::View;
use skeg_schema::api::core::v1::Pod;

use self::allocator::Allocation;
pub(crate) use self::claim::{DeviceClaim, Readiness};
use self::extended::{Backed, ExtendedClaim};
use self::requests::UnallocatedClaim;
use self::slices::Inventory;
pub(crate) use self::slices::Slice;
use crate::reasons::{Reason, Verdict};
use crate::{Candidate, Host, Snapshot};

/// The most pods that one claim can be reserved for.
const MAX_USERS: usize = 256;

/// A device's driver, pool and name.
type DeviceId<'a> = [&'a str; 3];

/// A claim to reserve for a pod.
#[derive(Clone, Debug)]
pub(crate) struct Reservation {
    pub claim: DeviceClaim,
    /// Its new allocation, if it has none yet.
    pub allocation: Option<Value>,
    /// Set if the claim stands for the pod's extended resources, and so must be created first.
    pub extended: Option<ExtendedClaim>,
}

impl Reservation {
    /// Whether the pod must wait for the binding conditions of the claim's devices.
    pub(crate) fn awaits_devices(&self) -> bool {
        match &self.allocation {
            Some(allocation) => claim::has_binding_conditions(allocation),
            None => self.claim.readiness != Readiness::Ready,
        }
    }
}

/// The plugin's state for one pending pod.
pub(crate) struct DynamicResources<'a> {
    pod: &'a Value,
    snapshot: &'a Snapshot,
    allocated: Vec<&'a DeviceClaim>,
    wanted: Vec<UnallocatedClaim<'a>>,
    /// The pod's extended resources that a DeviceClass can provide.
    extended: Vec<Backed<'a>>,
    /// The claim that an earlier attempt made for those, and that must be deleted first.
    leftover: Option<&'a DeviceClaim>,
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

impl<'a> DynamicResources<'a> {
    /// Fails if a claim rules out every node.
    pub(crate) fn new(
        candidate: &'a Candidate<'a>,
        snapshot: &'a Snapshot,
    ) -> Result<Self, Reason> {
        let pod = candidate.tree;
        let objects = &snapshot.objects;
        let mut devices = Self {
            pod,
            snapshot,
            allocated: Vec::new(),
            wanted: Vec::new(),
            extended: Vec::new(),
            leftover: None,
            inventory: Inventory::default(),
        };
        for claim in claims(pod, snapshot)? {
            if claim.nodes.is_some() {
                devices.allocated.push(claim);
            } else {
                devices.wanted.push(UnallocatedClaim::new(claim, objects)?);
            }
        }
        if snapshot.release.is_enabled(Feature::DRAExtendedResource) {
            let resources = candidate.pod.requests.others.iter();
            let backed = resources.filter_map(|(name, _)| Backed::find(name, objects));
            devices.extended = backed.collect();
        }
        if !devices.extended.is_empty() {
            let nearby = objects.device_claims.in_namespace(pod.namespace());
            devices.leftover = nearby
                .map(|(_, claim)| claim)
                .find(|claim| claim.is_for_extended_resources && claim.controller == pod.uid());
        }
        if !devices.wanted.is_empty() || !devices.extended.is_empty() {
            devices.inventory = Inventory::new(snapshot);
        }
        Ok(devices)
    }

    /// Whether the pod has any ResourceClaim, or may get one.
    pub(crate) fn is_needed(&self) -> bool {
        !(self.allocated.is_empty() && self.wanted.is_empty() && self.extended.is_empty())
    }

    /// Whether the pod would get an extended resource from devices on this node, and not from a
    /// device plugin.
    pub(crate) fn provides(&self, resource: &str, host: &Host) -> bool {
        self.extended
            .iter()
            .any(|backed| backed.resource == resource)
            && host.node.allocatable.get(resource) == 0
    }

    pub(crate) fn filter(&self, host: &Host) -> Verdict {
        let why = "cannot schedule extended resource claim";
        if self.leftover.is_some() {
            return Err(vec![Reason::UnusableResourceClaim(why.to_owned())]);
        }
        self.allocate(host, self.extended_claim(host).as_ref())?;
        let is_usable = self.allocated.iter().all(|claim| is_usable_on(claim, host));
        Reason::DevicesElsewhere.unless(is_usable)
    }

    /// The claim for the extended resources that devices provide on this node, if there are any.
    fn extended_claim(&self, host: &Host) -> Option<ExtendedClaim> {
        let mut resources = self.extended.clone();
        resources.retain(|backed| self.provides(backed.resource, host));
        (!resources.is_empty()).then(|| ExtendedClaim::new(self.pod, &resources))
    }

    /// An allocation for each claim in `wanted`, and then one for `extended`.
    fn allocate(&self, host: &Host, extended: Option<&ExtendedClaim>) -> Verdict<Vec<Allocation>> {
        let claim = extended.map(|extended| DeviceClaim::new(&extended.object));
        let extended = claim
            .as_ref()
            .map(|claim| UnallocatedClaim::new(claim, &self.snapshot.objects))
            .transpose()
            .map_err(|reason| vec![reason])?;
        let wanted: Vec<_> = self.wanted.iter().chain(&extended).collect();
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        allocator::allocate(&wanted, &self.inventory, host).map_err(|reason| vec![reason])
    }

    /// How early in their `firstAvailable` lists the pod's requests would be met on a node. More is
    /// better.
    pub(crate) fn preference(&self, host: &Host) -> i64 {
        let mut requests = self.wanted.iter().flat_map(|claim| &claim.requests);
        if !requests.any(|alternatives| alternatives.len() > 1) {
            return 0;
        }
        let allocations = self.allocate(host, self.extended_claim(host).as_ref());
        let allocations = allocations.iter().flatten();
        allocations.map(|allocation| allocation.preference).sum()
    }

    /// The claims to reserve for the pod on a node that has passed the filter.
    pub(crate) fn reservations(&self, host: &Host) -> Vec<Reservation> {
        let mut reservations = Vec::new();
        for &claim in &self.allocated {
            let is_reserved = claim.users.iter().any(|user| user == self.pod.uid());
            if !is_reserved || claim.readiness != Readiness::Ready {
                reservations.push(Reservation {
                    claim: claim.clone(),
                    allocation: None,
                    extended: None,
                });
            }
        }
        let extended = self.extended_claim(host);
        let allocations = self.allocate(host, extended.as_ref()).unwrap_or_default();
        let own = self
            .wanted
            .iter()
            .map(|wanted| (wanted.claim.clone(), None));
        let made = extended.map(|extended| (DeviceClaim::new(&extended.object), Some(extended)));
        for ((claim, extended), allocation) in own.chain(made).zip(allocations) {
            reservations.push(Reservation {
                claim,
                allocation: Some(allocation.result),
                extended,
            });
        }
        reservations
    }

    /// Finds an allocated claim that keeps the pod off one of `hosts` and that no other pod uses,
    /// so that it can be deallocated and allocated anew.
    pub(crate) fn releasable(&self, hosts: &[&Host]) -> Option<&'a DeviceClaim> {
        let is_unshared =
            |claim: &DeviceClaim| claim.users.iter().all(|user| user == self.pod.uid());
        let is_in_the_way =
            |claim: &DeviceClaim| hosts.iter().any(|host| !is_usable_on(claim, host));
        let mut claims = self.allocated.iter().copied();
        self.leftover
            .or_else(|| claims.find(|claim| is_unshared(claim) && is_in_the_way(claim)))
    }
}

/// Whether a pod on this node could use an allocated claim's devices, now or soon.
fn is_usable_on(claim: &DeviceClaim, host: &Host) -> bool {
    claim.nodes.iter().all(|nodes| host.is_in(nodes)) && !claim.will_not_get_ready()
}
