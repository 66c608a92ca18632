//! Validates what a pod's status says about its devices and volumes: the claims that were made for
//! it, and their health.

use std::collections::HashSet;

use skeg_object::{Errors, names};
use skeg_release::{Minor, Release};
use skeg_schema::api::core::v1::{
    Container, NodeAllocatableResourceClaimStatus, PodSpec, PodStatus, ResourceStatus,
};
use skeg_schema::{Amount, Text, View};

use crate::amounts::HUGE_PAGES;
use crate::check::Check;
use crate::core::claim;

pub(super) fn validate(
    spec: PodSpec<'_>,
    status: PodStatus<'_>,
    release: Release,
    errors: &mut Errors,
) {
    validate_extended_claim(spec, status, errors);
    validate_node_allocatable(spec, status, errors);
    validate_volumes(spec, status, errors);
    for (reports, containers) in [
        (status.container_statuses(), spec.containers()),
        (status.init_container_statuses(), spec.init_containers()),
    ] {
        for report in reports {
            for resource in report.allocated_resources_status() {
                let container = containers
                    .iter()
                    .find(|container| container.name().same(report.name()));
                if let Some(container) = container {
                    validate_resource_name(resource.name(), container, status, release, errors);
                }
                validate_health(resource, errors);
            }
        }
    }
    for report in status.ephemeral_container_statuses() {
        errors.forbidden(
            report.allocated_resources_status(),
            "must not be specified in container status",
        );
    }
}

/// Checks that a reported resource is one that the container asked for.
fn validate_resource_name(
    name: Text<'_>,
    container: Container<'_>,
    status: PodStatus<'_>,
    release: Release,
    errors: &mut Errors,
) {
    let resources = container.resources();
    let Some(reference) = name.get().strip_prefix("claim:") else {
        let is_requested = resources.requests().contains_key(name.get());
        return errors.invalid_if(
            !is_requested,
            name,
            "must match one of the container's resource requests",
        );
    };
    let (claim, request) = reference.split_once('/').unwrap_or((reference, ""));
    let is_claimed = resources
        .claims()
        .iter()
        .any(|own| own.name() == claim && own.request().get() == request);
    if !release.is_at_least(Minor::V1_37) {
        let why = "must match one of the container's resource claims in a format \
                   'claim:<claimName>/<request>' or 'claim:<claimName>' if request is empty";
        return errors.invalid_if(!is_claimed, name, why);
    }
    let extended = status.extended_resource_claim_status();
    let is_extended = extended.resource_claim_name() == claim
        && extended.request_mappings().iter().any(|mapping| {
            let amount = resources.requests().get(mapping.resource_name().get());
            mapping.container_name().same(container.name())
                && mapping.request_name() == request
                && !amount.get().is_zero()
        });
    let why = "must match one of the container's resource claims as \
               'claim:<claimName>/<requestName>' when container.resources.claims[*].request is set \
               or 'claim:<claimName>' when it is empty";
    errors.invalid_if(!is_claimed && !is_extended, name, why);
}

fn validate_health(resource: ResourceStatus<'_>, errors: &mut Errors) {
    let devices = resource.resources();
    errors.unique(devices.iter().map(|device| device.resource_id()));
    for device in devices {
        errors.one_of(device.health(), &["Healthy", "Unhealthy", "Unknown"]);
        if let Some(message) = device.message().present() {
            errors.required_because(message, "must be non-empty if specified");
            errors.max_length(message, 1024);
        }
    }
}

/// Validates the claim that the scheduler has made for a pod's extended resources.
fn validate_extended_claim(spec: PodSpec<'_>, status: PodStatus<'_>, errors: &mut Errors) {
    let Some(extended) = status.extended_resource_claim_status().present() else {
        return;
    };
    errors.required_format(extended.resource_claim_name(), names::dns_subdomain);
    errors.required_because(
        extended.request_mappings(),
        "at least one request mapping is required",
    );
    let mut seen = HashSet::new();
    for mapping in extended.request_mappings() {
        let name = mapping.container_name();
        let resource = mapping.resource_name();
        let request = mapping.request_name();
        let mut containers = spec.containers().iter().chain(spec.init_containers());
        match containers.find(|container| container.name().same(name)) {
            Some(container) => errors.invalid_if(
                !container.resources().requests().contains_key(resource.get()),
                resource,
                "must match the extended resource name of an entry in \
                 spec.initContainers.resources.requests or spec.containers.resources.requests",
            ),
            None => errors.push(name.invalid(
                "must match the name of an entry in spec.initContainers.name or spec.containers.name",
            )),
        }
        errors.relocated(
            mapping,
            || extended.path(),
            |errors| errors.format(request, names::dns_label),
        );
        if !seen.insert([name.get(), resource.get(), request.get()]) {
            errors.extend([name, resource, request].map(View::duplicate));
        }
    }
}

