//! Validates a pod's containers: their names, ports, resources and volume mounts.

use std::collections::{BTreeSet, HashSet};

use skeg_object::{Errors, Quantity, names};
use skeg_release::{Minor, Release};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Container, PodSpec, ResourceRequirements, VolumeMount};

use super::resources::{self, Side};
use super::volumes::{Volumes, local_path};
use super::{all_containers, environment, is_sidecar, probes};
use crate::amounts::{self, HUGE_PAGES, ResourceList};
use crate::check::Check;
use crate::net;

pub(super) const HOST_PORT_MISMATCH: &str = "must match `containerPort` when `hostNetwork` is true";

pub(super) fn validate(
    spec: PodSpec<'_>,
    volumes: &Volumes<'_>,
    release: Release,
    errors: &mut Errors,
) {
    errors.required(spec.containers());
    let ephemeral = spec
        .ephemeral_containers()
        .iter()
        .map(View::cast::<Container<'_>>);
    errors.unique(
        spec.containers()
            .iter()
            .chain(spec.init_containers())
            .chain(ephemeral)
            .map(|container| container.name()),
    );
    let claims: BTreeSet<_> = spec
        .resource_claims()
        .iter()
        .map(|claim| claim.name().get())
        .filter(|name| !name.is_empty())
        .collect();
    for container in all_containers(spec) {
        validate_container(container, spec, release, errors);
        validate_requirements(
            container.resources(),
            amounts::container_resource_name,
            errors,
        );
        validate_claims(container.resources(), &claims, errors);
        validate_mounts(container, volumes, errors);
    }
    for container in spec.containers() {
        probes::validate(container, spec, errors);
        for port in container
            .ports()
            .iter()
            .filter(|port| spec.host_network().get() && port.host_port().is_set())
        {
            errors.invalid_if(
                !port.host_port().same(port.container_port()),
                port.host_port(),
                HOST_PORT_MISMATCH,
            );
        }
    }
    for container in spec.init_containers() {
        if is_sidecar(container) {
            probes::validate(container, spec, errors);
        } else {
            validate_run_once(container, release, errors);
        }
        // Init containers run one at a time, so they may reuse each other's host ports.
        errors.relocated(
            container,
            || spec.init_containers().at(0).path(),
            |errors| validate_host_ports([container], errors),
        );
    }
    validate_host_ports(spec.containers(), errors);
    validate_ephemeral(spec, errors);
    validate_pod_resources(spec, &claims, errors);
}

fn validate_container(
    container: Container<'_>,
    spec: PodSpec<'_>,
    release: Release,
    errors: &mut Errors,
) {
    errors.required_format(container.name(), names::dns_label);
    errors.required(container.image());
    errors.one_of(
        container.termination_message_policy(),
        &["File", "FallbackToLogsOnError"],
    );
    errors.one_of(
        container.image_pull_policy(),
        &["Always", "IfNotPresent", "Never"],
    );
    environment::validate(container, spec, release, errors);

    let ports = container.ports();
    errors.unique(
        ports
            .iter()
            .map(|port| port.name())
            .filter(|name| net::port_name(name.get()).is_ok()),
    );
    for port in ports {
        errors.optional_format(port.name(), net::port_name);
        if errors.required(port.container_port()) {
            errors.within(port.container_port(), net::PORTS);
        }
        errors.optional_within(port.host_port(), net::PORTS);
        errors.one_of(port.protocol(), net::PROTOCOLS);
    }

    let policies = container.resize_policy();
    let mut seen = HashSet::new();
    for policy in policies {
        let resource = policy.resource_name();
        if !seen.insert(resource.get()) {
            errors.push(resource.duplicate().at(policy.path()));
        }
        for (field, choices) in [
            (policy.resource_name(), ["cpu", "memory"]),
            (policy.restart_policy(), ["NotRequired", "RestartContainer"]),
        ] {
            errors.relocated(
                field,
                || policies.path(),
                |errors| errors.required_one_of(field, &choices),
            );
        }
        let restarts = spec.restart_policy() == "Never" && policy.restart_policy() != "NotRequired";
        if restarts {
            let why = if release.is_at_least(Minor::V1_36) {
                "must be 'NotRequired' when pod `restartPolicy` is 'Never'"
            } else {
                "must be 'NotRequired' when `restartPolicy` is 'Never'"
            };
            errors.push(policies.path().invalid(policy.restart_policy().get(), why));
        }
    }
}

/// An init container that is not a sidecar may have no hooks or probes, and a resize cannot restart it.
fn validate_run_once(container: Container<'_>, release: Release, errors: &mut Errors) {
    for policy in container.resize_policy() {
        let restart = policy.restart_policy();
        errors.ratcheted("resize that restarts an init container", |errors| {
            errors.invalid_if(
                release.is_at_least(Minor::V1_36) && restart == "RestartContainer",
                restart,
                "must not be set to 'RestartContainer' for non-sidecar initContainers",
            );
        });
    }
    let why = "may not be set for init containers without restartPolicy=Always";
    errors.forbidden(container.lifecycle(), why);
    for probe in [
        container.liveness_probe(),
        container.readiness_probe(),
        container.startup_probe(),
    ] {
        errors.forbidden(probe, why);
    }
}

fn validate_host_ports<'a>(
    containers: impl IntoIterator<Item = Container<'a>>,
    errors: &mut Errors,
) {
    let mut taken = HashSet::new();
    for port in containers
        .into_iter()
        .flat_map(|container| container.ports())
        .filter(|port| port.host_port().is_set())
    {
        if !taken.insert((
            port.protocol().get(),
            port.host_ip().get(),
            port.host_port().get(),
        )) {
            let binding = format!(
                "{}/{}/{}",
                port.protocol().get(),
                port.host_ip().get(),
                port.host_port().get()
            );
            errors.push(port.host_port().path().duplicate(binding));
        }
    }
}

fn validate_ephemeral(spec: PodSpec<'_>, errors: &mut Errors) {
    let why = "cannot be set for an Ephemeral Container";
    let is_target = |name| {
        spec.containers()
            .iter()
            .chain(spec.init_containers())
            .any(|container| container.name() == name)
    };
    for container in spec.ephemeral_containers() {
        let target = container.target_container_name();
        if target.opt().is_some_and(|name| !is_target(name)) {
            errors.push(target.not_found());
        }
        errors.forbidden(container.ports(), why);
        errors.forbidden(container.resize_policy(), why);
        errors.forbidden(container.lifecycle(), why);
        errors.forbidden(container.restart_policy(), why);
        errors.forbidden(container.restart_policy_rules(), why);
        errors.forbidden_if(
            container.resources().to_value().entries().next().is_some(),
            container.resources(),
            why,
        );
        for probe in [
            container.liveness_probe(),
            container.readiness_probe(),
            container.startup_probe(),
        ] {
            errors.forbidden(probe, why);
        }
        for mount in container.volume_mounts() {
            errors.forbidden(mount.sub_path(), why);
            errors.forbidden(mount.sub_path_expr(), why);
        }
    }
}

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

fn validate_requirements(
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

fn validate_claims(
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
fn validate_pod_resources(spec: PodSpec<'_>, claims: &BTreeSet<&str>, errors: &mut Errors) {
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

fn validate_mounts(container: Container<'_>, volumes: &Volumes<'_>, errors: &mut Errors) {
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
