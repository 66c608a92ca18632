//! The allocator, which finds devices for all of a pod's claims at once. It backtracks from a
//! choice that leaves a later request without devices.

use skeg_object::{Quantity, Value};

use super::capacity::{self, Shares};
use super::requests::{Alternative, Pick, UnallocatedClaim};
use super::slices::{Device, Inventory};
use crate::{Host, Reason};

/// The most devices in one allocation.
const MAX_DEVICES: usize = 32;
/// The search is exponential at worst, and other pods wait for it.
const MAX_STEPS: usize = 50_000;
/// The search recurses for each device, so this bounds the stack.
const MAX_DEVICES_PER_POD: usize = 256;

/// A way to meet a request, with the devices that it may take and how many it needs.
struct Offer<'a> {
    /// The index of the request's claim.
    claim: usize,
    alternative: &'a Alternative<'a>,
    /// Each with what the request would take of its capacities.
    devices: Vec<(Device<'a>, Shares<'a>)>,
    count: usize,
}

struct Search<'a> {
    wanted: &'a [&'a UnallocatedClaim<'a>],
    inventory: &'a Inventory<'a>,
    /// The devices that have been chosen so far, each with the index of its claim.
    picks: Vec<(usize, Pick<'a>)>,
    steps: usize,
}

/// The devices for one claim.
pub(super) struct Allocation {
    /// The claim's `status.allocation`.
    pub result: Value,
    /// See [`UnallocatedClaim::preference`].
    pub preference: i64,
}

/// Returns an allocation on a node for each of the claims.
pub(super) fn allocate<'a>(
    wanted: &'a [&'a UnallocatedClaim<'a>],
    inventory: &'a Inventory<'a>,
    host: &Host,
) -> Result<Vec<Allocation>, Reason> {
    let devices = inventory.devices(host);
    let mut requests = Vec::new();
    for (index, claim) in wanted.iter().enumerate() {
        for alternatives in &claim.requests {
            let mut offers = Vec::new();
            for alternative in alternatives {
                if alternative.count.is_none()
                    && let Some(pool) = inventory.partial_pool(host)
                {
                    return Err(Reason::UnusableResourceClaim(format!(
                        "request {} asks for all devices, but pool {pool} is being updated",
                        alternative.name
                    )));
                }
                if let Some(offer) = Offer::new(index, alternative, &devices, inventory)? {
                    offers.push(offer);
                }
            }
            requests.push(offers);
        }
    }
    let mut search = Search {
        wanted,
        inventory,
        picks: Vec::new(),
        steps: 0,
    };
    if requests.iter().any(Vec::is_empty) || !search.meet(&requests) {
        let why = if search.steps > MAX_STEPS {
            "timed out trying to allocate devices"
        } else {
            "cannot allocate all claims"
        };
        return Err(Reason::UnusableResourceClaim(why.to_owned()));
    }
    let mut allocations = Vec::new();
    for (index, claim) in wanted.iter().enumerate() {
        let picks: Vec<_> = search.picks_of(index).copied().collect();
        allocations.push(Allocation {
            result: claim.allocation(&picks, host.name()),
            preference: claim.preference(&picks),
        });
    }
    Ok(allocations)
}

impl<'a> Offer<'a> {
    /// Finds the devices that a request may take. It is `None` if they are too few.
    fn new(
        claim: usize,
        alternative: &'a Alternative<'a>,
        devices: &[Device<'a>],
        inventory: &Inventory<'a>,
    ) -> Result<Option<Self>, Reason> {
        let is_available = |device: &Device<'a>| {
            let is_taken = if device.is_shareable() {
                inventory.usage.is_exclusive(device.id)
            } else {
                inventory.usage.is_in_use(device.id)
            };
            (alternative.is_admin || !is_taken)
                && inventory
                    .taints(*device)
                    .all(|taint| alternative.accepts(taint))
        };
        let mut selected = Vec::new();
        for device in devices {
            // A request for all devices also counts those that are taken, and so fails if any is.
            if (alternative.count.is_none() || is_available(device))
                && alternative.selects(device)?
                && let Some(shares) = capacity::shares(alternative.given.capacity(), device)
            {
                selected.push((*device, shares));
            }
        }
        let count = alternative.count.unwrap_or(selected.len().max(1));
        selected.retain(|(device, _)| is_available(device));
        let offer = Self {
            claim,
            alternative,
            devices: selected,
            count,
        };
        Ok((offer.devices.len() >= count).then_some(offer))
    }
}