/// Validates the CPU, memory and the like that a pod takes from its node by way of claims.
fn validate_node_allocatable(spec: PodSpec<'_>, status: PodStatus<'_>, errors: &mut Errors) {
    let claims = status.node_allocatable_resource_claim_statuses();
    errors.unique_by(claims, |claim| claim.resource_claim_name().get());
    for claim in claims {
        let name = claim.resource_claim_name();
        let is_named = spec
            .resource_claims()
            .iter()
            .any(|own| own.resource_claim_name().same(name));
        let is_generated = status
            .resource_claim_statuses()
            .iter()
            .any(|own| own.resource_claim_name().same(name));
        if errors.required(name) {
            errors.invalid_if(
                !is_named && !is_generated,
                name,
                "no mapping found in pod reference",
            );
        }
        errors.unique(claim.containers());
        validate_allocatable_amounts(claim, errors);
    }
}

fn validate_allocatable_amounts(
    claim: NodeAllocatableResourceClaimStatus<'_>,
    errors: &mut Errors,
) {
    for (name, amount) in claim.resources().iter() {
        if let Err(why) = node_allocatable_name(name) {
            errors.push(amount.path().invalid(name, why));
        }
        validate_non_negative(amount, errors);
    }
    errors.unique_by(claim.mapping(), |mapped| mapped.name().get());
    for mapped in claim.mapping() {
        errors.required(mapped.name());
        errors.format(mapped.name(), node_allocatable_name);
        errors.required(mapped.quantity());
        validate_non_negative(mapped.quantity(), errors);
    }
    errors.unique_by(claim.overhead(), |overhead| overhead.name().get());
    for overhead in claim.overhead() {
        errors.required(overhead.name());
        errors.format(overhead.name(), node_allocatable_name);
        errors.malformed_if(
            !overhead.per_pod().is_set() && !overhead.per_container().is_set(),
            overhead,
            "at least one of perPod or perContainer must be set",
        );
        validate_non_negative(overhead.per_pod(), errors);
        validate_non_negative(overhead.per_container(), errors);
    }
}

fn node_allocatable_name(name: &str) -> Result<(), &'static str> {
    names::ensure(
        matches!(name, "cpu" | "memory" | "ephemeral-storage") || name.starts_with(HUGE_PAGES),
        "must be a node allocatable resource name",
    )
}

fn validate_non_negative(amount: Amount<'_>, errors: &mut Errors) {
    errors.invalid_if(amount.get().is_negative(), amount, "must be non-negative");
}

fn validate_volumes(spec: PodSpec<'_>, status: PodStatus<'_>, errors: &mut Errors) {
    errors.unique_by(status.volume_health(), |health| health.name().get());
    for health in status.volume_health() {
        let name = health.name();
        if errors.required(name) && !spec.volumes().iter().any(|volume| volume.name().same(name)) {
            errors.push(name.not_found());
        }
        claim::validate_health(health.health_conditions(), errors);
    }
    let reports = [
        status.container_statuses(),
        status.init_container_statuses(),
        status.ephemeral_container_statuses(),
    ];
    for mount in reports
        .into_iter()
        .flatten()
        .flat_map(|report| report.volume_mounts())
    {
        let volume = mount.volume_status();
        if let Some(image) = volume.image().present() {
            errors.relocated(
                image,
                || volume.path().child("imageVolumeStatus"),
                |errors| {
                    errors.required_because(image.image_ref(), "imageRef must not be empty");
                    errors.max_length(image.image_ref(), 256);
                },
            );
        }
    }
}
