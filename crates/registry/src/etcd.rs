//! Translates between objects as Skeg holds them in memory and as kube-apiserver keeps them in
//! etcd: protobuf in the storage version for most built-in kinds, and JSON for the rest. Both
//! servers can then share one etcd.

mod crd_v1beta1;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use bytes::Bytes;
use skeg_object::{Value, counters, json, split_api_version};
use skeg_release::Release;
use skeg_schema::builtin::Scheme;
use skeg_schema::{Schema, builtin, protobuf};
use skeg_store::{BoxError, Codec, Layout, Stored};

use crate::Encoded;
use crate::catalog::{custom_prefix, stored_version};

/// Where each live API server keeps a lease: an Endpoints object under its own address.
pub const MASTER_LEASES: &str = "/registry/masterleases";
/// Where each live API server tells its peers its address: an Endpoints object under the name of
/// its identity Lease.
pub const PEER_LEASES: &str = "/registry/peerserverleases";
/// Where RangeAllocations are kept, such as the bitmap of the node ports in use.
pub const RANGES: &str = "/registry/ranges";
/// What API servers keep for each other. No API serves it, and a server makes it anew.
pub const SERVER_STATE: [&str; 3] = [MASTER_LEASES, PEER_LEASES, RANGES];
/// Where Skeg keeps records of its own, as ConfigMaps. kube-apiserver never looks there.
pub const SKEG_RECORDS: &str = "/registry/skeg";

/// The groups that upstream keeps as JSON, as it does custom resources.
pub(crate) const JSON_GROUPS: [&str; 2] = ["apiextensions.k8s.io", "apiregistration.k8s.io"];

/// The [`Codec`] that the etcd backend uses for Kubernetes objects.
pub struct EtcdCodec {
    /// The built-in kinds, by the prefix of their keys.
    built_in: HashMap<&'static str, StoredKind>,
    /// A schema with only what every custom resource has: its type and metadata.
    custom: Schema,
}

/// A built-in kind, and the API versions in which it is kept.
struct StoredKind {
    release: Release,
    kind: &'static str,
    in_etcd: &'static str,
    in_memory: &'static str,
}

/// Why a value is not an object of its collection. No message quotes the value.
#[derive(Debug, thiserror::Error)]
enum CodecError {
    #[error("it is neither JSON nor the protobuf of a built-in kind")]
    UnknownEncoding,
    #[error("it is not an object with a kind, a name and a uid")]
    Anonymous,
    #[error("Skeg does not know {kind} in {api_version:?}")]
    UnknownVersion {
        kind: &'static str,
        api_version: String,
    },
    #[error("it is a {found:?}, and not a {expected}")]
    WrongKind {
        found: String,
        expected: &'static str,
    },
}

impl EtcdCodec {
    /// A codec that writes the storage versions of `release`, and reads those of any.
    pub fn new(release: Release) -> Self {
        let mut built_in = HashMap::new();
        for facts in Scheme::of(release.emulated()).resources() {
            if let Some(storage) = &facts.storage {
                let kind = StoredKind {
                    release,
                    kind: facts.kind,
                    in_etcd: storage.api_version,
                    in_memory: stored_version(release, storage),
                };
                built_in.insert(storage.prefix, kind);
            }
        }
        // These are stored, but no API serves them.
        for (prefix, kind) in [
            (MASTER_LEASES, "Endpoints"),
            (PEER_LEASES, "Endpoints"),
            (RANGES, "RangeAllocation"),
            (SKEG_RECORDS, "ConfigMap"),
        ] {
            built_in.insert(
                prefix,
                StoredKind {
                    release,
                    kind,
                    in_etcd: "v1",
                    in_memory: "v1",
                },
            );
        }
        Self {
            built_in,
            custom: Schema::from_openapi(&Value::map()),
        }
    }

    /// The collections of the built-in kinds.
    pub fn built_in(&self) -> impl Iterator<Item = &'static str> {
        self.built_in.keys().copied()
    }
}

