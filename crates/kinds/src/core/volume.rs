//! The strategy of PersistentVolumes. A VolumeAttachment's inline volume reuses some of its rules.

use skeg_object::{Errors, Path, Time, Value, Warning, names};
use skeg_release::{Feature, Release};
use skeg_schema::View;
use skeg_schema::api::core::v1::{
    NodeSelectorTerm, PersistentVolume, PersistentVolumeMut, PersistentVolumeSpec,
    PersistentVolumeSpecMut, PersistentVolumeStatusMut, VolumeNodeAffinity, VolumeSourceMut,
};

use super::{claim, pod};
use crate::check::Check;
use crate::table::{self, Column, Row};
use crate::{Strategy, Traits, Write, amounts, selectors};

/// The annotation that held mount options before `spec.mountOptions` existed.
const MOUNT_OPTIONS_ANNOTATION: &str = "volume.beta.kubernetes.io/mount-options";

/// The volume sources, in the order in which upstream checks them. If a volume has several, all but
/// the first are reported.
const SOURCES: [&str; 22] = [
    "hostPath",
    "gcePersistentDisk",
    "awsElasticBlockStore",
    "glusterfs",
    "flocker",
    "nfs",
    "rbd",
    "quobyte",
    "cephfs",
    "iscsi",
    "cinder",
    "fc",
    "flexVolume",
    "azureFile",
    "vsphereVolume",
    "photonPersistentDisk",
    "portworxVolume",
    "azureDisk",
    "scaleIO",
    "local",
    "storageos",
    "csi",
];
const WITHOUT_MOUNT_OPTIONS: [&str; 9] = [
    "hostPath",
    "flocker",
    "fc",
    "flexVolume",
    "portworxVolume",
    "scaleIO",
    "local",
    "storageos",
    "csi",
];
const RETIRED: [&str; 6] = [
    "cephfs",
    "photonPersistentDisk",
    "scaleIO",
    "storageos",
    "glusterfs",
    "rbd",
];

pub(crate) struct PersistentVolumes;

impl Strategy for PersistentVolumes {
    fn traits(&self) -> Traits {
        Traits {
            returns_deleted: true,
            ..Traits::DEFAULT
        }
    }

    fn default(&self, object: &mut Value, _release: Release) {
        let mut volume = PersistentVolumeMut::of(object);
        volume.status().phase().set_if_unset("Pending");
        volume
            .spec()
            .persistent_volume_reclaim_policy()
            .set_if_unset("Retain");
        volume.spec().volume_mode().set_if_unset("Filesystem");
        default_spec(volume.spec());
    }

    fn prepare(&self, object: &mut Value, write: &Write<'_>) {
        if write.old.is_none() || write.is_status() {
            stamp_phase(
                PersistentVolumeMut::of(object).status(),
                write.old.map(PersistentVolume::of),
            );
        }
    }

    fn validate(&self, object: &Value, write: &Write<'_>, errors: &mut Errors) {
        if write.is_status() {
            return;
        }
        let spec = PersistentVolume::of(object).spec();
        validate_storage(spec, object.name(), errors);
        validate_binding_terms(spec, errors);
        if object.annotation(MOUNT_OPTIONS_ANNOTATION).is_some()
            && sources(spec).all(|source| WITHOUT_MOUNT_OPTIONS.contains(&source))
        {
            let path = Path::from("metadata.annotations").child(MOUNT_OPTIONS_ANNOTATION);
            errors.push(path.forbidden("may not specify mount options for this volume type"));
        }
        if let Some(old) = write.old {
            validate_update(
                spec,
                PersistentVolume::of(old).spec(),
                write.release,
                errors,
            );
        }
    }

