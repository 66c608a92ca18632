//! The `resize` subresource, which changes the CPU and memory of running containers.

use skeg_object::{Errors, Path, Value};
use skeg_release::{Feature, Minor, Release};
use skeg_schema::api::core::v1::{
    Container, ContainerMut, Pod, PodMut, PodSpec, ResourceRequirements, Volume,
};
use skeg_schema::{List, View};

use super::resources::{Side, qos_class_in};
use super::{is_mirror, is_sidecar, pod_level, reset_to_old};
use crate::check::Check;

/// Discards every change in the request except to what can be resized, and to resize policies.
pub(super) fn prepare(object: &mut Value, old: &Value, release: Release) {
    // Containers that were added, removed or reordered are left for validation to report.
    let mut errors = Errors::new();
    validate_order(Pod::of(object), Pod::of(old), &mut errors);
    if !errors.is_empty() {
        return;
    }
    let proposed = reset_to_old(object, old);
    let mut pod = PodMut::of(object);
    let mut spec = pod.spec();
    let proposed = Pod::of(&proposed).spec();
    for (container, proposed) in spec.containers().iter().zip(proposed.containers()) {
        resize(container, proposed);
    }
    for (container, proposed) in spec
        .init_containers()
        .iter()
        .zip(proposed.init_containers())
    {
        resize(container, proposed);
    }
    if release.is_enabled(Feature::InPlacePodVerticalScalingMemoryBackedVolumes) {
        spec.volumes().copy_from(proposed.volumes());
    }
    if release.is_enabled(Feature::InPlacePodLevelResourcesVerticalScaling) {
        spec.resources().copy_from(proposed.resources());
    }
    pod_level::keep_if_omitted(spec, Pod::of(old).spec(), release);
    pod_level::default_after_admission(pod.spec(), release);
}

fn resize(mut container: ContainerMut<'_>, proposed: Container<'_>) {
    *container.resources().raw() = proposed.resources().to_value();
    container
        .resize_policy()
        .copy_from(proposed.resize_policy());
}

