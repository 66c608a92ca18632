//! Checks for the ConfigMaps, Secrets, PVCs and ClusterTrustBundles without which a pod cannot start.
//! What is missing is reported in the kubelet's words.

use skeg_client::resources::{
    CLUSTER_TRUST_BUNDLES, CONFIG_MAPS, PERSISTENT_VOLUME_CLAIMS, SECRETS,
};
use skeg_client::{Informer, Key, Resource};
use skeg_object::selector::LabelSelector;
use skeg_object::{Str, Value};
use skeg_release::Feature;
use skeg_schema::View;
use skeg_schema::api::core::v1::{
    ClusterTrustBundleProjection, ConfigMap, ConfigMapEnvSource, ConfigMapKeySelector,
    ConfigMapProjection, Container, PersistentVolumeClaim, Pod, PodSpec, Volume,
};

use crate::Simulator;

/// The objects that pods can depend on.
pub(super) struct Dependencies {
    config_maps: KeyedObjects,
    secrets: KeyedObjects,
    claims: Informer,
    trust_bundles: Informer,
    /// Whether they are taken to exist, as for [`KeyedObjects::is_presumed`].
    are_bundles_presumed: bool,
}

/// The ConfigMaps or the Secrets. Pods refer to both with the same fields, so the views for
/// ConfigMaps serve for both.
struct KeyedObjects {
    kind: &'static str,
    objects: Informer,
    /// Whether a missing object is taken to exist, as in a sealed copy of a cluster that could not
    /// read this kind.
    is_presumed: bool,
}

