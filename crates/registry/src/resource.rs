//! A served resource: its names, its rules, and the way between its version and the stored one.

use std::sync::{Arc, OnceLock};

use base64::Engine;
use sha2::{Digest, Sha256};
use skeg_kinds::{Rules, Strategy};
use skeg_object::{GroupName, Status, Str, Value, names};
use skeg_schema::{Schema, builtin};
use skeg_store::Stored;

use crate::catalog::CustomKind;
use crate::{Collection, Encoded, Object, Pace, Result};

/// One resource in one version.
pub struct Resource {
    pub group: Str,
    pub version: Str,
    pub api_version: Str,
    pub plural: Str,
    pub singular: Str,
    pub kind: Str,
    pub list_kind: Str,
    pub namespaced: bool,
    pub verbs: Vec<Str>,
    pub short_names: Vec<Str>,
    pub categories: Vec<Str>,
    pub subresources: Vec<Subresource>,
    /// The `apiVersion` that objects are written in. Empty if nothing is stored.
    pub storage_api_version: Str,
    /// The warning that every request gets.
    pub deprecation: Option<String>,
    pub(crate) collection: Collection,
    pub(crate) origin: Origin,
}

pub struct Subresource {
    pub name: Str,
    pub api_version: Str,
    pub kind: Str,
    pub verbs: Vec<Str>,
}

pub(crate) enum Origin {
    BuiltIn {
        /// How the JSON of an object in this version starts.
        opening: String,
        rules: OnceLock<Option<(&'static Schema, &'static dyn Strategy)>>,
    },
    Custom {
        kind: Arc<CustomKind>,
        /// Identifies this version of the resource. It changes whenever the CRD's resources are
        /// rebuilt.
        id: u64,
    },
}

impl Resource {
    pub fn is(&self, group: &str, plural: &str) -> bool {
        self.plural == plural && self.group == group
    }

