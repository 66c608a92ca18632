//! Validates partitionable devices: the counter sets of a ResourceSlice, and what its devices
//! consume of them.
//!
//! In 1.34 a device refers to the counters of its own slice. Since 1.35 a slice has either counters
//! or devices, and the reference is to any slice of the pool.

use skeg_object::{Errors, names};
use skeg_release::{Minor, Release};
use skeg_schema::api::resource::v1::{
    Counter, CounterSet, Device, DeviceCounterConsumption, ResourceSliceSpec,
};
use skeg_schema::{Dict, Text, View};

use super::{MAX_ITEMS, attributes, validate_unique};
use crate::check::Check;
use crate::declarative;

const MAX_COUNTER_SETS: usize = 8;
const MAX_CONSUMED_SETS: usize = 2;
const MAX_COMPATIBILITY_GROUPS: usize = 2;
/// 1.34's limit on the counters that all the devices of a slice consume.
const MAX_CONSUMED_COUNTERS: usize = 1024;

pub(super) fn validate(spec: ResourceSliceSpec<'_>, release: Release, errors: &mut Errors) {
    let sets = spec.shared_counters();
    validate_unique(sets, CounterSet::name, release, errors);
    for set in sets {
        validate_set(set.name(), set.counters(), release, errors);
    }
    for device in spec.devices() {
        let consumed = device.consumes_counters();
        validate_unique(
            consumed,
            DeviceCounterConsumption::counter_set,
            release,
            errors,
        );
        for consumption in consumed {
            validate_set(
                consumption.counter_set(),
                consumption.counters(),
                release,
                errors,
            );
            let groups = consumption.compatibility_groups();
            errors.max_items(groups, MAX_COMPATIBILITY_GROUPS);
            errors.unique(groups);
            for group in groups {
                errors.format(group, declarative::short_name);
            }
        }
    }
    if !release.is_at_least(Minor::V1_35) {
        return validate_within_one_slice(spec, errors);
    }
    errors.malformed_if(
        !sets.is_empty() && !spec.devices().is_empty(),
        spec,
        "only one of `sharedCounters` or `devices` is allowed",
    );
    errors.max_items(sets, MAX_COUNTER_SETS);
    for device in spec.devices() {
        errors.max_items(device.consumes_counters(), MAX_CONSUMED_SETS);
    }
    if spec.partition_type_attribute().is_set() {
        validate_partition_type(spec, release, errors);
    }
}

/// Validates the name and the counters of a set, or of what a device consumes from one.
fn validate_set<'a>(
    name: Text<'a>,
    counters: Dict<'a, Counter<'a>>,
    release: Release,
    errors: &mut Errors,
) {
    let rule: names::Rule = if declarative::decides(release) {
        declarative::short_name
    } else {
        names::dns_label
    };
    errors.required_format(name, rule);
    errors.required_if(counters.is_empty(), counters, "");
    if counters.len() > MAX_ITEMS {
        return errors.push(counters.too_many(MAX_ITEMS));
    }
    for (key, counter) in counters.iter() {
        let Err(why) = rule(key) else { continue };
        let path = if release.is_at_least(Minor::V1_35) {
            counters.path()
        } else {
            counter.path()
        };
        errors.push(path.invalid(key, why));
    }
}

fn consumed_counters(device: Device<'_>) -> usize {
    let consumed = device.consumes_counters().iter();
    consumed.map(|set| set.counters().len()).sum()
}

/// 1.34's rules: the limits are on totals, and each reference must be to the same slice.
fn validate_within_one_slice(spec: ResourceSliceSpec<'_>, errors: &mut Errors) {
    let sets = spec.shared_counters();
    let shared: usize = sets.iter().map(|set| set.counters().len()).sum();
    if shared > MAX_ITEMS {
        let why = "the total number of shared counters must not exceed 32";
        return errors.push(sets.path().invalid(shared, why));
    }
    let consumed: usize = spec.devices().iter().map(consumed_counters).sum();
    if consumed > MAX_CONSUMED_COUNTERS {
        let why = "the total number of counters in devices must not exceed 1024";
        return errors.push(spec.devices().path().invalid(consumed, why));
    }
    for device in spec.devices() {
        let consumed = consumed_counters(device);
        if consumed > MAX_ITEMS {
            let why = "the total number of counters must not exceed 32";
            errors.push(device.path().invalid(consumed, why));
        }
        for consumption in device.consumes_counters() {
            let name = consumption.counter_set();
            let Some(set) = sets.iter().find(|set| set.name().get() == name.get()) else {
                let why = "must reference a counterSet defined in the ResourceSlice sharedCounters";
                errors.push(name.invalid(why));
                continue;
            };
            let counters = consumption.counters();
            for key in counters
                .keys()
                .filter(|key| !set.counters().contains_key(key))
            {
                let why = "must reference a counter defined in the ResourceSlice sharedCounters";
                errors.push(counters.path().invalid(key, why));
            }
        }
    }
}

/// Checks that each partition has the attribute that `partitionTypeAttribute` names, as a string.
fn validate_partition_type(spec: ResourceSliceSpec<'_>, release: Release, errors: &mut Errors) {
    let name = spec.partition_type_attribute();
    let is_partition = |device: &Device<'_>| !device.consumes_counters().is_empty();
    let errors_before = errors.len();
    errors.invalid_if(
        !spec.devices().iter().any(|device| is_partition(&device)),
        name,
        "may only be set on a slice which declares devices that consume counters",
    );
    attributes::validate_full_name(name, release, errors);
    if errors.len() > errors_before {
        return;
    }
    // A device may leave out the domain of an attribute if that is its driver's.
    let short_name = match name.get().split_once('/') {
        Some((domain, short_name)) if spec.driver() == domain => short_name,
        _ => name.get(),
    };
    for device in spec.devices().iter().filter(is_partition) {
        let in_full = device.attributes().get(name.get());
        let in_short = device.attributes().get(short_name);
        match in_full.present().or(in_short.present()) {
            Some(attribute) if attribute.string().is_set() => {}
            Some(attribute) => {
                let why =
                    "must be a string value because `partitionTypeAttribute` names this attribute";
                errors.push(attribute.invalid(why).at(in_full.path()));
            }
            None => errors.push(in_full.required(
                "device consumes counters and `partitionTypeAttribute` names this attribute, so it \
                 must be set",
            )),
        }
    }
}
