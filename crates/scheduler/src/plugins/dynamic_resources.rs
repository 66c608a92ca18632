//! The `DynamicResources` plugin of dynamic resource allocation (DRA). A node fits if it can reach
//! the devices of each allocated ResourceClaim, and if the pod's other claims can be allocated
//! there.

mod allocator;
mod capacity;
mod claim;
mod extended;
mod pod_claims;
mod requests;
mod slices;
mod usage;

use skeg_kinds::devices::{Consumer, ConsumerKind};
use skeg_object::Value;
use skeg_release::Feature;

use self::allocator::Allocation;
pub(crate) use self::claim::{DeviceClaim, Readiness};
use self::extended::{Backed, ExtendedClaim};
use self::pod_claims::{PendingAllocation, PodClaim};
use self::requests::UnallocatedClaim;
use self::slices::Inventory;
pub(crate) use self::slices::Slice;
use crate::reasons::{Reason, Verdict};
use crate::{Candidate, Host, Snapshot};

/// A device's driver, pool and name.
type DeviceId<'a> = [&'a str; 3];

/// A claim to reserve for a pod.
#[derive(Clone, Debug)]
pub(crate) struct Reservation {
    pub claim: DeviceClaim,
    /// The pod, or the PodGroup that the claim belongs to.
    pub consumer: Consumer,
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
    /// All the pod's claims. Each is also in one of the next three lists.
    claims: Vec<PodClaim<'a>>,
    allocated: Vec<&'a DeviceClaim>,
    pending: Vec<PendingAllocation<'a>>,
    wanted: Vec<UnallocatedClaim<'a>>,
    /// The pod's extended resources that a DeviceClass can provide.
    extended: Vec<Backed<'a>>,
    /// The claim that an earlier attempt made for those, and that must be deleted first.
    leftover: Option<&'a DeviceClaim>,
    inventory: Inventory<'a>,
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
            claims: pod_claims::of(candidate, snapshot)?,
            allocated: Vec::new(),
            pending: Vec::new(),
            wanted: Vec::new(),
            extended: Vec::new(),
            leftover: None,
            inventory: Inventory::default(),
        };
        for &PodClaim { claim, .. } in &devices.claims {
            if claim.nodes.is_some() {
                devices.allocated.push(claim);
            } else if let Some(pending) = PendingAllocation::find(claim, snapshot) {
                devices.pending.push(pending);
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
        !(self.claims.is_empty() && self.extended.is_empty())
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
        let is_usable = self.allocated.iter().all(|claim| is_usable_on(claim, host))
            && self
                .pending
                .iter()
                .all(|pending| host.is_in(&pending.nodes));
        Reason::DevicesElsewhere.unless(is_usable)
    }

    /// For whom a claim is to be reserved.
    fn consumer_of(&self, claim: &DeviceClaim) -> Consumer {
        match self.claims.iter().find(|own| own.claim.key == claim.key) {
            Some(own) => own.consumer.clone(),
            // The claim for extended resources is not among the pod's `resourceClaims`.
            None => Consumer::new(ConsumerKind::Pod, self.pod),
        }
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
            let consumer = self.consumer_of(claim);
            if !claim.users.contains(&consumer.uid) || claim.readiness != Readiness::Ready {
                reservations.push(Reservation {
                    claim: claim.clone(),
                    consumer,
                    allocation: None,
                    extended: None,
                });
            }
        }
        for pending in &self.pending {
            reservations.push(Reservation {
                claim: pending.claim.clone(),
                consumer: self.consumer_of(pending.claim),
                allocation: Some(pending.allocation.clone()),
                extended: None,
            });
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
                consumer: self.consumer_of(&claim),
                claim,
                allocation: Some(allocation.result),
                extended,
            });
        }
        reservations
    }

    /// Finds an allocated claim that keeps the pod off one of `hosts` and that is reserved for
    /// nobody else, so that it can be deallocated and allocated anew.
    pub(crate) fn releasable(&self, hosts: &[&Host]) -> Option<&'a DeviceClaim> {
        let is_unshared = |claim: &DeviceClaim| {
            let consumer = self.consumer_of(claim);
            // Other pods of the group may use its claim. `Gang::keep_claims_in_use` looks for
            // those, and runs only where groups are scheduled together.
            let can_tell = consumer.kind == ConsumerKind::Pod || self.snapshot.schedules_groups();
            can_tell && claim.users.iter().all(|user| *user == consumer.uid)
        };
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