    pub fn group_resource(&self) -> GroupName<'_> {
        GroupName::new(&self.group, &self.plural)
    }

    pub fn group_kind(&self) -> GroupName<'_> {
        GroupName::new(&self.group, &self.kind)
    }

    pub(crate) fn custom(&self) -> Option<&CustomKind> {
        if let Origin::Custom { kind, .. } = &self.origin {
            Some(kind)
        } else {
            None
        }
    }

    pub fn is_custom(&self) -> bool {
        self.custom().is_some()
    }

    pub(crate) fn has_conversion_webhook(&self) -> bool {
        self.custom().is_some_and(CustomKind::has_webhook)
    }

    /// The CustomResourceDefinition, if this is a custom resource.
    pub fn definition(&self) -> Option<&Object> {
        self.custom().map(CustomKind::definition)
    }

    /// Whether its CRD is being deleted, so that no objects can be added.
    pub fn is_terminating(&self) -> bool {
        self.custom().is_some_and(CustomKind::is_terminating)
    }

    pub fn rules(&self) -> Result<Rules<'_>> {
        self.rules_in(&self.api_version)
            .ok_or_else(|| Status::internal(format_args!("{} has no schema", self.kind)))
    }

    /// The rules of the same kind in any version that it has.
    pub(crate) fn rules_in(&self, api_version: &str) -> Option<Rules<'_>> {
        let look_up = || {
            Some((
                builtin::by_kind(api_version, &self.kind)?,
                skeg_kinds::strategy(api_version, &self.kind),
            ))
        };
        let (schema, strategy) = match &self.origin {
            Origin::Custom { kind, .. } => kind
                .strategy(api_version)
                .map(|strategy| (strategy.schema(), strategy as _))?,
            Origin::BuiltIn { rules, .. } if api_version == self.api_version => {
                (*rules.get_or_init(look_up))?
            }
            Origin::BuiltIn { .. } => look_up()?,
        };
        let has_status = self
            .subresources
            .iter()
            .any(|subresource| subresource.name == "status");
        Some(Rules {
            schema,
            strategy,
            namespaced: self.namespaced,
            has_status,
        })
    }

    /// What discovery publishes so that clients notice a change of storage version.
    pub fn storage_version_hash(&self) -> Option<String> {
        let (group, version) = skeg_object::split_api_version(&self.storage_api_version);
        let hash = Sha256::digest(format!("{group}/{version}/{}", self.kind));
        (!version.is_empty()).then(|| base64::engine::general_purpose::STANDARD.encode(&hash[..8]))
    }

    pub fn collection(&self) -> &Collection {
        &self.collection
    }

    /// The store's key for an object.
    pub fn key(&self, namespace: &str, name: &str) -> Result<String> {
        for segment in [namespace, name] {
            names::path_segment(segment)
                .map_err(|why| Status::bad_request(format_args!("the name {segment:?} {why}")))?;
        }
        Ok(self.key_prefix(namespace) + name)
    }

    /// What the keys in a namespace, or in all if it is empty, start with.
    pub(crate) fn key_prefix(&self, namespace: &str) -> String {
        [
            self.collection.prefix(),
            "/",
            namespace,
            if namespace.is_empty() { "" } else { "/" },
        ]
        .concat()
    }

    /// Whether the stored bytes can be sent as they are.
    fn serves_as_is(&self, stored: &Object) -> bool {
        match &self.origin {
            Origin::BuiltIn { opening, .. } => {
                stored.encoded.start().starts_with(opening.as_bytes())
            }
            Origin::Custom { id, .. } => stored.encoded.is_settled_for(*id),
        }
    }

    /// A stored object's tree in this version.
    pub async fn read(&self, stored: &Object) -> Result<Value> {
        if self.serves_as_is(stored) {
            stored.tree()
        } else {
            self.convert_one(self.revive(stored)?, &self.api_version)
                .await
        }
    }

    /// Reads an object that is stored in a version which its CRD no longer lists, by relabelling it
    /// as this version. Returns `None` for any other object.
    pub(crate) fn read_stranded(&self, stored: &Object) -> Option<Value> {
        let mut tree = stored.tree().ok()?;
        if !self.is_custom() || self.rules_in(tree.api_version()).is_some() {
            return None;
        }
        tree.set("apiVersion", &self.api_version);
        Some(tree)
    }

    /// A stored object in this version.
    pub(crate) async fn serve(&self, mut stored: Object) -> Result<Object> {
        self.serve_all(std::slice::from_mut(&mut stored)).await?;
        Ok(stored)
    }

    /// Replaces stored objects by what they are in this version.
    pub(crate) async fn serve_all(&self, stored: &mut [Object]) -> Result<()> {
        /// Bounds the trees in memory, and the size of a request to a conversion webhook.
        const BATCH: usize = 500;
        let mut pending: Vec<_> = stored
            .iter_mut()
            .filter(|object| !self.serves_as_is(object))
            .collect();
        let mut pace = Pace::default();
        for batch in pending.chunks_mut(BATCH) {
            let mut trees = Vec::with_capacity(batch.len());
            for object in batch.iter() {
                trees.push(self.revive(object)?);
                pace.step().await;
            }
            for (object, mut tree) in batch
                .iter_mut()
                .zip(self.convert(trees, &self.api_version).await?)
            {
                tree.entry("metadata").remove("resourceVersion");
                let encoded = Encoded::new(self.rules()?.schema, &tree);
                if encoded.bytes() == object.encoded.bytes() {
                    self.settle(&object.encoded);
                }
                object.encoded = encoded;
                pace.step().await;
            }
        }
        Ok(())
    }

    /// Notes that a read in this version would not change `encoded`.
    pub(crate) fn settle(&self, encoded: &Encoded) {
        if let Origin::Custom { id, .. } = self.origin {
            encoded.settle_for(id);
        }
    }

    /// Parses a stored object, without converting it. A custom object is pruned and defaulted by
    /// the current CRD.
    fn revive(&self, stored: &Object) -> Result<Value> {
        let mut tree = stored.tree()?;
        if self.is_custom()
            && let Some(rules) = self.rules_in(tree.api_version())
        {
            tree.set("kind", &self.kind);
            rules.complete(&mut tree).map_err(Status::internal)?;
        }
        Ok(tree)
    }

    /// One object of this kind in another of its versions.
    pub async fn convert_one(&self, tree: Value, api_version: &str) -> Result<Value> {
        self.convert(vec![tree], api_version)
            .await?
            .pop()
            .ok_or_else(|| Status::internal("conversion lost the object"))
    }

    async fn convert(&self, mut trees: Vec<Value>, api_version: &str) -> Result<Vec<Value>> {
        let mut foreign: Vec<_> = trees
            .iter_mut()
            .filter(|tree| tree.api_version() != api_version)
            .collect();
        let sources: Vec<_> = foreign.iter_mut().map(|tree| tree.take()).collect();
        let converted = match self.custom() {
            _ if sources.is_empty() => return Ok(trees),
            Some(kind) => kind.convert(sources, api_version).await?,
            None => sources
                .into_iter()
                .map(|tree| skeg_kinds::convert(tree, api_version))
                .collect(),
        };
        let rules = self
            .rules_in(api_version)
            .ok_or_else(|| Status::internal(format_args!("{api_version} is unknown")))?;
        for (place, mut tree) in foreign.into_iter().zip(converted) {
            rules.schema.conform(&mut tree).map_err(Status::internal)?;
            *place = tree;
        }
        Ok(trees)
    }
}

/// The namespace, which may be empty, and the name in a key of `collection`.
pub(crate) fn split_key<'a>(collection: &Collection, key: &'a str) -> (&'a str, &'a str) {
    let rest = key.get(collection.prefix().len() + 1..).unwrap_or_default();
    rest.split_once('/').unwrap_or(("", rest))
}
