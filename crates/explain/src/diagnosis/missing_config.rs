//! Finds the Secret or ConfigMap without which a pod cannot start.
//!
//! `skeg check` does not count such a pod as a failure if a Job or an operator among the manifests
//! may be meant to create the object.

use itertools::Itertools;
use skeg_client::Resource;
use skeg_client::resources::{CONFIG_MAPS, SECRETS};
use skeg_kinds::core::pod::all_containers;
use skeg_object::Value;
use skeg_schema::api::core::v1::{ContainerStatus, Pod, PodSpec, Volume};
use skeg_schema::{Flag, Text};

use crate::foreign_text;
use crate::world::World;

/// A pod's reference to a Secret or a ConfigMap. Its name is empty if the pod has none there.
struct Reference<'a> {
    resource: &'static Resource,
    name: &'a str,
    is_optional: bool,
}

impl<'a> Reference<'a> {
    fn new(resource: &'static Resource, name: Text<'a>, optional: Flag<'a>) -> Self {
        Self {
            resource,
            name: name.get(),
            is_optional: optional.get(),
        }
    }

    /// The kind, as a kubelet's messages spell it.
    fn noun(&self) -> String {
        self.resource.kind.as_str().to_lowercase()
    }
}

/// The object that the pod's kubelet is waiting for, named as in `secret "tls"`.
pub(super) fn awaited_object(world: &World, pod: &Value) -> Option<String> {
    let messages = kubelet_messages(world, pod);
    if messages.is_empty() {
        return None;
    }
    let is_missing = |reference: &Reference<'_>| {
        if world.knows(reference.resource) {
            return world
                .get(reference.resource, pod.namespace(), reference.name)
                .is_none();
        }
        // A simulated node presumes that an object exists if its kind could not be read, so only
        // the source's own kubelet can have said otherwise.
        let noun = reference.noun();
        messages
            .iter()
            .any(|message| foreign_text::missing_object_in(message, &noun) == Some(reference.name))
    };
    let missing = references(Pod::of(pod).spec())
        .into_iter()
        .filter(|reference| !reference.name.is_empty() && !reference.is_optional)
        .find(is_missing)?;
    Some(format!("{} {:?}", missing.noun(), missing.name))
}

/// The messages with which the kubelet reports that it cannot set up a volume or an environment.
fn kubelet_messages<'a>(world: &'a World, pod: &'a Value) -> Vec<&'a str> {
    let mut messages = world
        .warnings(pod)
        .filter(|event| event.reason == "FailedMount")
        .map(|event| event.message)
        .collect_vec();
    let status = Pod::of(pod).status();
    let containers = status
        .init_container_statuses()
        .iter()
        .chain(status.container_statuses());
    for waiting in containers.map(|container: ContainerStatus<'_>| container.state().waiting()) {
        if waiting.reason() == "CreateContainerConfigError" {
            messages.push(waiting.message().get());
        }
    }
    messages
}

/// The references in the order in which a kubelet needs them: volumes first, then environments.
fn references(spec: PodSpec<'_>) -> Vec<Reference<'_>> {
    let mut references = Vec::new();
    let mut add =
        |resource, name, optional| references.push(Reference::new(resource, name, optional));
    for volume in spec
        .volumes()
        .iter()
        .filter(|&volume| is_mounted(spec, volume))
    {
        add(
            CONFIG_MAPS,
            volume.config_map().name(),
            volume.config_map().optional(),
        );
        add(
            SECRETS,
            volume.secret().secret_name(),
            volume.secret().optional(),
        );
        for source in volume.projected().sources() {
            add(
                CONFIG_MAPS,
                source.config_map().name(),
                source.config_map().optional(),
            );
            add(SECRETS, source.secret().name(), source.secret().optional());
        }
    }
    for container in all_containers(spec) {
        for source in container.env_from() {
            let config_map = source.config_map_ref();
            add(CONFIG_MAPS, config_map.name(), config_map.optional());
            let secret = source.secret_ref();
            add(SECRETS, secret.name(), secret.optional());
        }
        for variable in container.env() {
            let config_map = variable.value_from().config_map_key_ref();
            add(CONFIG_MAPS, config_map.name(), config_map.optional());
            let secret = variable.value_from().secret_key_ref();
            add(SECRETS, secret.name(), secret.optional());
        }
    }
    references
}

/// A kubelet sets up only the volumes that a container uses.
fn is_mounted(spec: PodSpec<'_>, volume: Volume<'_>) -> bool {
    let mut mounts = all_containers(spec).flat_map(|container| container.volume_mounts());
    mounts.any(|mount| mount.name() == volume.name().get())
}
