//! Fields behind feature gates that are off by default. They are dropped without a word, as upstream drops them.

use std::collections::HashSet;

use skeg_object::Str;
use skeg_schema::View;
use skeg_schema::api::core::v1::{ContainerMut, ContainerStatusMut, PodSpecMut, PodStatusMut};

use super::is_sidecar;

pub(super) fn drop_from_spec(mut spec: PodSpecMut<'_>) {
    spec.hostname_override().clear();
    let images = spec.view().volumes().iter().filter(|volume| volume.image().is_set());
    let images: HashSet<Str> = images.map(|volume| volume.name().get().into()).collect();
    spec.volumes().retain(|volume| !volume.image().is_set());
    for mut volume in spec.volumes().iter() {
        if let Some(mut projected) = volume.projected().existing() {
            for mut source in projected.sources().iter() {
                source.cluster_trust_bundle().clear();
                source.pod_certificate().clear();
            }
        }
    }
    spec.init_containers().iter().for_each(|container| drop_from_container(container, true, &images));
    spec.containers().iter().for_each(|container| drop_from_container(container, false, &images));
    for mut container in spec.ephemeral_containers().iter() {
        drop_from_container(ContainerMut::of(container.raw()), false, &images);
    }
}

/// `images` are the names of the image volumes, whose mounts go with them.
fn drop_from_container(mut container: ContainerMut<'_>, is_init: bool, images: &HashSet<Str>) {
    container.volume_mounts().retain(|mount| !images.contains(mount.name().get()));
    container.restart_policy_rules().clear();
    if !(is_init && is_sidecar(container.view())) {
        container.restart_policy().clear();
    }
    for mut variable in container.env().iter() {
        if let Some(mut source) = variable.value_from().existing() {
            source.file_key_ref().clear();
        }
    }
    let had_signal =
        container.lifecycle().existing().and_then(|mut lifecycle| lifecycle.stop_signal().take()).is_some();
    if had_signal && container.raw()["lifecycle"].entries().next().is_none() {
        container.lifecycle().clear();
    }
}

pub(super) fn drop_from_status(mut status: PodStatusMut<'_>) {
    let drop_from_container = |mut container: ContainerStatusMut<'_>| container.allocated_resources_status().clear();
    status.extended_resource_claim_status().clear();
    status.init_container_statuses().iter().for_each(drop_from_container);
    status.container_statuses().iter().for_each(drop_from_container);
    status.ephemeral_container_statuses().iter().for_each(drop_from_container);
}
