//! The `resize` subresource, which changes the CPU and memory of running containers.

use skeg_object::{Errors, Path, Value};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Container, ContainerMut, Pod, PodMut};

use super::resources::{Side, quality_of_service};
use super::{MIRROR_ANNOTATION, is_sidecar, take_back};
use crate::check::Check;

/// Keeps of the proposal only the containers' resources and resize policies.
pub(super) fn prepare(object: &mut Value, old: &Value) {
    let (spec, before) = (Pod::of(object).spec(), Pod::of(old).spec());
    // Validation reports containers that were added, removed or reordered.
    if !names(spec.containers().iter().chain(spec.init_containers()))
        .eq(names(before.containers().iter().chain(before.init_containers())))
        || spec.containers().len() != before.containers().len()
    {
        return;
    }
    let proposed = take_back(object, old);
    let resize = |(mut container, proposed): (ContainerMut<'_>, Container<'_>)| {
        *container.resources().raw() = proposed.resources().to_value();
        container.resize_policy().copy_from(proposed.resize_policy());
    };
    let (mut pod, proposed) = (PodMut::of(object), Pod::of(&proposed).spec());
    pod.spec().containers().iter().zip(proposed.containers()).for_each(resize);
    pod.spec().init_containers().iter().zip(proposed.init_containers()).for_each(resize);
}

fn names<'a>(containers: impl Iterator<Item = Container<'a>>) -> impl Iterator<Item = &'a str> {
    containers.map(|container| container.name().get())
}

pub(super) fn validate(pod: Pod<'_>, old: Pod<'_>, errors: &mut Errors) {
    let (spec, before) = (pod.spec(), old.spec());
    if old.metadata().annotations().contains_key(MIRROR_ANNOTATION) {
        return errors.push(Path::default().forbidden("static pods cannot be resized"));
    }
    if before.os().name() == "windows" {
        return errors.push(Path::default().forbidden("windows pods cannot be resized"));
    }
    if before.resources().is_set() {
        return errors.push(spec.forbidden("pods with pod-level resources cannot be resized"));
    }
    if quality_of_service(spec) != quality_of_service(before) {
        errors.push(
            spec.path().invalid(quality_of_service(before), "Pod QOS Class may not change as a result of resizing"),
        );
    }
    let running = old.status().container_statuses().iter().find(|status| status.state().running().is_set());
    let unsupported = running.is_some_and(|status| !status.resources().is_set());
    errors.forbidden_if(unsupported, spec, "Pod running on node without support for resize");

    for (containers, earlier, init) in
        [(spec.containers(), before.containers(), false), (spec.init_containers(), before.init_containers(), true)]
    {
        if !names(containers.iter()).eq(names(earlier.iter())) {
            errors.push(containers.forbidden("containers may not be added, removed, renamed or reordered on resize"));
            continue;
        }
        for (container, earlier) in containers.iter().zip(earlier) {
            let fixed = init && !is_sidecar(container) && !container.resources().same(earlier.resources());
            errors.forbidden_if(fixed, spec, "resources for non-sidecar init containers are immutable");
            for side in [Side::Requests, Side::Limits] {
                let (list, earlier) = (side.of(container.resources()), side.of(earlier.resources()));
                errors.forbidden_if(
                    earlier.keys().any(|name| !list.contains_key(name)),
                    list,
                    "resources cannot be removed",
                );
                let mut others = list.iter().filter(|(name, _)| !matches!(*name, "cpu" | "memory"));
                errors.forbidden_if(
                    others.any(|(name, amount)| !amount.same(earlier.get(name))),
                    spec,
                    "only cpu and memory resources are mutable",
                );
            }
        }
    }
}
