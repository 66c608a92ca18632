//! Lists the other objects that a pod refers to. The Node authorizer uses these to decide what a
//! kubelet may read.

use skeg_schema::View;
use skeg_schema::api::core::v1::{Container, Pod, PodSpec, Volume, VolumeProjection};

use super::all_containers;

/// The sources of all the pod's projected volumes.
pub fn projections(spec: PodSpec<'_>) -> impl Iterator<Item = VolumeProjection<'_>> {
    spec.volumes()
        .iter()
        .flat_map(|volume| volume.projected().sources())
}

/// The Secrets that a container's environment is taken from.
pub fn secrets_in_environment(container: Container<'_>) -> impl Iterator<Item = &str> {
    let single = container
        .env()
        .iter()
        .filter_map(|variable| variable.value_from().secret_key_ref().present());
    let whole = container
        .env_from()
        .iter()
        .filter_map(|source| source.secret_ref().present());
    single
        .map(|reference| reference.name().get())
        .chain(whole.map(|reference| reference.name().get()))
}

/// The names of the Secrets that a pod uses for pulling images, in its environment or in volumes.
pub fn secrets(spec: PodSpec<'_>) -> impl Iterator<Item = &str> {
    // Every volume source that takes credentials names its Secret in one of these fields.
    let sources = spec
        .volumes()
        .as_slice()
        .iter()
        .flat_map(|volume| volume.entries());
    let credentials =
        sources
            .flat_map(|(_, source)| source.entries())
            .filter_map(|(field, value)| match field {
                "secretName" => Some(value.text()),
                "secretRef" | "nodePublishSecretRef" => Some(value["name"].text()),
                _ => None,
            });
    let projected =
        projections(spec).filter_map(|source| Some(source.secret().present()?.name().get()));
    let for_images = spec
        .image_pull_secrets()
        .iter()
        .map(|secret| secret.name().get());
    for_images
        .chain(all_containers(spec).flat_map(secrets_in_environment))
        .chain(credentials)
        .chain(projected)
}

/// The names of the ConfigMaps that a pod uses in its environment or in volumes.
pub fn config_maps(spec: PodSpec<'_>) -> impl Iterator<Item = &str> {
    let variables = all_containers(spec).flat_map(|container| container.env());
    let single = variables
        .filter_map(|variable| Some(variable.value_from().config_map_key_ref().present()?.name()));
    let sources = all_containers(spec).flat_map(|container| container.env_from());
    let whole = sources.filter_map(|source| Some(source.config_map_ref().present()?.name()));
    let mounted = spec
        .volumes()
        .iter()
        .filter_map(|volume| Some(volume.config_map().present()?.name()));
    let projected =
        projections(spec).filter_map(|source| Some(source.config_map().present()?.name()));
    single
        .chain(whole)
        .chain(mounted)
        .chain(projected)
        .map(|name| name.get())
}

/// The names of a pod's ResourceClaims: those in its spec, and those generated for it from
/// templates.
pub fn resource_claims(pod: Pod<'_>) -> impl Iterator<Item = &str> {
    let listed = pod
        .spec()
        .resource_claims()
        .iter()
        .filter_map(move |claim| {
            let generated = || {
                pod.status()
                    .resource_claim_statuses()
                    .iter()
                    .find(|status| status.name().same(claim.name()))
            };
            claim
                .resource_claim_name()
                .opt()
                .or_else(|| generated()?.resource_claim_name().opt())
        });
    listed.chain(
        pod.status()
            .extended_resource_claim_status()
            .resource_claim_name()
            .opt(),
    )
}

/// Whether the pod refers to any other API object, such as a ServiceAccount, Secret or PVC.
pub fn names_any_object(spec: PodSpec<'_>) -> bool {
    let needs_object = |volume: Volume<'_>| {
        let claims = volume.persistent_volume_claim().is_set() || volume.ephemeral().is_set();
        claims || volume.csi().is_set() || volume.glusterfs().is_set()
    };
    let projects_object = |source: VolumeProjection<'_>| {
        source
            .value()
            .is_some_and(|source| source.entries().any(|(kind, _)| kind != "downwardAPI"))
    };
    !spec.service_account_name().is_empty()
        || !spec.resource_claims().is_empty()
        || secrets(spec).next().is_some()
        || config_maps(spec).next().is_some()
        || spec.volumes().iter().any(needs_object)
        || projections(spec).any(projects_object)
}