/// Returns a reason if the pod cannot be resized at all.
pub(super) fn why_forbidden(pod: Pod<'_>, release: Release) -> Option<&'static str> {
    if pod_level::has_resources(pod.spec()) && !release.is_at_least(Minor::V1_35) {
        Some("pods with pod-level resources cannot be resized")
    } else if is_mirror(pod) {
        Some("static pods cannot be resized")
    } else {
        (pod.spec().os().name() == "windows").then_some("windows pods cannot be resized")
    }
}

pub(super) fn validate(pod: Pod<'_>, old: Pod<'_>, release: Release, errors: &mut Errors) {
    let spec = pod.spec();
    let before = old.spec();
    let class = qos_class_in(before, release);
    if qos_class_in(spec, release) != class {
        errors.push(
            spec.path()
                .invalid(
                    class,
                    "Pod QOS Class may not change as a result of resizing",
                )
                .immutable(),
        );
    }
    let running = old
        .status()
        .container_statuses()
        .iter()
        .find(|status| status.state().running().is_set());
    let unsupported = running.is_some_and(|status| !status.resources().is_set());
    errors.forbidden_if(
        unsupported,
        spec,
        "Pod running on node without support for resize",
    );

    if pod_level::has_resources(spec) || pod_level::has_resources(before) {
        if !release.is_enabled(Feature::InPlacePodLevelResourcesVerticalScaling) {
            return errors.push(Path::from("[]").forbidden(
                "resize of pods with pod-level resources is forbidden when \
                 InPlacePodLevelResourcesVerticalScalingEnabled feature gate is disabled",
            ));
        }
        validate_pod_level(spec, before, errors);
    }

    let errors_before = errors.len();
    validate_order(pod, old, errors);
    if errors.len() > errors_before {
        return;
    }
    for (container, earlier) in spec.containers().iter().zip(before.containers()) {
        validate_nothing_removed(
            container.resources(),
            earlier.resources(),
            "resource",
            errors,
        );
        let why = "only cpu and memory resources are mutable";
        errors.forbidden_if(changes_fixed_part(container, earlier), spec, why);
    }
    for (container, earlier) in spec.init_containers().iter().zip(before.init_containers()) {
        validate_init_container(container, earlier, release, errors);
    }
    validate_volumes(spec.volumes(), before.volumes(), errors);
}

fn validate_order(pod: Pod<'_>, old: Pod<'_>, errors: &mut Errors) {
    let mut compare = |containers: List<'_, Container<'_>>, earlier: List<'_, Container<'_>>| {
        if containers.len() != earlier.len() {
            return errors
                .push(containers.forbidden("containers may not be added or removed on resize"));
        }
        for (name, earlier) in containers.iter().map(Container::name).zip(earlier) {
            errors.forbidden_if(
                !name.same(earlier.name()),
                name,
                "containers may not be renamed or reordered on resize",
            );
        }
    };
    compare(pod.spec().containers(), old.spec().containers());
    compare(pod.spec().init_containers(), old.spec().init_containers());
}

fn validate_pod_level(spec: PodSpec<'_>, before: PodSpec<'_>, errors: &mut Errors) {
    let resources = spec.resources();
    if !resources.is_set() {
        return errors.push(resources.forbidden("pod-level resources cannot be removed"));
    }
    validate_nothing_removed(resources, before.resources(), "pod-level resource", errors);
    errors.forbidden_if(
        changes_other_resources(resources, before.resources()),
        spec,
        "only cpu and memory resources are mutable at pod-level",
    );
}

fn validate_init_container(
    container: Container<'_>,
    earlier: Container<'_>,
    release: Release,
    errors: &mut Errors,
) {
    if container.same(earlier) {
        return;
    }
    let spec = Path::from("spec");
    if !is_sidecar(container)
        && !release.is_enabled(Feature::InPlacePodVerticalScalingInitContainers)
    {
        let error = spec.forbidden("resources for non-sidecar init containers are immutable");
        return errors.push(error.immutable());
    }
    validate_nothing_removed(
        container.resources(),
        earlier.resources(),
        "resource",
        errors,
    );
    if changes_fixed_part(container, earlier) {
        errors.push(if release.is_at_least(Minor::V1_36) {
            container.forbidden(
                "only cpu and memory resources for init or sidecar containers are mutable",
            )
        } else {
            spec.forbidden("only cpu and memory resources for sidecar containers are mutable")
        });
    }
    let needs_restart = container
        .resize_policy()
        .iter()
        .any(|policy| policy.restart_policy() == "RestartContainer");
    errors.forbidden_if(
        needs_restart && !is_sidecar(container),
        container,
        "non-sidecar init containers with a resize policy of RestartContainer cannot be resized",
    );
}

/// Checks that no request or limit is gone. Its errors start with `subject`.
fn validate_nothing_removed(
    resources: ResourceRequirements<'_>,
    before: ResourceRequirements<'_>,
    subject: &str,
    errors: &mut Errors,
) {
    for (side, what) in [(Side::Requests, "requests"), (Side::Limits, "limits")] {
        let list = side.of(resources);
        if side.of(before).keys().any(|name| !list.contains_key(name)) {
            errors.push(list.forbidden(format!("{subject} {what} cannot be removed")));
        }
    }
}

fn changes_fixed_part(container: Container<'_>, earlier: Container<'_>) -> bool {
    !container.resize_policy().same(earlier.resize_policy())
        || changes_other_resources(container.resources(), earlier.resources())
}

/// Whether anything differs besides the amounts of CPU and memory.
fn changes_other_resources(
    resources: ResourceRequirements<'_>,
    before: ResourceRequirements<'_>,
) -> bool {
    let differs = |side: Side| {
        let list = side.of(resources);
        let before = side.of(before);
        let names = list.keys().chain(before.keys());
        names
            .filter(|name| !matches!(*name, "cpu" | "memory"))
            .any(|name| !list.get(name).same(before.get(name)))
    };
    !resources.claims().same(before.claims()) || differs(Side::Requests) || differs(Side::Limits)
}

/// Only the `sizeLimit` of an `emptyDir` in memory may change.
fn validate_volumes<'a>(
    volumes: List<'a, Volume<'a>>,
    before: List<'a, Volume<'a>>,
    errors: &mut Errors,
) {
    if volumes.len() != before.len() {
        return errors.push(volumes.forbidden("volumes may not be added or removed on resize"));
    }
    let without_limit = |volume: Volume<'_>| {
        let mut rest = volume.to_value();
        if let Some(directory) = rest.get_mut("emptyDir") {
            directory.remove("sizeLimit");
        }
        rest
    };
    for (volume, earlier) in volumes.iter().zip(before) {
        let limit = volume.empty_dir().size_limit();
        let earlier_limit = earlier.empty_dir().size_limit();
        if !volume.name().same(earlier.name()) {
            errors.push(
                volume
                    .name()
                    .forbidden("volumes may not be renamed or reordered on resize"),
            );
        } else if !Volume::of(&without_limit(volume)).same(Volume::of(&without_limit(earlier))) {
            errors.push(volume.forbidden(
                "only sizeLimit of memory-backed emptyDir volumes is mutable on resize",
            ));
        } else if limit.get().is_zero() != earlier_limit.get().is_zero() {
            errors
                .push(limit.forbidden(
                    "adding or removing sizeLimit on an existing volume is not allowed",
                ));
        } else if limit.get() != earlier_limit.get() && volume.empty_dir().medium() != "Memory" {
            errors.push(
                limit.forbidden("sizeLimit is only mutable for memory-backed emptyDir volumes"),
            );
        }
    }
}
