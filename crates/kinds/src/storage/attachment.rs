//! The strategy of VolumeAttachments, which ask a CSI driver to attach a volume to a node.

use skeg_object::{Errors, Time, Value, names};
use skeg_release::{Feature, Release};
use skeg_schema::api::core::v1::PersistentVolumeSpec;
use skeg_schema::api::storage::v1::{
    VolumeAttachment, VolumeAttachmentMut, VolumeAttachmentSource,
};
use skeg_schema::{Text, View};

use super::validate_csi_driver_name;
use crate::check::Check;
use crate::core::volume;
use crate::declarative::{self, Declarative};
use crate::gates::Gate;
use crate::table::{self, Column, Row};
use crate::{Ownable, Strategy, Traits, Write, metadata};

/// The gate's two fields are separate entries, because an update keeps each only if the stored
/// object has that same field.
const MUTABLE_CSI_NODE_ALLOCATABLE_COUNT: [Gate; 2] = [
    Gate(
        Feature::MutableCSINodeAllocatableCount,
        &["status.attachError.errorCode"],
    ),
    Gate(
        Feature::MutableCSINodeAllocatableCount,
        &["status.detachError.errorCode"],
    ),
];

pub(crate) struct VolumeAttachments;

impl Strategy for VolumeAttachments {
    fn traits(&self) -> Traits {
        Traits {
            unconditional_update: false,
            returns_deleted: true,
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, _release: Release) {
        if let Some(inline) = VolumeAttachmentMut::of(object)
            .spec()
            .source()
            .inline_volume_spec()
            .existing()
        {
            volume::default_spec(inline);
        }
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        let Some(old) = write.old.filter(|_| write.is_status()) else {
            return;
        };
        metadata::reset_for_status(object, old);
        for gate in MUTABLE_CSI_NODE_ALLOCATABLE_COUNT {
            gate.drop_disabled_fields(object, Some(old), write.release);
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        let spec = VolumeAttachment::of(object).spec();
        let status = VolumeAttachment::of(object).status();
        validate_source(spec.source(), errors);
        errors.format(spec.node_name(), names::dns_subdomain);
        super::validate_size(status.attachment_metadata(), errors);
        for error in [status.attach_error(), status.detach_error()] {
            errors.max_length(error.message(), 1024);
            errors.optional_within(error.error_code(), 0..=i32::MAX.into());
        }
        if let Some(old) = write.old {
            errors.required(spec.attacher());
            errors.immutable(spec, VolumeAttachment::of(old).spec());
        } else {
            validate_attacher(spec.attacher(), write.release, errors);
            errors.optional_format(spec.source().persistent_volume_name(), names::dns_subdomain);
        }
    }

    fn ownable(&self, subresource: &str) -> Option<Ownable> {
        (subresource == "status").then_some(Ownable::AllBut(&["metadata", "spec"]))
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column {
                format: "name".into(),
                ..Column::text("Attacher", "The driver that attaches the volume.")
            },
            Column::text("PV", "The volume."),
            Column::text("Node", "The node that it is attached to."),
            Column::text("Attached", "Whether that has happened.").of_type("boolean"),
            Column::AGE,
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let attachment = VolumeAttachment::of(object);
        table::row![
            object.name(),
            attachment.spec().attacher().get(),
            attachment.spec().source().persistent_volume_name().get(),
            attachment.spec().node_name().get(),
            attachment.status().attached().get(),
            table::age(object, now),
        ]
    }
}

fn validate_attacher(attacher: Text<'_>, release: Release, errors: &mut Errors) {
    if declarative::decides_everywhere(release) {
        errors.driver_name(attacher, release);
    } else {
        validate_csi_driver_name(attacher, release, errors);
    }
}

fn validate_source(source: VolumeAttachmentSource<'_>, errors: &mut Errors) {
    let why = "must specify exactly one of inlineVolumeSpec and persistentVolumeName";
    match (
        source.persistent_volume_name().present(),
        source.inline_volume_spec().present(),
    ) {
        (None, None) => errors.push(source.required(why)),
        (Some(_), Some(_)) => errors.push(source.forbidden(why)),
        (Some(name), None) => errors.required_if(
            name.is_empty(),
            name,
            "must specify non empty persistentVolumeName",
        ),
        (None, Some(inline)) => validate_inline(inline, errors),
    }
}

/// Validates a pod's inline volume that was translated to CSI. No PVC can bind to it, so it may
/// only say where the data is.
fn validate_inline(spec: PersistentVolumeSpec<'_>, errors: &mut Errors) {
    let why = "may not be specified in the context of inline volumes";
    errors.required_because(
        spec.csi(),
        "has to be specified in the context of inline volumes",
    );
    errors.forbidden(spec.claim_ref(), why);
    errors.forbidden_if(!spec.capacity().is_empty(), spec.capacity(), why);
    errors.forbidden(spec.node_affinity(), why);
    errors.forbidden(spec.storage_class_name(), why);
    for (field, only) in [
        (spec.persistent_volume_reclaim_policy(), "Retain"),
        (spec.volume_mode(), "Filesystem"),
    ] {
        if field.is_set() && field != only {
            errors.push(field.forbidden(format!("may only be {only} for an inline volume")));
        }
    }
    volume::validate_storage(spec, "", errors);
}
