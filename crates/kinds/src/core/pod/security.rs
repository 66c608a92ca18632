//! Validates security contexts, host namespaces, sysctls, and the seccomp and AppArmor annotations.
//! The rules of Windows pods are in [`super::windows`].

use std::collections::HashSet;

use skeg_object::{Errors, Value, value};
use skeg_release::{Feature, Minor, Release};
use skeg_schema::api::core::v1::{
    AppArmorProfile, ContainerMut, PodMut, PodSpec, SeccompProfile, SecurityContext,
};
use skeg_schema::{Dict, Text, View};

use super::spec::Options;
use super::volumes::local_path;
use super::{all_containers, windows};
use crate::Settings;
use crate::check::Check;

pub(super) const APPARMOR_ANNOTATION: &str = "container.apparmor.security.beta.kubernetes.io/";
pub(super) const SECCOMP_POD_ANNOTATION: &str = "seccomp.security.alpha.kubernetes.io/pod";
pub(super) const SECCOMP_ANNOTATION: &str = "container.seccomp.security.alpha.kubernetes.io/";

/// The valid user and group IDs.
pub(super) const IDS: std::ops::RangeInclusive<i64> = 0..=i32::MAX as i64;
const PROFILE_TYPES: [&str; 3] = ["Localhost", "RuntimeDefault", "Unconfined"];

pub(super) fn validate(spec: PodSpec<'_>, options: Options, errors: &mut Errors) {
    let Options {
        release, settings, ..
    } = options;
    let pod = spec.security_context();
    validate_shared(pod.cast(), errors);
    for group in pod.supplemental_groups().iter().chain([pod.fs_group()]) {
        errors.within(group, IDS);
    }
    errors.optional_one_of(pod.fs_group_change_policy(), &["Always", "OnRootMismatch"]);
    errors.optional_one_of(pod.supplemental_groups_policy(), &["Merge", "Strict"]);
    let relabelling = pod.se_linux_change_policy();
    if release.is_enabled(Feature::SELinuxMount) || options.has_stored_change_policy {
        errors.optional_one_of(relabelling, &["MountOption", "Recursive"]);
    } else {
        errors.optional_one_of(relabelling, &["Recursive"]);
    }
    validate_host_namespaces(spec, release, errors);
    validate_sysctls(spec, errors);

    let has_user_namespace = spec.host_users().opt() == Some(false);
    for container in all_containers(spec) {
        let context = container.security_context();
        errors.ratcheted("device in a user namespace", |errors| {
            let devices = container.volume_devices();
            errors.forbidden_if(
                has_user_namespace && !devices.is_empty(),
                devices,
                "when `hostUsers` is false",
            );
        });
        if context.is_set() {
            validate_shared(context, errors);
            validate_container(context, has_user_namespace, settings, errors);
        }
    }
    windows::validate_host_process(spec, settings, errors);
    match spec.os().name().get() {
        "windows" => windows::forbid_linux_fields(spec, errors),
        "linux" => {
            let containers = all_containers(spec).map(|container| container.security_context());
            for context in containers.chain([pod.cast()]) {
                errors.forbidden(
                    context.windows_options(),
                    "windows options cannot be set for a linux pod",
                )
            }
        }
        _ => {}
    }
}

fn validate_host_namespaces(spec: PodSpec<'_>, release: Release, errors: &mut Errors) {
    let shares = spec.share_process_namespace();
    if shares.get() && spec.host_pid().get() {
        let error = shares.invalid("ShareProcessNamespace and HostPID cannot both be enabled");
        errors.push(if release.is_at_least(Minor::V1_37) {
            error
        } else {
            error.at(spec
                .security_context()
                .path()
                .child("shareProcessNamespace"))
        });
    }
    if spec.host_users().opt() != Some(false) {
        return;
    }
    let why = "when `hostUsers` is false";
    if !release.is_enabled(Feature::UserNamespacesHostNetworkSupport) {
        errors.ratcheted("gate UserNamespacesHostNetworkSupport", |errors| {
            errors.forbidden_if(spec.host_network().get(), spec.host_network(), why);
        });
    }
    for (flag, name) in [(spec.host_pid(), "HostPID"), (spec.host_ipc(), "HostIPC")] {
        if flag.get() {
            errors.push(spec.path().child(name).forbidden(why));
        }
    }
}

/// Validates the fields that a pod's and a container's security contexts have in common.
fn validate_shared(context: SecurityContext<'_>, errors: &mut Errors) {
    errors.within(context.run_as_user(), IDS);
    errors.within(context.run_as_group(), IDS);
    if let Some(profile) = context.seccomp_profile().present() {
        validate_seccomp(profile, errors);
    }
    if let Some(profile) = context.app_armor_profile().present() {
        validate_apparmor(profile, errors);
    }
    windows::validate_options(context.windows_options(), errors);
}

