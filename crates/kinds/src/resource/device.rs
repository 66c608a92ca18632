//! Validates one device of a ResourceSlice.

use skeg_object::{Errors, Value, names};
use skeg_release::{Minor, Release};
use skeg_schema::api::resource::v1::{Device, NodeAllocatableMapping, NodeAllocatableOverhead};
use skeg_schema::{Amount, Text, View};

use super::{attributes, capacity, taint, validate_binding_conditions};
use crate::amounts::{self, HUGE_PAGES};
use crate::check::Check;
use crate::declarative::Declarative;
use crate::selectors;

/// Validates a device. `old` is the stored device of the same name, whose unchanged parts need not
/// meet today's rules.
pub(super) fn validate<'a>(
    device: Device<'a>,
    old: Option<Device<'a>>,
    release: Release,
    errors: &mut Errors,
) {
    errors.format(device.name(), names::dns_label);
    attributes::validate(device, release, errors);
    let keeps_capacity = old.is_some_and(|old| old.capacity().same(device.capacity()));
    if !(keeps_capacity && release.is_at_least(Minor::V1_37)) {
        capacity::validate(device, release, errors);
    }
    if !old.is_some_and(|old| old.taints().same(device.taints())) {
        let max_taints = if release.is_at_least(Minor::V1_35) {
            16
        } else {
            4
        };
        errors.max_items(device.taints(), max_taints);
        for taint in device.taints() {
            taint::validate(taint, None, release, errors);
        }
    }
    let failures = device.binding_failure_conditions();
    validate_binding_conditions(device.binding_conditions(), failures, errors);
    validate_node_resources(device, errors);
}

/// Validates which nodes can reach a device. A device says so only if its slice leaves that to it.
pub(super) fn validate_nodes(device: Device<'_>, selects_its_nodes: bool, errors: &mut Errors) {
    let name = device.node_name();
    let selector = device.node_selector();
    let all_nodes = device.all_nodes();
    if !selects_its_nodes {
        if name.is_set() || selector.is_set() || all_nodes.is_set() {
            let why = "`nodeName`, `nodeSelector` and `allNodes` can only be set if \
                       `perDeviceNodeSelection` is set to true in the ResourceSlice spec";
            errors.push(device.path().invalid(Value::Null, why));
        }
        return;
    }
    if name.is_empty() {
        errors.invalid_if(name.is_set(), name, "must not be empty");
    } else {
        errors.format(name, names::dns_subdomain);
    }
    if selector.is_set() {
        selectors::validate_node_selector(selector, errors);
    }
    let why = "must be either unset or set to true";
    errors.invalid_if(all_nodes.opt() == Some(false), all_nodes, why);
    let members = [
        ("nodeName", !name.is_empty()),
        ("nodeSelector", selector.is_set()),
        ("allNodes", all_nodes.get()),
    ];
    let why = "exactly one of `nodeName`, `nodeSelector`, or `allNodes` is required when \
               `perDeviceNodeSelection` is set to true in the ResourceSlice spec";
    validate_exactly_one(device, &members, why, "", errors);
}

/// Requires that exactly one of `members` is set. Each is a field's name, and whether it is set.
/// `if_several` continues the message `why` if more than one is.
pub(super) fn validate_exactly_one<'a>(
    parent: impl View<'a>,
    members: &[(&str, bool)],
    why: &str,
    if_several: &str,
    errors: &mut Errors,
) {
    let set = members.iter().filter(|(_, is_set)| *is_set);
    let set: Vec<_> = set.map(|(name, _)| format!("`{name}`")).collect();
    errors.required_if(set.is_empty(), parent, why);
    if set.len() > 1 {
        let why = format!("{why}{if_several}");
        errors.push(
            parent
                .path()
                .invalid(format!("{{{}}}", set.join(", ")), why),
        );
    }
}

/// Validates how much of its node's own resources, such as CPUs, a device stands for.
fn validate_node_resources(device: Device<'_>, errors: &mut Errors) {
    let wrong_name = "must be a node allocatable resource name";
    // This field is 1.36's form of the one below.
    for (name, mapping) in device.node_allocatable_resource_mappings().iter() {
        if !amounts::is_native(name) || amounts::container_resource_name(name).is_err() {
            errors.push(mapping.path().invalid(name, wrong_name));
        }
        validate_capacity_key(mapping.capacity_key(), device, errors);
        validate_multiplier(mapping.allocation_multiplier(), errors);
    }
    for (name, resource) in device.node_allocatable_resources().iter() {
        if !matches!(name, "cpu" | "memory") && !name.starts_with(HUGE_PAGES) {
            errors.push(resource.path().invalid(name, wrong_name));
        }
        errors.required_if(
            !resource.mapping().is_set() && !resource.overhead().is_set(),
            resource,
            "at least one of mapping or overhead must be set",
        );
        if let Some(mapping) = resource.mapping().present() {
            validate_mapping(mapping, device, errors);
        }
        if let Some(overhead) = resource.overhead().present() {
            validate_overhead(overhead, errors);
        }
    }
}

fn validate_mapping(mapping: NodeAllocatableMapping<'_>, device: Device<'_>, errors: &mut Errors) {
    let key = mapping.capacity_key();
    let per_capacity = mapping.capacity_multiplier();
    let per_device = mapping.device_multiplier();
    let members = [
        ("capacityKey", key.is_set()),
        ("deviceMultiplier", per_device.is_set()),
    ];
    errors.union(mapping, &members);
    validate_capacity_key(key, device, errors);
    validate_multiplier(per_capacity, errors);
    validate_multiplier(per_device, errors);
    errors.required_if(
        key.is_set() && !per_capacity.is_set(),
        per_capacity,
        "capacityMultiplier is required when capacityKey is set",
    );
    errors.required_if(
        per_capacity.is_set() && !key.is_set(),
        key,
        "capacityKey is required when capacityMultiplier is set",
    );
}

fn validate_capacity_key(key: Text<'_>, device: Device<'_>, errors: &mut Errors) {
    match key.opt() {
        Some("") => errors.push(key.invalid("capacityKey must not be an empty string")),
        Some(name) if !device.capacity().contains_key(name) => errors.push(key.not_found()),
        _ => {}
    }
}

fn validate_multiplier(multiplier: Amount<'_>, errors: &mut Errors) {
    let is_too_low = multiplier.opt().is_some_and(|amount| amount.nanos() <= 0);
    errors.invalid_if(is_too_low, multiplier, "must be positive");
}

fn validate_overhead(overhead: NodeAllocatableOverhead<'_>, errors: &mut Errors) {
    let amounts = [overhead.per_pod(), overhead.per_container()];
    errors.malformed_if(
        !amounts.iter().any(|amount| amount.is_set()),
        overhead,
        "at least one of perPod or perContainer must be set",
    );
    for amount in amounts {
        errors.invalid_if(amount.get().is_negative(), amount, "must be non-negative");
    }
}
