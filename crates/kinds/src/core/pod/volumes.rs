//! Validates a pod's volumes. The in-tree storage systems are in [`super::legacy_volumes`].

use std::collections::{HashMap, HashSet};

use skeg_object::{Errors, names};
use skeg_release::Minor;
use skeg_schema::api::core::v1::{
    CSIVolumeSource, DownwardAPIVolumeFile, EphemeralVolumeSource, KeyToPath,
    ProjectedVolumeSource, Volume, VolumeSource,
};
use skeg_schema::{Int, List, Text, View};

use super::security::IDS;
use super::spec::Options;
use super::{environment, legacy_volumes, projections};
use crate::check::Check;
use crate::core::claim;
use crate::metadata;

/// The valid volumes, by name.
pub(super) type Volumes<'a> = HashMap<&'a str, Volume<'a>>;

/// The volume sources, in the order in which upstream checks them. If a volume has several, all but
/// the first are reported.
const SOURCES: [&str; 30] = [
    "emptyDir",
    "hostPath",
    "gitRepo",
    "gcePersistentDisk",
    "awsElasticBlockStore",
    "secret",
    "nfs",
    "iscsi",
    "glusterfs",
    "flocker",
    "persistentVolumeClaim",
    "rbd",
    "cinder",
    "cephfs",
    "quobyte",
    "downwardAPI",
    "fc",
    "flexVolume",
    "configMap",
    "azureFile",
    "vsphereVolume",
    "photonPersistentDisk",
    "portworxVolume",
    "azureDisk",
    "storageos",
    "projected",
    "scaleIO",
    "csi",
    "ephemeral",
    "image",
];

pub(crate) fn without_backsteps(path: &str) -> Result<(), &'static str> {
    if path.split('/').any(|step| step == "..") {
        Err("must not contain '..'")
    } else {
        Ok(())
    }
}

/// Checks that a path is relative and cannot leave its directory.
pub(super) fn local_path(path: &str) -> Result<(), &'static str> {
    if path.starts_with('/') {
        Err("must be a relative path")
    } else {
        without_backsteps(path)
    }
}

/// Checks the path of a projected file. The kubelet reserves names that start with `..`.
pub(super) fn file_path(path: &str) -> Result<(), &'static str> {
    local_path(path)?;
    if path.starts_with("..") {
        Err("must not start with '..'")
    } else {
        Ok(())
    }
}

pub(super) fn validate<'a>(
    volumes: List<'a, Volume<'a>>,
    options: Options,
    errors: &mut Errors,
) -> Volumes<'a> {
    let mut valid = Volumes::new();
    for volume in volumes {
        let errors_before = errors.len();
        errors.required_format(volume.name(), names::dns_label);
        if valid.contains_key(volume.name().get()) {
            errors.push(volume.name().duplicate());
        }
        validate_one_source(volume.cast(), &SOURCES, errors, |errors| {
            validate_source(volume, options, errors)
        });
        if errors.len() == errors_before {
            valid.insert(volume.name().get(), volume);
        }
    }
    valid
}

/// Checks that exactly one of `sources` is set, and runs `check`. For each surplus source, the
/// errors from `check` are replaced by one that forbids it.
pub(crate) fn validate_one_source(
    holder: VolumeSource<'_>,
    sources: &[&str],
    errors: &mut Errors,
    check: impl FnOnce(&mut Errors),
) {
    let mut given = sources.iter().filter(|source| {
        holder
            .value()
            .is_some_and(|holder| holder.get(source).is_some())
    });
    errors.required_if(given.next().is_none(), holder, "must specify a volume type");
    let extra: Vec<_> = given.collect();
    let mut found = Errors::new();
    check(&mut found);
    for &source in extra {
        let path = holder.path().child(if source == "gcePersistentDisk" {
            "persistentDisk"
        } else {
            source
        });
        found.retain(|error| !error.path.as_str().starts_with(path.as_str()));
        // Upstream misspells these two paths in this error.
        let shown = match source {
            "cephfs" => "cephFS",
            "downwardAPI" => "downwarAPI",
            other => other,
        };
        errors.push(
            holder
                .path()
                .child(shown)
                .forbidden("may not specify more than 1 volume type"),
        );
    }
    errors.extend(found);
}