fn validate_container(
    context: SecurityContext<'_>,
    has_user_namespace: bool,
    settings: Settings,
    errors: &mut Errors,
) {
    let privileged = context.privileged();
    errors.forbidden_if(
        privileged.get() && !settings.allow_privileged,
        privileged,
        "disallowed by cluster policy",
    );
    errors.optional_one_of(context.proc_mount(), &["Default", "Unmasked"]);
    errors.invalid_if(
        context.proc_mount() == "Unmasked" && !has_user_namespace,
        context.proc_mount(),
        "`hostUsers` must be false to use `Unmasked`",
    );
    if context.allow_privilege_escalation().opt() == Some(false) {
        let why = "cannot set `allowPrivilegeEscalation` to false and `privileged` to true";
        errors.invalid_if(privileged.get(), context, why);
        let why =
            "cannot set `allowPrivilegeEscalation` to false and `capabilities.Add` CAP_SYS_ADMIN";
        errors.invalid_if(
            context.capabilities().add().contains("CAP_SYS_ADMIN"),
            context,
            why,
        );
    }
}

fn validate_seccomp(profile: SeccompProfile<'_>, errors: &mut Errors) {
    let file = profile.localhost_profile();
    if errors.required_because(
        profile.r#type(),
        "type is required when seccompProfile is set",
    ) {
        errors.one_of(profile.r#type(), &PROFILE_TYPES);
    }
    if profile.r#type() == "Localhost" {
        errors.required_if(
            !file.is_set(),
            file,
            "must be set when seccomp type is Localhost",
        );
        errors.format(file, local_path);
    } else {
        errors.invalid_if(
            file.is_set(),
            file,
            "can only be set when seccomp type is Localhost",
        );
    }
}

fn validate_apparmor(profile: AppArmorProfile<'_>, errors: &mut Errors) {
    let name = profile.localhost_profile();
    if errors.required_because(
        profile.r#type(),
        "type is required when appArmorProfile is set",
    ) {
        errors.one_of(profile.r#type(), &PROFILE_TYPES);
    }
    match profile.r#type().get() {
        "Localhost" => {
            errors.required_if(
                name.is_empty(),
                name,
                "must be set when AppArmor type is Localhost",
            );
            errors.invalid_if(
                name.get().trim() != name.get(),
                name,
                "must not be padded with whitespace",
            );
            errors.max_length(name, 4095);
        }
        "RuntimeDefault" | "Unconfined" => errors.invalid_if(
            name.is_set(),
            name,
            "can only be set when AppArmor type is Localhost",
        ),
        _ => {}
    }
}

fn validate_sysctls(spec: PodSpec<'_>, errors: &mut Errors) {
    let is_edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_segment = |part: &str| {
        part.starts_with(is_edge)
            && part.ends_with(is_edge)
            && part.chars().all(|c| is_edge(c) || "-_".contains(c))
    };
    let mut seen = HashSet::new();
    for name in spec
        .security_context()
        .sysctls()
        .iter()
        .map(|sysctl| sysctl.name())
    {
        let text = name.get().replace('/', ".");
        let repeated = !seen.insert(name.get());
        if !errors.required(name) {
            continue;
        }
        let valid = text.len() <= 253 && text.split('.').all(is_segment);
        let why = "must have at most 253 characters and match regex \
                   ^([a-z0-9]([-_a-z0-9]*[a-z0-9])?[\\./])*[a-z0-9]([-_a-z0-9]*[a-z0-9])?$";
        errors.invalid_if(!valid, name, why);
        if valid && repeated {
            errors.push(name.duplicate());
        }
        let of_network = text.starts_with("net.");
        let of_ipc = text == "kernel.sem"
            || ["kernel.shm", "kernel.msg", "fs.mqueue."]
                .iter()
                .any(|prefix| text.starts_with(prefix));
        errors.ratcheted("sysctl of the host", |errors| {
            let why = "may not be specified when 'hostNetwork' is true";
            errors.invalid_if(spec.host_network().get() && of_network, name, why);
            errors.invalid_if(
                spec.host_ipc().get() && of_ipc,
                name,
                "may not be specified when 'hostIPC' is true",
            );
        });
    }
}

/// Translates the value of an AppArmor or seccomp annotation into the equivalent profile field.
pub(super) fn annotated_profile(annotation: &str) -> Option<Value> {
    match annotation {
        "unconfined" => Some(value!({"type": "Unconfined"})),
        "runtime/default" => Some(value!({"type": "RuntimeDefault"})),
        _ => annotation
            .strip_prefix("localhost/")
            .map(|name| value!({"type": "Localhost", "localhostProfile": name})),
    }
}

