//! Translates between keys and objects in memory and keys and values in etcd: the prefix, the
//! encoding and the encryption.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;

use crate::state::State;
use crate::{BoxError, Decrypted, Stored, Transformer};

/// What the keys in memory start with, whatever the prefix in etcd is.
const ROOT: &str = "/registry";

/// How objects are encoded in etcd, where kube-apiserver may read and write them too.
pub trait Codec<O>: Send + Sync {
    /// The prefix of `key` that names its collection, or `None` for another program's key.
    fn collection<'a>(&self, key: &'a str) -> Option<&'a str>;

    /// Encodes an object for etcd.
    fn encode(&self, collection: &str, object: &O) -> Result<Bytes, BoxError>;

    /// Decodes a value from etcd.
    fn decode(&self, collection: &str, value: &[u8]) -> Result<O, BoxError>;

    /// Whether a value that decodes is in another version or encoding than `encode` would write.
    fn is_outdated(&self, _collection: &str, _value: &[u8]) -> bool {
        false
    }

    /// Which collections belong to the cluster.
    fn layout(&self) -> Layout;
}

/// Which collections belong to the cluster. A snapshot and a restore leave all other keys alone.
pub struct Layout {
    /// The prefixes of the built-in resources.
    pub built_in: Vec<&'static str>,
    /// The prefix of the CRDs, each of which adds a collection.
    pub definitions: &'static str,
    /// Gives the prefix of the collection that the CRD of this name adds.
    pub defined_by: fn(&str) -> Option<String>,
}

impl Layout {
    /// The collections of a cluster that has these keys: the built-in ones, and one for each CRD.
    pub(super) fn collections<'a>(&self, keys: impl Iterator<Item = &'a str>) -> BTreeSet<String> {
        let names = keys.filter_map(|key| key.strip_prefix(self.definitions)?.strip_prefix('/'));
        names
            .filter_map(self.defined_by)
            .chain(self.built_in.iter().map(|&prefix| prefix.to_owned()))
            .collect()
    }

    pub(crate) fn collections_in<O: Stored>(&self, state: &State<O>) -> BTreeSet<String> {
        let keys = state
            .find(self.definitions)
            .into_iter()
            .flat_map(|table| table.records.keys());
        self.collections(keys.map(|key| &**key))
    }
}

pub(crate) struct Format<O> {
    /// The prefix of the keys in etcd. It is empty, or has a slash at its start and none at its
    /// end.
    prefix: String,
    codec: Arc<dyn Codec<O>>,
    transformer: Option<Arc<dyn Transformer>>,
}

impl<O> Format<O> {
    pub(crate) fn new(
        prefix: &str,
        codec: Arc<dyn Codec<O>>,
        transformer: Option<Arc<dyn Transformer>>,
    ) -> Self {
        let prefix = prefix
            .split('/')
            .filter(|part| !part.is_empty())
            .flat_map(|part| ["/", part])
            .collect();
        Self {
            prefix,
            codec,
            transformer,
        }
    }

    pub(crate) fn layout(&self) -> Layout {
        self.codec.layout()
    }

    /// The first key under the prefix, and the first after it.
    pub(crate) fn range(&self) -> (Bytes, Bytes) {
        (
            format!("{}/", self.prefix).into(),
            format!("{}0", self.prefix).into(),
        )
    }

    /// The collection and the key in memory for a key in etcd, or `None` for another program's key.
    pub(super) fn locate(&self, key: &[u8]) -> Option<(String, String)> {
        let rest = str::from_utf8(key)
            .ok()?
            .strip_prefix(&self.prefix)
            .filter(|rest| rest.starts_with('/'))?;
        let key = [ROOT, rest].concat();
        Some((self.codec.collection(&key)?.to_owned(), key))
    }

    /// The key in etcd. It fails if that key would not be read back into this collection.
    pub(crate) fn key(&self, collection: &str, key: &str) -> Result<String, BoxError> {
        let found = self
            .rooted(key)
            .filter(|_| self.codec.collection(key) == Some(collection));
        found.ok_or_else(|| format!("the key {key:?} has no place in etcd").into())
    }

    /// Puts etcd's prefix in the place of `/registry`. `None` for a key that only the embedded
    /// store has.
    pub(super) fn rooted(&self, key: &str) -> Option<String> {
        Some([&self.prefix, key.strip_prefix(ROOT)?].concat())
    }

    /// Returns the value for etcd, and the object that it decodes to. Decoding it here means that
    /// nothing is written that cannot be read.
    pub(crate) fn encode(
        &self,
        collection: &str,
        key: &str,
        object: &O,
    ) -> Result<(Bytes, O), BoxError> {
        let key = self.key(collection, key)?;
        let plain = self.codec.encode(collection, object)?;
        let read_back = self.codec.decode(collection, &plain)?;
        let encrypted = self
            .transformer
            .as_ref()
            .map(|transformer| transformer.encrypt(collection, &key, &plain))
            .transpose()?;
        Ok((encrypted.flatten().unwrap_or(plain), read_back))
    }

    /// Returns the object, and whether it has an old encryption key or storage version.
    pub(super) fn decode(
        &self,
        collection: &str,
        key: &str,
        value: &Bytes,
    ) -> Result<(O, bool), BoxError> {
        let decode = || {
            let Decrypted { plain, is_stale } = match &self.transformer {
                Some(transformer) => {
                    transformer.decrypt(collection, &self.key(collection, key)?, value)?
                }
                None => Decrypted {
                    plain: value.clone(),
                    is_stale: false,
                },
            };
            let object = self.codec.decode(collection, &plain)?;
            Ok((
                object,
                is_stale || self.codec.is_outdated(collection, &plain),
            ))
        };
        catch_unwind(AssertUnwindSafe(decode))
            .unwrap_or_else(|_| Err("decoding it panicked".into()))
    }
}
