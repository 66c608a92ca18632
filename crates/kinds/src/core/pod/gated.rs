//! The fields of a pod that are behind [feature gates](crate::gates). They are normally dropped. A
//! pod that was stored with them may keep them, so they are also validated here.

use std::collections::HashSet;

use skeg_object::{Errors, Str, Value, names};
use skeg_release::{Feature, Release};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Container, ContainerMut, PodSpec, PodSpecMut};

use super::{all_containers, is_sidecar};
use crate::check::Check;
use crate::gates::Gate;

const HOSTNAME_OVERRIDE: Gate = Gate(Feature::HostnameOverride, &["hostnameOverride"]);
const CLUSTER_TRUST_BUNDLE_PROJECTION: Gate = Gate(
    Feature::ClusterTrustBundleProjection,
    &["volumes.*.projected.sources.*.clusterTrustBundle"],
);
const POD_CERTIFICATE_REQUEST: Gate = Gate(
    Feature::PodCertificateRequest,
    &["volumes.*.projected.sources.*.podCertificate"],
);
const IMAGE_VOLUME: Gate = Gate(Feature::ImageVolume, &["volumes.*.image"]);
const ENV_FILES: Gate = Gate(
    Feature::EnvFiles,
    &[
        "initContainers.*.env.*.valueFrom.fileKeyRef",
        "containers.*.env.*.valueFrom.fileKeyRef",
        "ephemeralContainers.*.env.*.valueFrom.fileKeyRef",
    ],
);
const CONTAINER_STOP_SIGNALS: Gate = Gate(
    Feature::ContainerStopSignals,
    &[
        "initContainers.*.lifecycle.stopSignal",
        "containers.*.lifecycle.stopSignal",
        "ephemeralContainers.*.lifecycle.stopSignal",
    ],
);
/// The gate also covers an init container's `restartPolicy`, unless that makes it a sidecar.
const CONTAINER_RESTART_RULES: Gate = Gate(
    Feature::ContainerRestartRules,
    &[
        "initContainers.*.restartPolicyRules",
        "containers.*.restartPolicy",
        "containers.*.restartPolicyRules",
        "ephemeralContainers.*.restartPolicy",
        "ephemeralContainers.*.restartPolicyRules",
    ],
);
const DRA_EXTENDED_RESOURCE: Gate = Gate(
    Feature::DRAExtendedResource,
    &["status.extendedResourceClaimStatus"],
);
const RESOURCE_HEALTH_STATUS: Gate = Gate(
    Feature::ResourceHealthStatus,
    &[
        "status.initContainerStatuses.*.allocatedResourcesStatus",
        "status.containerStatuses.*.allocatedResourcesStatus",
        "status.ephemeralContainerStatuses.*.allocatedResourcesStatus",
    ],
);

pub(super) fn drop_from_spec(spec: &mut Value, old: Option<&Value>, release: Release) {
    for gate in [
        HOSTNAME_OVERRIDE,
        CLUSTER_TRUST_BUNDLE_PROJECTION,
        POD_CERTIFICATE_REQUEST,
        ENV_FILES,
    ] {
        gate.drop_disabled_fields(spec, old, release);
    }
    if IMAGE_VOLUME.is_used_by(spec) && !IMAGE_VOLUME.allows(old, release) {
        drop_image_volumes(spec);
    }
    if CONTAINER_STOP_SIGNALS.drop_disabled_fields(spec, old, release) {
        for mut container in containers_mut(spec) {
            if container.raw()["lifecycle"].entries().next().is_none() {
                container.lifecycle().clear();
            }
        }
    }
    if !release.is_enabled(Feature::ContainerRestartRules)
        && uses_restart_rules(spec)
        && !old.is_some_and(uses_restart_rules)
    {
        CONTAINER_RESTART_RULES.drop_disabled_fields(spec, None, release);
        for mut container in PodSpecMut::of(spec).init_containers().iter() {
            if !is_sidecar(container.view()) {
                container.restart_policy().clear();
            }
        }
    }
}

pub(super) fn drop_from_status(pod: &mut Value, old: &Value, release: Release) {
    for gate in [DRA_EXTENDED_RESOURCE, RESOURCE_HEALTH_STATUS] {
        gate.drop_disabled_fields(pod, Some(old), release);
    }
}

fn containers_mut(spec: &mut Value) -> impl Iterator<Item = ContainerMut<'_>> {
    let fields = spec.make_map().iter_mut();
    let lists = fields.filter(|(field, _)| {
        matches!(
            *field,
            "initContainers" | "containers" | "ephemeralContainers"
        )
    });
    lists
        .filter_map(|(_, list)| list.as_list_mut())
        .flatten()
        .map(ContainerMut::of)
}

fn uses_restart_rules(spec: &Value) -> bool {
    let has_own_policy =
        |container: Container<'_>| container.restart_policy().is_set() && !is_sidecar(container);
    CONTAINER_RESTART_RULES.is_used_by(spec)
        || PodSpec::of(spec)
            .init_containers()
            .iter()
            .any(has_own_policy)
}

/// Removes image volumes together with their mounts.
fn drop_image_volumes(spec: &mut Value) {
    let images = PodSpec::of(spec)
        .volumes()
        .iter()
        .filter(|volume| volume.image().is_set());
    let images: HashSet<Str> = images.map(|volume| volume.name().get().into()).collect();
    PodSpecMut::of(spec)
        .volumes()
        .retain(|volume| !volume.image().is_set());
    for mut container in containers_mut(spec) {
        container
            .volume_mounts()
            .retain(|mount| !images.contains(mount.name().get()));
    }
}

pub(super) fn validate(spec: PodSpec<'_>, errors: &mut Errors) {
    if let Some(hostname) = spec.hostname_override().present() {
        errors.max_length(hostname, 64);
        errors.format(hostname, names::dns_subdomain);
        let is_fqdn = spec.set_hostname_as_fqdn().get();
        errors.forbidden_if(
            is_fqdn,
            hostname,
            "may not be specified when setHostnameAsFQDN is true",
        );
        errors.forbidden_if(
            spec.host_network().get(),
            hostname,
            "may not be specified when hostNetwork is true",
        );
    }
    for volume in spec.volumes() {
        errors.optional_one_of(
            volume.image().pull_policy(),
            &["Always", "IfNotPresent", "Never"],
        );
    }
    for container in all_containers(spec) {
        validate_container(container, spec, errors);
    }
}

fn validate_container(container: Container<'_>, spec: PodSpec<'_>, errors: &mut Errors) {
    let policy = container.restart_policy();
    errors.optional_one_of(policy, &["Always", "Never", "OnFailure"]);
    let rules = container.restart_policy_rules();
    let lacks_policy = !rules.is_empty() && !policy.is_set();
    errors.required_if(
        lacks_policy,
        policy,
        "must specify restartPolicy when restart rules are used",
    );
    for rule in rules {
        errors.one_of(rule.action(), &["Restart"]);
        if errors.required(rule.exit_codes()) {
            errors.one_of(rule.exit_codes().operator(), &["In", "NotIn"]);
        }
    }
    if !spec.os().is_set() {
        errors.forbidden(
            container.lifecycle().stop_signal(),
            "may not be set for containers with empty `spec.os.name`",
        );
    }
    for file in container
        .env()
        .iter()
        .filter_map(|variable| variable.value_from().file_key_ref().present())
    {
        errors.required(file.key());
        errors.required_format(file.volume_name(), names::dns_label);
        errors.required_format(file.path(), super::without_backsteps);
    }
}
