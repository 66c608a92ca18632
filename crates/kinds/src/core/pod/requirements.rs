//! Validates what a pod and its containers ask for: requests, limits, overhead and resource claims.

use std::collections::{BTreeSet, HashSet};

use skeg_object::{Errors, Quantity, names};
use skeg_schema::View;
use skeg_schema::api::core::v1::{PodSpec, ResourceRequirements};

use super::resources::{self, Side};
use crate::amounts::{self, HUGE_PAGES, ResourceList};
use crate::check::Check;

fn validate_amounts(list: ResourceList<'_>, rule: names::Rule, errors: &mut Errors) {
    amounts::validate_list(list, rule, errors);
    for (name, amount) in list.iter() {
        let Some(size) = name.strip_prefix(HUGE_PAGES) else {
            continue;
        };
        let size = size
            .parse::<Quantity>()
            .ok()
            .filter(|size| size.is_whole() && size.units() > 0);
        if size.is_none_or(|size| amount.get().units() % size.units() != 0) {
            errors.ratcheted("part of a huge page", |errors| {
                errors.push(amount.invalid(format!(
                    "{} is not positive integer multiple of {name}",
                    amount.get()
                )));
            });
        }
    }
}

fn lacks_compute_for_huge_pages<'a>(names: impl Iterator<Item = &'a str> + Clone) -> bool {
    names.clone().any(|name| name.starts_with(HUGE_PAGES))
        && !names
            .into_iter()
            .any(|name| matches!(name, "cpu" | "memory"))
}

pub(super) fn validate_requirements(
    resources: ResourceRequirements<'_>,
    rule: names::Rule,
    errors: &mut Errors,
) {
    let limits = resources.limits();
    let requests = resources.requests();
    validate_amounts(limits, rule, errors);
    validate_amounts(requests, rule, errors);
    for (name, request) in requests.iter() {
        let exclusive = !amounts::is_native(name) || name.starts_with(HUGE_PAGES);
        match limits.get(name).opt() {
            Some(limit) if request.get() > limit || (exclusive && request.get() != limit) => {
                let relation = if exclusive {
                    "equal to"
                } else {
                    "less than or equal to"
                };
                errors.push(
                    request
                        .invalid(format!("must be {relation} {name} limit of {limit}"))
                        .at(requests.path()),
                );
            }
            None if exclusive => {
                errors.push(limits.required("Limit must be set for non overcommitable resources"))
            }
            _ => {}
        }
    }
    errors.forbidden_if(
        lacks_compute_for_huge_pages(limits.keys().chain(requests.keys())),
        resources,
        "HugePages require cpu or memory",
    );
}

/// Validates a pod's overhead as if it were a container's limits, as upstream does.
pub(crate) fn validate_overhead(overhead: ResourceList<'_>, errors: &mut Errors) {
    errors.relocated(
        overhead,
        || overhead.path().child("limits"),
        |errors| {
            validate_amounts(overhead, amounts::container_resource_name, errors);
        },
    );
    errors.forbidden_if(
        lacks_compute_for_huge_pages(overhead.keys()),
        overhead,
        "HugePages require cpu or memory",
    );
}

pub(super) fn validate_claims(
    resources: ResourceRequirements<'_>,
    pod_claims: &BTreeSet<&str>,
    errors: &mut Errors,
) {
    let mut seen: HashSet<(&str, &str)> = HashSet::new();
    let mut names = HashSet::new();
    for claim in resources.claims() {
        let name = claim.name().get();
        let request = claim.request().get();
        if name.is_empty() {
            errors.push(claim.required(""));
            continue;
        }
        let overlaps = !names.insert(name) && (request.is_empty() || seen.contains(&(name, "")));
        if !seen.insert((name, request)) || overlaps {
            errors.push(
                claim
                    .path()
                    .duplicate(format!("{name}/{request}").trim_end_matches('/')),
            );
        }
        errors.optional_format(claim.request(), names::dns_label);
        if !pod_claims.contains(name) {
            errors.push(
                claim
                    .path()
                    .not_found(name)
                    .because(describe_claims(pod_claims)),
            );
        }
    }
}

/// Lists only the first few claims, since the message may be repeated for every container.
fn describe_claims(pod_claims: &BTreeSet<&str>) -> String {
    const START: &str = "must be one of the names in pod.spec.resourceClaims";
    if pod_claims.is_empty() {
        return format!("{START} which is empty");
    }
    format!(
        "{START}: {}",
        crate::table::join(pod_claims.iter().take(20), ", ")
    )
}

/// Validates pod-level `spec.resources`, and that the containers fit within them.
pub(super) fn validate_pod_resources(
    spec: PodSpec<'_>,
    claims: &BTreeSet<&str>,
    errors: &mut Errors,
) {
    let Some(pod_level) = spec.resources().present() else {
        return;
    };
    if spec.os().name() == "windows" {
        return errors.push(pod_level.forbidden("may not be set for a windows pod"));
    }
    errors.forbidden(
        pod_level.claims(),
        "claims may not be set for Resources at pod-level",
    );
    validate_claims(pod_level, claims, errors);
    validate_requirements(pod_level, amounts::resource_name, errors);
    for (name, amount) in pod_level.limits().iter().chain(pod_level.requests().iter()) {
        if amounts::resource_name(name).is_ok() && !resources::is_pod_level(name) {
            errors.push(
                amount
                    .path()
                    .not_supported(name, &["cpu", HUGE_PAGES, "memory"]),
            );
        }
    }
    for side in [Side::Requests, Side::Limits] {
        let totals = resources::of_containers(spec, side);
        for (name, amount) in side
            .of(pod_level)
            .iter()
            .filter(|(name, _)| side == Side::Requests || name.starts_with(HUGE_PAGES))
        {
            if let Some(total) = totals.get(name).filter(|total| **total > amount.get()) {
                let side = if side == Side::Requests {
                    "requests"
                } else {
                    "limits"
                };
                errors.push(amount.invalid(format!(
                    "must be greater than or equal to aggregate container {side} of {total}"
                )));
            }
        }
    }
    for (index, container) in spec.containers().iter().enumerate() {
        for (name, limit) in container.resources().limits().iter() {
            if let Some(pod_limit) = pod_level
                .limits()
                .get(name)
                .opt()
                .filter(|pod_limit| limit.get() > *pod_limit)
            {
                let path = pod_level
                    .path()
                    .child("containers")
                    .index(index)
                    .key(name)
                    .child("limits");
                errors.push(
                    limit
                        .invalid(format!(
                            "must be less than or equal to pod limits of {pod_limit}"
                        ))
                        .at(path),
                );
            }
        }
    }
}
