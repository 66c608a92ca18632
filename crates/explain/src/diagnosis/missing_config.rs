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
use crate::report::ObjectRef;
use crate::world::World;

/// A pod's reference to a Secret or a ConfigMap. Its name is empty if the pod has none there.
struct Reference<'a> {
    resource: &'static Resource,
    name: &'a str,
    is_optional: bool,
    /// The keys that the object must have.
    keys: Vec<&'a str>,
}

impl<'a> Reference<'a> {
    fn new(resource: &'static Resource, name: Text<'a>, optional: Flag<'a>) -> Self {
        Self {
            resource,
            name: name.get(),
            is_optional: optional.get(),
            keys: Vec::new(),
        }
    }

    fn with_keys(mut self, keys: impl IntoIterator<Item = Text<'a>>) -> Self {
        self.keys.extend(keys.into_iter().map(|key| key.get()));
        self
    }

    fn is_required(&self) -> bool {
        !self.name.is_empty() && !self.is_optional
    }

    fn in_namespace(&self, namespace: &str) -> ObjectRef {
        ObjectRef::named(self.resource, namespace, self.name)
    }

    /// The kind, as a kubelet's messages spell it.
    fn noun(&self) -> String {
        self.resource.kind.as_str().to_lowercase()
    }
}

/// A Secret or a ConfigMap that does not exist, or lacks a key. It is printed as part of a sentence.
pub(crate) struct Missing {
    pub object: ObjectRef,
    key: Option<String>,
}

impl std::fmt::Display for Missing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Some(key) = &self.key {
            write!(f, "the key {key} of ")?;
        }
        self.object.fmt(f)
    }
}

/// What a new pod with this spec would wait for.
pub(crate) fn missing_for_new_pod(
    world: &World,
    namespace: &str,
    spec: PodSpec<'_>,
) -> Option<Missing> {
    let mut required = references(spec).into_iter().filter(Reference::is_required);
    required.find_map(|reference| {
        let wanted = reference.in_namespace(namespace);
        let Some(object) = world.find(&wanted) else {
            return world.lacks(&wanted).then_some(Missing {
                object: wanted,
                key: None,
            });
        };
        let has_key = |key: &str| {
            ["data", "binaryData"]
                .iter()
                .any(|it| object[*it].get(key).is_some())
        };
        let key = reference.keys.iter().find(|key| !has_key(key))?;
        Some(Missing {
            object: wanted,
            key: Some((*key).to_owned()),
        })
    })
}

/// The object that the pod's kubelet is waiting for.
pub(super) fn awaited_object(world: &World, pod: &Value) -> Option<ObjectRef> {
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
        .filter(Reference::is_required)
        .find(is_missing)?;
    Some(missing.in_namespace(pod.namespace()))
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
    for volume in spec.volumes().iter().filter(|&it| is_mounted(spec, it)) {
        let config_map = volume.config_map();
        let secret = volume.secret();
        references.extend([
            Reference::new(CONFIG_MAPS, config_map.name(), config_map.optional())
                .with_keys(config_map.items().iter().map(|item| item.key())),
            Reference::new(SECRETS, secret.secret_name(), secret.optional())
                .with_keys(secret.items().iter().map(|item| item.key())),
        ]);
        for source in volume.projected().sources() {
            let config_map = source.config_map();
            let secret = source.secret();
            references.extend([
                Reference::new(CONFIG_MAPS, config_map.name(), config_map.optional())
                    .with_keys(config_map.items().iter().map(|item| item.key())),
                Reference::new(SECRETS, secret.name(), secret.optional())
                    .with_keys(secret.items().iter().map(|item| item.key())),
            ]);
        }
    }
    for container in all_containers(spec) {
        for source in container.env_from() {
            let config_map = source.config_map_ref();
            let secret = source.secret_ref();
            references.extend([
                Reference::new(CONFIG_MAPS, config_map.name(), config_map.optional()),
                Reference::new(SECRETS, secret.name(), secret.optional()),
            ]);
        }
        for variable in container.env() {
            let config_map = variable.value_from().config_map_key_ref();
            let secret = variable.value_from().secret_key_ref();
            references.extend([
                Reference::new(CONFIG_MAPS, config_map.name(), config_map.optional())
                    .with_keys([config_map.key()]),
                Reference::new(SECRETS, secret.name(), secret.optional()).with_keys([secret.key()]),
            ]);
        }
    }
    references
}

/// A kubelet sets up only the volumes that a container uses.
fn is_mounted(spec: PodSpec<'_>, volume: Volume<'_>) -> bool {
    let mut mounts = all_containers(spec).flat_map(|container| container.volume_mounts());
    mounts.any(|mount| mount.name() == volume.name().get())
}
