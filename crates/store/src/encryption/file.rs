//! Reads and validates an `EncryptionConfiguration` file. No message quotes a secret.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::encryption::cipher::Cipher;
use crate::encryption::kms::{Kms, Plugin};
use crate::encryption::{MARK, ProviderKey};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    resources: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    resources: Vec<String>,
    providers: Vec<Provider>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "lowercase")]
enum Provider {
    AesCbc { keys: Vec<Key> },
    AesGcm { keys: Vec<Key> },
    SecretBox { keys: Vec<Key> },
    Identity {},
    Kms(KmsProvider),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct KmsProvider {
    #[serde(default)]
    api_version: String,
    name: String,
    endpoint: String,
    timeout: Option<String>,
    /// Only version 1 has this. It is known so that the error can name the version.
    #[serde(rename = "cachesize")]
    _cache_size: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Key {
    name: String,
    secret: String,
}

/// Why an `EncryptionConfiguration` is refused.
#[derive(Debug, thiserror::Error)]
pub enum EncryptionConfigError {
    /// The file is not YAML of that kind.
    #[error("{0}")]
    Parse(crate::BoxError),
    /// Its list of resources is empty.
    #[error("resources: at least one is required")]
    NoResources,
    /// The entry of `resources` with this index is wrong.
    #[error("resources[{0}]: {1}")]
    Entry(usize, crate::BoxError),
}

#[derive(Debug, thiserror::Error)]
enum EntryError {
    #[error("at least one resource and one provider are required")]
    Empty,
    #[error("{name:?} {why}")]
    InvalidResource { name: String, why: &'static str },
    #[error("{name:?} overlaps with {other:?} in the same list")]
    Overlap { name: String, other: String },
    #[error("{name:?} is masked by the earlier \"*.{group}\"")]
    Masked { name: String, group: String },
    #[error("the kms provider {name:?} {why}")]
    Kms { name: String, why: &'static str },
    #[error("{0} needs at least one key, and a name for each")]
    NoKey(&'static str),
    #[error("the {provider} key {name:?} must be {lengths} bytes in base64")]
    InvalidKey {
        provider: &'static str,
        name: String,
        lengths: &'static str,
    },
}

/// The providers' keys for each API group and plural, in order.
type KeysByResource = HashMap<(String, String), Vec<ProviderKey>>;

pub(crate) fn parse(text: &[u8]) -> Result<KeysByResource, EncryptionConfigError> {
    let file: File = skeg_schema::yaml::parse_settings(
        text,
        "apiserver.config.k8s.io/v1",
        "EncryptionConfiguration",
    )
    .map_err(|error| EncryptionConfigError::Parse(error.into()))?;
    if file.resources.is_empty() {
        return Err(EncryptionConfigError::NoResources);
    }
    let mut all = HashMap::new();
    let mut kms_names = HashSet::new();
    for (index, entry) in file.resources.iter().enumerate() {
        for provider in &entry.providers {
            if let Provider::Kms(kms) = provider
                && !kms_names.insert(&kms.name)
            {
                let refusal = kms.refusal("is there twice");
                return Err(EncryptionConfigError::Entry(index, refusal.into()));
            }
        }
        entry
            .add_to(&mut all)
            .map_err(|error| EncryptionConfigError::Entry(index, error.into()))?;
    }
    Ok(all)
}

impl Entry {
    fn add_to(&self, all: &mut KeysByResource) -> Result<(), EntryError> {
        if self.resources.is_empty() || self.providers.is_empty() {
            return Err(EntryError::Empty);
        }
        let provider_keys = self
            .providers
            .iter()
            .map(Provider::provider_keys)
            .collect::<Result<Vec<_>, _>>()?
            .concat();
        for (index, name) in self.resources.iter().enumerate() {
            check_name(name).map_err(|why| EntryError::InvalidResource {
                name: name.clone(),
                why,
            })?;
            let (group, plural) = split(name);
            let covers = |other: (&str, &str)| [(group, "*"), ("*", "*")].contains(&other);
            let mut others = self
                .resources
                .iter()
                .enumerate()
                .filter(|(place, _)| *place != index);
            if let Some((_, other)) =
                others.find(|(_, other)| split(other) == (group, plural) || covers(split(other)))
            {
                return Err(EntryError::Overlap {
                    name: name.clone(),
                    other: other.clone(),
                });
            }
            if let Some((group, _)) = all.keys().find(|(group, plural)| covers((group, plural))) {
                return Err(EntryError::Masked {
                    name: name.clone(),
                    group: group.clone(),
                });
            }
            all.entry((group.to_owned(), plural.to_owned()))
                .or_default()
                .extend(provider_keys.iter().cloned());
        }
        Ok(())
    }
}

/// The group and plural in `plural.group`.
fn split(name: &str) -> (&str, &str) {
    name.split_once('.')
        .map_or(("", name), |(plural, group)| (group, plural))
}

fn check_name(name: &str) -> Result<(), &'static str> {
    match split(name) {
        _ if name.contains(char::is_uppercase) => Err("must be in lower case"),
        _ if name == "*" => Err("must be \"*.\" for the core group, or \"*.*\" for all groups"),
        ("", "apiserveripinfo" | "serviceipallocations" | "servicenodeportallocations") => {
            Err("is not a resource")
        }
        ("events.k8s.io", _) => Err("is stored as \"events\""),
        ("extensions", _) => Err("is in a group that no longer exists"),
        ("*", plural) if plural != "*" => Err("must name its group"),
        _ => Ok(()),
    }
}

impl KmsProvider {
    fn refusal(&self, why: &'static str) -> EntryError {
        let name = self.name.clone();
        EntryError::Kms { name, why }
    }

    fn provider_key(&self) -> Result<ProviderKey, EntryError> {
        if self.api_version != "v2" {
            return Err(self.refusal("must have the apiVersion v2; Skeg does not have v1"));
        }
        if self.name.is_empty() || self.name.contains(':') {
            return Err(self.refusal("must have a name without a colon"));
        }
        let path = self
            .endpoint
            .strip_prefix("unix://")
            .filter(|path| path.starts_with('/'));
        let path =
            path.ok_or_else(|| self.refusal("must have an endpoint such as unix:///run/kms.sock"))?;
        let timeout = self
            .timeout
            .as_deref()
            .unwrap_or("3s")
            .parse::<jiff::SignedDuration>();
        let timeout = timeout.ok().filter(|timeout| timeout.is_positive());
        let plugin = Plugin {
            name: self.name.clone(),
            socket: match path.strip_prefix("/@") {
                Some(abstract_name) => format!("\0{abstract_name}"),
                None => path.to_owned(),
            },
            timeout: timeout
                .ok_or_else(|| self.refusal("must have a timeout such as 3s"))?
                .unsigned_abs(),
        };
        Ok(ProviderKey::Kms {
            prefix: format!("{MARK}kms:v2:{}:", self.name),
            kms: Arc::new(Kms::new(plugin)),
        })
    }
}

impl Provider {
    fn provider_keys(&self) -> Result<Vec<ProviderKey>, EntryError> {
        let (provider, keys, make, lengths): (_, _, fn(&[u8]) -> _, _) = match self {
            Self::AesCbc { keys } => ("aescbc", keys, Cipher::aes_cbc, "16, 24 or 32"),
            Self::AesGcm { keys } => ("aesgcm", keys, Cipher::aes_gcm, "16, 24 or 32"),
            Self::SecretBox { keys } => ("secretbox", keys, Cipher::secret_box, "32"),
            Self::Identity {} => return Ok(vec![ProviderKey::Identity]),
            Self::Kms(provider) => return Ok(vec![provider.provider_key()?]),
        };
        if keys.is_empty() || keys.iter().any(|key| key.name.is_empty()) {
            return Err(EntryError::NoKey(provider));
        }
        let provider_key = |Key { name, secret }: &Key| {
            let cipher = BASE64_STANDARD
                .decode(secret.replace(['\r', '\n'], ""))
                .ok()
                .and_then(|secret| make(&secret));
            let cipher = cipher.ok_or_else(|| EntryError::InvalidKey {
                provider,
                name: name.clone(),
                lengths,
            })?;
            Ok(ProviderKey::Encrypted {
                prefix: format!("{MARK}{provider}:v1:{name}:"),
                cipher,
            })
        };
        keys.iter().map(provider_key).collect()
    }
}
