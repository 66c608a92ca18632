//! Consumable capacity: how much of a device a request takes. A device that allows multiple
//! allocations is shared until one of its capacities is used up.

use skeg_object::Quantity;
use skeg_schema::View;
use skeg_schema::api::resource::v1::{CapacityRequestPolicy, CapacityRequirements, DeviceCapacity};

use super::slices::{Device, qualify};

/// An amount of each capacity of a device, under the device's name for that capacity.
pub(super) type Shares<'a> = Vec<(&'a str, Quantity)>;

/// What a request would take of each capacity of a device, or `None` if even the unused device
/// could not give that.
pub(super) fn shares<'a>(
    wanted: CapacityRequirements<'_>,
    device: &Device<'a>,
) -> Option<Shares<'a>> {
    let driver = device.id[0];
    let mut unmatched = wanted.requests().iter().count();
    let mut shares = Vec::new();
    for (name, capacity) in device.spec().capacity().iter() {
        let mut requests = wanted.requests().iter();
        let request = requests.find(|(asked, _)| qualify(asked, driver) == qualify(name, driver));
        unmatched -= usize::from(request.is_some());
        let share = share(request.map(|(_, amount)| amount.get()), capacity)?;
        if share > capacity.value().get() {
            return None;
        }
        shares.push((name, share));
    }
    (unmatched == 0).then_some(shares)
}

/// A request that names no amount takes the policy's default, or else everything.
fn share(request: Option<Quantity>, capacity: DeviceCapacity<'_>) -> Option<Quantity> {
    let policy = capacity.request_policy();
    match request {
        Some(request) => round_up(request, policy),
        None => Some(policy.default().opt().unwrap_or(capacity.value().get())),
    }
}

/// The least amount of at least `request` that a policy allows, if there is one.
fn round_up(request: Quantity, policy: CapacityRequestPolicy<'_>) -> Option<Quantity> {
    if !policy.valid_values().is_empty() {
        let values = policy.valid_values().iter().map(|value| value.get());
        return values.filter(|value| *value >= request).min();
    }
    let Some(range) = policy.valid_range().present() else {
        return Some(request);
    };
    let least = range.min().get();
    let mut amount = request.max(least);
    if let Some(step) = range.step().opt().map(Quantity::millis)
        && step > 0
    {
        let excess = (amount - least).millis() % step;
        if excess > 0 {
            amount = amount + Quantity::from_millis(step - excess);
        }
    }
    let is_too_much = range.max().opt().is_some_and(|most| amount > most);
    (!is_too_much).then_some(amount)
}
