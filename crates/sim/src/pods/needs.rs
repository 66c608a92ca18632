//! The objects that a pod cannot start without, and a kubelet's words for each that is missing.

use skeg_client::Informer;
use skeg_client::resources::{CONFIG_MAPS, PERSISTENT_VOLUME_CLAIMS, SECRETS};
use skeg_object::Value;
use skeg_schema::View;
use skeg_schema::api::core::v1::{
    ConfigMap, ConfigMapEnvSource, ConfigMapKeySelector, ConfigMapProjection, Container,
    PersistentVolumeClaim, Pod, Volume,
};

use crate::Simulator;

pub(super) struct Needs {
    config_maps: Source,
    secrets: Source,
    claims: Informer,
}

/// Secrets are referred to and keyed as ConfigMaps are, so the views of the one serve both.
struct Source {
    kind: &'static str,
    objects: Informer,
    /// Whether one that is not there is taken to exist.
    is_presumed: bool,
}

type Checked = Result<(), String>;

impl Needs {
    pub(super) fn new(simulator: &Simulator) -> Self {
        let [config_maps, secrets] = [CONFIG_MAPS, SECRETS].map(|resource| Source {
            kind: &resource.kind,
            objects: simulator.informer(resource),
            is_presumed: simulator.cannot_see(resource),
        });
        Self {
            config_maps,
            secrets,
            claims: simulator.informer(PERSISTENT_VOLUME_CLAIMS),
        }
    }

    pub(super) fn informers(&self) -> [&Informer; 3] {
        [
            &self.config_maps.objects,
            &self.secrets.objects,
            &self.claims,
        ]
    }

    /// Why each volume that a container uses cannot be mounted.
    pub(super) fn unmountable(&self, pod: &Value) -> Vec<String> {
        let spec = Pod::of(pod).spec();
        let is_used = |volume: &Volume<'_>| {
            skeg_kinds::core::pod::all_containers(spec).any(|container| {
                let mounts = container.volume_mounts().iter().map(|mount| mount.name());
                mounts
                    .chain(container.volume_devices().iter().map(|it| it.name()))
                    .any(|it| it.same(volume.name()))
            })
        };
        let failures = spec.volumes().iter().filter(is_used).filter_map(|volume| {
            let why = self.mount(pod, volume).err()?;
            Some(format!(
                "MountVolume.SetUp failed for volume {:?} : {why}",
                volume.name().get()
            ))
        });
        failures.collect()
    }

    fn mount(&self, pod: &Value, volume: Volume<'_>) -> Checked {
        let namespace = pod.namespace();
        let config_map = volume.config_map();
        self.config_maps
            .mount(namespace, config_map.name().get(), config_map.cast())?;
        self.secrets.mount(
            namespace,
            volume.secret().secret_name().get(),
            volume.secret().cast(),
        )?;
        for source in volume.projected().sources() {
            self.config_maps.mount(
                namespace,
                source.config_map().name().get(),
                source.config_map(),
            )?;
            self.secrets.mount(
                namespace,
                source.secret().name().get(),
                source.secret().cast(),
            )?;
        }
        let name = match volume.persistent_volume_claim().claim_name().opt() {
            Some(name) => name.to_owned(),
            None if volume.ephemeral().is_set() => {
                format!("{}-{}", pod.name(), volume.name().get())
            }
            None => return Ok(()),
        };
        let claim = self
            .claims
            .find(namespace, &name)
            .ok_or(format!("persistentvolumeclaim {name:?} not found"))?;
        let is_bound = PersistentVolumeClaim::of(&claim.tree()).status().phase() == "Bound";
        is_bound
            .then_some(())
            .ok_or(format!("persistentvolumeclaim {name:?} is not bound"))
    }

    pub(super) fn environment(&self, namespace: &str, container: Container<'_>) -> Checked {
        for source in container.env_from() {
            self.config_maps
                .import(namespace, source.config_map_ref())?;
            self.secrets.import(namespace, source.secret_ref().cast())?;
        }
        container
            .env()
            .iter()
            .map(|variable| variable.value_from())
            .try_for_each(|source| {
                self.config_maps
                    .select(namespace, source.config_map_key_ref())?;
                self.secrets
                    .select(namespace, source.secret_key_ref().cast())
            })
    }
}

impl Source {
    fn mount(&self, namespace: &str, name: &str, source: ConfigMapProjection<'_>) -> Checked {
        if !source.is_set() || source.optional().get() {
            return Ok(());
        }
        let missing = self.missing_key(
            namespace,
            name,
            source.items().iter().map(|item| item.key().get()),
        )?;
        let noun = if self.kind == "Secret" {
            "references non-existent secret"
        } else {
            "configmap references non-existent config"
        };
        missing.map_or(Ok(()), |key| Err(format!("{noun} key: {key}")))
    }

    fn import(&self, namespace: &str, source: ConfigMapEnvSource<'_>) -> Checked {
        if !source.is_set() || source.optional().get() {
            return Ok(());
        }
        self.missing_key(namespace, source.name().get(), [])
            .map(drop)
    }

    fn select(&self, namespace: &str, source: ConfigMapKeySelector<'_>) -> Checked {
        if !source.is_set() || source.optional().get() {
            return Ok(());
        }
        let name = source.name().get();
        let missing = self.missing_key(namespace, name, [source.key().get()])?;
        missing.map_or(Ok(()), |key| {
            Err(format!(
                "couldn't find key {key} in {} {namespace}/{name}",
                self.kind
            ))
        })
    }

    /// Fails if the object itself is missing.
    fn missing_key<'a>(
        &self,
        namespace: &str,
        name: &str,
        keys: impl IntoIterator<Item = &'a str>,
    ) -> Result<Option<&'a str>, String> {
        let Some(tree) = self.objects.find(namespace, name).map(|found| found.tree()) else {
            return if self.is_presumed {
                Ok(None)
            } else {
                Err(format!("{} {name:?} not found", self.kind.to_lowercase()))
            };
        };
        let object = ConfigMap::of(&tree);
        Ok(keys.into_iter().find(|key| {
            !object.data().contains_key(key) && !object.binary_data().contains_key(key)
        }))
    }
}
