//! Prepares and validates writes to a pod's `status` subresource.

use skeg_object::{Errors, Value, Warning, names};
use skeg_release::{Feature, Minor, Release};
use skeg_schema::api::core::v1::{Container, ContainerStatus, Pod, PodMut, PodSpec, PodStatus};
use skeg_schema::{List, View};

use super::security::IDS;
use super::{gated, restarts, status_resources};
use crate::check::Check;
use crate::net;
use crate::strategy::restore;

const NEGATIVE: &str = "must be a non-negative integer";
/// What the scheduler and the controllers record about a pod's ResourceClaims. A kubelet that does
/// not know one of these fields leaves it out.
const CLAIM_FIELDS: [&str; 3] = [
    "resourceClaimStatuses",
    "extendedResourceClaimStatus",
    "nodeAllocatableResourceClaimStatuses",
];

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
    if release.is_at_least(Minor::V1_37) {
        for key in CLAIM_FIELDS {
            if object["status"].get(key).is_none() {
                restore(object.entry("status"), &old["status"], key);
            }
        }
    }
    gated::drop_from_status(object, old, release);
}

pub(super) fn validate(pod: Pod<'_>, old: Pod<'_>, release: Release, errors: &mut Errors) {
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
        errors.at_least(condition.observed_generation(), 0, NEGATIVE);
    }
    errors.optional_format(status.nominated_node_name(), names::dns_subdomain);
    let nominated = status.nominated_node_name();
    let is_newly_nominated = nominated.is_set() && !nominated.same(before.nominated_node_name());
    errors.forbidden_if(
        is_newly_nominated
            && spec.node_name().is_set()
            && release.is_enabled(Feature::ClearingNominatedNodeNameAfterBinding),
        nominated,
        "may not be set on pods that are already bound to a node",
    );
    errors.at_least(status.observed_generation(), 0, NEGATIVE);
    errors.immutable(status.qos_class(), before.qos_class());
    validate_restarts(spec, status, before, errors);
    validate_users(spec, status, release, errors);
    validate_claims(spec, status, release, errors);
    validate_addresses(status, release, errors);
    status_resources::validate(spec, status, release, errors);
}

/// Checks that no terminated container runs again, unless its restart policy allows that.
fn validate_restarts<'a>(
    spec: PodSpec<'a>,
    status: PodStatus<'a>,
    before: PodStatus<'a>,
    errors: &mut Errors,
) {
    let may_restart = |containers: List<'a, Container<'a>>, status: ContainerStatus<'a>| {
        let exit_code = status.state().terminated().exit_code().get();
        let container = containers
            .iter()
            .find(|container| container.name().same(status.name()));
        restarts::may_restart_all(spec)
            || match container {
                Some(container) => restarts::should_restart(container, spec, exit_code),
                None => restarts::policy_restarts(spec.restart_policy().get(), exit_code),
            }
    };
    validate_transitions(
        status.container_statuses(),
        before.container_statuses(),
        |status| may_restart(spec.containers(), status),
        errors,
    );
    validate_transitions(
        status.init_container_statuses(),
        before.init_container_statuses(),
        |status| may_restart(spec.init_containers(), status),
        errors,
    );
    validate_transitions(
        status.ephemeral_container_statuses(),
        before.ephemeral_container_statuses(),
        |_| false,
        errors,
    );
}

fn validate_users(spec: PodSpec<'_>, status: PodStatus<'_>, release: Release, errors: &mut Errors) {
    let uids = if release.is_at_least(Minor::V1_37) {
        0..=u32::MAX.into()
    } else {
        IDS
    };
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
            errors.within(user.uid(), uids.clone());
            for id in user.supplemental_groups().iter().chain([user.gid()]) {
                errors.within(id, IDS);
            }
        }
    }
}

fn validate_claims(
    spec: PodSpec<'_>,
    status: PodStatus<'_>,
    release: Release,
    errors: &mut Errors,
) {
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
            || {
                if release.is_at_least(Minor::V1_36) {
                    claim.resource_claim_name().path()
                } else {
                    claim.name().path()
                }
            },
            |errors| errors.optional_format(claim.resource_claim_name(), names::dns_subdomain),
        );
    }
}

fn validate_addresses(status: PodStatus<'_>, release: Release, errors: &mut Errors) {
    let pod_ips = status.pod_ips();
    let host_ips = status.host_ips();
    for addresses in [pod_ips, host_ips.cast()] {
        for address in addresses {
            errors.relocated(
                address.ip(),
                || address.path(),
                |errors| net::validate_ip(address.ip(), release, errors),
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
    // The error names the place that the container had in the stored list.
    for ended in before
        .iter()
        .filter(|status| status.state().terminated().is_set())
    {
        let runs_again = statuses.iter().any(|status| {
            status.name().same(ended.name()) && !status.state().terminated().is_set()
        });
        errors.forbidden_if(
            runs_again && !may_restart(ended),
            ended.state(),
            "may not be transitioned to non-terminated state",
        );
    }
}
