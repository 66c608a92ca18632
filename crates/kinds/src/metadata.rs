//! Validation of `metadata`, like upstream's `ValidateObjectMeta`. [`crate::Rules`] runs it for
//! every kind, and strategies reuse parts of it for templates and selectors.

use std::collections::HashSet;

use skeg_object::{Errors, Path, Value, Warning, names, split_api_version};
use skeg_release::{Minor, Release};
use skeg_schema::api::meta::v1::{
    ManagedFieldsEntry, ObjectMeta, OwnerReference, PartialObjectMetadata,
};
use skeg_schema::{Dict, List, Text, View};

use crate::check::Check;
use crate::strategy::restore;
use crate::{Traits, Write};

/// The finalizers that tell the garbage collector a deleted object's propagation policy.
pub(crate) const ORPHAN: &str = "orphan";
pub(crate) const FOREGROUND: &str = "foregroundDeletion";

/// The longest name of a field manager, in bytes.
pub const MAX_MANAGER_LENGTH: usize = 128;
pub(crate) const UNQUALIFIED_FINALIZER: &str =
    "name is neither a standard finalizer name nor is it fully qualified";
const MAX_SUBRESOURCE_LENGTH: usize = 256;
const MAX_ANNOTATIONS_SIZE: usize = 256 * 1024;

/// Copies the metadata that an update cannot change from the stored object. A `uid` or grace period
/// that the client changed is left as it is, so that validation reports it.
pub(crate) fn keep_server_owned(object: &mut Value, old: &Value) {
    let metadata = object.entry("metadata");
    let old = &old["metadata"];
    metadata.remove("selfLink");
    for (key, always) in [
        ("uid", false),
        ("creationTimestamp", true),
        ("deletionTimestamp", true),
        ("deletionGracePeriodSeconds", false),
    ] {
        if let Some(value) = old.get(key).filter(|_| always || metadata[key].is_null()) {
            metadata.set(key, value);
        }
    }
}

/// Undoes changes to labels, annotations, owner references and finalizers, for the kinds whose
/// `status` subresource may not make them. Upstream calls this `ResetObjectMetaForStatus`.
pub(crate) fn reset_for_status(object: &mut Value, old: &Value) {
    for key in [
        "deletionTimestamp",
        "labels",
        "annotations",
        "finalizers",
        "ownerReferences",
    ] {
        restore(object.entry("metadata"), &old["metadata"], key);
    }
}

pub(crate) fn validate(
    object: &Value,
    write: &Write<'_>,
    namespaced: bool,
    traits: &Traits,
    errors: &mut Errors,
) {
    let metadata = PartialObjectMetadata::of(object).metadata();
    match write.old {
        None => validate_identity(metadata, namespaced, traits, errors),
        Some(old) => validate_update(metadata, PartialObjectMetadata::of(old).metadata(), errors),
    }
    validate_content(metadata, write.release.minor(), errors);
    if traits.qualified_finalizers {
        let unqualified = metadata
            .finalizers()
            .iter()
            .filter(|finalizer| !is_qualified_finalizer(finalizer.get()));
        errors.extend(unqualified.map(|finalizer| finalizer.invalid(UNQUALIFIED_FINALIZER)));
    }
}

fn validate_content(metadata: ObjectMeta<'_>, minor: Minor, errors: &mut Errors) {
    errors.non_negative(metadata.generation());
    validate_labels(metadata.labels(), errors);
    validate_annotations(metadata.annotations(), errors);
    validate_owners(metadata.owner_references(), minor, errors);
    validate_finalizers(metadata.finalizers(), errors);
    for entry in metadata.managed_fields().iter() {
        validate_managed_fields(entry, minor, errors);
    }
}

/// The rule for the metadata of an `x-kubernetes-embedded-resource`, which needs no name or
/// namespace. A schema takes a plain function, so there is one for each set of rules.
pub(crate) fn embedded_rule(release: Release) -> fn(&Value, &mut Errors) {
    if release.is_at_least(Minor::V1_37) {
        |resource, errors| validate_embedded(resource, Minor::V1_37, errors)
    } else {
        |resource, errors| validate_embedded(resource, Minor::V1_34, errors)
    }
}

