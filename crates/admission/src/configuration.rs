//! Reads an AdmissionConfiguration (`--admission-control-config-file`): the settings of each
//! plugin, which are in the file itself or in one that it names.
//!
//! An unknown field is an error, and so are settings for a plugin that takes none. A typo in either
//! could leave a cluster more open than its administrator thinks.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use skeg_egress::WebhookUsers;
use skeg_object::{Value, json};
use skeg_pki::config_file::{ConfigError, at, ensure, ensure_distinct};
use skeg_schema::yaml::{self, SettingsError};

use crate::builtin::{LimitedResource, PodSecuritySettings};
use crate::optional::{EventLimit, ImagePolicy, NodeSelectors, TolerationSettings};

/// The settings of all plugins. The default is that of a server without the file.
#[derive(Default)]
pub struct Configuration {
    pub(crate) pod_security: PodSecuritySettings,
    pub(crate) limited_resources: Vec<LimitedResource>,
    pub(crate) event_limits: Vec<EventLimit>,
    pub(crate) image_policy: Option<Arc<ImagePolicy>>,
    pub(crate) node_selectors: NodeSelectors,
    pub(crate) tolerations: TolerationSettings,
    pub(crate) mutating_webhooks: WebhookSettings,
    pub(crate) validating_webhooks: WebhookSettings,
    pub(crate) mutating_policies_folder: Option<PathBuf>,
    pub(crate) validating_policies_folder: Option<PathBuf>,
}

/// The settings of one of the two plugins that call webhooks.
#[derive(Default)]
pub(crate) struct WebhookSettings {
    /// The credentials from `kubeConfigFile`.
    pub users: Option<Arc<WebhookUsers>>,
    /// The `staticManifestsDir`.
    pub folder: Option<PathBuf>,
}

/// Why an AdmissionConfiguration is refused.
#[derive(Debug, thiserror::Error)]
pub enum ConfigurationError {
    /// The file, or one that it names, cannot be read.
    #[error("cannot read {}: {source}", path.display())]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// What the operating system said.
        source: std::io::Error,
    },
    /// A file is malformed.
    #[error(transparent)]
    Invalid(#[from] ConfigError),
    /// One plugin's settings are refused.
    #[error("the settings of {name}: {source}")]
    Plugin {
        /// The plugin.
        name: String,
        /// What is wrong with them.
        source: Box<Self>,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    plugins: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    #[serde(default)]
    path: String,
    configuration: Option<IgnoredAny>,
}

/// The settings of a plugin that runs webhooks or policies.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct DynamicSettings {
    #[serde(default)]
    kube_config_file: String,
    #[serde(default)]
    static_manifests_dir: String,
}

/// An `apiVersion` and a `kind` that a document may have.
pub(crate) type DocumentType = (&'static str, &'static str);

const VERSION: &str = "apiserver.config.k8s.io/v1";
const FILE: [DocumentType; 2] = [
    (VERSION, "AdmissionConfiguration"),
    ("apiserver.k8s.io/v1alpha1", "AdmissionConfiguration"),
];
const WEBHOOK: [DocumentType; 2] = [
    (VERSION, "WebhookAdmissionConfiguration"),
    ("apiserver.config.k8s.io/v1alpha1", "WebhookAdmission"),
];
const MUTATING_POLICY: DocumentType = (VERSION, "MutatingAdmissionPolicyConfiguration");
const VALIDATING_POLICY: DocumentType = (VERSION, "ValidatingAdmissionPolicyConfiguration");

/// The plugins whose settings have no `apiVersion` and `kind`, each with the key that they are
/// under. The whole file may be such settings.
const UNTYPED: [(&str, &str); 2] = [
    ("ImagePolicyWebhook", "imagePolicy"),
    ("PodNodeSelector", "podNodeSelectorPluginConfig"),
];

impl Configuration {
    /// Reads the file, and those that it names.
    pub fn read(path: &Path) -> Result<Self, ConfigurationError> {
        let document = read_document(path)?;
        let mut configuration = Self::default();
        let is_untyped = |(_, key): &(&str, &str)| document.get(key).is_some();
        if document.get("kind").is_none() && UNTYPED.iter().any(is_untyped) {
            for (name, _) in UNTYPED.into_iter().filter(is_untyped) {
                configuration
                    .add(name, &document)
                    .map_err(|error| of_plugin(name, error.into()))?;
            }
            return Ok(configuration);
        }
        let File { plugins } = parse(&document, &FILE)?;
        ensure_distinct("plugins", plugins.iter().map(|entry| &entry.name))?;
        for (entry, written) in plugins.iter().zip(document["plugins"].items()) {
            let name = &entry.name;
            let settings = match &entry.configuration {
                Some(_) => written["configuration"].clone(),
                None if entry.path.is_empty() => continue,
                None => read_document(&path.with_file_name("").join(&entry.path))
                    .map_err(|error| of_plugin(name, error))?,
            };
            configuration
                .add(name, &settings)
                .map_err(|error| of_plugin(name, error.into()))?;
        }
        Ok(configuration)
    }

