//! The `resource.k8s.io` group, for dynamic resource allocation (DRA). This file holds the
//! validation that its kinds share.

mod allocation;
mod attributes;
mod capacity;
mod claim;
mod class;
mod counters;
mod device;
mod pool_status;
mod requests;
mod slice;
mod taint;
pub(crate) mod v1beta1;

use std::collections::HashSet;

use skeg_cel::Origin;
use skeg_object::{Errors, Value, names};
use skeg_release::{Minor, Release};
use skeg_schema::api::resource::v1::{DeviceSelector, OpaqueDeviceConfiguration};
use skeg_schema::{List, Raw, Text, View};

use self::v1beta1::Reshaped;
use crate::check::Check;
use crate::declarative::{self, Declarative};
use crate::storage::validate_csi_driver_name as validate_driver;
use crate::{Plain, Strategy};

/// The limit on the length of most lists in the group.
const MAX_ITEMS: usize = 32;
/// The limit, in bytes, on a CEL expression and on a driver's opaque data.
const MAX_SIZE: usize = 10 * 1024;
const MAX_COST: u64 = 1_000_000;
const MAX_POOL_NAME_LENGTH: usize = 253;

/// Returns the strategy of one of the group's kinds.
pub(crate) fn strategy(api_version: &str, kind: &str) -> &'static dyn Strategy {
    let is_stable = api_version == "resource.k8s.io/v1";
    let is_reshaped = api_version == v1beta1::API_VERSION;
    match kind {
        "DeviceClass" => &class::DeviceClasses,
        "DeviceTaintRule" if is_stable => &taint::DeviceTaintRules {
            is_prerelease: false,
        },
        "DeviceTaintRule" => &taint::DeviceTaintRules {
            is_prerelease: true,
        },
        "ResourceClaim" if is_reshaped => &Reshaped(&claim::ResourceClaims),
        "ResourceClaim" => &claim::ResourceClaims,
        "ResourceClaimTemplate" if is_reshaped => &Reshaped(&claim::ResourceClaimTemplates),
        "ResourceClaimTemplate" => &claim::ResourceClaimTemplates,
        "ResourcePoolStatusRequest" => &pool_status::ResourcePoolStatusRequests,
        "ResourceSlice" if is_reshaped => &Reshaped(&slice::ResourceSlices),
        "ResourceSlice" => &slice::ResourceSlices,
        _ => &Plain,
    }
}

fn validate_selectors(
    selectors: List<'_, DeviceSelector<'_>>,
    release: Release,
    errors: &mut Errors,
) {
    errors.max_items(selectors, MAX_ITEMS);
    for selector in selectors.iter().take(MAX_ITEMS).map(DeviceSelector::cel) {
        if errors.required(selector) {
            let compile = skeg_cel::device::compile;
            validate_expression(selector.expression(), compile, release, errors);
        }
    }
}

/// Compiles a CEL expression over a device, and gives its highest cost.
type Compile = fn(&str, Origin) -> Result<(skeg_cel::Program, u64), skeg_cel::CompileError>;

/// Validates a CEL expression, and returns the most that it can cost.
fn validate_expression(
    source: Text<'_>,
    compile: Compile,
    release: Release,
    errors: &mut Errors,
) -> u64 {
    if source.get().len() > MAX_SIZE {
        errors.push(source.too_long(MAX_SIZE));
        return 0;
    }
    match compile(source.get(), Origin::New(release)) {
        Ok((_, cost)) => {
            errors.forbidden_if(cost > MAX_COST, source, "too complex, exceeds cost limit");
            cost
        }
        Err(why) => {
            errors.ratcheted("selector for gated fields", |errors| {
                errors.push(source.invalid(format!("compilation failed: {why}")))
            });
            0
        }
    }
}

