//! Validates the Windows options of a security context, and what a Windows pod may not set.

use skeg_object::Errors;
use skeg_object::names::ensure;
use skeg_schema::api::core::v1::{PodSpec, WindowsSecurityContextOptions};
use skeg_schema::{Raw, View};

use super::all_containers;
use crate::Settings;
use crate::check::Check;

pub(super) fn validate_options(options: WindowsSecurityContextOptions<'_>, errors: &mut Errors) {
    errors.optional_format(
        options.gmsa_credential_spec_name(),
        skeg_object::names::dns_subdomain,
    );
    errors.optional_format(options.gmsa_credential_spec(), |spec| {
        ensure(
            !spec.is_empty(),
            "gmsaCredentialSpec cannot be an empty string",
        )?;
        ensure(
            spec.len() <= 64 << 10,
            "gmsaCredentialSpec size must be under 64 KiB",
        )
    });
    errors.optional_format(options.run_as_user_name(), windows_user_name);
}

/// Checks `runAsUserName`: a user, optionally after `DOMAIN\`.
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

/// HostProcess containers need the host network, and cannot be mixed with other containers.
pub(super) fn validate_host_process(spec: PodSpec<'_>, settings: Settings, errors: &mut Errors) {
    let of_pod = spec
        .security_context()
        .windows_options()
        .host_process()
        .opt();
    let mut any_on_host = false;
    let mut all_on_host = true;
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
        any_on_host = any_on_host || runs_on_host;
        all_on_host = all_on_host && runs_on_host;
    }
    if any_on_host && !all_on_host {
        errors.push(spec.path().invalid(
            "",
            "If pod contains any hostProcess containers then all containers must be \
             HostProcess containers",
        ));
    }
    errors.invalid_if(
        any_on_host && !spec.host_network().get(),
        spec.host_network(),
        "hostNetwork must be true if pod contains any hostProcess containers",
    );
    errors.forbidden_if(
        any_on_host && !settings.allow_privileged,
        spec,
        "hostProcess containers are disallowed by cluster policy",
    );
}

pub(super) fn forbid_linux_fields(spec: PodSpec<'_>, errors: &mut Errors) {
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