    fn warn(&self, object: &Value, write: &Write<'_>, warnings: &mut Vec<Warning>) {
        if write.is_status() {
            return;
        }
        let spec = PersistentVolume::of(object).spec();
        claim::warn_about_class_annotation(object, warnings);
        if object.annotation(MOUNT_OPTIONS_ANNOTATION).is_some() {
            let field = Path::from("metadata.annotations").key(MOUNT_OPTIONS_ANNOTATION);
            warnings.push(field.warning("is deprecated; use \"mountOptions\" instead"));
        }
        if spec.persistent_volume_reclaim_policy() == "Recycle" {
            let field = Path::from("spec.persistentVolumeReclaimPolicy");
            warnings.push(field.warning("Recycle is deprecated; provision volumes dynamically"));
        }
        let terms = spec.node_affinity().required().node_selector_terms();
        for key in terms
            .iter()
            .flat_map(|term| term.match_expressions())
            .map(|expression| expression.key())
        {
            selectors::warn_about_node_label(key.get(), || key.path(), warnings);
        }
        for source in sources(spec).filter(|source| RETIRED.contains(source)) {
            let field = Path::from("spec").child(source);
            warnings.push(
                field.warning("this kind of volume is deprecated, and kubelets no longer mount it"),
            );
        }
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::NAME,
            Column::text("Capacity", "The volume's size."),
            Column::text("Access Modes", "How it can be mounted."),
            Column::text(
                "Reclaim Policy",
                "What becomes of it when its claim is gone.",
            ),
            Column::text("Status", "Its phase."),
            Column::text("Claim", "The claim that it is bound to."),
            Column::text("StorageClass", "The class of storage."),
            Column::text("VolumeAttributesClass", "The class of attributes."),
            Column::text("Reason", "Why it failed."),
            Column::AGE,
            Column::text(
                "VolumeMode",
                "Whether it is a file system or a block device.",
            )
            .wide(),
        ]
    }

    fn row(&self, object: &Value, now: Time) -> Row {
        let volume = PersistentVolume::of(object);
        let spec = volume.spec();
        let status = volume.status();
        let claim = spec
            .claim_ref()
            .present()
            .map(|claim| format!("{}/{}", claim.namespace().get(), claim.name().get()));
        table::row![
            object.name(),
            spec.capacity().get("storage").get(),
            claim::describe_access_modes(spec.access_modes()),
            spec.persistent_volume_reclaim_policy().get(),
            if volume.metadata().deletion_timestamp().is_set() {
                "Terminating"
            } else {
                status.phase().get()
            },
            claim.unwrap_or_default(),
            claim::class_of(object),
            spec.volume_attributes_class_name()
                .opt()
                .unwrap_or("<unset>"),
            status.reason().get(),
            table::age(object, now),
            spec.volume_mode().get(),
        ]
    }
}

/// The defaults that the inline volume of a VolumeAttachment gets too.
pub(crate) fn default_spec(mut spec: PersistentVolumeSpecMut<'_>) {
    amounts::round(spec.capacity());
    pod::default_volume_source(VolumeSourceMut::of(spec.raw()));
}

fn sources(spec: PersistentVolumeSpec<'_>) -> impl Iterator<Item = &str> {
    spec.value()
        .into_iter()
        .flat_map(Value::entries)
        .map(|(key, _)| key)
        .filter(|key| SOURCES.contains(key))
}

/// Sets `lastPhaseTransitionTime` when the phase changes, unless the client has set a new time
/// itself.
fn stamp_phase(mut status: PersistentVolumeStatusMut<'_>, old: Option<PersistentVolume<'_>>) {
    let Some(old) = old.map(PersistentVolume::status) else {
        status.phase().set("Pending");
        return status.last_phase_transition_time().set(Time::now());
    };
    let time = status.view().last_phase_transition_time();
    if time.is_set() && !time.same(old.last_phase_transition_time()) {
        return;
    }
    if status.view().phase().same(old.phase()) {
        status
            .last_phase_transition_time()
            .copy_from(old.last_phase_transition_time());
    } else {
        status.last_phase_transition_time().set(Time::now());
    }
}

/// Validates the access modes and the volume source. These rules also apply to the inline volume of
/// a VolumeAttachment.
pub(crate) fn validate_storage(spec: PersistentVolumeSpec<'_>, name: &str, errors: &mut Errors) {
    errors.required(spec.access_modes());
    claim::validate_access_modes(spec.access_modes(), errors);
    // Upstream accepts a `flexVolume` beside any source that it checks earlier.
    let first = SOURCES
        .into_iter()
        .find(|candidate| sources(spec).any(|source| source == *candidate));
    let exclusive: Vec<_> = SOURCES
        .into_iter()
        .filter(|&source| source != "flexVolume" || first == Some(source))
        .collect();
    pod::validate_one_source(spec.cast(), &exclusive, errors, |errors| {
        validate_source(spec, name, errors)
    });
    if let Some(class) = spec.volume_attributes_class_name().present() {
        if errors.required_because(class, "an empty string is disallowed") {
            errors.format(class, names::dns_subdomain);
        }
        errors.required_if(
            !spec.csi().is_set(),
            spec.csi(),
            "has to be specified when using volumeAttributesClassName",
        );
    }
}

fn validate_source(spec: PersistentVolumeSpec<'_>, name: &str, errors: &mut Errors) {
    pod::validate_shared_sources(spec.cast(), errors);
    let iscsi = spec.iscsi();
    pod::validate_iscsi_interface(
        iscsi.cast(),
        name,
        || iscsi.path().child("targetportal"),
        errors,
    );
    pod::require(iscsi.secret_ref(), &[iscsi.secret_ref().name()], errors);
    for secret in [
        spec.cinder().secret_ref(),
        spec.storageos().secret_ref().cast(),
    ] {
        pod::require(secret, &[secret.namespace()], errors);
    }
    errors.optional_format(spec.glusterfs().endpoints_namespace(), names::dns_label);
    let namespace = spec.azure_file().secret_namespace();
    pod::require(namespace, &[namespace], errors);
    if let Some(local) = spec.local().present() {
        errors.required_format(local.path(), pod::without_backsteps);
        let lacks_affinity = !spec.node_affinity().is_set() && sources(spec).count() == 1;
        errors.required_if(
            lacks_affinity,
            spec.node_affinity(),
            "Local volume requires node affinity",
        );
    }
    if let Some(csi) = spec.csi().present() {
        pod::validate_csi_driver_name(csi.driver(), errors);
        errors.required(csi.volume_handle());
        let secrets = [
            csi.controller_publish_secret_ref(),
            csi.controller_expand_secret_ref(),
            csi.node_publish_secret_ref(),
            csi.node_expand_secret_ref(),
        ];
        for secret in secrets.into_iter().filter(|secret| secret.is_set()) {
            errors.required_format(secret.name(), names::dns_subdomain);
            errors.required_format(secret.namespace(), names::dns_label);
        }
    }
}