fn validate_config(opaque: OpaqueDeviceConfiguration<'_>, release: Release, errors: &mut Errors) {
    if !errors.required(opaque) {
        return;
    }
    if declarative::decides(release) {
        errors.driver_name(opaque.driver(), release);
    } else {
        validate_driver(opaque.driver(), release, errors);
    }
    validate_data(opaque.parameters(), errors);
}

/// Validates opaque data, which must be a JSON object. Only the driver understands its contents.
fn validate_data(data: Raw<'_>, errors: &mut Errors) {
    match data.opt() {
        None => errors.push(data.required("")),
        Some(value) if value.to_string().len() > MAX_SIZE => errors.push(data.too_long(MAX_SIZE)),
        Some(Value::Map(_)) => {}
        Some(_) => errors.push(
            data.path()
                .invalid("<value omitted>", "must be a valid JSON object"),
        ),
    }
}

fn validate_pool(name: Text<'_>, errors: &mut Errors) {
    errors.max_length(name, MAX_POOL_NAME_LENGTH);
    errors.required_format(name, |name| {
        name.split('/').try_for_each(names::dns_subdomain)
    });
}

/// Checks the declarative format `k8s-resource-pool-name`.
fn validate_pool_segments(name: Text<'_>, errors: &mut Errors) {
    errors.max_length(name, MAX_POOL_NAME_LENGTH);
    for (index, segment) in name.get().split('/').enumerate() {
        let error = match declarative::long_name(segment) {
            Ok(()) => continue,
            Err(_) if segment.is_empty() => {
                name.invalid(format!("segment {index}: must not be empty"))
            }
            Err(why) => (name.path()).invalid(segment, format!("segment {index}: {why}")),
        };
        errors.push(error);
    }
}

/// Reports each item whose `key` repeats an earlier one. 1.34 names the key's field, and later
/// versions the item.
fn validate_unique<'a, T: View<'a>>(
    list: List<'a, T>,
    key: impl Fn(T) -> Text<'a>,
    release: Release,
    errors: &mut Errors,
) {
    let mut seen = HashSet::new();
    for item in list {
        if seen.insert(key(item).get()) {
            continue;
        }
        let error = key(item).duplicate();
        errors.push(if release.is_at_least(Minor::V1_35) {
            error.at(item.path())
        } else {
            error
        });
    }
}

/// Validates the conditions that a pod waits for before it is bound, and those that end the wait.
fn validate_binding_conditions<'a>(
    successes: List<'a, Text<'a>>,
    failures: List<'a, Text<'a>>,
    errors: &mut Errors,
) {
    for conditions in [successes, failures] {
        errors.max_items(conditions, 4);
        errors.unique(conditions);
        for condition in conditions {
            errors.format(condition, names::qualified_name);
        }
    }
    let success_types: HashSet<_> = successes.strs().collect();
    for failure in failures {
        errors.invalid_if(
            success_types.contains(failure.get()),
            failure,
            "bindingFailureConditions must not overlap with bindingConditions",
        );
    }
    errors.invalid_if(
        successes.is_empty() && !failures.is_empty(),
        successes,
        "bindingConditions are required to use bindingFailureConditions",
    );
    errors.invalid_if(
        failures.is_empty() && !successes.is_empty(),
        failures,
        "bindingFailureConditions are required to use bindingConditions",
    );
}

/// Validates `skipNodeOperations`: the calls to a driver that the kubelet is to leave out.
fn validate_skipped_operations(operations: List<'_, Text<'_>>, errors: &mut Errors) {
    const ALL: &str = "*";
    const PREPARE: &str = "NodePrepareResources";
    const UNPREPARE: &str = "NodeUnprepareResources";
    errors.unique(operations);
    for operation in operations {
        errors.one_of(operation, &[ALL, PREPARE, UNPREPARE]);
    }
    let skips_unprepare = operations.contains(UNPREPARE) || operations.contains(ALL);
    errors.invalid_if(
        operations.contains(PREPARE) && !skips_unprepare,
        operations,
        "NodePrepareResources cannot be skipped unless NodeUnprepareResources is also skipped",
    );
}