fn validate_embedded(resource: &Value, minor: Minor, errors: &mut Errors) {
    let metadata = PartialObjectMetadata::of(resource).metadata();
    errors.optional_format(metadata.name(), names::path_segment);
    errors.optional_format(metadata.generate_name(), |prefix| {
        names::path_segment(&format!("{prefix}a"))
    });
    errors.optional_format(metadata.namespace(), names::dns_label);
    validate_content(metadata, minor, errors);
}

/// Validates the metadata in a claim template, which may have only labels and annotations.
pub(crate) fn validate_template(metadata: ObjectMeta<'_>, errors: &mut Errors) {
    validate_labels(metadata.labels(), errors);
    validate_annotations(metadata.annotations(), errors);
    let fields = metadata
        .value()
        .into_iter()
        .flat_map(|metadata| metadata.entries());
    for (field, _) in fields.filter(|(field, _)| !matches!(*field, "labels" | "annotations")) {
        errors.push(metadata.path().child(field).forbidden("cannot be set"));
    }
}

/// Warns of a name that is not a DNS label. The names of pods and workloads end up in host names.
pub(crate) fn warn_about_name_in_hostnames(object: &Value, warnings: &mut Vec<Warning>) {
    if let Err(why) = names::dns_label(object.name()) {
        let field = Path::from("metadata.name");
        warnings.push(field.warning(format!(
            "is used in host names, so a DNS label is recommended: {why}"
        )));
    }
}

fn validate_identity(
    metadata: ObjectMeta<'_>,
    namespaced: bool,
    traits: &Traits,
    errors: &mut Errors,
) {
    let rule = traits.name;
    let name = metadata.name();
    let prefix = metadata.generate_name();
    let namespace = metadata.namespace();
    // `generateName` may end in a dash, since a random suffix will follow it.
    let completed = prefix
        .get()
        .strip_suffix('-')
        .filter(|stem| !stem.is_empty())
        .map(|stem| format!("{stem}a"));
    if prefix.is_set()
        && traits.checks_generate_name
        && let Err(why) = rule(completed.as_deref().unwrap_or(prefix.get()))
    {
        errors.push(prefix.invalid(why));
    }
    match name.get() {
        "" => errors.push(name.required("name or generateName is required")),
        _ => errors.format(name, rule),
    }
    if namespaced {
        errors.required_format(namespace, names::dns_label);
    } else if namespace.is_set() {
        errors.push(namespace.forbidden("not allowed on this type"));
    }
}

fn validate_update(metadata: ObjectMeta<'_>, old: ObjectMeta<'_>, errors: &mut Errors) {
    if old.deletion_timestamp().is_set() {
        let old_finalizers: HashSet<_> = old.finalizers().strs().collect();
        let added: Vec<_> = metadata
            .finalizers()
            .strs()
            .filter(|finalizer| !old_finalizers.contains(finalizer))
            .collect();
        if !added.is_empty() {
            let why = format!(
                "no new finalizers can be added if the object is being deleted, found new \
                 finalizers {added:?}"
            );
            errors.push(metadata.finalizers().forbidden(why));
        }
    }
    errors.immutable(metadata.name(), old.name());
    errors.immutable(metadata.namespace(), old.namespace());
    errors.immutable(metadata.uid(), old.uid());
    errors.immutable(metadata.deletion_timestamp(), old.deletion_timestamp());
    errors.immutable(
        metadata.deletion_grace_period_seconds(),
        old.deletion_grace_period_seconds(),
    );
}

/// Validates only the labels and annotations of an object.
pub fn validate_labels_and_annotations(object: &Value) -> Errors {
    let metadata = PartialObjectMetadata::of(object).metadata();
    let mut errors = Errors::new();
    validate_labels(metadata.labels(), &mut errors);
    validate_annotations(metadata.annotations(), &mut errors);
    errors
}

pub(crate) fn validate_labels(labels: Dict<'_, Text<'_>>, errors: &mut Errors) {
    for (key, value) in labels.iter() {
        if let Err(why) = names::qualified_name(key) {
            errors.push(labels.path().invalid(key, why));
        }
        if let Err(why) = crate::wording::label_value(value.get()) {
            errors.push(labels.path().invalid(value.get(), why));
        }
    }
}

