//! The strategies of the kinds in which CSI drivers describe themselves: CSIDrivers, CSINodes and
//! CSIStorageCapacities.

use std::collections::{HashMap, HashSet};

use skeg_object::{Errors, Time, Value, Warning, names};
use skeg_release::{Feature, Release};
use skeg_schema::View;
use skeg_schema::api::storage::v1::{
    CSIDriver, CSIDriverMut, CSINode, CSINodeDriver, CSIStorageCapacity,
};

use crate::check::Check;
use crate::core::pod::validate_csi_driver_name;
use crate::gates::Gate;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write, selectors};

const MUTABLE_CSI_NODE_ALLOCATABLE_COUNT: Gate = Gate(
    Feature::MutableCSINodeAllocatableCount,
    &["spec.nodeAllocatableUpdatePeriodSeconds"],
);

pub(crate) struct CsiDrivers;

impl Strategy for CsiDrivers {
    fn traits(&self) -> Traits {
        Traits {
            unconditional_update: false,
            returns_deleted: true,
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, _release: Release) {
        let mut driver = CSIDriverMut::of(object);
        let mut spec = driver.spec();
        spec.attach_required().set_if_unset(true);
        spec.pod_info_on_mount().set_if_unset(false);
        spec.storage_capacity().set_if_unset(false);
        spec.requires_republish().set_if_unset(false);
        spec.se_linux_mount().set_if_unset(false);
        spec.fs_group_policy()
            .set_if_unset("ReadWriteOnceWithFSType");
        if spec.view().volume_lifecycle_modes().is_empty() {
            spec.volume_lifecycle_modes().set(vec!["Persistent"]);
        }
    }

    /// Counts the generation here, because a CSIDriver's starts at 0 and not at 1.
    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        MUTABLE_CSI_NODE_ALLOCATABLE_COUNT.drop_disabled_fields(object, write.old, write.release);
        let mut driver = CSIDriverMut::of(object);
        if let Some(old) = write
            .old
            .map(CSIDriver::of)
            .filter(|old| !old.spec().same(driver.view().spec()))
        {
            driver
                .metadata()
                .generation()
                .set(old.metadata().generation().get().saturating_add(1));
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let spec = CSIDriver::of(object).spec();
        errors.one_of(
            spec.fs_group_policy(),
            &["File", "None", "ReadWriteOnceWithFSType"],
        );
        let mut audiences = HashSet::new();
        for request in spec.token_requests() {
            match audiences.insert(request.audience().get()) {
                true => errors.token_lifetime(request.expiration_seconds()),
                false => errors.push(request.audience().duplicate()),
            }
        }
        let modes = spec.volume_lifecycle_modes();
        for mode in modes {
            errors.relocated(
                mode,
                || modes.path(),
                |errors| errors.one_of(mode, &["Persistent", "Ephemeral"]),
            );
        }
        if let Some(old) = write.old.map(|old| CSIDriver::of(old).spec()) {
            let check = |errors: &mut Errors| {
                errors.immutable(spec.attach_required(), old.attach_required())
            };
            errors.relocated(
                spec.attach_required(),
                || spec.path().child("attachedRequired"),
                check,
            );
            errors.immutable(modes, old.volume_lifecycle_modes());
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("AttachRequired", "Whether volumes must be attached first.")
                .of_type("boolean"),
            Column::text("PodInfoOnMount", "Whether a mount is told about its pod.")
                .of_type("boolean"),
            Column::text(
                "StorageCapacity",
                "Whether the scheduler considers free capacity.",
            )
            .of_type("boolean"),
            Column::text(
                "TokenRequests",
                "The audiences of the tokens that a mount gets.",
            ),
            Column::text(
                "RequiresRepublish",
                "Whether mounts are repeated from time to time.",
            )
            .of_type("boolean"),
            Column::text("Modes", "The lifecycles of volumes that it supports."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let spec = CSIDriver::of(object).spec();
        let audiences = table::join(
            spec.token_requests()
                .iter()
                .map(|request| request.audience().get()),
            ",",
        );
        table::row![
            object.name(),
            spec.attach_required().get(),
            spec.pod_info_on_mount().get(),
            spec.storage_capacity().get(),
            if spec.token_requests().is_empty() {
                "<unset>"
            } else {
                &audiences
            },
            spec.requires_republish().get(),
            table::joined(spec.volume_lifecycle_modes().strs(), ","),
            table::age(object, now),
        ]
    }
}

pub(crate) struct CsiNodes;

impl Strategy for CsiNodes {
    fn traits(&self) -> Traits {
        Traits {
            unconditional_update: false,
            returns_deleted: true,
            ..Traits::DEFAULT
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let drivers = CSINode::of(object).spec().drivers();
        let before = write
            .old
            .into_iter()
            .flat_map(|old| CSINode::of(old).spec().drivers());
        let before: HashMap<_, _> = before.map(|driver| (driver.name().get(), driver)).collect();
        errors.unique(drivers.iter().map(CSINodeDriver::name));
        for driver in drivers {
            validate_node_driver(driver, errors);
            if let Some(&old) = before.get(driver.name().get()) {
                errors.relocated(
                    driver,
                    || drivers.path(),
                    |errors| errors.immutable(driver, old),
                );
            }
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::integer("Drivers", "How many CSI drivers the node has."),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        table::row![
            object.name(),
            CSINode::of(object).spec().drivers().len(),
            table::age(object, now)
        ]
    }
}

fn validate_node_driver(driver: CSINodeDriver<'_>, errors: &mut Errors) {
    validate_csi_driver_name(driver.name(), errors);
    errors.required(driver.node_id());
    errors.invalid_if(
        driver.node_id().get().len() > 256,
        driver.node_id(),
        "must be 256 characters or less",
    );
    errors.non_negative(driver.allocatable().count());
    let mut found = Errors::new();
    found.unique(driver.topology_keys());
    for key in driver.topology_keys() {
        found.required(key);
        found.format(key, names::qualified_name);
    }
    errors.extend(found.into_iter().map(|error| error.at(driver.path())));
}

pub(crate) struct CsiStorageCapacities;

impl Strategy for CsiStorageCapacities {
    fn traits(&self) -> Traits {
        Traits {
            unconditional_update: false,
            ..Traits::DEFAULT
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let report = CSIStorageCapacity::of(object);
        selectors::validate(report.node_topology(), errors);
        errors.format(report.storage_class_name(), names::dns_subdomain);
        errors.invalid_if(
            report.capacity().get().is_negative(),
            report.capacity(),
            "must be greater than or equal to 0",
        );
        if let Some(old) = write.old.map(CSIStorageCapacity::of) {
            errors.immutable(report.node_topology(), old.node_topology());
            errors.immutable(report.storage_class_name(), old.storage_class_name());
        }
    }

    fn warn(&self, object: &Value, _write: &Write<'_>, warnings: &mut Vec<Warning>) {
        let topology = CSIStorageCapacity::of(object).node_topology();
        for key in topology
            .match_expressions()
            .iter()
            .map(|expression| expression.key())
        {
            selectors::warn_about_node_label(key.get(), || key.path(), warnings);
        }
        for (key, value) in topology.match_labels().iter() {
            selectors::warn_about_node_label(key, || value.path(), warnings);
        }
    }
}
