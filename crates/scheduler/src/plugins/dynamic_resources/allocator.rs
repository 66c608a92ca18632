//! The allocator, which finds devices for all of a pod's claims at once. It backtracks from a
//! choice that leaves a later request without devices.

use skeg_object::Value;

use super::requests::{Alternative, UnallocatedClaim};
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
    devices: Vec<Device<'a>>,
    count: usize,
}

struct Search<'a> {
    wanted: &'a [UnallocatedClaim<'a>],
    /// The devices that have been chosen so far.
    picks: Vec<(&'a Offer<'a>, Device<'a>)>,
    steps: usize,
}

/// Returns an allocation on a node for each of the claims.
pub(super) fn allocate<'a>(
    wanted: &'a [UnallocatedClaim<'a>],
    inventory: &Inventory<'a>,
    host: &Host,
) -> Result<Vec<Value>, Reason> {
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
                if let Some(offer) = Offer::new(index, alternative, &devices)? {
                    offers.push(offer);
                }
            }
            requests.push(offers);
        }
    }
    let mut search = Search {
        wanted,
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
        let own = search
            .picks
            .iter()
            .filter(|(offer, _)| offer.claim == index);
        let picks: Vec<_> = own
            .map(|(offer, device)| (offer.alternative, *device))
            .collect();
        allocations.push(claim.allocation(&picks));
    }
    Ok(allocations)
}

impl<'a> Offer<'a> {
    /// Finds the devices that a request may take. It is `None` if they are too few.
    fn new(
        claim: usize,
        alternative: &'a Alternative<'a>,
        devices: &[Device<'a>],
    ) -> Result<Option<Self>, Reason> {
        let is_available = |device: &Device<'_>| alternative.is_admin || !device.is_taken;
        let mut selected = Vec::new();
        for device in devices {
            // A request for all devices also counts those that are taken, and so fails if any is.
            if (alternative.count.is_none() || is_available(device))
                && alternative.selects(device)?
            {
                selected.push(*device);
            }
        }
        let count = alternative.count.unwrap_or(selected.len().max(1));
        selected.retain(is_available);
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
            let so_far = self
                .picks
                .iter()
                .filter(|(other, _)| other.claim == offer.claim)
                .count();
            so_far + offer.count <= MAX_DEVICES
                && self.picks.len() + offer.count <= MAX_DEVICES_PER_POD
                && self.pick(offer, &offer.devices, offer.count, later)
        })
    }

    /// Takes `count` of `devices`, in their order, such that the later requests can be met too.
    fn pick(
        &mut self,
        offer: &'a Offer<'a>,
        devices: &[Device<'a>],
        count: usize,
        later: &'a [Vec<Offer<'a>>],
    ) -> bool {
        if count == 0 {
            return self.meet(later);
        }
        for (index, device) in devices
            .iter()
            .enumerate()
            .take((devices.len() + 1).saturating_sub(count))
        {
            self.steps += 1;
            if self.steps > MAX_STEPS {
                break;
            }
            if self.may_add(offer, device) {
                self.picks.push((offer, *device));
                if self.pick(offer, &devices[index + 1..], count - 1, later) {
                    return true;
                }
                self.picks.pop();
            }
        }
        false
    }

    fn may_add(&self, offer: &Offer<'_>, device: &Device<'_>) -> bool {
        let wanted = &self.wanted[offer.claim];
        let new = (offer.alternative, device);
        let is_compatible = |(other, taken): &(&Offer<'_>, Device<'_>)| {
            if other.claim == offer.claim {
                taken.id != device.id && wanted.allows(new, (other.alternative, taken))
            } else {
                // Two claims share a device only for admin access.
                taken.id != device.id || offer.alternative.is_admin || other.alternative.is_admin
            }
        };
        wanted.allows(new, new) && self.picks.iter().all(is_compatible)
    }
}
