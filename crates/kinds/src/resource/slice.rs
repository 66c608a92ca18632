//! The strategy of ResourceSlices, in which a DRA driver publishes its devices.

use skeg_object::{Errors, Str, Time, Value, Warning, names};
use skeg_release::{Feature, Minor, Release};
use skeg_schema::View;
use skeg_schema::api::resource::v1::{Device, ResourceSlice, ResourceSliceMut, ResourceSliceSpec};

use super::{
    attributes, counters, device, validate_driver, validate_pool, validate_skipped_operations,
    validate_unique,
};
use crate::check::Check;
use crate::gates::Gate;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write, selectors};

const GATES: [Gate; 9] = [
    Gate(Feature::DRADeviceTaints, &["spec.devices.*.taints"]),
    Gate(
        Feature::DRAPartitionableDevices,
        &[
            "spec.sharedCounters",
            "spec.perDeviceNodeSelection",
            "spec.devices.*.consumesCounters",
            "spec.devices.*.nodeName",
            "spec.devices.*.nodeSelector",
            "spec.devices.*.allNodes",
        ],
    ),
    Gate(
        Feature::DRADeviceBindingConditions,
        &[
            "spec.devices.*.bindingConditions",
            "spec.devices.*.bindingFailureConditions",
            "spec.devices.*.bindsToNode",
        ],
    ),
    Gate(
        Feature::DRAConsumableCapacity,
        &[
            "spec.devices.*.allowMultipleAllocations",
            "spec.devices.*.capacity.*.requestPolicy",
        ],
    ),
    Gate(
        Feature::DRADeviceCompatibilityGroups,
        &["spec.devices.*.consumesCounters.*.compatibilityGroups"],
    ),
    Gate(
        Feature::DRANodeAllocatableResources,
        &[
            "spec.devices.*.nodeAllocatableResourceMappings",
            "spec.devices.*.nodeAllocatableResources",
        ],
    ),
    Gate(
        Feature::DRAListTypeAttributes,
        &[
            "spec.devices.*.attributes.*.ints",
            "spec.devices.*.attributes.*.bools",
            "spec.devices.*.attributes.*.strings",
            "spec.devices.*.attributes.*.versions",
        ],
    ),
    Gate(
        Feature::DRAPartitionableDevicesType,
        &["spec.partitionTypeAttribute"],
    ),
    Gate(
        Feature::DRAOptionalNodeOperations,
        &["spec.skipNodeOperations"],
    ),
];

pub(crate) struct ResourceSlices;

