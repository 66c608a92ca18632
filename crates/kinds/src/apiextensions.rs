//! The strategy of CustomResourceDefinitions (CRDs), in the `apiextensions.k8s.io` group.
//!
//! This validates the CRD itself. The objects that a CRD defines use [`crate::CustomStrategy`].

mod approval;
mod conversion;
mod rules;
mod schema_warnings;
mod versions;

use skeg_object::{Errors, Time, Value, Warning, names};
use skeg_release::{Feature, Minor, Release};
use skeg_schema::api::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionMut, CustomResourceDefinitionNames,
};
use skeg_schema::{Text, View};

pub use self::approval::Approval;
use crate::check::Check;
use crate::conditions::{self, Condition};
use crate::gates::Gate;
use crate::table::{self, Column, Releases, Row};
use crate::{Ownable, Strategy, Traits, Write};

/// The finalizer that keeps a deleted CRD until all of its custom resources are gone.
pub const CLEANUP_FINALIZER: &str = "customresourcecleanup.apiextensions.k8s.io";

const CRD_OBSERVED_GENERATION_TRACKING: Gate = Gate(
    Feature::CRDObservedGenerationTracking,
    &[
        "status.observedGeneration",
        "status.conditions.*.observedGeneration",
    ],
);

pub(crate) struct CustomResourceDefinitions;