/// What keeps a volume from being mounted, or a container's environment from being built.
#[derive(Debug, thiserror::Error)]
pub(super) enum Missing {
    #[error("{} {name:?} not found", kind.to_lowercase())]
    Object { kind: &'static str, name: Str },
    #[error("persistentvolumeclaim {0:?} is not bound")]
    Binding(Str),
    #[error("combination of signerName and labelSelector matched zero ClusterTrustBundles")]
    TrustBundles,
    #[error("configmap references non-existent config key: {0}")]
    ConfigMapItem(Str),
    #[error("references non-existent secret key: {0}")]
    SecretItem(Str),
    #[error("couldn't find key {key} in {kind} {object}")]
    Variable {
        key: Str,
        kind: &'static str,
        object: Key,
    },
}

/// The volumes that a container uses. A kubelet mounts no others.
pub(super) fn used_volumes(spec: PodSpec<'_>) -> impl Iterator<Item = Volume<'_>> {
    spec.volumes().iter().filter(move |volume| {
        skeg_kinds::core::pod::all_containers(spec).any(|container| {
            let mounts = container.volume_mounts().iter().map(|mount| mount.name());
            let devices = container
                .volume_devices()
                .iter()
                .map(|device| device.name());
            mounts.chain(devices).any(|name| name.same(volume.name()))
        })
    })
}

type Checked = Result<(), Missing>;

impl Dependencies {
    pub(super) fn new(simulator: &Simulator) -> Self {
        let source = |resource: &'static Resource| KeyedObjects {
            kind: &resource.kind,
            objects: simulator.informer(resource),
            is_presumed: simulator.cannot_see(resource),
        };
        Self {
            config_maps: source(CONFIG_MAPS),
            secrets: source(SECRETS),
            claims: simulator.informer(PERSISTENT_VOLUME_CLAIMS),
            are_bundles_presumed: simulator.cannot_see(CLUSTER_TRUST_BUNDLES),
            trust_bundles: if simulator
                .connection
                .release()
                .is_enabled(Feature::ClusterTrustBundle)
            {
                simulator.informer(CLUSTER_TRUST_BUNDLES)
            } else {
                Informer::empty()
            },
        }
    }

    pub(super) fn informers(&self) -> [&Informer; 4] {
        [
            &self.config_maps.objects,
            &self.secrets.objects,
            &self.claims,
            &self.trust_bundles,
        ]
    }

    /// The message of a `FailedMount` Event for each volume that a container uses and that cannot
    /// be mounted.
    pub(super) fn unmountable(&self, pod: &Value) -> Vec<String> {
        let spec = Pod::of(pod).spec();
        let failures = used_volumes(spec).filter_map(|volume| {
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
            self.check_trust_bundles(source.cluster_trust_bundle())?;
        }
        let name = match volume.persistent_volume_claim().claim_name().opt() {
            Some(name) => name.to_owned(),
            None if volume.ephemeral().is_set() => {
                format!("{}-{}", pod.name(), volume.name().get())
            }
            None => return Ok(()),
        };
        let Some(claim) = self.claims.find(namespace, &name) else {
            return Err(Missing::Object {
                kind: "PersistentVolumeClaim",
                name: name.into(),
            });
        };
        if PersistentVolumeClaim::of(&claim.tree()).status().phase() != "Bound" {
            return Err(Missing::Binding(name.into()));
        }
        Ok(())
    }

    /// A projection needs the bundle that it names, or else at least one that it selects.
    fn check_trust_bundles(&self, source: ClusterTrustBundleProjection<'_>) -> Checked {
        if !source.is_set() || source.optional().get() || self.are_bundles_presumed {
            return Ok(());
        }
        if let Some(name) = source.name().opt() {
            return match self.trust_bundles.find("", name) {
                Some(_) => Ok(()),
                None => Err(Missing::Object {
                    kind: "ClusterTrustBundle",
                    name: name.into(),
                }),
            };
        }
        // Without a selector, none is selected.
        let selector = source
            .label_selector()
            .value()
            .map(LabelSelector::from_value);
        if let Some(Ok(selector)) = selector {
            let mut bundles = self.trust_bundles.selected("", &selector).into_iter();
            if bundles.any(|bundle| source.signer_name() == bundle.field("spec.signerName")) {
                return Ok(());
            }
        }
        Err(Missing::TrustBundles)
    }

    /// Checks what a container's `envFrom` and `env` refer to.
    pub(super) fn environment(&self, namespace: &str, container: Container<'_>) -> Checked {
        for source in container.env_from() {
            self.config_maps
                .check_env_from(namespace, source.config_map_ref())?;
            self.secrets
                .check_env_from(namespace, source.secret_ref().cast())?;
        }
        for variable in container.env() {
            let source = variable.value_from();
            self.config_maps
                .check_key_ref(namespace, source.config_map_key_ref())?;
            self.secrets
                .check_key_ref(namespace, source.secret_key_ref().cast())?;
        }
        Ok(())
    }
}

impl KeyedObjects {
    fn mount(&self, namespace: &str, name: &str, source: ConfigMapProjection<'_>) -> Checked {
        if !source.is_set() || source.optional().get() {
            return Ok(());
        }
        let missing = self.missing_key(
            namespace,
            name,
            source.items().iter().map(|item| item.key().get()),
        )?;
        match missing {
            None => Ok(()),
            Some(key) if self.kind == "Secret" => Err(Missing::SecretItem(key.into())),
            Some(key) => Err(Missing::ConfigMapItem(key.into())),
        }
    }

    fn check_env_from(&self, namespace: &str, source: ConfigMapEnvSource<'_>) -> Checked {
        if !source.is_set() || source.optional().get() {
            return Ok(());
        }
        self.missing_key(namespace, source.name().get(), [])?;
        Ok(())
    }

    fn check_key_ref(&self, namespace: &str, source: ConfigMapKeySelector<'_>) -> Checked {
        if !source.is_set() || source.optional().get() {
            return Ok(());
        }
        let name = source.name().get();
        match self.missing_key(namespace, name, [source.key().get()])? {
            None => Ok(()),
            Some(key) => Err(Missing::Variable {
                key: key.into(),
                kind: self.kind,
                object: Key::new(namespace, name),
            }),
        }
    }

    /// The first of `keys` that an object lacks. Fails if the object itself is missing.
    fn missing_key<'a>(
        &self,
        namespace: &str,
        name: &str,
        keys: impl IntoIterator<Item = &'a str>,
    ) -> Result<Option<&'a str>, Missing> {
        let Some(tree) = self.objects.find(namespace, name).map(|found| found.tree()) else {
            return if self.is_presumed {
                Ok(None)
            } else {
                Err(Missing::Object {
                    kind: self.kind,
                    name: name.into(),
                })
            };
        };
        let object = ConfigMap::of(&tree);
        Ok(keys.into_iter().find(|key| {
            !object.data().contains_key(key) && !object.binary_data().contains_key(key)
        }))
    }
}
