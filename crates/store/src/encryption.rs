//! Encrypts stored values as an `EncryptionConfiguration` says, with upstream's prefixes and byte
//! layouts.

mod cipher;
mod file;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use bytes::Bytes;
use skeg_schema::builtin;

use self::cipher::Cipher;
use crate::{Transformer, Unsealed};

/// Starts every encrypted value, and goes on with `PROVIDER:v1:KEY-NAME:`.
const MARK: &str = "k8s:enc:";

/// Which resources are encrypted, and how. By default none is.
#[derive(Default)]
pub struct Encryption {
    /// The providers of each resource, by group and plural, either of which may be `*`. The first
    /// provider is used to write, and all of them to read.
    ways: HashMap<(String, String), Vec<Way>>,
    /// The group and plural of each built-in collection.
    built_in: HashMap<&'static str, (&'static str, &'static str)>,
}

/// One way to store a value, like a provider in an `EncryptionConfiguration`.
#[derive(Clone)]
enum Way {
    Plain,
    Encrypted { prefix: String, cipher: Cipher },
}

impl Encryption {
    pub fn parse(text: &[u8]) -> Result<Self, String> {
        // Of two resources that share a collection, as events do, the first names it.
        let stored = builtin::resources().iter().rev();
        let built_in = stored
            .filter_map(|it| Some((it.storage.as_ref()?.prefix, (it.group, it.plural))))
            .collect();
        Ok(Self {
            ways: file::parse(text)?,
            built_in,
        })
    }

    fn ways_of(&self, collection: &str) -> &[Way] {
        if self.ways.is_empty() {
            return &[Way::Plain];
        }
        let custom = || collection.strip_prefix("/registry/")?.split_once('/');
        // The servers' leases and the map of node ports are no resources, so no request could move
        // them to a new key.
        let Some((group, plural)) = self.built_in.get(collection).copied().or_else(custom) else {
            return &[Way::Plain];
        };
        let mut names = [(group, plural), (group, "*"), ("*", "*")].into_iter();
        names
            .find_map(|(group, plural)| self.ways.get(&(group.into(), plural.into())))
            .map_or(&[Way::Plain], |it| it)
    }
}

impl Transformer for Encryption {
    fn seal(&self, collection: &str, key: &str, plain: &[u8]) -> Result<Option<Bytes>, String> {
        let [Way::Encrypted { prefix, cipher }, ..] = self.ways_of(collection) else {
            return Ok(None);
        };
        let sealed = cipher.encrypt(key, plain).ok_or("the cipher failed")?;
        Ok(Some([prefix.as_bytes(), &sealed].concat().into()))
    }

    fn unseal(&self, collection: &str, key: &str, sealed: &[u8]) -> Result<Unsealed, String> {
        let opened = self
            .ways_of(collection)
            .iter()
            .enumerate()
            .find_map(|(index, way)| {
                let plain = match way {
                    Way::Plain => (!sealed.starts_with(MARK.as_bytes()))
                        .then(|| Bytes::copy_from_slice(sealed))?,
                    Way::Encrypted { prefix, cipher } => cipher
                        .decrypt(key, sealed.strip_prefix(prefix.as_bytes())?)?
                        .into(),
                };
                Some(Unsealed {
                    plain,
                    is_stale: index > 0,
                })
            });
        opened.ok_or_else(|| what_is_missing(sealed))
    }
}

fn what_is_missing(sealed: &[u8]) -> String {
    let Some(rest) = sealed.strip_prefix(MARK.as_bytes()) else {
        return "it is not encrypted, and --encryption-provider-config has no identity provider for it".to_owned();
    };
    let mut parts = rest
        .split(|&byte| byte == b':')
        .map(String::from_utf8_lossy);
    let provider = parts.next().unwrap_or_default();
    let name = parts.nth(1).unwrap_or_default();
    format!(
        "it needs the {provider} key {name:?}, which is missing or different in --encryption-provider-config"
    )
}
