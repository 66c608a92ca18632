//! The fields of a pod that are behind [feature gates](crate::gates), and how they are dropped.

use std::collections::HashSet;

use skeg_object::{Str, Value};
use skeg_release::{Feature, Release};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Container, ContainerMut, PodSpec, PodSpecMut};

use super::{all_containers, is_sidecar};
use crate::gates::Gate;

/// The paths to these fields in every sort of container.
macro_rules! in_containers {
    ($($field:literal),+) => {
        &[$(
            concat!("initContainers.*.", $field),
            concat!("containers.*.", $field),
            concat!("ephemeralContainers.*.", $field),
        )+]
    };
}

/// The paths to this field in the status of every sort of container.
macro_rules! in_container_statuses {
    ($field:literal) => {
        &[
            concat!("status.initContainerStatuses.*.", $field),
            concat!("status.containerStatuses.*.", $field),
            concat!("status.ephemeralContainerStatuses.*.", $field),
        ]
    };
}

/// The gates whose fields are simply removed from a spec.
const SPEC_GATES: &[Gate] = &[
    Gate(
        Feature::AtomicWriteVolumeUserFields,
        &[
            "volumes.*.*.defaultUser",
            "volumes.*.*.items.*.user",
            "volumes.*.projected.sources.*.*.user",
            "volumes.*.projected.sources.*.*.items.*.user",
        ],
    ),
    Gate(
        Feature::ClusterTrustBundleProjection,
        &["volumes.*.projected.sources.*.clusterTrustBundle"],
    ),
    Gate(Feature::EmptyDirVolumeMode, &["volumes.*.emptyDir.mode"]),
    Gate(
        Feature::EnvFiles,
        in_containers!("env.*.valueFrom.fileKeyRef"),
    ),
    Gate(Feature::EvictionRequestAPI, &["evictionResponders"]),
    Gate(
        Feature::GenericWorkload,
        &["schedulingGroup", "workloadRef"],
    ),
    Gate(
        Feature::GRPCContainerProbeTLS,
        in_containers!("*.grpc.mode"),
    ),
    Gate(
        Feature::H2CContainerProbe,
        in_containers!("*.httpGet.protocol", "lifecycle.*.httpGet.protocol"),
    ),
    Gate(Feature::HostnameOverride, &["hostnameOverride"]),
    Gate(
        Feature::InPlacePodVerticalScaling,
        in_containers!("resizePolicy"),
    ),
    Gate(
        Feature::MatchLabelKeysInPodTopologySpread,
        &["topologySpreadConstraints.*.matchLabelKeys"],
    ),
    Gate(
        Feature::PodCertificateRequest,
        &["volumes.*.projected.sources.*.podCertificate"],
    ),
    Gate(Feature::PodLevelResources, &["resources"]),
    Gate(
        Feature::SELinuxChangePolicy,
        &["securityContext.seLinuxChangePolicy"],
    ),
    Gate(
        Feature::SupplementalGroupsPolicy,
        &["securityContext.supplementalGroupsPolicy"],
    ),
    Gate(Feature::UserNamespacesSupport, &["hostUsers"]),
    Gate(
        Feature::VolumeBindMountOptions,
        in_containers!("volumeMounts.*.bindMountOptions"),
    ),
];

const STATUS_GATES: &[Gate] = &[
    Gate(Feature::CSIVolumeHealth, &["status.volumeHealth"]),
    Gate(
        Feature::DRAExtendedResource,
        &["status.extendedResourceClaimStatus"],
    ),
    Gate(
        Feature::DRANodeAllocatableResources,
        &["status.nodeAllocatableResourceClaimStatuses"],
    ),
    Gate(
        Feature::ImageVolumeWithDigest,
        in_container_statuses!("volumeMounts.*.volumeStatus"),
    ),
    Gate(
        Feature::InPlacePodLevelResourcesVerticalScaling,
        &["status.allocatedResources", "status.resources"],
    ),
    Gate(
        Feature::PodObservedGenerationTracking,
        &[
            "status.observedGeneration",
            "status.conditions.*.observedGeneration",
        ],
    ),
    Gate(
        Feature::ResourceHealthStatus,
        in_container_statuses!("allocatedResourcesStatus"),
    ),
    Gate(
        Feature::ResourceHealthStatusMessage,
        in_container_statuses!("allocatedResourcesStatus.*.resources.*.message"),
    ),
];

/// The status fields that are kept whenever the spec may use their gate.
const STATUS_OF_SPEC_GATES: &[Gate] = &[
    Gate(
        Feature::InPlacePodVerticalScaling,
        in_container_statuses!("resources"),
    ),
    Gate(
        Feature::InPlacePodVerticalScaling,
        in_container_statuses!("allocatedResources"),
    ),
    Gate(
        Feature::SupplementalGroupsPolicy,
        in_container_statuses!("user"),
    ),
];

const IMAGE_VOLUME: Gate = Gate(Feature::ImageVolume, &["volumes.*.image"]);
const CONTAINER_STOP_SIGNALS: Gate = Gate(
    Feature::ContainerStopSignals,
    in_containers!("lifecycle.stopSignal"),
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

pub(super) fn drop_from_spec(spec: &mut Value, old: Option<&Value>, release: Release) {
    for gate in SPEC_GATES {
        gate.drop_disabled_fields(spec, old, release);
    }
    if !IMAGE_VOLUME.allows(old, release) && IMAGE_VOLUME.is_used_by(spec) {
        drop_image_volumes(spec);
    }
    if CONTAINER_STOP_SIGNALS.drop_disabled_fields(spec, old, release) {
        for mut container in containers_mut(spec) {
            if container.raw()["lifecycle"].entries().next().is_none() {
                container.lifecycle().clear();
            }
        }
    }
    let is_refused = |feature, is_used_by: fn(&Value) -> bool, spec: &Value| {
        !release.is_enabled(feature) && is_used_by(spec) && !old.is_some_and(is_used_by)
    };
    if is_refused(Feature::ContainerRestartRules, uses_restart_rules, spec) {
        CONTAINER_RESTART_RULES.drop_disabled_fields(spec, None, release);
        for mut container in PodSpecMut::of(spec).init_containers().iter() {
            if !is_sidecar(container.view()) {
                container.restart_policy().clear();
            }
        }
    }
    if is_refused(Feature::ProcMountType, uses_proc_mount, spec) {
        for mut container in containers_mut(spec) {
            if container.view().security_context().proc_mount().is_set() {
                container
                    .security_context()
                    .edit()
                    .proc_mount()
                    .set("Default");
            }
        }
    }
}

pub(super) fn drop_from_status(pod: &mut Value, old: &Value, release: Release) {
    for gate in STATUS_GATES {
        gate.drop_disabled_fields(pod, Some(old), release);
    }
    for gate in STATUS_OF_SPEC_GATES {
        let mut of_spec = SPEC_GATES.iter().filter(|other| other.0 == gate.0);
        if !of_spec.any(|other| other.allows(old.get("spec"), release)) {
            gate.drop_disabled_fields(pod, None, release);
        }
    }
}

fn uses_proc_mount(spec: &Value) -> bool {
    all_containers(PodSpec::of(spec))
        .filter_map(|container| container.security_context().proc_mount().opt())
        .any(|mount| mount != "Default")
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