impl Strategy for ResourceSlices {
    fn traits(&self) -> Traits {
        Traits {
            generation: true,
            returns_deleted: true,
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, _release: Release) {
        for mut device in ResourceSliceMut::of(object).spec().devices().iter() {
            for mut taint in device.taints().iter() {
                taint.time_added().set_if_unset(Time::now());
            }
        }
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        let mut has_dropped = false;
        for gate in GATES {
            has_dropped |= gate.drop_disabled_fields(object, write.old, write.release);
        }
        // Upstream compares the specs first, so a field that it then drops counts as a change.
        if has_dropped && let Some(old) = write.old.map(ResourceSlice::of) {
            let generation = old.metadata().generation().get().saturating_add(1);
            ResourceSliceMut::of(object)
                .metadata()
                .generation()
                .set(generation);
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let spec = ResourceSlice::of(object).spec();
        let old = write.old.map(|old| ResourceSlice::of(old).spec());
        validate_driver(spec.driver(), write.release, errors);
        validate_pool(spec.pool().name(), errors);
        errors.at_least(
            spec.pool().resource_slice_count(),
            1,
            "must be greater than zero",
        );
        errors.at_least(
            spec.pool().generation(),
            0,
            "must be greater than or equal to zero",
        );
        if let Some(old) = old {
            errors.immutable(spec.pool().name(), old.pool().name());
            errors.immutable(spec.driver(), old.driver());
            errors.immutable(spec.node_name(), old.node_name());
        }
        validate_nodes(spec, errors);
        validate_devices(spec, old, write.release, errors);
        counters::validate(spec, write.release, errors);
        validate_skipped_operations(spec.skip_node_operations(), errors);
    }

    fn warn(&self, object: &Value, write: &Write<'_>, warnings: &mut Vec<Warning>) {
        let driver = ResourceSlice::of(object).spec().driver();
        let name = driver.get();
        if write.release.is_at_least(Minor::V1_35) && name != name.to_lowercase() {
            warnings.push(driver.path().warning(format!(
                "driver names should be lowercase; {name:?} contains uppercase characters"
            )));
        }
    }

    fn selectable<'a>(&'a self, field: &'a str) -> Option<&'a str> {
        matches!(field, "spec.nodeName" | "spec.driver" | "spec.pool.name").then_some(field)
    }

    fn selectable_since(&self, field: &str) -> Minor {
        match field {
            "spec.pool.name" => Minor::V1_37,
            _ => Minor::OLDEST,
        }
    }

    fn fields(&self, object: &Value) -> Vec<(Str, Str)> {
        let spec = ResourceSlice::of(object).spec();
        crate::strategy::fields([
            ("spec.nodeName", spec.node_name().get()),
            ("spec.driver", spec.driver().get()),
            ("spec.pool.name", spec.pool().name().get()),
        ])
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("Node", "The node that has the devices."),
            Column::text("Driver", "The driver that offers them."),
            Column::text("Pool", "The pool that they belong to."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let spec = ResourceSlice::of(object).spec();
        let node = spec.node_name().get();
        let driver = spec.driver().get();
        let pool = spec.pool().name().get();
        table::row![object.name(), node, driver, pool, table::age(object, now)]
    }
}

fn validate_devices<'a>(
    spec: ResourceSliceSpec<'a>,
    old: Option<ResourceSliceSpec<'a>>,
    release: Release,
    errors: &mut Errors,
) {
    let devices = spec.devices();
    let has_large_devices = release.is_at_least(Minor::V1_35) && devices.iter().any(may_be_large);
    let max_devices = if has_large_devices { 64 } else { 128 };
    errors.max_items(devices, max_devices);
    validate_unique(devices, Device::name, release, errors);
    for device in devices.iter().take(max_devices) {
        let is_namesake = |other: &Device<'_>| other.name().same(device.name());
        let old = old.and_then(|old| old.devices().iter().find(is_namesake));
        device::validate(device, old, release, errors);
        device::validate_nodes(device, spec.per_device_node_selection().get(), errors);
    }
}

/// Whether a device has fields that can make it large, so that a slice may hold fewer of them.
fn may_be_large(device: Device<'_>) -> bool {
    let mut values = device.attributes().iter();
    !device.taints().is_empty()
        || !device.consumes_counters().is_empty()
        || values.any(|(_, attribute)| attributes::list_items(attribute) > 0)
}

fn validate_nodes(spec: ResourceSliceSpec<'_>, errors: &mut Errors) {
    let name = spec.node_name();
    let selector = spec.node_selector();
    let all_nodes = spec.all_nodes();
    errors.invalid_if(
        name.opt() == Some(""),
        name,
        "must be either unset or set to a non-empty string",
    );
    if !name.is_empty() {
        errors.format(name, names::dns_subdomain);
    }
    if selector.is_set() {
        selectors::validate_node_selector(selector, errors);
        let terms = selector.node_selector_terms();
        errors.invalid_if(
            terms.len() != 1,
            terms,
            "must have exactly one node selector term",
        );
    }
    let per_device = spec.per_device_node_selection();
    for flag in [all_nodes, per_device] {
        errors.invalid_if(
            flag.opt() == Some(false),
            flag,
            "must be either unset or set to true",
        );
    }
    let members = [
        ("nodeName", !name.is_empty()),
        ("nodeSelector", selector.is_set()),
        ("allNodes", all_nodes.get()),
        ("perDeviceNodeSelection", per_device.get()),
    ];
    let why = "exactly one of `nodeName`, `nodeSelector`, `allNodes`, `perDeviceNodeSelection` is \
               required";
    let if_several = ", but multiple fields are set";
    device::validate_exactly_one(spec, &members, why, if_several, errors);
}