impl<'a> Search<'a> {
    /// Picks devices for each of `requests` in turn. Returns whether all of them can be met.
    fn meet(&mut self, requests: &'a [Vec<Offer<'a>>]) -> bool {
        let Some((offers, later)) = requests.split_first() else {
            return true;
        };
        offers.iter().any(|offer| {
            let so_far = self.picks_of(offer.claim).count();
            so_far + offer.count <= MAX_DEVICES
                && self.picks.len() + offer.count <= MAX_DEVICES_PER_POD
                && self.pick(offer, &offer.devices, offer.count, later)
        })
    }

    /// Takes `count` of `devices`, in their order, such that the later requests can be met too.
    fn pick(
        &mut self,
        offer: &'a Offer<'a>,
        devices: &'a [(Device<'a>, Shares<'a>)],
        count: usize,
        later: &'a [Vec<Offer<'a>>],
    ) -> bool {
        if count == 0 {
            return self.meet(later);
        }
        for (index, (device, shares)) in devices
            .iter()
            .enumerate()
            .take((devices.len() + 1).saturating_sub(count))
        {
            self.steps += 1;
            if self.steps > MAX_STEPS {
                break;
            }
            let pick = Pick {
                alternative: offer.alternative,
                device: *device,
                shares,
            };
            if self.may_add(offer.claim, &pick) {
                self.picks.push((offer.claim, pick));
                if self.pick(offer, &devices[index + 1..], count - 1, later) {
                    return true;
                }
                self.picks.pop();
            }
        }
        false
    }

    fn picks_of(&self, claim: usize) -> impl Iterator<Item = &Pick<'a>> + Clone {
        let own = self.picks.iter().filter(move |(index, _)| *index == claim);
        own.map(|(_, pick)| pick)
    }

    /// The picks that take something from others, which admin access does not.
    fn consuming_picks(&self) -> impl Iterator<Item = &Pick<'a>> {
        let picks = self.picks.iter().map(|(_, pick)| pick);
        picks.filter(|pick| !pick.alternative.is_admin)
    }

    fn may_add(&self, claim: usize, new: &Pick<'a>) -> bool {
        let is_same_device = |other: &Pick<'_>| other.device.id == new.device.id;
        let is_free = if new.device.is_shareable() {
            new.alternative.is_admin || self.has_capacity_for(new)
        } else if new.alternative.is_admin {
            !self.picks_of(claim).any(is_same_device)
        } else {
            !self.picks_of(claim).any(is_same_device) && !self.consuming_picks().any(is_same_device)
        };
        is_free
            && (new.alternative.is_admin || self.has_counters_for(new.device))
            && self.wanted[claim].allows(new, self.picks_of(claim))
    }

    /// Whether a shared device has enough left of each capacity.
    fn has_capacity_for(&self, new: &Pick<'a>) -> bool {
        let id = new.device.id;
        let capacities = new.device.spec().capacity().iter();
        // Every pick of one device lists its shares in the order of the device's capacities.
        capacities.enumerate().all(|(index, (name, capacity))| {
            let sharers = self.consuming_picks().filter(|other| other.device.id == id);
            let shares = sharers.chain([new]).map(|pick| pick.shares[index].1);
            let taken = shares.fold(self.inventory.usage.taken(id, name), |sum, share| {
                sum + share
            });
            taken <= capacity.value().get()
        })
    }

    /// Whether the counters that a partition draws on have enough left. A device that is in use
    /// already has drawn on them.
    fn has_counters_for(&self, device: Device<'a>) -> bool {
        if device.counters().next().is_none() {
            return true;
        }
        let mut newly_used: Vec<_> = self.consuming_picks().map(|pick| pick.device).collect();
        newly_used.push(device);
        newly_used.retain(|device| !self.inventory.usage.is_in_use(device.id));
        newly_used.sort_by_key(|device| device.id);
        newly_used.dedup_by_key(|device| device.id);
        device.counters().all(|(id, _)| {
            let draws = newly_used.iter().flat_map(Device::counters);
            let draws = draws.filter(|(other, _)| *other == id);
            let drawn = draws.fold(Quantity::from(0), |sum, (_, amount)| sum + amount);
            self.inventory.counter(id).is_some_and(|left| drawn <= left)
        })
    }
}
