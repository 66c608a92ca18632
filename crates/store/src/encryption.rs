//! Encryption at rest: encrypts stored values as an `EncryptionConfiguration` says, with upstream's
//! prefixes and byte layouts, so that either server can read the other's values.

mod cipher;
mod file;
mod kms;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use skeg_schema::builtin;

use self::cipher::Cipher;
pub use self::file::EncryptionConfigError;
use self::kms::Kms;
pub use self::kms::KmsError;
use crate::{BoxError, Decrypted, Transformer};

/// The start of every encrypted value. `PROVIDER:VERSION:KEY-NAME:` follows it.
const MARK: &str = "k8s:enc:";

/// Which resources are encrypted, and how. By default none is.
#[derive(Default)]
pub struct Encryption {
    /// The providers for each group and plural, either of which may be `*`. The first one encrypts,
    /// and any of them may decrypt.
    providers: HashMap<(String, String), Vec<ProviderKey>>,
    /// The group and plural of each built-in collection.
    built_in: HashMap<&'static str, (&'static str, &'static str)>,
}

/// One provider with one key, or the `identity` provider.
#[derive(Clone)]
enum ProviderKey {
    Identity,
    Encrypted { prefix: String, cipher: Cipher },
    Kms { prefix: String, kms: Arc<Kms> },
}

impl Encryption {
    /// Reads an `EncryptionConfiguration` file.
    pub fn parse(text: &[u8]) -> Result<Self, EncryptionConfigError> {
        // Both groups of Events share one collection. The list is reversed, so that the first
        // of them wins in the map.
        let stored = builtin::resources().iter().rev();
        let built_in = stored
            .filter_map(|facts| Some((facts.storage.as_ref()?.prefix, (facts.group, facts.plural))))
            .collect();
        Ok(Self {
            providers: file::parse(text)?,
            built_in,
        })
    }

    /// Reaches each KMS plugin, which must be done before anything is encrypted.
    pub fn start_kms(&self) -> Result<(), KmsError> {
        self.kms_providers().try_for_each(Kms::start)
    }

    /// Each `kms` provider once, in the order of their names.
    fn kms_providers(&self) -> impl Iterator<Item = &Arc<Kms>> {
        let mut by_name = BTreeMap::new();
        for provider in self.providers.values().flatten() {
            if let ProviderKey::Kms { kms, .. } = provider {
                by_name.insert(kms.name(), kms);
            }
        }
        by_name.into_values()
    }

    fn providers_of(&self, collection: &str) -> &[ProviderKey] {
        if self.providers.is_empty() {
            return &[ProviderKey::Identity];
        }
        let custom = || collection.strip_prefix("/registry/")?.split_once('/');
        // A collection that is neither built in nor custom stays plain, such as the bitmap of node
        // ports. No API serves it, so no request could rewrite it under a new key.
        let Some((group, plural)) = self.built_in.get(collection).copied().or_else(custom) else {
            return &[ProviderKey::Identity];
        };
        let mut names = [(group, plural), (group, "*"), ("*", "*")].into_iter();
        names
            .find_map(|(group, plural)| self.providers.get(&(group.into(), plural.into())))
            .map_or(&[ProviderKey::Identity], Vec::as_slice)
    }
}

impl Transformer for Encryption {
    fn encrypt(
        &self,
        collection: &str,
        key: &str,
        plain: &[u8],
    ) -> Result<Option<Bytes>, BoxError> {
        let (prefix, encrypted) = match &self.providers_of(collection)[0] {
            ProviderKey::Identity => return Ok(None),
            ProviderKey::Encrypted { prefix, cipher } => (
                prefix,
                cipher.encrypt(key, plain).ok_or("the cipher failed")?,
            ),
            ProviderKey::Kms { prefix, kms } => (prefix, kms.encrypt(key, plain)?),
        };
        Ok(Some([prefix.as_bytes(), &encrypted].concat().into()))
    }

    fn encrypts(&self, collection: &str) -> bool {
        !matches!(self.providers_of(collection)[0], ProviderKey::Identity)
    }

    fn decrypt(&self, collection: &str, key: &str, stored: &[u8]) -> Result<Decrypted, BoxError> {
        for (index, provider) in self.providers_of(collection).iter().enumerate() {
            if let Some(mut decrypted) = provider.decrypt(key, stored)? {
                decrypted.is_stale |= index > 0;
                return Ok(decrypted);
            }
        }
        Err(DecryptError::of(stored).into())
    }

    fn rotations(&self, collection: &str) -> u64 {
        match &self.providers_of(collection)[0] {
            ProviderKey::Kms { kms, .. } => kms.rotations(),
            _ => 0,
        }
    }

    fn kms_failures(&self) -> Vec<Option<String>> {
        self.kms_providers().map(|kms| kms.failure()).collect()
    }
}

impl ProviderKey {
    /// The plain value, if this provider and key wrote `stored`.
    fn decrypt(&self, key: &str, stored: &[u8]) -> Result<Option<Decrypted>, KmsError> {
        let plain = match self {
            Self::Identity if stored.starts_with(MARK.as_bytes()) => None,
            Self::Identity => Some(Bytes::copy_from_slice(stored)),
            Self::Encrypted { prefix, cipher } => {
                let ciphertext = stored.strip_prefix(prefix.as_bytes());
                ciphertext
                    .and_then(|text| cipher.decrypt(key, text))
                    .map(Bytes::from)
            }
            Self::Kms { prefix, kms } => {
                let envelope = stored.strip_prefix(prefix.as_bytes());
                return envelope
                    .map(|envelope| kms.decrypt(key, envelope))
                    .transpose();
            }
        };
        Ok(plain.map(|plain| Decrypted {
            plain,
            is_stale: false,
        }))
    }
}

/// What the configuration lacks for reading a value.
#[derive(Debug, thiserror::Error)]
enum DecryptError {
    #[error(
        "it is not encrypted, and --encryption-provider-config has no identity provider for it"
    )]
    NoIdentityProvider,
    #[error(
        "it needs the {provider} key {name:?}, which is missing or different in \
         --encryption-provider-config"
    )]
    NoKey { provider: String, name: String },
}

impl DecryptError {
    fn of(stored: &[u8]) -> Self {
        let Some(rest) = stored.strip_prefix(MARK.as_bytes()) else {
            return Self::NoIdentityProvider;
        };
        let mut parts = rest
            .split(|&byte| byte == b':')
            .map(String::from_utf8_lossy);
        let provider = parts.next().unwrap_or_default().into_owned();
        let name = parts.nth(1).unwrap_or_default().into_owned();
        Self::NoKey { provider, name }
    }
}