impl Codec<Encoded> for EtcdCodec {
    fn collection<'a>(&self, key: &'a str) -> Option<&'a str> {
        let mut folders = key
            .match_indices('/')
            .skip(2)
            .map(|(slash, _)| &key[..slash]);
        let outer = folders.next()?;
        if self.built_in.contains_key(outer) {
            return Some(outer);
        }
        // The group of a custom resource has a dot, which no built-in resource's first folder has.
        folders
            .next()
            .filter(|inner| outer.contains('.') || self.built_in.contains_key(inner))
    }

    fn layout(&self) -> Layout {
        Layout {
            built_in: self.built_in().collect(),
            definitions: "/registry/apiextensions.k8s.io/customresourcedefinitions",
            defined_by: |name| {
                name.split_once('.')
                    .map(|(plural, group)| custom_prefix(group, plural))
            },
        }
    }

    fn encode(&self, collection: &str, object: &Encoded) -> Result<Bytes, BoxError> {
        counters::PARSES.increment();
        counters::ENCODES.increment();
        let tree = json::parse_trusted(&object.bytes())?;
        let mut text = match self.built_in.get(collection) {
            None => json::to_vec(&tree),
            Some(stored_kind) => match stored_kind.convert(tree, stored_kind.in_etcd)? {
                (schema, tree)
                    if JSON_GROUPS.contains(&split_api_version(stored_kind.in_etcd).0) =>
                {
                    schema.to_json(&tree)
                }
                (schema, tree) => return Ok(protobuf::encode(schema, &tree).into()),
            },
        };
        // Upstream ends JSON with a newline. With the same bytes, it sees that an update changes
        // nothing.
        text.push(b'\n');
        Ok(text.into())
    }

    fn decode(&self, collection: &str, value: &[u8]) -> Result<Encoded, BoxError> {
        counters::PARSES.increment();
        let stored_kind = self.built_in.get(collection);
        let tree = match stored_kind.filter(|_| value.starts_with(protobuf::MAGIC)) {
            Some(stored_kind) => protobuf::decode(stored_kind.schema(stored_kind.in_etcd)?, value)?,
            None => json::parse_trusted(value).map_err(|_| CodecError::UnknownEncoding)?,
        };
        let (schema, mut tree) = match stored_kind {
            Some(stored_kind) => stored_kind.convert_for_memory(tree)?,
            None => (&self.custom, tree),
        };
        let is_served = !SERVER_STATE.contains(&collection);
        if is_served && [tree.api_version(), tree.kind(), tree.name(), tree.uid()].contains(&"") {
            return Err(CodecError::Anonymous.into());
        }
        tree.entry("metadata")
            .make_map()
            .retain(|key, _| !matches!(key, "resourceVersion" | "selfLink"));
        Ok(Encoded::new(schema, &tree))
    }

    fn is_outdated(&self, collection: &str, value: &[u8]) -> bool {
        // A custom resource keeps its stored version in memory, where a write sees any change.
        let Some(StoredKind { kind, in_etcd, .. }) = self.built_in.get(collection) else {
            return false;
        };
        if JSON_GROUPS.contains(&split_api_version(in_etcd).0) {
            let start = format!(r#"{{"kind":"{kind}","apiVersion":"{in_etcd}""#);
            return !value.starts_with(start.as_bytes());
        }
        !protobuf::has_api_version(value, in_etcd)
    }
}

impl StoredKind {
    fn schema(&self, api_version: &str) -> Result<&'static Schema, CodecError> {
        let own = Scheme::of(self.release.minor()).by_kind(api_version, self.kind);
        // Another release may have written a version that this one does not have.
        own.or_else(|| builtin::by_kind(api_version, self.kind))
            .ok_or_else(|| CodecError::UnknownVersion {
                kind: self.kind,
                api_version: api_version.to_owned(),
            })
    }

    /// Converts an object from etcd to the version of memory, and sets the defaults that an older
    /// server may not have known.
    fn convert_for_memory(&self, tree: Value) -> Result<(&'static Schema, Value), BoxError> {
        if tree.kind() != self.kind {
            let found = tree.kind().to_owned();
            return Err(CodecError::WrongKind {
                found,
                expected: self.kind,
            }
            .into());
        }
        let (schema, mut tree) = self.convert(tree, self.in_memory)?;
        skeg_kinds::strategy(self.in_memory, self.kind).default(&mut tree, self.release);
        schema.conform(&mut tree)?;
        Ok((schema, tree))
    }

    fn convert(
        &self,
        mut tree: Value,
        api_version: &str,
    ) -> Result<(&'static Schema, Value), BoxError> {
        let schema = self.schema(api_version)?;
        if tree.api_version() != api_version {
            self.schema(tree.api_version())?;
            match (tree.api_version(), api_version) {
                (crd_v1beta1::API_VERSION, _) => crd_v1beta1::to_v1(&mut tree),
                (_, crd_v1beta1::API_VERSION) => crd_v1beta1::from_v1(&mut tree),
                _ => {}
            }
            tree = skeg_kinds::convert(tree, api_version);
            schema.conform(&mut tree)?;
        }
        Ok((schema, tree))
    }
}
