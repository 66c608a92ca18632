//! The strategy of ResourceSlices, in which a DRA driver publishes its devices.

use skeg_object::{Errors, Path, Str, Time, Value, names};
use skeg_release::Feature;
use skeg_schema::View;
use skeg_schema::api::resource::v1::{Device, DeviceAttribute, ResourceSlice, ResourceSliceSpec};

use super::{MAX_ITEMS, attribute_name_errors, validate_driver, validate_pool};
use crate::check::Check;
use crate::gates::Gate;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write, selectors};

const MAX_ATTRIBUTE_LENGTH: usize = 64;

const DRA_DEVICE_TAINTS: Gate = Gate(Feature::DRADeviceTaints, &["spec.devices.*.taints"]);
const DRA_PARTITIONABLE_DEVICES: Gate = Gate(
    Feature::DRAPartitionableDevices,
    &[
        "spec.sharedCounters",
        "spec.perDeviceNodeSelection",
        "spec.devices.*.consumesCounters",
        "spec.devices.*.nodeName",
        "spec.devices.*.nodeSelector",
        "spec.devices.*.allNodes",
    ],
);
const DRA_DEVICE_BINDING_CONDITIONS: Gate = Gate(
    Feature::DRADeviceBindingConditions,
    &[
        "spec.devices.*.bindingConditions",
        "spec.devices.*.bindingFailureConditions",
        "spec.devices.*.bindsToNode",
    ],
);
const DRA_CONSUMABLE_CAPACITY: Gate = Gate(
    Feature::DRAConsumableCapacity,
    &[
        "spec.devices.*.allowMultipleAllocations",
        "spec.devices.*.capacity.*.requestPolicy",
    ],
);

pub(crate) struct ResourceSlices;

impl Strategy for ResourceSlices {
    fn traits(&self) -> Traits {
        Traits {
            generation: true,
            returns_deleted: true,
            ..Traits::DEFAULT
        }
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        for gate in [
            DRA_DEVICE_TAINTS,
            DRA_PARTITIONABLE_DEVICES,
            DRA_DEVICE_BINDING_CONDITIONS,
            DRA_CONSUMABLE_CAPACITY,
        ] {
            gate.drop_disabled_fields(object, write.old, write.release);
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let spec = ResourceSlice::of(object).spec();
        validate_driver(spec.driver(), errors);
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
        if let Some(old) = write.old.map(|old| ResourceSlice::of(old).spec()) {
            errors.immutable(spec.pool().name(), old.pool().name());
            errors.immutable(spec.driver(), old.driver());
            errors.immutable(spec.node_name(), old.node_name());
        }
        validate_nodes(spec, errors);
        errors.max_items(spec.devices(), 128);
        errors.unique(spec.devices().iter().map(Device::name));
        for device in spec.devices().iter() {
            validate_device(device, errors);
        }
    }

    fn selectable<'a>(&'a self, field: &'a str) -> Option<&'a str> {
        matches!(field, "spec.nodeName" | "spec.driver").then_some(field)
    }

    fn fields(&self, object: &Value) -> Vec<(Str, Str)> {
        let spec = ResourceSlice::of(object).spec();
        crate::strategy::fields([
            ("spec.nodeName", spec.node_name().get()),
            ("spec.driver", spec.driver().get()),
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

fn validate_exactly_one<'a>(parent: impl View<'a>, given: &[bool], why: &str, errors: &mut Errors) {
    let count = given.iter().filter(|given| **given).count();
    errors.required_if(count == 0, parent, why);
    errors.invalid_if(count > 1, parent, why);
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
    errors.invalid_if(
        all_nodes.opt() == Some(false),
        all_nodes,
        "must be either unset or set to true",
    );
    let why = "exactly one of `nodeName`, `nodeSelector`, `allNodes`, `perDeviceNodeSelection` is \
               required";
    validate_exactly_one(
        spec,
        &[
            !name.is_empty(),
            selector.is_set(),
            all_nodes.get(),
            spec.per_device_node_selection().get(),
        ],
        why,
        errors,
    );
}

fn validate_device(device: Device<'_>, errors: &mut Errors) {
    errors.format(device.name(), names::dns_label);
    let attributes = device.attributes();
    let capacity = device.capacity();
    let why = "the total number of attributes and capacities must not exceed 32";
    errors.invalid_if(attributes.len() + capacity.len() > MAX_ITEMS, device, why);
    for (name, attribute) in attributes.iter() {
        let path = || entry_path(attributes.path(), name);
        errors.extend(attribute_name_errors(name, path));
        errors.relocated(attribute, path, |errors| {
            validate_attribute(attribute, errors)
        });
    }
    for name in capacity.keys() {
        errors.extend(attribute_name_errors(name, || {
            entry_path(capacity.path(), name)
        }));
    }
}

/// The path of a map entry. A key that is too long to be valid is shortened in the middle.
fn entry_path(map: Path, key: &str) -> Path {
    if key.len() <= 96 {
        return map.key(key);
    }
    map.key(&format!(
        "{}...{}",
        &key[..key.floor_char_boundary(47)],
        &key[key.ceil_char_boundary(key.len() - 46)..]
    ))
}

fn validate_attribute(attribute: DeviceAttribute<'_>, errors: &mut Errors) {
    let string = attribute.string();
    let version = attribute.version();
    errors.max_length(string, MAX_ATTRIBUTE_LENGTH);
    errors.max_length(version, MAX_ATTRIBUTE_LENGTH);
    errors.optional_format(version, semantic_version);
    let given = [
        attribute.int().is_set(),
        attribute.bool().is_set(),
        string.is_set(),
        version.is_set(),
    ];
    validate_exactly_one(
        attribute,
        &given,
        "exactly one value must be specified",
        errors,
    );
}

fn semantic_version(text: &str) -> Result<(), &'static str> {
    let (text, build) = text.split_once('+').unwrap_or((text, "0"));
    let (release, prerelease) = text.split_once('-').unwrap_or((text, "0"));
    let is_word = |part: &str| {
        !part.is_empty()
            && part
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let is_number = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let is_padded = |part: &str| is_number(part) && part.len() > 1 && part.starts_with('0');
    let valid = release.split('.').count() == 3
        && release.split('.').all(is_number)
        && release
            .split('.')
            .chain(prerelease.split('.'))
            .all(|part| is_word(part) && !is_padded(part))
        && build.split('.').all(is_word);
    if valid {
        Ok(())
    } else {
        Err("must be a string compatible with semver.org spec 2.0.0")
    }
}
