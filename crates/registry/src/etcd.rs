//! Objects as kube-apiserver keeps them in etcd.

mod definitions;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use bytes::Bytes;
use skeg_object::{Value, json, split_api_version};
use skeg_schema::{Schema, builtin, protobuf};
use skeg_store::{Codec, Layout, Stored};

use crate::Encoded;
use crate::catalog::{custom_prefix, kept_in};

/// An Endpoints under the address of each live API server.
pub const MASTER_LEASES: &str = "/registry/masterleases";
/// RangeAllocations, such as the node ports in use.
pub const RANGES: &str = "/registry/ranges";

/// The groups that upstream keeps as JSON, as it does custom resources.
pub(crate) const JSON_GROUPS: [&str; 2] = ["apiextensions.k8s.io", "apiregistration.k8s.io"];

pub struct EtcdCodec {
    /// The kind and versions of each built-in collection, by its key prefix.
    built_in: HashMap<&'static str, Form>,
    /// Knows only what every custom resource has.
    custom: Schema,
}

struct Form {
    kind: &'static str,
    in_etcd: &'static str,
    in_memory: &'static str,
}

impl Default for EtcdCodec {
    fn default() -> Self {
        let stored = builtin::resources().iter().filter_map(|facts| {
            let storage = facts.storage.as_ref()?;
            Some((
                storage.prefix,
                Form {
                    kind: facts.kind,
                    in_etcd: storage.api_version,
                    in_memory: kept_in(facts, storage),
                },
            ))
        });
        let unserved = [(MASTER_LEASES, "Endpoints"), (RANGES, "RangeAllocation")];
        let unserved = unserved.map(|(prefix, kind)| {
            (
                prefix,
                Form {
                    kind,
                    in_etcd: "v1",
                    in_memory: "v1",
                },
            )
        });
        Self {
            built_in: stored.chain(unserved).collect(),
            custom: Schema::from_openapi(&Value::map()),
        }
    }
}

impl EtcdCodec {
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
        // The group of a custom resource has a dot.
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

    fn encode(&self, collection: &str, object: &Encoded) -> Result<Bytes, String> {
        let tree = json::parse_trusted(&object.bytes()).map_err(|error| error.to_string())?;
        let mut text = match self.built_in.get(collection) {
            None => json::to_vec(&tree),
            Some(form) => match form.convert(tree, form.in_etcd)? {
                (schema, tree) if JSON_GROUPS.contains(&split_api_version(form.in_etcd).0) => {
                    schema.to_json(&tree)
                }
                (schema, tree) => return Ok(protobuf::encode(schema, &tree).into()),
            },
        };
        // With the very same bytes, upstream sees that an update changes nothing.
        text.push(b'\n');
        Ok(text.into())
    }

    fn decode(&self, collection: &str, value: &[u8]) -> Result<Encoded, String> {
        let form = self.built_in.get(collection);
        let tree = match form.filter(|_| value.starts_with(protobuf::MAGIC)) {
            Some(form) => protobuf::decode(form.schema(form.in_etcd)?, value)
                .map_err(|error| error.to_string())?,
            None => json::parse_trusted(value)
                .map_err(|_| "it is neither JSON nor the protobuf of a built-in kind")?,
        };
        let (schema, mut tree) = match form {
            Some(form) => form.revive(tree)?,
            None => (&self.custom, tree),
        };
        let is_served = ![MASTER_LEASES, RANGES].contains(&collection);
        if is_served && [tree.api_version(), tree.kind(), tree.name(), tree.uid()].contains(&"") {
            return Err("it is not an object with a kind, a name and a uid".to_owned());
        }
        tree.entry("metadata")
            .make_map()
            .retain(|key, _| !matches!(key, "resourceVersion" | "selfLink"));
        Ok(Encoded::new(schema, &tree))
    }
}

impl Form {
    fn schema(&self, api_version: &str) -> Result<&'static Schema, String> {
        let unknown = || format!("Skeg does not know {} in {api_version:?}", self.kind);
        builtin::by_kind(api_version, self.kind).ok_or_else(unknown)
    }

    /// In the version and the form of memory, with the defaults that an older server may not have
    /// known.
    fn revive(&self, tree: Value) -> Result<(&'static Schema, Value), String> {
        if tree.kind() != self.kind {
            return Err(format!(
                "it is a {:?}, and not a {}",
                tree.kind(),
                self.kind
            ));
        }
        let (schema, mut tree) = self.convert(tree, self.in_memory)?;
        skeg_kinds::strategy(self.in_memory, self.kind).default(&mut tree);
        schema
            .conform(&mut tree)
            .map_err(|error| error.to_string())?;
        Ok((schema, tree))
    }

    fn convert(
        &self,
        mut tree: Value,
        api_version: &str,
    ) -> Result<(&'static Schema, Value), String> {
        let schema = self.schema(api_version)?;
        if tree.api_version() != api_version {
            self.schema(tree.api_version())?;
            match (tree.api_version(), api_version) {
                (definitions::OLD, _) => definitions::to_current(&mut tree),
                (_, definitions::OLD) => definitions::to_old(&mut tree),
                _ => {}
            }
            tree = skeg_kinds::convert(tree, api_version);
            schema
                .conform(&mut tree)
                .map_err(|error| error.to_string())?;
        }
        Ok((schema, tree))
    }
}