fn seccomp_profile(annotation: &str) -> Option<Value> {
    annotated_profile(if annotation == "docker/default" {
        "runtime/default"
    } else {
        annotation
    })
}

pub(super) fn validate_annotation(
    key: &str,
    annotations: Dict<'_, Text<'_>>,
    spec: PodSpec<'_>,
    errors: &mut Errors,
) {
    let text = annotations.text(key).unwrap_or_default();
    if let Some(name) = key.strip_prefix(APPARMOR_ANNOTATION) {
        let has_container = all_containers(spec).any(|container| container.name() == name);
        if !has_container {
            errors.push(
                annotations
                    .path()
                    .key(key)
                    .invalid(name, "container not found"),
            );
        }
        if !text.is_empty() && annotated_profile(text).is_none() {
            errors.push(
                annotations
                    .path()
                    .key(key)
                    .invalid(text, format!("invalid AppArmor profile name: {text:?}")),
            );
        }
    } else if key == SECCOMP_POD_ANNOTATION || key.starts_with(SECCOMP_ANNOTATION) {
        let valid = seccomp_profile(text).is_some_and(|profile| {
            local_path(SeccompProfile::of(&profile).localhost_profile().get()).is_ok()
        });
        if !valid {
            errors.push(
                annotations
                    .path()
                    .child(key)
                    .invalid(text, "must be a valid seccomp profile"),
            );
        }
    }
}

/// Checks that a profile's field and its annotation agree, where both are given.
pub(super) fn validate_against_annotations(
    annotations: Dict<'_, Text<'_>>,
    spec: PodSpec<'_>,
    errors: &mut Errors,
) {
    if annotations.is_empty() {
        return;
    }
    let mut compare = |field: SeccompProfile<'_>, key: &str, read: fn(&str) -> Option<Value>| {
        let Some(annotation) = annotations.text(key).filter(|_| field.is_set()) else {
            return;
        };
        let annotated = read(annotation).unwrap_or_default();
        let differing = [
            (field.r#type(), "type"),
            (field.localhost_profile(), "localhostProfile"),
        ]
        .into_iter()
        .find(|(part, name)| part.get() != annotated[*name].text());
        if let Some((part, name)) = differing {
            let system = if key.starts_with(APPARMOR_ANNOTATION) {
                "apparmor"
            } else {
                "seccomp"
            };
            let what = if name == "type" { "type" } else { "profile" };
            errors.push(part.forbidden(format!(
                "{system} {what} in annotation and field must match"
            )));
        }
    };
    let pod = spec.security_context();
    compare(
        pod.seccomp_profile(),
        SECCOMP_POD_ANNOTATION,
        seccomp_profile,
    );
    for container in all_containers(spec) {
        let name = container.name().get();
        let context = container.security_context();
        compare(
            context.seccomp_profile(),
            &format!("{SECCOMP_ANNOTATION}{name}"),
            seccomp_profile,
        );
        if spec.os().name() != "windows" {
            let profile = context
                .app_armor_profile()
                .present()
                .unwrap_or(pod.app_armor_profile());
            compare(
                profile.cast(),
                &format!("{APPARMOR_ANNOTATION}{name}"),
                annotated_profile,
            );
        }
    }
}

/// Copies each AppArmor annotation into its container's `appArmorProfile`, unless that is already
/// set.
pub(super) fn adopt_apparmor_annotations(mut pod: PodMut<'_>) {
    let annotations = pod.view().metadata().annotations();
    let spec = pod.view().spec();
    if spec.os().name() == "windows"
        || !annotations
            .keys()
            .any(|key| key.starts_with(APPARMOR_ANNOTATION))
    {
        return;
    }
    let annotations = annotations.to_value();
    let pod_profile = spec.security_context().app_armor_profile().to_value();
    let adopt = |mut container: ContainerMut<'_>| {
        let key = format!("{APPARMOR_ANNOTATION}{}", container.view().name().get());
        let is_named = |profile: &Value| {
            let profile = AppArmorProfile::of(profile);
            profile.r#type() != "Localhost" || !profile.localhost_profile().is_empty()
        };
        if let Some(profile) = annotated_profile(annotations[key.as_str()].text())
            .filter(|profile| *profile != pod_profile && is_named(profile))
        {
            container
                .security_context()
                .edit()
                .app_armor_profile()
                .set_if_unset(profile);
        }
    };
    for container in pod.spec().init_containers().iter() {
        adopt(container);
    }
    for container in pod.spec().containers().iter() {
        adopt(container);
    }
}
