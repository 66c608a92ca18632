//! Prepares and validates a ResourceClaim's status: its allocated devices, the consumers in
//! `reservedFor`, and the drivers' reports on each device.

use std::collections::HashSet;

use skeg_object::{Errors, names};
use skeg_release::{Minor, Release};
use skeg_schema::api::resource::v1::{
    AllocatedDeviceStatus, AllocationResult, DeviceRequestAllocationResult, ResourceClaim,
    ResourceClaimStatus, ResourceClaimStatusMut,
};
use skeg_schema::{Text, View};

use super::requests::RequestNames;
use super::{
    MAX_ITEMS, taint, validate_binding_conditions, validate_config, validate_data, validate_driver,
    validate_pool, validate_pool_segments, validate_skipped_operations, validate_unique,
};
use crate::check::Check;
use crate::declarative::{self, Declarative};
use crate::net::Cidr;
use crate::{conditions, selectors};

/// A device's driver, pool and name, and the ID of the share of it if claims share it.
type DeviceId = [String; 4];

/// Reads a device's identity. An allocation result has the same fields, and is cast to this
/// view.
fn id(device: AllocatedDeviceStatus<'_>) -> DeviceId {
    [
        device.driver(),
        device.pool(),
        device.device(),
        device.share_id(),
    ]
    .map(|part| part.get().to_owned())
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
    release: Release,
    errors: &mut Errors,
) {
    let status = claim.status();
    validate_reserved_for(claim, old, release, errors);
    let allocated = allocated(status);
    let mut reported = HashSet::new();
    for device in status.devices() {
        validate_report(device, release, errors);
        errors.invalid_if(
            !allocated.contains(&id(device)),
            device,
            "must be an allocated device in the claim",
        );
        if reported.insert(id(device)) {
            continue;
        }
        errors.push(if release.is_at_least(Minor::V1_35) {
            device.duplicate()
        } else {
            let path = device.path().child("deviceID");
            path.duplicate(id(device)[..3].join("/"))
        });
    }
    let allocation = status.allocation();
    if !allocation.is_set() {
        return;
    }
    if !old.allocation().is_set() {
        let requests = RequestNames::of(claim.spec().devices());
        validate_allocation(allocation, &requests, release, errors);
    } else if declarative::decides(release) {
        errors.no_modify(allocation, old.allocation());
    } else {
        errors.immutable(allocation, old.allocation());
    }
}

fn validate_reserved_for(
    claim: ResourceClaim<'_>,
    old: ResourceClaimStatus<'_>,
    release: Release,
    errors: &mut Errors,
) {
    let users = claim.status().reserved_for();
    errors.max_items(users, 256);
    validate_unique(users, |user| user.uid(), release, errors);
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

fn validate_id(device: AllocatedDeviceStatus<'_>, release: Release, errors: &mut Errors) {
    validate_driver(device.driver(), release, errors);
    validate_pool(device.pool(), errors);
    errors.format(device.device(), names::dns_label);
}

fn validate_share_id(id: Text<'_>, release: Release, errors: &mut Errors) {
    let Some(text) = id.opt() else { return };
    let Err(why) = declarative::uuid(text) else {
        return;
    };
    errors.push(match text.len() {
        _ if declarative::decides(release) => id.invalid(why),
        // These are the lengths of a UUID's other spellings.
        32 | 36 | 38 | 45 => id.invalid(
            "uid must be in RFC 4122 normalized form, `xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx` with \
             lowercase hexadecimal characters",
        ),
        length => id.invalid(format!(
            "error validating uid: invalid UUID length: {length}"
        )),
    });
}

fn validate_result(
    result: DeviceRequestAllocationResult<'_>,
    release: Release,
    errors: &mut Errors,
) {
    if declarative::decides(release) {
        errors.driver_name(result.driver(), release);
        if errors.required(result.pool()) {
            validate_pool_segments(result.pool(), errors);
        }
        errors.format(result.device(), names::dns_label);
    } else {
        validate_id(result.cast(), release, errors);
    }
    validate_share_id(result.share_id(), release, errors);
    let failures = result.binding_failure_conditions();
    validate_binding_conditions(result.binding_conditions(), failures, errors);
    validate_skipped_operations(result.skip_node_operations(), errors);
    if release.is_at_least(Minor::V1_35) {
        for toleration in result.tolerations() {
            taint::validate_toleration(toleration, release, errors);
        }
    }
}

fn validate_allocation(
    allocation: AllocationResult<'_>,
    requests: &RequestNames<'_>,
    release: Release,
    errors: &mut Errors,
) {
    let results = allocation.devices().results();
    let configs = allocation.devices().config();
    errors.max_items(results, MAX_ITEMS);
    for result in results {
        requests.validate(result.request(), errors);
        validate_result(result, release, errors);
    }
    errors.max_items(configs, 2 * MAX_ITEMS);
    for config in configs {
        errors.required_one_of(config.source(), &["FromClaim", "FromClass"]);
        requests.validate_list(config.requests(), errors);
        validate_config(config.opaque(), release, errors);
    }
    if allocation.node_selector().is_set() {
        selectors::validate_node_selector(allocation.node_selector(), errors);
    }
}

fn validate_report(device: AllocatedDeviceStatus<'_>, release: Release, errors: &mut Errors) {
    validate_id(device, release, errors);
    validate_share_id(device.share_id(), release, errors);
    errors.max_items(device.conditions(), 8);
    conditions::validate(device.conditions(), release, errors);
    if device.data().is_set() {
        validate_data(device.data(), errors);
    }
    let network = device.network_data();
    errors.max_length(network.interface_name(), 256);
    errors.max_length(network.hardware_address(), 128);
    errors.max_items(network.ips(), 16);
    errors.unique(network.ips());
    for address in network.ips() {
        let Some(cidr) = Cidr::parse(address.get()) else {
            let why = "must be a valid address in CIDR form, (e.g. 10.9.8.7/24 or 2001:db8::1/64)";
            errors.push(address.invalid(why));
            continue;
        };
        let canonical = format!("{}/{}", cidr.address, cidr.prefix);
        if canonical != address.get() {
            errors.push(address.invalid(format!("must be in canonical form ({canonical:?})")));
        }
    }
}
