//! Prepares and validates a ResourceClaim's status: its allocated devices, the consumers in
//! `reservedFor`, and the drivers' reports on each device.

use std::collections::HashSet;

use skeg_object::{Errors, names};
use skeg_schema::View;
use skeg_schema::api::resource::v1::{
    AllocatedDeviceStatus, AllocationResult, ResourceClaim, ResourceClaimStatus,
    ResourceClaimStatusMut,
};

use super::requests::RequestNames;
use super::{MAX_ITEMS, validate_config, validate_data, validate_driver, validate_pool};
use crate::check::Check;
use crate::net::Cidr;
use crate::{conditions, selectors};

/// A device's driver, pool and name.
type DeviceId = [String; 3];

/// Reads a device's identity. An allocation result has the same three fields, and is cast to this
/// view.
fn id(device: AllocatedDeviceStatus<'_>) -> DeviceId {
    [device.driver(), device.pool(), device.device()].map(|part| part.get().to_owned())
}

fn allocated(status: ResourceClaimStatus<'_>) -> HashSet<DeviceId> {
    status
        .allocation()
        .devices()
        .results()
        .iter()
        .map(|result| id(result.cast()))
        .collect()
}

pub(super) fn default(mut status: ResourceClaimStatusMut<'_>) {
    let Some(mut allocation) = status.allocation().existing() else {
        return;
    };
    for mut result in allocation.devices().results().iter() {
        for mut toleration in result.tolerations().iter() {
            toleration.operator().set_if_unset("Equal");
        }
    }
}

/// Drops the status of each device that this write deallocates.
pub(super) fn prepare(mut status: ResourceClaimStatusMut<'_>, old: ResourceClaimStatus<'_>) {
    let released = &allocated(old) - &allocated(status.view());
    status
        .devices()
        .retain(|device| !released.contains(&id(device)));
}

pub(super) fn validate(
    claim: ResourceClaim<'_>,
    old: ResourceClaimStatus<'_>,
    errors: &mut Errors,
) {
    let status = claim.status();
    validate_reserved_for(claim, old, errors);
    let allocated = allocated(status);
    let mut reported = HashSet::new();
    for device in status.devices() {
        validate_report(device, errors);
        errors.invalid_if(
            !allocated.contains(&id(device)),
            device,
            "must be an allocated device in the claim",
        );
        if !reported.insert((id(device), device.share_id().get())) {
            errors.push(
                device
                    .path()
                    .child("deviceID")
                    .duplicate(id(device).join("/")),
            );
        }
    }
    match (status.allocation().present(), old.allocation().present()) {
        (Some(allocation), Some(old)) => errors.immutable(allocation, old),
        (Some(allocation), None) => validate_allocation(
            allocation,
            &RequestNames::of(claim.spec().devices()),
            errors,
        ),
        (None, _) => {}
    }
}

fn validate_reserved_for(
    claim: ResourceClaim<'_>,
    old: ResourceClaimStatus<'_>,
    errors: &mut Errors,
) {
    let users = claim.status().reserved_for();
    errors.max_items(users, 256);
    errors.unique(users.iter().map(|user| user.uid()));
    for field in users
        .iter()
        .flat_map(|user| [user.resource(), user.name(), user.uid()])
    {
        errors.required(field);
    }
    if !claim.status().allocation().is_set() {
        errors.forbidden_if(
            !users.is_empty(),
            users,
            "may not be specified when `allocated` is not set",
        );
    } else if claim.metadata().deletion_timestamp().is_set() {
        let grows = users
            .iter()
            .any(|user| !old.reserved_for().iter().any(|known| known.same(user)));
        errors.forbidden_if(
            grows,
            users,
            "new entries may not be added while `deallocationRequested` or `deletionTimestamp` \
             are set",
        );
    }
}

fn validate_id(device: AllocatedDeviceStatus<'_>, errors: &mut Errors) {
    validate_driver(device.driver(), errors);
    validate_pool(device.pool(), errors);
    errors.format(device.device(), names::dns_label);
}

fn validate_allocation(
    allocation: AllocationResult<'_>,
    requests: &RequestNames<'_>,
    errors: &mut Errors,
) {
    let results = allocation.devices().results();
    let configs = allocation.devices().config();
    errors.max_items(results, MAX_ITEMS);
    for result in results {
        requests.validate(result.request(), errors);
        validate_id(result.cast(), errors);
    }
    errors.max_items(configs, 2 * MAX_ITEMS);
    for config in configs {
        errors.required_one_of(config.source(), &["FromClaim", "FromClass"]);
        requests.validate_list(config.requests(), errors);
        validate_config(config.opaque(), errors);
    }
    if allocation.node_selector().is_set() {
        selectors::validate_node_selector(allocation.node_selector(), errors);
    }
}

fn validate_report(device: AllocatedDeviceStatus<'_>, errors: &mut Errors) {
    validate_id(device, errors);
    errors.max_items(device.conditions(), 8);
    conditions::validate(device.conditions(), errors);
    if device.data().is_set() {
        validate_data(device.data(), errors);
    }
    let network = device.network_data();
    errors.max_length(network.interface_name(), 256);
    errors.max_length(network.hardware_address(), 128);
    errors.max_items(network.ips(), 16);
    errors.unique(network.ips());
    for address in network.ips() {
        let canonical =
            Cidr::parse(address.get()).map(|cidr| format!("{}/{}", cidr.address, cidr.prefix));
        let why = "must be an address and its prefix length in canonical form, such as 10.9.8.7/24";
        errors.invalid_if(canonical.as_deref() != Some(address.get()), address, why);
    }
}
