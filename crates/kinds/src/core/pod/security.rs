//! Security contexts, host namespaces, and what each operating system allows.

use std::collections::HashSet;

use skeg_object::names::ensure;
use skeg_object::{Errors, Value, value};
use skeg_schema::api::core::v1::{
    AppArmorProfile, ContainerMut, PodMut, PodSpec, SeccompProfile, SecurityContext,
    WindowsSecurityContextOptions,
};
use skeg_schema::{Dict, Raw, Text, View};

use super::all_containers;
use super::volumes::local_path;
use crate::Settings;
use crate::check::Check;

pub(super) const APPARMOR_ANNOTATION: &str = "container.apparmor.security.beta.kubernetes.io/";
pub(super) const SECCOMP_POD_ANNOTATION: &str = "seccomp.security.alpha.kubernetes.io/pod";
pub(super) const SECCOMP_ANNOTATION: &str = "container.seccomp.security.alpha.kubernetes.io/";

pub(super) const IDS: std::ops::RangeInclusive<i64> = 0..=i32::MAX as i64;
const PROFILE_TYPES: [&str; 3] = ["Localhost", "RuntimeDefault", "Unconfined"];

pub(super) fn validate(spec: PodSpec<'_>, settings: Settings, errors: &mut Errors) {
    let pod = spec.security_context();
    validate_shared(pod.cast(), errors);
    for group in pod.supplemental_groups().iter().chain([pod.fs_group()]) {
        errors.within(group, IDS);
    }
    errors.optional_one_of(pod.fs_group_change_policy(), &["Always", "OnRootMismatch"]);
    errors.optional_one_of(pod.supplemental_groups_policy(), &["Merge", "Strict"]);
    let relabelling = pod.se_linux_change_policy();
    if relabelling == "MountOption" {
        errors.tolerated_if_stored("gate SELinuxMount", |errors| {
            errors.one_of(relabelling, &["Recursive"])
        });
    } else {
        errors.optional_one_of(relabelling, &["Recursive"]);
    }
    let shares = spec.share_process_namespace();
    if shares.get() && spec.host_pid().get() {
        errors.push(
            shares
                .invalid("ShareProcessNamespace and HostPID cannot both be enabled")
                .at(pod.path().child("shareProcessNamespace")),
        );
    }
    validate_sysctls(spec, errors);

    let own_users = spec.host_users().opt() == Some(false);
    for (flag, name) in [
        (spec.host_network(), "hostNetwork"),
        (spec.host_pid(), "HostPID"),
        (spec.host_ipc(), "HostIPC"),
    ] {
        errors.extend((own_users && flag.get()).then(|| {
            spec.path()
                .child(name)
                .forbidden("when `hostUsers` is false")
        }));
    }
    for container in all_containers(spec) {
        let context = container.security_context();
        errors.tolerated_if_stored("device in a user namespace", |errors| {
            let devices = container.volume_devices();
            errors.forbidden_if(
                own_users && !devices.is_empty(),
                devices,
                "when `hostUsers` is false",
            );
        });
        if context.is_set() {
            validate_shared(context, errors);
            validate_container(context, own_users, settings, errors);
        }
    }
    validate_host_process(spec, settings, errors);
    match spec.os().name().get() {
        "windows" => validate_windows(spec, errors),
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

/// What the contexts of pods and of containers have in common.
fn validate_shared(context: SecurityContext<'_>, errors: &mut Errors) {
    errors.within(context.run_as_user(), IDS);
    errors.within(context.run_as_group(), IDS);
    if let Some(profile) = context.seccomp_profile().present() {
        validate_seccomp(profile, errors);
    }
    if let Some(profile) = context.app_armor_profile().present() {
        validate_apparmor(profile, errors);
    }
    validate_windows_options(context.windows_options(), errors);
}

fn validate_container(
    context: SecurityContext<'_>,
    own_users: bool,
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
        context.proc_mount() == "Unmasked" && !own_users,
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
        errors.form(file, local_path);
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
        errors.invalid_if(!valid, name, "must have at most 253 characters and match regex ^([a-z0-9]([-_a-z0-9]*[a-z0-9])?[\\./])*[a-z0-9]([-_a-z0-9]*[a-z0-9])?$");
        errors.extend((valid && repeated).then(|| name.duplicate()));
        let of_network = text.starts_with("net.");
        let of_ipc = text == "kernel.sem"
            || ["kernel.shm", "kernel.msg", "fs.mqueue."]
                .iter()
                .any(|prefix| text.starts_with(prefix));
        errors.tolerated_if_stored("sysctl of the host", |errors| {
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

fn validate_windows_options(options: WindowsSecurityContextOptions<'_>, errors: &mut Errors) {
    errors.optional_form(
        options.gmsa_credential_spec_name(),
        skeg_object::names::dns_subdomain,
    );
    errors.optional_form(options.gmsa_credential_spec(), |spec| {
        ensure(
            !spec.is_empty(),
            "gmsaCredentialSpec cannot be an empty string",
        )?;
        ensure(
            spec.len() <= 64 << 10,
            "gmsaCredentialSpec size must be under 64 KiB",
        )
    });
    errors.optional_form(options.run_as_user_name(), windows_user_name);
}

/// A user, with an optional `DOMAIN\` before it.
fn windows_user_name(name: &str) -> Result<(), &'static str> {
    ensure(!name.is_empty(), "runAsUserName cannot be an empty string")?;
    ensure(
        !name.contains(char::is_control),
        "runAsUserName cannot contain control characters",
    )?;
    let (domain, user) = name.split_once('\\').unwrap_or(("", name));
    ensure(
        !user.contains('\\'),
        "runAsUserName cannot contain more than one backslash",
    )?;
    ensure(
        domain.len() < 256,
        "runAsUserName's Domain length must be under 256 characters",
    )?;
    let is_netbios = domain.len() <= 15
        && !domain.starts_with('.')
        && !domain.contains(['/', ':', '*', '?', '"', '<', '>', '|']);
    let is_dns = skeg_object::names::dns_subdomain(&domain.to_lowercase()).is_ok();
    ensure(
        is_netbios || is_dns,
        "runAsUserName's Domain doesn't match the NetBios nor the DNS format",
    )?;
    ensure(!user.is_empty(), "runAsUserName's User cannot be empty")?;
    ensure(
        user.len() <= 104,
        "runAsUserName's User length must not be longer than 104 characters",
    )?;
    ensure(
        !user.trim_matches(['.', ' ']).is_empty(),
        "runAsUserName's User cannot contain only periods or spaces",
    )?;
    ensure(
        !user.contains(|letter| r#""/:;|=,+*?<>@[]"#.contains(letter)),
        r#"runAsUserName's User cannot contain the following characters: "/\:;|=,+*?<>@[]"#,
    )
}

fn validate_host_process(spec: PodSpec<'_>, settings: Settings, errors: &mut Errors) {
    let of_pod = spec
        .security_context()
        .windows_options()
        .host_process()
        .opt();
    let mut any = false;
    let mut all = true;
    for own in all_containers(spec).map(|container| {
        container
            .security_context()
            .windows_options()
            .host_process()
    }) {
        errors.invalid_if(
            own.opt().zip(of_pod).is_some_and(|(own, pod)| own != pod),
            own,
            &format!(
                "pod hostProcess value must be identical if both are specified, was {}",
                of_pod.unwrap_or_default()
            ),
        );
        let runs_on_host = own.opt().or(of_pod) == Some(true);
        any = any || runs_on_host;
        all = all && runs_on_host;
    }
    errors.extend((any && !all).then(|| {
        spec.path().invalid(
            "",
            "If pod contains any hostProcess containers then all containers must be HostProcess containers",
        )
    }));
    errors.invalid_if(
        any && !spec.host_network().get(),
        spec.host_network(),
        "hostNetwork must be true if pod contains any hostProcess containers",
    );
    errors.forbidden_if(
        any && !settings.allow_privileged,
        spec,
        "hostProcess containers are disallowed by cluster policy",
    );
}

fn validate_windows(spec: PodSpec<'_>, errors: &mut Errors) {
    let mut forbid = |fields: &[Raw<'_>]| {
        for &field in fields.iter() {
            errors.forbidden(field, "cannot be set for a windows pod");
        }
    };
    let pod = spec.security_context();
    forbid(&[
        spec.host_users().cast(),
        spec.host_pid().cast(),
        spec.host_ipc().cast(),
        spec.share_process_namespace().cast(),
    ]);
    forbid(&[
        pod.fs_group().cast(),
        pod.fs_group_change_policy().cast(),
        pod.sysctls().cast(),
        pod.se_linux_change_policy().cast(),
    ]);
    forbid(&[
        pod.supplemental_groups().cast(),
        pod.supplemental_groups_policy().cast(),
    ]);
    for context in all_containers(spec)
        .map(|container| container.security_context())
        .chain([pod.cast()])
    {
        forbid(&[
            context.app_armor_profile().cast(),
            context.se_linux_options().cast(),
            context.seccomp_profile().cast(),
        ]);
        forbid(&[
            context.run_as_user().cast(),
            context.run_as_group().cast(),
            context.proc_mount().cast(),
        ]);
        forbid(&[
            context.capabilities().cast(),
            context.privileged().cast(),
            context.read_only_root_filesystem().cast(),
        ]);
        forbid(&[context.allow_privilege_escalation().cast()]);
    }
}

/// The profile that an AppArmor or seccomp annotation stands for.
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
        let known = all_containers(spec).any(|container| container.name() == name);
        errors.extend((!known).then(|| {
            annotations
                .path()
                .key(key)
                .invalid(name, "container not found")
        }));
        errors.extend(
            (!text.is_empty() && annotated_profile(text).is_none()).then(|| {
                annotations
                    .path()
                    .key(key)
                    .invalid(text, format!("invalid AppArmor profile name: {text:?}"))
            }),
        );
    } else if key == SECCOMP_POD_ANNOTATION || key.starts_with(SECCOMP_ANNOTATION) {
        let valid = seccomp_profile(text)
            .is_some_and(|profile| local_path(profile["localhostProfile"].text()).is_ok());
        errors.extend((!valid).then(|| {
            annotations
                .path()
                .child(key)
                .invalid(text, "must be a valid seccomp profile")
        }));
    }
}

/// Where a profile is given both by a field and by an annotation, they must agree.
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

/// Gives a container the AppArmor profile that an annotation names, unless it has one already.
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
    let of_pod = spec.security_context().app_armor_profile().to_value();
    let adopt = |mut container: ContainerMut<'_>| {
        let key = format!("{APPARMOR_ANNOTATION}{}", container.view().name().get());
        let is_named = |profile: &Value| {
            profile["type"] != "Localhost" || !profile["localhostProfile"].text().is_empty()
        };
        if let Some(profile) = annotated_profile(annotations[key.as_str()].text())
            .filter(|profile| *profile != of_pod && is_named(profile))
        {
            container
                .security_context()
                .edit()
                .app_armor_profile()
                .or(profile);
        }
    };
    pod.spec().init_containers().iter().for_each(adopt);
    pod.spec().containers().iter().for_each(adopt);
}
