//! Validates a container's `volumeMounts` and `volumeDevices`.

use std::collections::HashSet;

use skeg_object::Errors;
use skeg_schema::View;
use skeg_schema::api::core::v1::{Container, VolumeMount};

use super::volumes::{Volumes, local_path};
use crate::check::Check;

pub(super) fn validate_mounts(
    container: Container<'_>,
    volumes: &Volumes<'_>,
    errors: &mut Errors,
) {
    let mounts = container.volume_mounts();
    let devices = container.volume_devices();
    let device_names: HashSet<_> = devices.iter().map(|device| device.name().get()).collect();
    let device_paths: HashSet<_> = devices
        .iter()
        .map(|device| device.device_path().get())
        .collect();
    let mut mount_names = HashSet::new();
    let mut mount_paths = HashSet::new();
    for mount in mounts {
        let name = mount.name();
        let path = mount.mount_path();
        errors.required(name);
        if !volumes.contains_key(name.get()) {
            errors.push(name.not_found());
        }
        errors.required(path);
        mount_names.insert(name.get());
        errors.invalid_if(!mount_paths.insert(path.get()), path, "must be unique");
        errors.invalid_if(
            device_names.contains(name.get()),
            name,
            "must not already exist in volumeDevices",
        );
        errors.invalid_if(
            device_paths.contains(path.get()),
            path,
            "must not already exist as a path in volumeDevices",
        );
        let both = mount.sub_path().is_set() && mount.sub_path_expr().is_set();
        errors.invalid_if(
            both,
            mount.sub_path_expr(),
            "subPathExpr and subPath are mutually exclusive",
        );
        errors.relocated(
            mount,
            || mounts.path(),
            |errors| validate_mount_options(mount, container, errors),
        );
        validate_bind_options(mount, volumes, errors);
    }
    validate_devices(container, volumes, &mount_names, &mount_paths, errors);
}

/// Validates `volumeDevices`, which may not reuse the names or paths of the container's mounts.
fn validate_devices(
    container: Container<'_>,
    volumes: &Volumes<'_>,
    mount_names: &HashSet<&str>,
    mount_paths: &HashSet<&str>,
    errors: &mut Errors,
) {
    let mut names = HashSet::new();
    let mut paths = HashSet::new();
    for device in container.volume_devices() {
        let name = device.name();
        let path = device.device_path();
        errors.required(name);
        errors.invalid_if(!names.insert(name.get()), name, "must be unique");
        match volumes.get(name.get()) {
            None => errors.push(name.not_found()),
            Some(volume) => {
                let is_claim =
                    volume.persistent_volume_claim().is_set() || volume.ephemeral().is_set();
                errors.invalid_if(
                    !is_claim,
                    name,
                    "can only use volume source type of PersistentVolumeClaim or Ephemeral for \
                     block mode",
                );
            }
        }
        errors.required(path);
        errors.invalid_if(!paths.insert(path.get()), path, "must be unique");
        let steps_back = super::volumes::without_backsteps(path.get()).is_err();
        errors.invalid_if(steps_back, path, "can not contain backsteps ('..')");
        errors.invalid_if(
            mount_names.contains(name.get()),
            name,
            "must not already exist in volumeMounts",
        );
        errors.invalid_if(
            mount_paths.contains(path.get()),
            path,
            "must not already exist as a path in volumeMounts",
        );
    }
}

fn validate_bind_options(mount: VolumeMount<'_>, volumes: &Volumes<'_>, errors: &mut Errors) {
    let Some(options) = mount.bind_mount_options().present() else {
        return;
    };
    errors.unique(options);
    for option in options {
        errors.one_of(option, &["nodev", "noexec", "nosuid"]);
    }
    let is_image = volumes
        .get(mount.name().get())
        .is_some_and(|volume| volume.image().is_set());
    errors.invalid_if(
        is_image,
        options,
        "bindMountOptions may not be used with image volumes",
    );
}

fn validate_mount_options(mount: VolumeMount<'_>, container: Container<'_>, errors: &mut Errors) {
    errors.optional_format(mount.sub_path(), local_path);
    errors.optional_format(mount.sub_path_expr(), local_path);
    let propagation = mount.mount_propagation();
    let recursive = mount.recursive_read_only();
    errors.optional_one_of(propagation, &["Bidirectional", "HostToContainer", "None"]);
    let unprivileged =
        propagation == "Bidirectional" && !container.security_context().privileged().get();
    errors.forbidden_if(
        unprivileged,
        propagation,
        "Bidirectional mount propagation is available only to privileged containers",
    );
    errors.optional_one_of(recursive, &["Disabled", "Enabled", "IfPossible"]);
    if matches!(recursive.get(), "Enabled" | "IfPossible") {
        errors.forbidden_if(
            !mount.read_only().get(),
            recursive,
            "may only be specified when readOnly is true",
        );
        let propagates = propagation.is_set() && propagation != "None";
        errors.forbidden_if(
            propagates,
            recursive,
            "may only be specified when mountPropagation is None or not specified",
        );
    }
}
