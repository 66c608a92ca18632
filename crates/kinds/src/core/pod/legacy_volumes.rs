//! Validates `hostPath` and the in-tree volume sources that predate CSI. Both pods and
//! PersistentVolumes have them.

use skeg_object::{Errors, Path, names};
use skeg_schema::api::core::v1::{
    AzureDiskVolumeSource, FCVolumeSource, FlexVolumeSource, FlockerVolumeSource,
    ISCSIVolumeSource, QuobyteVolumeSource, VolumeSource,
};
use skeg_schema::{Text, View};

use super::volumes::without_backsteps;
use crate::check::Check;

const HOST_PATH_TYPES: [&str; 8] = [
    "",
    "BlockDevice",
    "CharDevice",
    "Directory",
    "DirectoryOrCreate",
    "File",
    "FileOrCreate",
    "Socket",
];

/// Requires each of `fields` if `source` is set.
pub(crate) fn require<'a>(source: impl View<'a>, fields: &[Text<'a>], errors: &mut Errors) {
    for &field in fields.iter().filter(|_| source.is_set()) {
        errors.required(field);
    }
}

/// Validates the volume sources that pods and PersistentVolumes have in common.
pub(crate) fn validate_shared_sources(source: VolumeSource<'_>, errors: &mut Errors) {
    if let Some(host) = source
        .host_path()
        .present()
        .filter(|host| errors.required(host.path()))
    {
        errors.format(host.path(), without_backsteps);
        errors.one_of(host.r#type(), &HOST_PATH_TYPES);
    }
    if let Some(nfs) = source.nfs().present() {
        require(nfs, &[nfs.server(), nfs.path()], errors);
        errors.invalid_if(
            !nfs.path().get().starts_with('/'),
            nfs.path(),
            "must be an absolute path",
        );
    }
    validate_required_fields(source, errors);
    validate_flex(source.flex_volume(), errors);
    if let Some(flocker) = source.flocker().present() {
        validate_flocker(flocker, errors);
    }
    if let Some(iscsi) = source.iscsi().present() {
        validate_iscsi(iscsi, errors);
    }
    if let Some(fc) = source.fc().present() {
        validate_fibre_channel(fc, errors);
    }
    if let Some(quobyte) = source.quobyte().present() {
        validate_quobyte(quobyte, errors);
    }
    if let Some(disk) = source.azure_disk().present() {
        validate_azure_disk(disk, errors);
    }
}

/// Validates the sources that have few rules beyond their required fields.
fn validate_required_fields(source: VolumeSource<'_>, errors: &mut Errors) {
    let gce = source.gce_persistent_disk();
    let aws = source.aws_elastic_block_store();
    errors.relocated(
        gce,
        || View::path(source).child("persistentDisk"),
        |errors| {
            require(gce, &[gce.pd_name()], errors);
            errors.within(gce.partition(), 0..=255);
        },
    );
    require(aws, &[aws.volume_id()], errors);
    errors.within(aws.partition(), 0..=255);
    require(
        source.glusterfs(),
        &[source.glusterfs().endpoints(), source.glusterfs().path()],
        errors,
    );
    require(source.rbd(), &[source.rbd().image()], errors);
    for (system, monitors) in [
        (source.rbd().is_set(), source.rbd().monitors()),
        (source.cephfs().is_set(), source.cephfs().monitors()),
    ] {
        errors.required_if(system && monitors.is_empty(), monitors, "");
    }
    let cinder = source.cinder();
    let azure = source.azure_file();
    let scale_io = source.scale_io();
    let storage_os = source.storageos();
    require(cinder, &[cinder.volume_id()], errors);
    require(cinder.secret_ref(), &[cinder.secret_ref().name()], errors);
    require(azure, &[azure.secret_name(), azure.share_name()], errors);
    require(
        scale_io,
        &[
            scale_io.gateway(),
            scale_io.system(),
            scale_io.volume_name(),
        ],
        errors,
    );
    require(
        storage_os.secret_ref(),
        &[storage_os.secret_ref().name()],
        errors,
    );
    require(storage_os, &[storage_os.volume_name()], errors);
    errors.optional_format(storage_os.volume_name(), names::dns_label);
    errors.optional_format(storage_os.volume_namespace(), names::dns_label);
    require(
        source.vsphere_volume(),
        &[source.vsphere_volume().volume_path()],
        errors,
    );
    require(
        source.photon_persistent_disk(),
        &[source.photon_persistent_disk().pd_id()],
        errors,
    );
    require(
        source.portworx_volume(),
        &[source.portworx_volume().volume_id()],
        errors,
    );
}

fn validate_flex(flex: FlexVolumeSource<'_>, errors: &mut Errors) {
    require(flex, &[flex.driver()], errors);
    for (key, option) in flex.options().iter() {
        let domain = format!(
            ".{}",
            key.split('/').next().unwrap_or_default().to_lowercase()
        );
        let reserved = domain.ends_with(".kubernetes.io") || domain.ends_with(".k8s.io");
        errors.invalid_if(
            reserved,
            option,
            "kubernetes.io and k8s.io namespaces are reserved",
        );
    }
}

fn validate_flocker(flocker: FlockerVolumeSource<'_>, errors: &mut Errors) {
    let by_name = flocker.dataset_name();
    let by_id = flocker.dataset_uuid();
    errors.required_if(
        !by_name.is_set() && !by_id.is_set(),
        flocker,
        "one of datasetName and datasetUUID is required",
    );
    errors.invalid_if(
        by_name.is_set() && by_id.is_set(),
        flocker,
        "datasetName and datasetUUID can not be specified simultaneously",
    );
    errors.invalid_if(by_name.get().contains('/'), by_name, "must not contain '/'");
}

fn validate_iscsi(iscsi: ISCSIVolumeSource<'_>, errors: &mut Errors) {
    errors.required(iscsi.target_portal());
    errors.required_format(iscsi.iqn(), iscsi_name);
    let initiator = iscsi.initiator_name();
    errors.relocated(
        initiator,
        || iscsi.path().child("initiatorname"),
        |errors| errors.optional_format(initiator, iscsi_name),
    );
    errors.within(iscsi.lun(), 0..=255);
    let authenticates = iscsi.chap_auth_discovery().get() || iscsi.chap_auth_session().get();
    errors.required_if(
        authenticates && !iscsi.secret_ref().is_set(),
        iscsi.secret_ref(),
        "",
    );
}

/// Limits the length of an iSCSI initiator's interface name, which is made from the volume's name
/// and the target portal. The error is reported at `path`.
pub(crate) fn validate_iscsi_interface(
    iscsi: ISCSIVolumeSource<'_>,
    volume: &str,
    path: impl Fn() -> Path,
    errors: &mut Errors,
) {
    let interface = || format!("{volume}:{}", iscsi.target_portal().get());
    if iscsi.initiator_name().is_set() && interface().len() > 64 {
        let why = "the volume's name and the target portal may have 63 characters together if \
                   initiatorName is set";
        errors.push(path().invalid(interface(), why));
    }
}

fn iscsi_name(name: &str) -> Result<(), &'static str> {
    let is_id = |id: &str, length| {
        id.len() == length && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
    };
    let is_qualified = |rest: &str| {
        let (date, rest) = rest.split_once('.')?;
        let (authority, target) = rest.split_once(':')?;
        let dated = date.len() == 7
            && date.bytes().enumerate().all(|(at, byte)| {
                if at == 4 {
                    byte == b'-'
                } else {
                    byte.is_ascii_digit()
                }
            });
        let named = !authority.is_empty()
            && authority
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
        Some(
            dated
                && named
                && !target.is_empty()
                && !target.contains(|c: char| c.is_whitespace() || ",;*&$|".contains(c)),
        )
    };
    let valid = match name.split_once('.') {
        Some(("iqn", rest)) => is_qualified(rest) == Some(true),
        Some(("eui", id)) => is_id(id, 16),
        Some(("naa", id)) => is_id(id, 32),
        _ => false,
    };
    if valid {
        Ok(())
    } else if ["iqn", "eui", "naa"]
        .iter()
        .any(|start| name.starts_with(start))
    {
        Err("must be valid format")
    } else {
        Err("must be valid format starting with iqn, eui, or naa")
    }
}

