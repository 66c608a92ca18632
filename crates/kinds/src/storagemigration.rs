//! The strategy of StorageVersionMigrations, in the `storagemigration.k8s.io` group. Each asks that
//! all objects of one resource be written again.

use skeg_object::{Errors, Path, Time, Value, names};
use skeg_release::{Minor, Release};
use skeg_schema::api::meta::v1::Condition;
use skeg_schema::api::storagemigration::v1::StorageVersionMigration;
use skeg_schema::api::storagemigration::v1alpha1::{GroupVersionResource, MigrationCondition};
use skeg_schema::{List, Text, View};

use crate::check::Check;
use crate::table::{self, Column, Releases, Row};
use crate::{Ownable, Strategy, Traits, Write, conditions, metadata};

pub(crate) struct StorageVersionMigrations;

/// The resource to migrate. It has a version only in 1.34.
fn resource_of(migration: &Value) -> GroupVersionResource<'_> {
    StorageVersionMigration::of(migration)
        .spec()
        .resource()
        .cast()
}

impl Strategy for StorageVersionMigrations {
    fn traits(&self) -> Traits {
        Traits {
            unconditional_update: false,
            ..Traits::DEFAULT
        }
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        if let Some(old) = write.old.filter(|_| write.is_status()) {
            metadata::reset_for_status(object, old);
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        if let Some(old) = write.old.filter(|_| write.is_status()) {
            return validate_status(object, old, write.release, errors);
        }
        let target = resource_of(object);
        if !write.release.is_at_least(Minor::V1_35) {
            return validate_alpha_target(target, write.old.map(resource_of), errors);
        }
        if errors.required_because(target.resource(), "resource is required to be set") {
            errors.format(target.resource(), names::dns_1035_label);
        }
        if !target.group().is_empty() {
            errors.format(target.group(), names::dns_subdomain);
        }
        if let Some(old) = write.old.map(StorageVersionMigration::of) {
            errors.immutable(StorageVersionMigration::of(object).spec(), old.spec());
        }
    }

    fn ownable(&self, subresource: &str) -> Option<Ownable> {
        (subresource == "status").then_some(Ownable::AllBut(&["metadata", "spec"]))
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::text("Name", "The object's name."),
            Column::text("Resource", "The resource to migrate."),
            Column::text("Status", "How far the migration has come.")
                .only(Releases::Since(Minor::V1_35)),
        ]
    }

    fn row(&self, object: &Value, _now: Time) -> Row {
        let target = resource_of(object);
        let mut parts = vec![target.resource().get()];
        if let Some(version) = target.version().opt() {
            parts.extend([version, target.group().get()]);
        } else if !target.group().is_empty() {
            parts.push(target.group().get());
        }
        let conditions = StorageVersionMigration::of(object).status().conditions();
        let stages = conditions
            .iter()
            .filter(|condition| condition.status() == "True");
        let stage = stages
            .map(|condition| condition.r#type().get())
            .rfind(|kind| matches!(*kind, "Running" | "Failed" | "Succeeded"));
        table::row![object.name(), parts.join("."), stage.unwrap_or("Unknown")]
    }
}

fn validate_alpha_target<'a>(
    target: GroupVersionResource<'a>,
    old: Option<GroupVersionResource<'a>>,
    errors: &mut Errors,
) {
    errors.required_because(target.resource(), "resource is required");
    errors.required_because(target.version(), "version is required");
    let Some(old) = old else { return };
    for (name, field, old) in [
        ("group", target.group(), old.group()),
        ("version", target.version(), old.version()),
        ("resource", target.resource(), old.resource()),
    ] {
        errors.relocated(
            field,
            || Path::from(name),
            |errors| errors.immutable(field, old),
        );
    }
}

fn validate_status(object: &Value, old: &Value, release: Release, errors: &mut Errors) {
    let status = StorageVersionMigration::of(object).status();
    validate_resource_version(status.resource_version(), release, errors);
    let old_version = StorageVersionMigration::of(old).status().resource_version();
    if !old_version.is_empty() {
        errors.immutable(status.resource_version(), old_version);
    }
    let list = status.conditions();
    if release.is_at_least(Minor::V1_35) {
        conditions::validate(list, release, errors);
    } else {
        validate_alpha_conditions(list, release, errors);
    }
    let has_succeeded = conditions::holds(object, "Succeeded");
    let has_failed = conditions::holds(object, "Failed");
    errors.invalid_if(
        has_succeeded && has_failed,
        list,
        "Both success and failed conditions cannot be true at the same time",
    );
    errors.invalid_if(
        conditions::holds(old, "Succeeded") && !has_succeeded,
        list,
        "Success condition cannot be set to false once it is true",
    );
    errors.invalid_if(
        conditions::holds(old, "Failed") && !has_failed,
        list,
        "Failed condition cannot be set to false once it is true",
    );
}

fn validate_resource_version(version: Text<'_>, release: Release, errors: &mut Errors) {
    let text = version.get();
    if !release.is_at_least(Minor::V1_35) {
        match text.parse::<i64>() {
            Ok(_) => errors.invalid_if(
                text.starts_with('-'),
                version,
                "must be greater than or equal to 0",
            ),
            Err(_) if text.is_empty() => {}
            Err(_) => errors.push(version.invalid(format!(
                "failed to parse resource version {text:?}: strconv.ParseInt: parsing {text:?}: \
                 invalid syntax"
            ))),
        }
        return;
    }
    let is_well_formed = match text {
        "" => release.is_at_least(Minor::V1_36),
        _ => !text.starts_with('0') && text.bytes().all(|byte| byte.is_ascii_digit()),
    };
    if !is_well_formed {
        errors.push(version.invalid(format!("resource version is not well formed: {text}")));
    }
}

/// Validates v1alpha1's conditions, in which `lastUpdateTime` stands for `lastTransitionTime`.
fn validate_alpha_conditions(list: List<'_, Condition<'_>>, release: Release, errors: &mut Errors) {
    let mut found = Errors::new();
    conditions::validate(list, release, &mut found);
    for condition in list {
        if condition
            .cast::<MigrationCondition<'_>>()
            .last_update_time()
            .is_set()
        {
            let missing = condition.last_transition_time().path();
            found.retain(|error| error.path != missing);
        }
    }
    errors.append(&mut found);
}
