//! The `resize` subresource, which changes the CPU and memory of running containers.

use skeg_object::{Errors, Path, Value};
use skeg_schema::api::core::v1::{Container, ContainerMut, Pod, PodMut};
use skeg_schema::{List, View};

use super::resources::{Side, qos_class};
use super::{is_mirror, is_sidecar, reset_to_old};
use crate::check::Check;

/// Discards every change in the request except to the containers' resources and resize policies.
pub(super) fn prepare(object: &mut Value, old: &Value) {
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
}

fn resize(mut container: ContainerMut<'_>, proposed: Container<'_>) {
    *container.resources().raw() = proposed.resources().to_value();
    container
        .resize_policy()
        .copy_from(proposed.resize_policy());
}

/// Returns a reason if the pod cannot be resized at all.
pub(super) fn why_forbidden(pod: Pod<'_>) -> Option<&'static str> {
    let pod_level = pod.spec().resources();
    if !pod_level.requests().is_empty() || !pod_level.limits().is_empty() {
        Some("pods with pod-level resources cannot be resized")
    } else if is_mirror(pod) {
        Some("static pods cannot be resized")
    } else {
        (pod.spec().os().name() == "windows").then_some("windows pods cannot be resized")
    }
}

pub(super) fn validate(pod: Pod<'_>, old: Pod<'_>, errors: &mut Errors) {
    let spec = pod.spec();
    let before = old.spec();
    if qos_class(spec) != qos_class(before) {
        errors.push(
            spec.path()
                .invalid(
                    qos_class(before),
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

    let errors_before = errors.len();
    validate_order(pod, old, errors);
    if errors.len() > errors_before {
        return;
    }
    for (container, earlier) in spec.containers().iter().zip(before.containers()) {
        validate_container(container, earlier, errors);
    }
    for (container, earlier) in spec.init_containers().iter().zip(before.init_containers()) {
        if is_sidecar(container) {
            validate_container(container, earlier, errors);
        } else {
            errors.forbidden_change_if(
                !container.same(earlier),
                spec,
                "resources for non-sidecar init containers are immutable",
            );
        }
    }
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

fn validate_container(container: Container<'_>, earlier: Container<'_>, errors: &mut Errors) {
    let resources = container.resources();
    let before = earlier.resources();
    let mut changes_immutable = !container.resize_policy().same(earlier.resize_policy())
        || !resources.claims().same(before.claims());
    for side in [Side::Requests, Side::Limits] {
        let list = side.of(resources);
        let before = side.of(before);
        let why = match side {
            Side::Requests => "resource requests cannot be removed",
            Side::Limits => "resource limits cannot be removed",
        };
        errors.forbidden_if(
            before.keys().any(|name| !list.contains_key(name)),
            list,
            why,
        );
        let mut others = list
            .keys()
            .chain(before.keys())
            .filter(|name| !matches!(*name, "cpu" | "memory"));
        changes_immutable |= others.any(|name| !list.get(name).same(before.get(name)));
    }
    if changes_immutable {
        errors.push(Path::from("spec").forbidden("only cpu and memory resources are mutable"));
    }
}