pub(crate) fn validate_annotations(annotations: Dict<'_, Text<'_>>, errors: &mut Errors) {
    let mut size = 0;
    for (key, value) in annotations.iter() {
        size += key.len() + value.get().len();
        if let Err(why) =
            names::qualified_name(key).or_else(|_| names::qualified_name(&key.to_lowercase()))
        {
            errors.push(annotations.path().invalid(key, why));
        }
    }
    if size > MAX_ANNOTATIONS_SIZE {
        errors.push(annotations.too_long(MAX_ANNOTATIONS_SIZE));
    }
}

fn validate_owners(owners: List<'_, OwnerReference<'_>>, minor: Minor, errors: &mut Errors) {
    for owner in owners {
        let path = || {
            if minor >= Minor::V1_37 {
                owner.path()
            } else {
                owners.path()
            }
        };
        validate_owner(owner, path, minor, errors);
    }
    let controllers = owners.iter().filter(|owner| owner.controller().get());
    let mut controllers =
        controllers.map(|owner| format!("{}/{}", owner.kind().get(), owner.name().get()));
    if let Some((first, second)) = controllers.next().zip(controllers.next()) {
        errors.push(owners.invalid(format!(
            "Only one reference can have Controller set to true. Found \"true\" in references \
             for {first} and {second}"
        )));
    }
}

fn validate_owner(
    owner: OwnerReference<'_>,
    path: impl Fn() -> Path,
    minor: Minor,
    errors: &mut Errors,
) {
    let reports_required = minor >= Minor::V1_37;
    let api_version = owner.api_version().get();
    let version = split_api_version(api_version).1;
    if version.is_empty() || version.contains('/') {
        let path = path().child("apiVersion");
        errors.push(match api_version {
            _ if !reports_required => path.invalid(api_version, "version must not be empty"),
            "" => path.required("must not be empty"),
            _ => path.invalid(api_version, "must be <group>/<version> or <version>"),
        });
    }
    let parts = [
        ("kind", owner.kind().get()),
        ("name", owner.name().get()),
        ("uid", owner.uid().get()),
    ];
    for (field, _) in parts.iter().filter(|(_, text)| text.is_empty()) {
        let path = path().child(field);
        errors.push(if reports_required {
            path.required("must not be empty")
        } else {
            path.invalid("", "must not be empty")
        });
    }
    if (api_version, owner.kind().get()) == ("v1", "Event") {
        let error = owner.invalid("/v1, Kind=Event is disallowed from being an owner");
        errors.push(error.at(path()));
    }
}

fn validate_finalizers(finalizers: List<'_, Text<'_>>, errors: &mut Errors) {
    for finalizer in finalizers.strs() {
        if let Err(why) = names::qualified_name(finalizer) {
            errors.push(finalizers.path().invalid(finalizer, why));
        }
    }
    if finalizers.contains(ORPHAN) && finalizers.contains(FOREGROUND) {
        errors.push(finalizers.invalid(format!(
            "finalizer {ORPHAN} and {FOREGROUND} cannot be both set"
        )));
    }
}

/// Whether a finalizer has a domain, or is one of the standard ones that need none.
pub(crate) fn is_qualified_finalizer(finalizer: &str) -> bool {
    finalizer.contains('/') || [ORPHAN, FOREGROUND, "kubernetes"].contains(&finalizer)
}

fn validate_managed_fields(entry: ManagedFieldsEntry<'_>, minor: Minor, errors: &mut Errors) {
    if minor >= Minor::V1_37 {
        errors.one_of(entry.operation(), &["Apply", "Update"]);
    } else if !matches!(entry.operation().get(), "Apply" | "Update") {
        errors.push(entry.operation().invalid("must be `Apply` or `Update`"));
    }
    if !matches!(entry.fields_type().get(), "" | "FieldsV1") {
        errors.push(entry.fields_type().invalid("must be `FieldsV1`"));
    }
    validate_manager(entry.manager().get(), || entry.manager().path(), errors);
    errors.max_length(entry.subresource(), MAX_SUBRESOURCE_LENGTH);
}

/// Checks the name of a field manager.
pub fn validate_manager(manager: &str, path: impl Fn() -> Path, errors: &mut Errors) {
    if manager.len() > MAX_MANAGER_LENGTH {
        errors.push(path().too_long(MAX_MANAGER_LENGTH));
    }
    if manager.contains(|c: char| c.is_control() || (c.is_whitespace() && c != ' ')) {
        errors.push(path().invalid(manager, "must have only printable characters"));
    }
}
