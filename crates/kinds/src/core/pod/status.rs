//! Prepares and validates writes to a pod's `status` subresource.

use skeg_object::{Errors, Value, Warning, names};
use skeg_release::Release;
use skeg_schema::api::core::v1::{ContainerStatus, Pod, PodMut, PodSpec, PodStatus};
use skeg_schema::{List, View};

use super::security::IDS;
use super::{gated, is_sidecar};
use crate::check::Check;
use crate::net;
use crate::strategy::restore;

pub(super) fn prepare(object: &mut Value, old: &Value, release: Release) {
    for key in ["deletionTimestamp", "ownerReferences"] {
        restore(object.entry("metadata"), &old["metadata"], key);
    }
    let mut pod = PodMut::of(object);
    let before = Pod::of(old).status();
    let mut status = pod.status();
    // Older clients do not know these fields, and must not erase them.
    status.qos_class().set_if_unset(before.qos_class().get());
    status
        .observed_generation()
        .set_if_unset(before.observed_generation().get());
    for mut condition in status.conditions().iter() {
        if let Some(earlier) = before
            .conditions()
            .iter()
            .find(|earlier| earlier.r#type().same(condition.view().r#type()))
        {
            condition
                .observed_generation()
                .set_if_unset(earlier.observed_generation().get());
        }
    }
    gated::drop_from_status(object, old, release);
}

pub(super) fn validate(pod: Pod<'_>, old: Pod<'_>, errors: &mut Errors) {
    let spec = pod.spec();
    let status = pod.status();
    let before = old.status();
    for condition in status.conditions() {
        let kind = condition.r#type();
        errors.relocated(
            kind,
            || condition.path().child("Type"),
            |errors| errors.format(kind, names::qualified_name),
        );
        errors.non_negative(condition.observed_generation());
    }
    errors.optional_format(status.nominated_node_name(), names::dns_subdomain);
    errors.non_negative(status.observed_generation());
    errors.immutable(status.qos_class(), before.qos_class());
    validate_restarts(spec, status, before, errors);
    validate_users(spec, status, errors);
    validate_claims(spec, status, errors);
    validate_addresses(status, errors);
}

/// Checks that no terminated container runs again, unless its restart policy allows that.
fn validate_restarts<'a>(
    spec: PodSpec<'a>,
    status: PodStatus<'a>,
    before: PodStatus<'a>,
    errors: &mut Errors,
) {
    let may_restart = |status: ContainerStatus<'_>| match spec.restart_policy().get() {
        "Never" => false,
        "OnFailure" => status.state().terminated().exit_code().get() != 0,
        _ => true,
    };
    let is_restarted_sidecar = |status: ContainerStatus<'_>| {
        spec.init_containers()
            .iter()
            .any(|container| container.name().same(status.name()) && is_sidecar(container))
    };
    validate_transitions(
        status.container_statuses(),
        before.container_statuses(),
        may_restart,
        errors,
    );
    validate_transitions(
        status.init_container_statuses(),
        before.init_container_statuses(),
        |status| may_restart(status) || is_restarted_sidecar(status),
        errors,
    );
    validate_transitions(
        status.ephemeral_container_statuses(),
        before.ephemeral_container_statuses(),
        |_| false,
        errors,
    );
}

fn validate_users(spec: PodSpec<'_>, status: PodStatus<'_>, errors: &mut Errors) {
    let lists = [
        status.container_statuses(),
        status.init_container_statuses(),
        status.ephemeral_container_statuses(),
    ];
    for user in lists
        .into_iter()
        .flatten()
        .map(|status| status.user().linux())
    {
        if spec.os().name() == "windows" {
            errors.forbidden(user, "cannot be set for a windows pod");
        } else {
            for id in user
                .supplemental_groups()
                .iter()
                .chain([user.uid(), user.gid()])
            {
                errors.within(id, IDS);
            }
        }
    }
}

fn validate_claims(spec: PodSpec<'_>, status: PodStatus<'_>, errors: &mut Errors) {
    let claims = status.resource_claim_statuses();
    errors.unique(claims.iter().map(|claim| claim.name()));
    for claim in claims {
        let is_in_spec = spec
            .resource_claims()
            .iter()
            .any(|wanted| wanted.name().same(claim.name()));
        errors.invalid_if(
            !is_in_spec,
            claim.name(),
            "must match the name of an entry in `spec.resourceClaims`",
        );
        errors.relocated(
            claim.resource_claim_name(),
            || claim.name().path(),
            |errors| errors.optional_format(claim.resource_claim_name(), names::dns_subdomain),
        );
    }
}

fn validate_addresses(status: PodStatus<'_>, errors: &mut Errors) {
    let pod_ips = status.pod_ips();
    let host_ips = status.host_ips();
    for addresses in [pod_ips, host_ips.cast()] {
        for address in addresses {
            errors.relocated(
                address.ip(),
                || address.path(),
                |errors| errors.format(address.ip(), net::ip),
            );
        }
        net::validate_families(
            addresses,
            "IP",
            addresses.iter().map(|address| address.ip().get()),
            errors,
        );
    }
    let first = host_ips.at(0).ip();
    errors.invalid_if(
        !host_ips.is_empty() && !first.same(status.host_ip()),
        first,
        "must be equal to `hostIP`",
    );
}

pub(super) fn warn(status: PodStatus<'_>, warnings: &mut Vec<Warning>) {
    for address in status
        .pod_ips()
        .iter()
        .chain(status.host_ips().iter().map(View::cast))
    {
        net::warn_if_ambiguous(address.ip(), warnings);
    }
}

/// Reports each container that had terminated, may not restart, and is now in another state.
fn validate_transitions<'a>(
    statuses: List<'a, ContainerStatus<'a>>,
    before: List<'a, ContainerStatus<'a>>,
    may_restart: impl Fn(ContainerStatus<'a>) -> bool,
    errors: &mut Errors,
) {
    for ended in before
        .iter()
        .filter(|status| status.state().terminated().is_set() && !may_restart(*status))
    {
        for status in statuses
            .iter()
            .filter(|status| status.name().same(ended.name()))
        {
            errors.forbidden_if(
                !status.state().terminated().is_set(),
                status.state(),
                "may not be transitioned to non-terminated state",
            );
        }
    }
}
