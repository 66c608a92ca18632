//! Validates a pod's containers: their names and ports, and what each kind of container may have.

use std::collections::{BTreeSet, HashSet};

use skeg_object::{Errors, names};
use skeg_release::{Minor, Release};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Container, PodSpec};

use super::mounts::validate_mounts;
use super::requirements::{validate_claims, validate_pod_resources, validate_requirements};
use super::volumes::Volumes;
use super::{all_containers, environment, is_sidecar, probes};
use crate::check::Check;
use crate::{amounts, net};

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
