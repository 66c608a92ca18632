//! Finds devices for all of a pod's claims at once, going back on a choice that leaves a later
//! request without any.

use skeg_object::Value;

use super::requests::{Wanted, Way};
use super::slices::{Device, Inventory};
use crate::Host;

/// The most devices in one allocation.
const MAX_DEVICES: usize = 32;
/// The search is exponential at worst, and other pods wait for it.
const MAX_STEPS: usize = 50_000;
/// It also recurses for each device.
const MAX_DEVICES_PER_POD: usize = 256;

/// A way to meet a request, with the devices that it may take and how many it needs.
struct Offer<'a> {
    claim: usize,
    way: &'a Way<'a>,
    devices: Vec<Device<'a>>,
    count: usize,
}

struct Search<'a> {
    wanted: &'a [Wanted<'a>],
    picks: Vec<(&'a Offer<'a>, Device<'a>)>,
    steps: usize,
}

/// An allocation for each claim.
pub(super) fn allocate<'a>(
    wanted: &'a [Wanted<'a>],
    inventory: &Inventory<'a>,
    host: &Host,
) -> Result<Vec<Value>, String> {
    let devices = inventory.devices(host);
    let mut requests = Vec::new();
    for (claim, ways) in wanted
        .iter()
        .enumerate()
        .flat_map(|(index, one)| one.requests.iter().map(move |ways| (index, ways)))
    {
        let mut offers = Vec::new();
        for way in ways {
            if let Some(pool) = way
                .count
                .is_none()
                .then(|| inventory.partial_pool(host))
                .flatten()
            {
                return Err(format!(
                    "request {} asks for all devices, but pool {pool} is being updated",
                    way.name
                ));
            }
            let mut selected = Vec::new();
            let is_open = |device: &Device<'_>| way.is_admin || !device.is_taken;
            for device in devices
                .iter()
                .filter(|device| way.count.is_none() || is_open(device))
            {
                selected.extend(way.selects(device)?.then_some(*device));
            }
            let count = way.count.unwrap_or(selected.len().max(1));
            selected.retain(is_open);
            offers.extend((selected.len() >= count).then_some(Offer {
                claim,
                way,
                devices: selected,
                count,
            }));
        }
        requests.push(offers);
    }
    let mut search = Search {
        wanted,
        picks: Vec::new(),
        steps: 0,
    };
    if requests.iter().any(Vec::is_empty) || !search.meet(&requests) {
        let gave_up = search.steps > MAX_STEPS;
        return Err(if gave_up {
            "timed out trying to allocate devices"
        } else {
            "cannot allocate all claims"
        }
        .to_owned());
    }
    let allocations = wanted.iter().enumerate().map(|(index, one)| {
        let own = search
            .picks
            .iter()
            .filter(|(offer, _)| offer.claim == index);
        one.allocation(
            &own.map(|(offer, device)| (offer.way, *device))
                .collect::<Vec<_>>(),
        )
    });
    Ok(allocations.collect())
}

impl<'a> Search<'a> {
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
        let new = (offer.way, device);
        wanted.allows(new, new)
            && self
                .picks
                .iter()
                .all(|(other, taken)| match other.claim == offer.claim {
                    true => taken.id != device.id && wanted.allows(new, (other.way, taken)),
                    false => taken.id != device.id || offer.way.is_admin || other.way.is_admin,
                })
    }
}