impl Strategy for CustomResourceDefinitions {
    fn traits(&self) -> Traits {
        Traits {
            generation: true,
            unconditional_update: false,
            qualified_finalizers: false,
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, _release: Release) {
        let kind = CustomResourceDefinition::of(object)
            .spec()
            .names()
            .kind()
            .get()
            .to_owned();
        let mut definition = CustomResourceDefinitionMut::of(object);
        let mut spec = definition.spec();
        if !kind.is_empty() {
            spec.names().singular().set_if_unset(kind.to_lowercase());
            spec.names().list_kind().set_if_unset(format!("{kind}List"));
        }
        if !spec.view().conversion().is_set() {
            spec.conversion().edit().strategy().set("None");
        }
        let webhook = spec.view().conversion().webhook();
        if webhook.client_config().service().is_set() {
            let mut conversion = spec.conversion().edit();
            conversion
                .webhook()
                .edit()
                .client_config()
                .edit()
                .service()
                .edit()
                .port()
                .set_if_unset(443);
        }
        if definition.view().status().stored_versions().is_empty() {
            record_storage_version(object);
        }
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        CRD_OBSERVED_GENERATION_TRACKING.drop_disabled_fields(object, write.old, write.release);
        if !write.is_status() {
            record_storage_version(object);
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let definition = CustomResourceDefinition::of(object);
        let old = write.old.map(CustomResourceDefinition::of);
        validate_names(definition.status().accepted_names(), errors);
        if write.is_status() {
            return;
        }
        let spec = definition.spec();
        let group = spec.group();
        let names = spec.names();
        errors.required_format(group, |group| {
            names::dns_subdomain(group)?;
            names::ensure(
                group.contains('.'),
                "should be a domain with at least one dot",
            )
        });
        errors.required_one_of(spec.scope(), &["Cluster", "Namespaced"]);
        for name in [
            names.plural(),
            names.singular(),
            names.kind(),
            names.list_kind(),
        ] {
            errors.required(name);
        }
        validate_names(names, errors);
        let newly_preserves = spec.preserve_unknown_fields().get()
            && !old.is_some_and(|old| old.spec().preserve_unknown_fields().get());
        errors.invalid_if(
            newly_preserves,
            spec.preserve_unknown_fields(),
            "cannot set to true, set x-kubernetes-preserve-unknown-fields to true in \
             spec.versions[*].schema instead",
        );
        versions::validate(definition, old, write.release, errors);
        conversion::validate(spec, errors);
        approval::validate(object, write.old, errors);

        let Some(old) = old else {
            let expected = format!("{}.{}", names.plural().get(), group.get());
            for name in [
                definition.metadata().name(),
                definition.metadata().generate_name(),
            ] {
                errors.invalid_if(
                    name.is_set() && name.get() != expected,
                    name,
                    r#"must be spec.names.plural+"."+spec.group"#,
                );
            }
            return;
        };
        errors.immutable(group, old.spec().group());
        errors.immutable(names.plural(), old.spec().names().plural());
        let is_established = write
            .old
            .is_some_and(|old| conditions::holds(old, "Established"));
        if is_established {
            errors.immutable(spec.scope(), old.spec().scope());
            errors.immutable(names.kind(), old.spec().names().kind());
        }
    }

    fn warn(&self, object: &Value, write: &Write<'_>, warnings: &mut Vec<Warning>) {
        if write.is_status() {
            return;
        }
        let release = write.release;
        let old = write.old.map(|old| schema_warnings::of(old, release));
        let old = old.unwrap_or_default();
        for warning in schema_warnings::of(object, release).difference(&old) {
            warnings.push(warning.clone().into());
        }
    }

    fn columns(&self) -> Vec<Column> {
        let new = |column: Column| column.only(Releases::Since(Minor::V1_37));
        vec![
            Column::NAME,
            new(Column::text(
                "Scope",
                "Whether its objects live in namespaces.",
            )),
            new(Column::text("Versions", "The versions that are served.")),
            Column::text("Created At", "When the object was made.").of_type("date"),
            new(Column::text("Group", "The API group.").wide()),
            new(Column::text("Kind", "The kind of its objects.").wide()),
            new(Column::text("ShortNames", "The resource's short names.").wide()),
            new(Column::text("Established", "Whether it is served.")
                .of_type("boolean")
                .wide()),
        ]
    }

    fn row(&self, object: &Value, _now: Time) -> Row {
        let spec = CustomResourceDefinition::of(object).spec();
        let served = spec
            .versions()
            .iter()
            .filter(|version| version.served().get());
        let mut versions: Vec<_> = served
            .map(|version| {
                let mark = if version.storage().get() {
                    "(storage)"
                } else {
                    ""
                };
                format!("{}{mark}", version.name().get())
            })
            .collect();
        versions.sort();
        table::row![
            object.name(),
            spec.scope().get(),
            versions.join(","),
            &object["metadata"]["creationTimestamp"],
            spec.group().get(),
            spec.names().kind().get(),
            table::join(spec.names().short_names().strs(), ","),
            conditions::holds(object, "Established"),
        ]
    }

    fn ownable_in(&self, subresource: &str, release: Release) -> Option<Ownable> {
        let leaves_metadata = subresource == "status" && !release.is_at_least(Minor::V1_36);
        leaves_metadata.then_some(Ownable::AllBut(&["metadata", "spec"]))
    }

    fn begin_termination(&self, object: &mut Value) -> bool {
        let mut definition = CustomResourceDefinitionMut::of(object);
        if !definition
            .view()
            .metadata()
            .finalizers()
            .contains(CLEANUP_FINALIZER)
        {
            definition.metadata().finalizers().push(CLEANUP_FINALIZER);
        }
        let message =
            "CustomResourceDefinition marked for deletion; CustomResource deletion will begin soon";
        Condition {
            kind: "Terminating",
            holds: true,
            reason: "InstanceDeletionPending",
            message,
        }
        .set(object, Time::now());
        true
    }
}

/// Adds the CRD's storage version to `status.storedVersions`, unless it is already there.
fn record_storage_version(object: &mut Value) {
    let definition = CustomResourceDefinition::of(object);
    let storage = definition
        .spec()
        .versions()
        .iter()
        .find(|version| version.storage().get())
        .map(|version| version.name().get());
    if let Some(name) = storage
        .filter(|name| !definition.status().stored_versions().contains(name))
        .map(Value::from)
    {
        CustomResourceDefinitionMut::of(object)
            .status()
            .stored_versions()
            .push(name);
    }
}

fn validate_names(names: CustomResourceDefinitionNames<'_>, errors: &mut Errors) {
    let is_given = |name: Text<'_>| !name.get().is_empty();
    for name in [names.plural(), names.singular()] {
        if is_given(name) {
            errors.format(name, names::dns_1035_label);
        }
    }
    for name in names.short_names().iter().chain(names.categories()) {
        errors.format(name, names::dns_1035_label);
    }
    for kind in [names.kind(), names.list_kind()] {
        if is_given(kind) {
            errors.format(kind, names::kind);
        }
    }
    let same = is_given(names.kind()) && names.kind().same(names.list_kind());
    errors.invalid_if(
        same,
        names.list_kind(),
        "kind and listKind may not be the same",
    );
}