fn validate_fibre_channel(fc: FCVolumeSource<'_>, errors: &mut Errors) {
    let targets = fc.target_wwns();
    let why = "must specify either targetWWNs or wwids, but not both";
    errors.required_if(targets.is_empty() && fc.wwids().is_empty(), targets, why);
    errors.invalid_if(
        !targets.is_empty() && !fc.wwids().is_empty(),
        targets,
        "targetWWNs and wwids can not be specified simultaneously",
    );
    if !targets.is_empty()
        && errors.required_because(fc.lun(), "lun is required if targetWWNs is specified")
    {
        errors.within(fc.lun(), 0..=255);
    }
}

fn validate_quobyte(quobyte: QuobyteVolumeSource<'_>, errors: &mut Errors) {
    errors.required_format(quobyte.registry(), |registry| {
        let is_host =
            |host: &str| !host.contains(':') || (host.starts_with('[') && host.ends_with(']'));
        let valid = registry
            .split(',')
            .all(|pair| pair.rsplit_once(':').is_some_and(|(host, _)| is_host(host)));
        if valid {
            Ok(())
        } else {
            Err("must be a host:port pair or multiple pairs separated by commas")
        }
    });
    errors.required_if(
        quobyte.tenant().get().len() > 64,
        quobyte.tenant(),
        "must be a UUID and may not exceed a length of 64 characters",
    );
    errors.required(quobyte.volume());
}

fn validate_azure_disk(disk: AzureDiskVolumeSource<'_>, errors: &mut Errors) {
    require(disk, &[disk.disk_name(), disk.disk_uri()], errors);
    errors.optional_one_of(disk.caching_mode(), &["None", "ReadOnly", "ReadWrite"]);
    errors.optional_one_of(disk.kind(), &["Dedicated", "Managed", "Shared"]);
    let (start, form) = match disk.kind().get() {
        "Managed" => (
            "/subscriptions/",
            "/subscriptions/ID/resourcegroups/GROUP/providers/microsoft.compute/disks/DISK",
        ),
        _ => (
            "https://",
            "https://ACCOUNT.blob.core.windows.net/CONTAINER/DISK.vhd",
        ),
    };
    if !disk.disk_uri().get().starts_with(start) {
        errors.push(disk.disk_uri().not_supported(&[form]));
    }
}