fn validate_source(volume: Volume<'_>, options: Options, errors: &mut Errors) {
    let size = volume.empty_dir().size_limit();
    errors.forbidden_if(
        size.get().is_negative(),
        size,
        "SizeLimit field must be a valid resource quantity",
    );
    let mode = volume.empty_dir().mode();
    errors.invalid_if(
        !(0..=0o1777).contains(&mode.get()),
        mode,
        "must be a number between 0 and 01777 (octal), both inclusive",
    );
    for user in [
        volume.secret().default_user(),
        volume.config_map().default_user(),
        volume.downward_api().default_user(),
        volume.projected().default_user(),
    ] {
        errors.within(user, IDS);
    }
    if let Some(image) = volume.image().present() {
        if options.is_pod || options.release.is_at_least(Minor::V1_37) {
            errors.ratcheted("image volume without a reference", |errors| {
                errors.required(image.reference());
            });
        }
        errors.optional_one_of(image.pull_policy(), &["Always", "IfNotPresent", "Never"]);
    }
    if let Some(secret) = volume.secret().present() {
        errors.required(secret.secret_name());
        validate_mode(secret.default_mode(), errors);
        validate_items(secret.items(), errors);
    }
    if let Some(map) = volume.config_map().present() {
        errors.required(map.name());
        validate_mode(map.default_mode(), errors);
        validate_items(map.items(), errors);
    }
    if let Some(claim) = volume.persistent_volume_claim().present() {
        errors.required(claim.claim_name());
    }
    if let Some(repository) = volume.git_repo().present() {
        errors.required(repository.repository());
        errors.format(repository.directory(), local_path);
    }
    let downward = volume.downward_api();
    validate_mode(downward.default_mode(), errors);
    for file in downward.items().iter() {
        errors.relocated(
            file,
            || downward.path(),
            |errors| validate_file(file, errors),
        );
    }
    validate_projected(volume.projected(), errors);
    if let Some(csi) = volume.csi().present() {
        validate_csi(csi, errors);
    }
    if let Some(ephemeral) = volume.ephemeral().present() {
        validate_ephemeral(ephemeral, errors);
    }
    legacy_volumes::validate_shared_sources(volume.volume_source(), errors);
    legacy_volumes::validate_iscsi_interface(
        volume.iscsi(),
        volume.name().get(),
        || volume.name().path(),
        errors,
    );
}

fn validate_mode(mode: Int<'_>, errors: &mut Errors) {
    errors.invalid_if(
        !(0..=0o777).contains(&mode.get()),
        mode,
        "must be a number between 0 and 0777 (octal), both inclusive",
    );
}

fn validate_items(items: List<'_, KeyToPath<'_>>, errors: &mut Errors) {
    for item in items {
        errors.required(item.key());
        errors.required_format(item.path(), file_path);
        validate_mode(item.mode(), errors);
        errors.within(item.user(), IDS);
    }
}

fn validate_file(file: DownwardAPIVolumeFile<'_>, errors: &mut Errors) {
    let field = file.field_ref();
    let resource = file.resource_field_ref();
    errors.required_format(file.path(), file_path);
    validate_mode(file.mode(), errors);
    errors.within(file.user(), IDS);
    environment::validate_field(field, environment::FILE_FIELDS, errors);
    match (field.is_set(), resource.is_set()) {
        (true, true) => errors.push(
            file.invalid("fieldRef and resourceFieldRef can not be specified simultaneously"),
        ),
        (false, false) => {
            errors.push(file.required("one of fieldRef and resourceFieldRef is required"))
        }
        (false, true) if errors.required(resource.container_name()) => {
            environment::validate_resource(resource, errors)
        }
        _ => {}
    }
}

fn validate_projected(projected: ProjectedVolumeSource<'_>, errors: &mut Errors) {
    validate_mode(projected.default_mode(), errors);
    let mut paths = Vec::new();
    for source in projected.sources() {
        for files in [source.config_map(), source.secret().cast()]
            .into_iter()
            .filter(|files| files.is_set())
        {
            errors.required(files.name());
            validate_items(files.items(), errors);
            paths.extend(files.items().iter().map(|item| (item.path(), files.name())));
        }
        for file in source.downward_api().items() {
            errors.relocated(
                file,
                || source.downward_api().path(),
                |errors| validate_file(file, errors),
            );
            paths.push((file.path(), file.path()));
        }
        if let Some(token) = source.service_account_token().present() {
            errors.token_lifetime(token.expiration_seconds());
            errors.within(token.user(), IDS);
            errors.relocated(
                token,
                || projected.path(),
                |errors| {
                    errors.required(token.path());
                    errors.ratcheted("path of a token", |errors| {
                        errors.format(token.path(), file_path)
                    });
                },
            );
        }
        projections::validate(source, errors);
        paths.extend(projections::paths(source).map(|path| (path, path)));
        let kinds = source.value().map_or(0, |source| source.entries().count());
        errors.forbidden_if(
            kinds > 1,
            source,
            "may not specify more than 1 volume type per source",
        );
    }
    let mut seen = HashSet::new();
    for (_, source) in paths
        .into_iter()
        .filter(|(path, _)| !path.is_empty() && !seen.insert(path.get()))
    {
        errors.push(
            source
                .invalid("conflicting duplicate paths")
                .at(projected.path()),
        );
    }
}

pub(crate) fn validate_csi_driver_name(name: Text<'_>, errors: &mut Errors) {
    errors.required(name);
    errors.format(name, |name| names::dns_subdomain(&name.to_lowercase()));
    errors.max_length(name, 63);
}

fn validate_csi(csi: CSIVolumeSource<'_>, errors: &mut Errors) {
    validate_csi_driver_name(csi.driver(), errors);
    if let Some(secret) = csi.node_publish_secret_ref().present() {
        match secret.name().get() {
            "" => errors.push(secret.name().required("")),
            _ => errors.relocated(
                secret,
                || csi.path(),
                |errors| errors.format(secret.name(), names::dns_subdomain),
            ),
        }
    }
}

fn validate_ephemeral(ephemeral: EphemeralVolumeSource<'_>, errors: &mut Errors) {
    let template = ephemeral.volume_claim_template();
    if !errors.required(template) {
        return;
    }
    metadata::validate_template(template.metadata(), errors);
    claim::validate_spec(template.spec(), errors);
}
