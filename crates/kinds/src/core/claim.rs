//! The strategy of PersistentVolumeClaims (PVCs). StatefulSets and ephemeral volumes reuse its
//! defaults and validation for their claim templates.

use skeg_object::{Errors, Path, Time, Value, Warning, names};
use skeg_release::{Feature, Release};
use skeg_schema::api::core::v1::{
    PersistentVolumeClaim, PersistentVolumeClaimMut, PersistentVolumeClaimSpec,
    PersistentVolumeClaimSpecMut, TypedObjectReference, VolumeHealthCondition,
};
use skeg_schema::{Amount, List, Text, View};

use crate::check::Check;
use crate::gates::Gate;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write, amounts, selectors};

/// The annotation that named a StorageClass before `spec.storageClassName` existed.
pub const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";

const ACCESS_MODES: [(&str, &str); 4] = [
    ("ReadWriteOnce", "RWO"),
    ("ReadOnlyMany", "ROX"),
    ("ReadWriteMany", "RWX"),
    ("ReadWriteOncePod", "RWOP"),
];
const RESIZE_STATES: [&str; 5] = [
    "ControllerResizeInProgress",
    "ControllerResizeInfeasible",
    "NodeResizePending",
    "NodeResizeInProgress",
    "NodeResizeInfeasible",
];

/// The StorageClass of a PVC or of a PersistentVolume. The old annotation wins over the field.
pub fn class_of(object: &Value) -> &str {
    // Both kinds have the field in the same place.
    let field = PersistentVolumeClaim::of(object)
        .spec()
        .storage_class_name();
    object.annotation(CLASS_ANNOTATION).unwrap_or(field.get())
}

const CSI_VOLUME_HEALTH: Gate = Gate(Feature::CSIVolumeHealth, &["status.healthStatus"]);

pub(crate) struct PersistentVolumeClaims;