    fn add(&mut self, plugin: &str, settings: &Value) -> Result<(), ConfigError> {
        match plugin {
            "EventRateLimit" => self.event_limits = EventLimit::read_all(settings)?,
            "ImagePolicyWebhook" => self.image_policy = Some(ImagePolicy::read(settings)?.into()),
            "MutatingAdmissionPolicy" => {
                self.mutating_policies_folder = policies_folder(settings, MUTATING_POLICY)?;
            }
            "MutatingAdmissionWebhook" => self.mutating_webhooks = WebhookSettings::read(settings)?,
            "PodNodeSelector" => self.node_selectors = NodeSelectors::read(settings)?,
            "PodSecurity" => self.pod_security = PodSecuritySettings::read(settings)?,
            "PodTolerationRestriction" => self.tolerations = TolerationSettings::read(settings)?,
            "ResourceQuota" => self.limited_resources = LimitedResource::read_all(settings)?,
            "ValidatingAdmissionPolicy" => {
                self.validating_policies_folder = policies_folder(settings, VALIDATING_POLICY)?;
            }
            "ValidatingAdmissionWebhook" => {
                self.validating_webhooks = WebhookSettings::read(settings)?;
            }
            _ => {
                return Err(ConfigError::invalid(
                    "name",
                    "no such plugin takes settings",
                ));
            }
        }
        Ok(())
    }
}

fn of_plugin(name: &str, error: ConfigurationError) -> ConfigurationError {
    ConfigurationError::Plugin {
        name: name.to_owned(),
        source: error.into(),
    }
}

fn read_document(path: &Path) -> Result<Value, ConfigurationError> {
    let text = std::fs::read(path).map_err(|source| ConfigurationError::Unreadable {
        path: path.to_owned(),
        source,
    })?;
    let malformed = |error: SettingsError| ConfigurationError::Invalid(error.into());
    let document = yaml::parse_document(&text).map_err(|error| malformed(error.into()))?;
    match document.duplicates.first() {
        Some(field) => Err(malformed(SettingsError::RepeatedField(
            field.as_str().to_owned(),
        ))),
        None => Ok(document.value),
    }
}

/// Reads a document that must have one of `types` into a struct of its other fields.
pub(crate) fn parse<T: DeserializeOwned>(
    document: &Value,
    types: &[DocumentType],
) -> Result<T, ConfigError> {
    let mut matching = types.iter();
    let found = matching.find(|(api_version, _)| *api_version == document.api_version());
    let (api_version, kind) = found.unwrap_or(&types[0]);
    let text = json::to_vec(document);
    Ok(yaml::parse_settings(&text, api_version, kind)?)
}

/// Reads the settings of one of the plugins that keep them under `key`.
pub(crate) fn parse_untyped<T: DeserializeOwned>(
    document: &Value,
    key: &str,
) -> Result<T, ConfigError> {
    let mut settings = document[key].clone();
    ensure(settings.as_map().is_some(), key, "must be a map")?;
    settings.set("apiVersion", VERSION);
    settings.set("kind", key);
    Ok(yaml::parse_settings(
        &json::to_vec(&settings),
        VERSION,
        key,
    )?)
}

/// The path in a field of the settings, if that is set.
fn absolute_path(field: &str, path: &str) -> Result<Option<PathBuf>, ConfigError> {
    if path.is_empty() {
        return Ok(None);
    }
    let path = PathBuf::from(path);
    ensure(path.is_absolute(), field, "must be an absolute file path")?;
    Ok(Some(path))
}

fn policies_folder(
    settings: &Value,
    expected: DocumentType,
) -> Result<Option<PathBuf>, ConfigError> {
    let settings: DynamicSettings = parse(settings, &[expected])?;
    ensure(
        settings.kube_config_file.is_empty(),
        "kubeConfigFile",
        "unknown field",
    )?;
    absolute_path("staticManifestsDir", &settings.static_manifests_dir)
}

impl WebhookSettings {
    fn read(settings: &Value) -> Result<Self, ConfigError> {
        let settings: DynamicSettings = parse(settings, &WEBHOOK)?;
        let users = match absolute_path("kubeConfigFile", &settings.kube_config_file)? {
            Some(path) => Some(WebhookUsers::load(&path).map_err(at("kubeConfigFile"))?),
            None => None,
        };
        Ok(Self {
            users: users.map(Arc::new),
            folder: absolute_path("staticManifestsDir", &settings.static_manifests_dir)?,
        })
    }
}
