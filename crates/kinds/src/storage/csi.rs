//! The strategies of the kinds in which CSI drivers describe themselves: CSIDrivers, CSINodes and
//! CSIStorageCapacities.

use std::collections::{HashMap, HashSet};

use skeg_object::{Errors, Time, Value, Warning, names};
use skeg_release::{Feature, Minor, Release};
use skeg_schema::api::storage::v1::{
    CSIDriver, CSIDriverMut, CSINode, CSINodeDriver, CSIStorageCapacity, StorageHealth,
};
use skeg_schema::{List, View};

use super::validate_csi_driver_name;
use crate::check::Check;
use crate::gates::Gate;
use crate::table::{self, Column, Row};
use crate::{Ownable, Strategy, Traits, Write, conditions, metadata, selectors};

const DRIVER_GATES: [Gate; 4] = [
    Gate(
        Feature::SELinuxMountReadWriteOncePod,
        &["spec.seLinuxMount"],
    ),
    Gate(
        Feature::MutableCSINodeAllocatableCount,
        &["spec.nodeAllocatableUpdatePeriodSeconds"],
    ),
    Gate(
        Feature::CSIServiceAccountTokenSecrets,
        &["spec.serviceAccountTokenInSecrets"],
    ),
    Gate(
        Feature::VolumeLimitScaling,
        &["spec.preventPodSchedulingIfMissing"],
    ),
];
const CSI_VOLUME_HEALTH: Gate = Gate(Feature::CSIVolumeHealth, &["status.storageHealth"]);

pub(crate) struct CsiDrivers;

impl Strategy for CsiDrivers {
    fn traits(&self) -> Traits {
        Traits {
            unconditional_update: false,
            returns_deleted: true,
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, release: Release) {
        let mut driver = CSIDriverMut::of(object);
        let mut spec = driver.spec();
        spec.attach_required().set_if_unset(true);
        spec.pod_info_on_mount().set_if_unset(false);
        spec.storage_capacity().set_if_unset(false);
        spec.requires_republish().set_if_unset(false);
        if release.is_enabled(Feature::SELinuxMountReadWriteOncePod) {
            spec.se_linux_mount().set_if_unset(false);
        }
        if release.is_enabled(Feature::VolumeLimitScaling) && release.is_at_least(Minor::V1_36) {
            spec.prevent_pod_scheduling_if_missing().set_if_unset(false);
        }
        spec.fs_group_policy()
            .set_if_unset("ReadWriteOnceWithFSType");
        if spec.view().volume_lifecycle_modes().is_empty() {
            spec.volume_lifecycle_modes().set(vec!["Persistent"]);
        }
    }

    /// Counts the generation here, because a CSIDriver's starts at 0 and not at 1.
    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        for gate in DRIVER_GATES {
            gate.drop_disabled_fields(object, write.old, write.release);
        }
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
        errors.optional_at_least(
            spec.node_allocatable_update_period_seconds(),
            10,
            "must be greater than or equal to 10 seconds",
        );
        let in_secrets = spec.service_account_token_in_secrets();
        errors.invalid_if(
            in_secrets.is_set() && spec.token_requests().is_empty(),
            in_secrets,
            "serviceAccountTokenInSecrets is set but no tokenRequests are specified",
        );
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
                // Upstream misspells this path.
                || spec.path().child("attachedRequired"),
                check,
            );
            errors.immutable(modes, old.volume_lifecycle_modes());
        }
    }

    fn warn(&self, object: &Value, write: &Write<'_>, warnings: &mut Vec<Warning>) {
        let spec = CSIDriver::of(object).spec();
        let tokens = spec.token_requests();
        let had_them = |old| CSIDriver::of(old).spec().token_requests().same(tokens);
        let in_secrets = spec.service_account_token_in_secrets();
        if write
            .release
            .is_enabled(Feature::CSIServiceAccountTokenSecrets)
            && !tokens.is_empty()
            && !in_secrets.is_set()
            && !write.old.is_some_and(had_them)
        {
            let warning = "spec.serviceAccountTokenInSecrets is unset; if supported by this CSI \
                           driver, set to true to prevent possible logging of tokens in volume \
                           attributes";
            warnings.push(warning.to_owned().into());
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

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        if let Some(old) = write.old.filter(|_| write.is_status()) {
            metadata::reset_for_status(object, old);
            CSI_VOLUME_HEALTH.drop_disabled_fields(object, Some(old), write.release);
        }
    }

    fn ownable(&self, subresource: &str) -> Option<Ownable> {
        (subresource == "status").then_some(Ownable::AllBut(&["metadata", "spec"]))
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        if write.is_status() {
            let reports = CSINode::of(object).status().storage_health();
            return validate_health(reports, write.release, errors);
        }
        let drivers = CSINode::of(object).spec().drivers();
        let before = write
            .old
            .into_iter()
            .flat_map(|old| CSINode::of(old).spec().drivers());
        let before: HashMap<_, _> = before.map(|driver| (driver.name().get(), driver)).collect();
        errors.unique(drivers.iter().map(CSINodeDriver::name));
        for driver in drivers {
            validate_node_driver(driver, write.release, errors);
            if let Some(&old) = before.get(driver.name().get())
                && !is_allowed_change(driver, old, write.release)
            {
                errors.push(
                    driver
                        .invalid("field is immutable")
                        .at(drivers.path())
                        .immutable(),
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

fn is_allowed_change<'a>(
    driver: CSINodeDriver<'a>,
    old: CSINodeDriver<'a>,
    release: Release,
) -> bool {
    if !release.is_enabled(Feature::MutableCSINodeAllocatableCount) {
        return driver.same(old);
    }
    driver.node_id().same(old.node_id()) && driver.topology_keys().same(old.topology_keys())
}

fn validate_health(reports: List<'_, StorageHealth<'_>>, release: Release, errors: &mut Errors) {
    const ACCESS_MODES: [&str; 4] = [
        "ReadOnlyMany",
        "ReadWriteMany",
        "ReadWriteOnce",
        "ReadWriteOncePod",
    ];
    let mut drivers = HashSet::new();
    for report in reports {
        if !drivers.insert(report.name().get()) {
            errors.push(report.name().duplicate().at(report.path()));
        }
        validate_csi_driver_name(report.name(), release, errors);
        errors.max_items(report.health_conditions(), 16);
        for condition in report.health_conditions() {
            errors.one_of(
                condition.status(),
                &["StorageDegraded", "StorageUnreachable"],
            );
            errors.required_format(condition.reason(), conditions::reason);
            errors.max_length(condition.reason(), 256);
            errors.max_length(condition.message(), 1024);
            errors.optional_one_of(condition.access_mode(), &ACCESS_MODES);
            errors.optional_one_of(condition.volume_mode(), &["Filesystem", "Block"]);
        }
    }
}

fn validate_node_driver(driver: CSINodeDriver<'_>, release: Release, errors: &mut Errors) {
    validate_csi_driver_name(driver.name(), release, errors);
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