impl Strategy for PersistentVolumeClaims {
    fn traits(&self) -> Traits {
        Traits {
            returns_deleted: true,
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, _release: Release) {
        default_claim(PersistentVolumeClaimMut::of(object));
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        CSI_VOLUME_HEALTH.drop_disabled_fields(object, write.old, write.release);
        if !write.is_status() {
            reconcile_sources(
                PersistentVolumeClaimMut::of(object).spec(),
                write.old.map(|old| PersistentVolumeClaim::of(old).spec()),
            );
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let claim = PersistentVolumeClaim::of(object);
        if write.is_status() {
            return validate_status(claim, errors);
        }
        validate_spec(claim.spec(), errors);
        if let Some(old) = write.old {
            validate_update(claim, PersistentVolumeClaim::of(old), errors);
        }
    }

    fn warn(&self, object: &Value, write: &Write<'_>, warnings: &mut Vec<Warning>) {
        if !write.is_status() {
            warn_about_class_annotation(object, warnings);
            warn_about_spec(PersistentVolumeClaim::of(object).spec(), warnings);
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("Status", "The claim's phase."),
            Column::text("Volume", "The volume that is bound to it."),
            Column::text("Capacity", "The size of that volume."),
            Column::text("Access Modes", "How that volume can be mounted."),
            Column::text("StorageClass", "The class of storage."),
            Column::text("VolumeAttributesClass", "The class of attributes."),
            Column::AGE,
            Column::text(
                "VolumeMode",
                "Whether it is a file system or a block device.",
            )
            .wide(),
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let claim = PersistentVolumeClaim::of(object);
        let spec = claim.spec();
        let status = claim.status();
        let bound = claim.spec().volume_name().is_set();
        table::row![
            object.name(),
            if claim.metadata().deletion_timestamp().is_set() {
                "Terminating"
            } else {
                status.phase().get()
            },
            spec.volume_name().get(),
            if bound {
                status.capacity().get("storage").get().to_string()
            } else {
                String::new()
            },
            if bound {
                describe_access_modes(status.access_modes())
            } else {
                String::new()
            },
            class_of(object),
            spec.volume_attributes_class_name()
                .opt()
                .unwrap_or("<unset>"),
            table::age(object, now),
            spec.volume_mode().get(),
        ]
    }
}

pub(crate) fn default_claim(mut claim: PersistentVolumeClaimMut<'_>) {
    default_spec(claim.spec());
    let mut status = claim.status();
    status.phase().set_if_unset("Pending");
    amounts::round(status.capacity());
    amounts::round(status.allocated_resources());
}

pub(crate) fn default_spec(mut spec: PersistentVolumeClaimSpecMut<'_>) {
    spec.volume_mode().set_if_unset("Filesystem");
    amounts::round(spec.resources().limits());
    amounts::round(spec.resources().requests());
}

/// Makes `dataSource` and `dataSourceRef` mirror each other. If only the older `dataSource` is set,
/// it is dropped unless it names a PVC or a VolumeSnapshot.
fn reconcile_sources(
    mut spec: PersistentVolumeClaimSpecMut<'_>,
    old: Option<PersistentVolumeClaimSpec<'_>>,
) {
    // Sources in other namespaces need the feature gate `CrossNamespaceVolumeDataSource`, which is
    // off. One is dropped unless the stored PVC already has a `dataSourceRef`.
    if !spec.view().data_source_ref().namespace().is_empty() {
        if old.is_some_and(|old| old.data_source_ref().is_set()) {
            return;
        }
        spec.data_source_ref().clear();
    }
    let source = spec.view().data_source();
    let reference = spec.view().data_source_ref();
    let supported = matches!(
        (source.api_group().get(), source.kind().get()),
        ("", "PersistentVolumeClaim") | ("snapshot.storage.k8s.io", "VolumeSnapshot")
    );
    let was_used =
        old.is_some_and(|old| old.data_source().is_set() || old.data_source_ref().is_set());
    match (source.value().cloned(), reference.value().cloned()) {
        (Some(_), None) if !supported && !was_used => spec.data_source().clear(),
        (Some(source), None) => spec.data_source_ref().set(source),
        (None, Some(reference)) => spec.data_source().set(reference),
        _ => {}
    }
}

pub(crate) fn validate_spec(spec: PersistentVolumeClaimSpec<'_>, errors: &mut Errors) {
    errors.required_because(spec.access_modes(), "at least 1 access mode is required");
    validate_access_modes(spec.access_modes(), errors);
    selectors::validate(spec.selector(), errors);
    let size = spec.resources().requests().get("storage");
    errors.relocated(
        size,
        || spec.resources().path().key("storage"),
        |errors| {
            if errors.required(size) {
                amounts::validate_positive(size, errors);
            }
        },
    );
    for class in [
        spec.storage_class_name(),
        spec.volume_attributes_class_name(),
    ]
    .into_iter()
    .filter(|class| !class.is_empty())
    {
        errors.format(class, names::dns_subdomain);
    }
    errors.optional_one_of(spec.volume_mode(), &["Block", "Filesystem"]);

    let source: TypedObjectReference<'_> = spec.data_source().cast();
    let reference = spec.data_source_ref();
    for source in [source, reference]
        .into_iter()
        .filter(|source| source.is_set())
    {
        errors.required(source.name());
        errors.required(source.kind());
        match source.api_group().get() {
            "" if source.kind() == "PersistentVolumeClaim" => {}
            "" => {
                let why = "must be 'PersistentVolumeClaim' when referencing the default apiGroup";
                errors.push(source.kind().invalid(why).at(source.path()));
            }
            _ => errors.ratcheted("group of a data source", |errors| {
                errors.format(source.api_group(), names::dns_subdomain);
            }),
        }
    }
    errors.optional_format(reference.namespace(), |name| {
        if name.is_empty() {
            Ok(())
        } else {
            names::dns_label(name)
        }
    });
    let differ = !(reference.namespace().is_empty()
        && source.api_group().same(reference.api_group())
        && source.kind().same(reference.kind())
        && source.name().same(reference.name()));
    if source.is_set() && reference.is_set() && differ {
        errors.push(source.invalid("must match dataSourceRef").at(spec.path()));
    }
}

pub(super) fn validate_access_modes(modes: List<'_, Text<'_>>, errors: &mut Errors) {
    let supported = [
        "ReadOnlyMany",
        "ReadWriteMany",
        "ReadWriteOnce",
        "ReadWriteOncePod",
    ];
    for mode in modes {
        if !supported.contains(&mode.get()) {
            errors.push(mode.not_supported(&supported).at(modes.path()));
        }
    }
    let mixed = modes.contains("ReadWriteOncePod")
        && supported[..3].iter().any(|mode| modes.contains(mode));
    errors.forbidden_if(
        mixed,
        modes,
        "may not use ReadWriteOncePod with other access modes",
    );
}

pub(super) fn describe_access_modes(modes: List<'_, Text<'_>>) -> String {
    table::join(
        ACCESS_MODES
            .iter()
            .filter(|(mode, _)| modes.contains(mode))
            .map(|(_, short)| short),
        ",",
    )
}

fn validate_update(
    claim: PersistentVolumeClaim<'_>,
    old: PersistentVolumeClaim<'_>,
    errors: &mut Errors,
) {
    let spec = claim.spec();
    let before = old.spec();
    let annotation = claim.metadata().annotations().get(CLASS_ANNOTATION);
    let old_annotation = old.metadata().annotations().get(CLASS_ANNOTATION);
    // An unset `storageClassName` may be set once, and must then agree with the stored class
    // annotation, if there is one. Only such an update may remove that annotation.
    let sets_class = !before.storage_class_name().is_set() && spec.storage_class_name().is_set();
    let sets_class =
        sets_class && (!old_annotation.is_set() || old_annotation.same(spec.storage_class_name()));
    if annotation.get() != old_annotation.get() && (annotation.is_set() || !sets_class) {
        errors.push(
            annotation
                .invalid("field is immutable")
                .immutable()
                .at(claim
                    .metadata()
                    .annotations()
                    .path()
                    .child(CLASS_ANNOTATION)),
        );
    }

    // Apply the permitted changes to a copy of the old spec. The new spec must then equal that
    // copy.
    let mut allowed = before.to_value();
    let mut edit = PersistentVolumeClaimSpecMut::of(&mut allowed);
    edit.volume_name().set_if_unset(spec.volume_name().get());
    if sets_class {
        edit.storage_class_name()
            .copy_from(spec.storage_class_name());
    }
    let size = spec.resources().requests().get("storage");
    let old_size = before.resources().requests().get("storage");
    if claim.status().phase() == "Bound" {
        edit.volume_attributes_class_name()
            .copy_from(spec.volume_attributes_class_name());
        if let Some(size) = size.value() {
            edit.resources().requests().insert("storage", size);
        }
    }
    let why = "spec is immutable after creation except resources.requests and \
               volumeAttributesClassName for bound claims";
    errors.forbidden_change_if(
        !spec.same(PersistentVolumeClaimSpec::of(&allowed)),
        spec,
        why,
    );
    if size.get() < old_size.get() && size.get() <= old.status().capacity().get("storage").get() {
        errors.push(
            spec.resources()
                .requests()
                .path()
                .child("storage")
                .forbidden("field can not be less than status.capacity"),
        );
    }
    errors.relocated(
        spec.volume_mode(),
        || "volumeMode".into(),
        |errors| errors.immutable(spec.volume_mode(), before.volume_mode()),
    );
    let class = spec.volume_attributes_class_name();
    let unset = if class.is_set() {
        "empty string"
    } else {
        "nil"
    };
    let unsets = class.is_empty() && !class.same(before.volume_attributes_class_name());
    errors.forbidden_if(
        unsets && old.status().current_volume_attributes_class_name().is_set(),
        class,
        &format!(
            "update to {unset} is forbidden when status.currentVolumeAttributesClassName is not nil"
        ),
    );
}

fn validate_status(claim: PersistentVolumeClaim<'_>, errors: &mut Errors) {
    let status = claim.status();
    let mut amounts: Vec<_> = status.capacity().iter().map(|(_, amount)| amount).collect();
    for (name, amount) in status.allocated_resources().iter() {
        if validate_resource_name(name, &status.allocated_resources().path(), errors) {
            amounts.push(amount);
        }
    }
    for amount in amounts {
        errors.invalid_if(
            amount.get().is_negative(),
            amount,
            "must be greater than or equal to 0",
        );
    }
    validate_health(status.health_status().health_conditions(), errors);
    let states = status.allocated_resource_statuses();
    for (name, state) in states.iter() {
        errors.relocated(
            state,
            || states.path(),
            |errors| errors.one_of(state, &RESIZE_STATES),
        );
        validate_resource_name(name, &states.path(), errors);
    }
}

/// Validates what a CSI driver reports about a volume, in the status of a PVC or of a pod.
pub(super) fn validate_health(
    conditions: List<'_, VolumeHealthCondition<'_>>,
    errors: &mut Errors,
) {
    errors.max_items(conditions, 16);
    errors.unique_by(conditions, |condition| {
        (condition.status().get(), condition.reason().get())
    });
    for condition in conditions {
        errors.required_one_of(
            condition.status(),
            &["DataLoss", "Degraded", "Inaccessible"],
        );
        errors.required_format(condition.reason(), crate::conditions::reason);
        errors.max_length(condition.reason(), 256);
        errors.max_length(condition.message(), 1024);
    }
}

/// Validates the name of a resource in a PVC's status, and returns whether it is valid.
fn validate_resource_name(name: &str, list: &Path, errors: &mut Errors) -> bool {
    let error = match names::qualified_name(name) {
        Err(why) => list.invalid(name, why),
        Ok(()) if name != "storage" && amounts::is_native(name) => {
            list.not_supported(name, &["storage"])
        }
        Ok(()) => return true,
    };
    errors.push(error);
    false
}

pub(super) fn warn_about_class_annotation(object: &Value, warnings: &mut Vec<Warning>) {
    if object.annotation(CLASS_ANNOTATION).is_some() {
        let field = Path::from("metadata.annotations").key(CLASS_ANNOTATION);
        warnings.push(field.warning("is deprecated; use \"storageClassName\" instead"));
    }
}

pub(crate) fn warn_about_spec(spec: PersistentVolumeClaimSpec<'_>, warnings: &mut Vec<Warning>) {
    for list in [spec.resources().requests(), spec.resources().limits()] {
        warn_if_fractional(list.get("storage"), warnings);
    }
}

/// Warns of a size that is not a whole number of bytes. `100m` is a tenth of a byte, and nearly
/// always a typo for `100Mi`.
pub(crate) fn warn_if_fractional(bytes: Amount<'_>, warnings: &mut Vec<Warning>) {
    if !bytes.get().is_whole() {
        let detail = format!(
            "fractional byte value \"{}\" is invalid, must be an integer",
            bytes.get()
        );
        warnings.push(bytes.path().warning(detail));
    }
}
