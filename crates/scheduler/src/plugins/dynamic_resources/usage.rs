//! What the allocated claims have taken: whole devices, shares of devices, and the counters that
//! the partitions of one device draw on.

use std::collections::{HashMap, HashSet};

use skeg_object::{Quantity, Value};
use skeg_schema::View;
use skeg_schema::api::resource::v1::{AllocationResult, DeviceRequestAllocationResult};

use super::DeviceId;
use crate::Snapshot;

/// The devices that are in use.
#[derive(Default)]
pub(super) struct Usage<'a> {
    /// The devices that one claim has to itself.
    exclusive: HashSet<DeviceId<'a>>,
    /// For each shared device, how much of each capacity is taken.
    shared: HashMap<DeviceId<'a>, HashMap<&'a str, Quantity>>,
}

impl<'a> Usage<'a> {
    /// Sums up all allocated claims, and those that assumed pods are about to get.
    pub(super) fn of(snapshot: &'a Snapshot) -> Self {
        let mut usage = Self::default();
        let claims = &snapshot.objects.device_claims;
        for result in claims.all().flat_map(|claim| &claim.results) {
            usage.add(result);
        }
        let assumed = snapshot.assumed.values().chain(&snapshot.winding_down);
        // Pods that share a claim each carry its allocation.
        let mut counted = HashSet::new();
        for reservation in assumed.flat_map(|placement| &placement.devices) {
            // Once the allocation has been written, it is among those above.
            let key = &reservation.claim.key;
            let is_written = claims
                .get(&key.namespace, &key.name)
                .is_some_and(|claim| claim.is(&reservation.claim) && !claim.results.is_empty());
            if let Some(allocation) = &reservation.allocation
                && !is_written
                && counted.insert((key, &reservation.claim.uid))
            {
                let results = AllocationResult::of(allocation).devices().results();
                for result in results.as_slice() {
                    usage.add(result);
                }
            }
        }
        usage
    }

    /// Admin access takes nothing from other claims.
    fn add(&mut self, result: &'a Value) {
        let result = DeviceRequestAllocationResult::of(result);
        if result.admin_access().get() {
            return;
        }
        let id = [result.driver(), result.pool(), result.device()].map(|part| part.get());
        if !result.share_id().is_set() {
            self.exclusive.insert(id);
            return;
        }
        let taken = self.shared.entry(id).or_default();
        for (name, amount) in result.consumed_capacity().iter() {
            let sum = taken.entry(name).or_insert(0.into());
            *sum = *sum + amount.get();
        }
    }

    /// Whether one claim has the device to itself.
    pub(super) fn is_exclusive(&self, id: DeviceId<'a>) -> bool {
        self.exclusive.contains(&id)
    }

    /// Whether any claim has the device, or a share of it.
    pub(super) fn is_in_use(&self, id: DeviceId<'a>) -> bool {
        self.is_exclusive(id) || self.shared.contains_key(&id)
    }

    /// How much of one capacity of a shared device is taken.
    pub(super) fn taken(&self, id: DeviceId<'a>, capacity: &str) -> Quantity {
        let taken = self.shared.get(&id).and_then(|taken| taken.get(capacity));
        taken.copied().unwrap_or(0.into())
    }
}