/// Validates what PVCs are matched against (capacity, class, mode and node affinity), and the
/// reclaim policy.
fn validate_binding_terms(spec: PersistentVolumeSpec<'_>, errors: &mut Errors) {
    let capacity = spec.capacity();
    errors.required_if(capacity.is_empty(), capacity, "");
    if !capacity.keys().eq(["storage"]) {
        errors.push(capacity.not_supported(&["storage"]));
    }
    for (_, amount) in capacity.iter() {
        amounts::validate_positive(amount, errors);
    }
    errors.optional_format(spec.storage_class_name(), names::dns_subdomain);
    errors.one_of(spec.volume_mode(), &["Block", "Filesystem"]);
    let nodes = spec.node_affinity().required();
    if spec.node_affinity().is_set()
        && errors.required_because(nodes, "must specify required node constraints")
    {
        selectors::validate_node_selector(nodes, errors);
    }

    let policy = spec.persistent_volume_reclaim_policy();
    let host = spec.host_path().path().get();
    errors.one_of(policy, &["Delete", "Recycle", "Retain"]);
    let is_root = host.starts_with('/') && host.split('/').all(|step| matches!(step, "" | "."));
    errors.forbidden_if(
        is_root && policy == "Recycle",
        policy,
        "may not be 'recycle' for a hostPath mount of '/'",
    );
}

fn validate_update(
    spec: PersistentVolumeSpec<'_>,
    old: PersistentVolumeSpec<'_>,
    release: Release,
    errors: &mut Errors,
) {
    // The volume source is immutable, except that a `controllerExpandSecretRef` may be added.
    let mut allowed = old.to_value();
    let secret = spec.csi().controller_expand_secret_ref();
    if let (Some(mut csi), Some(secret)) = (
        PersistentVolumeSpecMut::of(&mut allowed).csi().existing(),
        secret.value(),
    ) {
        csi.controller_expand_secret_ref().set_if_unset(secret);
    }
    if !spec
        .persistent_volume_source()
        .same(PersistentVolumeSpec::of(&allowed))
    {
        errors.push(
            spec.path()
                .child("persistentvolumesource")
                .forbidden("spec.persistentvolumesource is immutable after creation")
                .immutable(),
        );
    }
    if !spec.volume_mode().same(old.volume_mode()) {
        errors.push(
            spec.volume_mode()
                .invalid("field is immutable")
                .immutable()
                .at("volumeMode"),
        );
    }
    let is_affinity_fixed =
        old.node_affinity().is_set() && !release.is_enabled(Feature::MutablePVNodeAffinity);
    if is_affinity_fixed && !is_same_affinity(spec.node_affinity(), old.node_affinity()) {
        let why = "field is immutable, except for updating from beta label to GA";
        errors.push(
            spec.node_affinity()
                .invalid(why)
                .immutable()
                .at("nodeAffinity"),
        );
    }
    let class = spec.volume_attributes_class_name();
    errors.forbidden_if(
        !class.is_set() && old.volume_attributes_class_name().is_set(),
        class,
        "update from non-nil value to nil is forbidden",
    );
}

/// Whether node affinity is unchanged, except for deprecated labels that were renamed to their
/// successors.
fn is_same_affinity(new: VolumeNodeAffinity<'_>, old: VolumeNodeAffinity<'_>) -> bool {
    let new = new.required().node_selector_terms();
    let old = old.required().node_selector_terms();
    new.len() == old.len() && new.iter().zip(old).all(|(new, old)| is_same_term(new, old))
}

fn is_same_term(new: NodeSelectorTerm<'_>, old: NodeSelectorTerm<'_>) -> bool {
    let mut pairs = new.match_expressions().iter().zip(old.match_expressions());
    new.match_fields().same(old.match_fields())
        && new.match_expressions().len() == old.match_expressions().len()
        && pairs.all(|(new, old)| {
            let is_same_key = new.key().same(old.key())
                || new.key().opt() == selectors::replacement_label(old.key().get());
            is_same_key && new.operator().same(old.operator()) && new.values().same(old.values())
        })
}
