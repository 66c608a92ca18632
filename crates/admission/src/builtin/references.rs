//! The other objects that a pod names.

use skeg_kinds::core::pod::all_containers;
use skeg_schema::View;
use skeg_schema::api::core::v1::{Container, PodSpec, Volume, VolumeProjection};

/// The Secrets that a container's environment is taken from.
pub(super) fn secrets_in_environment(container: Container<'_>) -> impl Iterator<Item = &str> {
    let single = container.env().iter().filter_map(|variable| variable.value_from().secret_key_ref().present());
    let whole = container.env_from().iter().filter_map(|source| source.secret_ref().present());
    single.map(|reference| reference.name().get()).chain(whole.map(|reference| reference.name().get()))
}

pub(super) fn projections(spec: PodSpec<'_>) -> impl Iterator<Item = VolumeProjection<'_>> {
    spec.volumes().iter().flat_map(|volume| volume.projected().sources())
}

pub(super) fn names_secret(spec: PodSpec<'_>) -> bool {
    // Each of the many kinds of volume that can have credentials names them by one of these.
    let has_credentials = |volume: Volume<'_>| {
        let mut fields =
            volume.value().into_iter().flat_map(|volume| volume.entries()).flat_map(|(_, source)| source.entries());
        fields.any(|(field, _)| matches!(field, "secretName" | "secretRef" | "nodePublishSecretRef"))
    };
    !spec.image_pull_secrets().is_empty()
        || all_containers(spec).any(|container| secrets_in_environment(container).next().is_some())
        || spec.volumes().iter().any(has_credentials)
        || projections(spec).any(|source| source.secret().is_set())
}

/// Whether running the pod needs any object but the pod itself.
pub(super) fn names_any_object(spec: PodSpec<'_>) -> bool {
    let reads_config = |container: Container<'_>| {
        container.env().iter().any(|variable| variable.value_from().config_map_key_ref().is_set())
            || container.env_from().iter().any(|source| source.config_map_ref().is_set())
    };
    let needs_object = |volume: Volume<'_>| {
        let claims = volume.persistent_volume_claim().is_set() || volume.ephemeral().is_set();
        claims || volume.config_map().is_set() || volume.csi().is_set() || volume.glusterfs().is_set()
    };
    let projects_object = |source: VolumeProjection<'_>| {
        source.value().is_some_and(|source| source.entries().any(|(kind, _)| kind != "downwardAPI"))
    };
    !spec.service_account_name().is_empty()
        || !spec.resource_claims().is_empty()
        || names_secret(spec)
        || all_containers(spec).any(reads_config)
        || spec.volumes().iter().any(needs_object)
        || projections(spec).any(projects_object)
}
