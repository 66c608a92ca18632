//! A served resource: its names, its schema and strategy, and the conversion between its version
//! and the one in which objects are stored.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use base64::Engine;
use sha2::{Digest, Sha256};
use skeg_kinds::{Decorator, Rules, Strategy};
use skeg_object::{GroupName, Status, Str, Value, names};
use skeg_release::{Feature, Release};
use skeg_schema::{Schema, builtin};

use crate::catalog::CustomKind;
use crate::{Collection, Encoded, Object, Pace, Record, Result};

/// One resource in one version.
pub struct Resource {
    /// The API group. Empty for the core group.
    pub group: Str,
    /// The version, such as `v1`.
    pub version: Str,
    /// The group and the version, as in an object's `apiVersion`.
    pub api_version: Str,
    /// The resource's name in paths, such as `pods`.
    pub plural: Str,
    /// The singular name that kubectl also accepts.
    pub singular: Str,
    /// The kind of its objects.
    pub kind: Str,
    /// The kind of its lists.
    pub list_kind: Str,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
    /// The verbs that it serves.
    pub verbs: Vec<Str>,
    /// The short names that kubectl also accepts, such as `po`.
    pub short_names: Vec<Str>,
    /// The categories that it belongs to, such as `all`.
    pub categories: Vec<Str>,
    /// Its subresources, such as `status`.
    pub subresources: Vec<Subresource>,
    /// The `apiVersion` that objects are written in. Empty if nothing is stored.
    pub storage_api_version: Str,
    /// The warning that every request gets, if this version is deprecated.
    pub deprecation: Option<String>,
    pub(crate) release: Release,
    pub(crate) collection: Collection,
    pub(crate) origin: Origin,
    /// Unique to this version in this cluster, and new each time that a CRD changes.
    pub(crate) id: u64,
}

/// A subresource, as discovery lists it.
pub struct Subresource {
    /// Its name in paths, such as `scale`.
    pub name: Str,
    /// The `apiVersion` of the objects that it takes.
    pub api_version: Str,
    /// The kind of the objects that it takes.
    pub kind: Str,
    /// The verbs that it serves.
    pub verbs: Vec<Str>,
}

/// Where a resource's schema and strategy come from.
pub(crate) enum Origin {
    BuiltIn {
        facts: Box<builtin::Resource>,
        /// How the JSON of an object in this version starts.
        opening: String,
        rules: OnceLock<Option<(&'static Schema, &'static dyn Strategy)>>,
        decorator: Option<Decorator>,
    },
    Custom {
        kind: Arc<CustomKind>,
    },
}

/// An id that no other [`Resource`] in this process has.
pub(crate) fn new_id() -> u64 {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    NEXT_ID.fetch_add(1, Ordering::Relaxed)
}

impl Resource {
    /// Whether this is any version of the named resource.
    pub fn is(&self, group: &str, plural: &str) -> bool {
        self.plural == plural && self.group == group
    }

    /// Its group and plural, as most errors name it.
    pub fn group_resource(&self) -> GroupName<'_> {
        GroupName::new(&self.group, &self.plural)
    }

    /// Its group and kind, as validation errors name it.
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

    /// What the facts table says about it, if it is built in.
    pub fn facts(&self) -> Option<&builtin::Resource> {
        match &self.origin {
            Origin::BuiltIn { facts, .. } => Some(facts),
            Origin::Custom { .. } => None,
        }
    }

    /// Whether a CRD defines it.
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

    /// Its schema and strategy.
    pub fn rules(&self) -> Result<Rules<'_>> {
        self.rules_in(&self.api_version)
            .ok_or_else(|| Status::internal(format_args!("{} has no schema", self.kind)))
    }

    /// The schema and strategy of the same kind in any version that it has.
    pub(crate) fn rules_in(&self, api_version: &str) -> Option<Rules<'_>> {
        let look_up = || {
            Some((
                builtin::Scheme::of(self.release.minor()).by_kind(api_version, &self.kind)?,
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
            release: self.release,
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
        let is_on = self.is_custom() || self.release.is_enabled(Feature::StorageVersionHash);
        let is_published = is_on && !version.is_empty();
        is_published.then(|| base64::engine::general_purpose::STANDARD.encode(&hash[..8]))
    }

    /// Its objects in the store. All its versions share them.
    pub fn collection(&self) -> &Collection {
        &self.collection
    }

    /// The store's key for an object. A name that could not be part of a path is a 400.
    pub fn key(&self, namespace: &str, name: &str) -> Result<String> {
        for segment in [namespace, name] {
            names::path_segment(segment)
                .map_err(|why| Status::bad_request(format_args!("the name {segment:?} {why}")))?;
        }
        Ok(self.key_prefix(namespace) + name)
    }

    /// The prefix of the keys in one namespace, or of all keys if `namespace` is empty.
    pub(crate) fn key_prefix(&self, namespace: &str) -> String {
        let slash = if namespace.is_empty() { "" } else { "/" };
        [self.collection.prefix(), "/", namespace, slash].concat()
    }

    /// Returns the kind's decorator, if it applies to this object.
    fn decorator_of(&self, stored: &Object) -> Option<Decorator> {
        let Origin::BuiltIn { decorator, .. } = &self.origin else {
            return None;
        };
        decorator.filter(|decorator| stored.field(decorator.field) == decorator.value)
    }

    /// Whether the stored bytes can be sent as they are.
    fn serves_as_is(&self, stored: &Object) -> bool {
        match &self.origin {
            Origin::BuiltIn { opening, .. } => {
                stored.encoded.start().starts_with(opening.as_bytes())
            }
            Origin::Custom { .. } => stored.encoded.is_settled_for(self.id),
        }
    }

    /// Parses a stored object, and converts it to this version.
    pub async fn read(&self, stored: &Object) -> Result<Value> {
        if self.serves_as_is(stored) {
            stored.tree()
        } else {
            self.convert_one(self.parse_stored(stored)?, &self.api_version)
                .await
        }
    }

    /// Gives `object` the stored fields that its own version may lack, so that an update through
    /// that version does not lose them.
    pub(crate) fn restore_hidden_fields(&self, object: &mut Value, stored: &Record) -> Result<()> {
        let hidden = self.rules()?.strategy.traits().hidden_spec_fields;
        if hidden.is_empty() {
            return Ok(());
        }
        let stored = Object::from(stored).tree()?;
        for &field in hidden {
            if let Some(value) = stored["spec"].get(field) {
                object.entry("spec").set(field, value);
            }
        }
        Ok(())
    }

    /// Reads an object that is stored in a version which its CRD no longer has, as if it were of
    /// this version. Returns `None` for any other object.
    pub(crate) fn read_stranded(&self, stored: &Object) -> Option<Value> {
        let mut tree = stored.tree().ok()?;
        if !self.is_custom() || self.rules_in(tree.api_version()).is_some() {
            return None;
        }
        tree.set("apiVersion", &self.api_version);
        Some(tree)
    }

    /// Converts a stored object to this version, for a response.
    pub(crate) async fn serve(&self, mut stored: Object) -> Result<Object> {
        self.serve_all(std::slice::from_mut(&mut stored)).await?;
        Ok(stored)
    }

    /// Converts stored objects to this version, in place. Those that need no change are not parsed.
    pub(crate) async fn serve_all(&self, stored: &mut [Object]) -> Result<()> {
        /// Bounds the trees in memory, and the size of a request to a conversion webhook.
        const BATCH: usize = 500;
        let mut pending: Vec<_> = stored
            .iter_mut()
            .filter(|object| !self.serves_as_is(object) || self.decorator_of(object).is_some())
            .collect();
        let mut pace = Pace::default();
        for batch in pending.chunks_mut(BATCH) {
            let mut trees = Vec::with_capacity(batch.len());
            for object in batch.iter() {
                trees.push(self.parse_stored(object)?);
                pace.step().await;
            }
            let converted = self.convert(trees, &self.api_version).await?;
            for (object, mut tree) in batch.iter_mut().zip(converted) {
                tree.entry("metadata").remove("resourceVersion");
                if let Some(decorator) = self.decorator_of(object) {
                    (decorator.apply)(&mut tree);
                }
                let encoded = Encoded::new(self.rules()?.schema, &tree);
                if self.is_custom() && encoded.has_same_json(&object.encoded) {
                    object.encoded.settle_for(self.id);
                }
                object.encoded = encoded;
                pace.step().await;
            }
        }
        Ok(())
    }

    /// Parses an object in the version that it is stored in. A custom object is pruned and
    /// defaulted by its CRD as that is now.
    fn parse_stored(&self, stored: &Object) -> Result<Value> {
        let mut tree = stored.tree()?;
        if self.is_custom()
            && let Some(rules) = self.rules_in(tree.api_version())
        {
            tree.set("kind", &self.kind);
            rules.complete(&mut tree).map_err(Status::internal)?;
        }
        Ok(tree)
    }

    /// Converts one object of this kind to another of its versions.
    pub async fn convert_one(&self, tree: Value, api_version: &str) -> Result<Value> {
        self.convert(vec![tree], api_version)
            .await?
            .pop()
            .ok_or_else(|| Status::internal("conversion lost the object"))
    }

    async fn convert(&self, mut trees: Vec<Value>, api_version: &str) -> Result<Vec<Value>> {
        let mut in_other_versions: Vec<_> = trees
            .iter_mut()
            .filter(|tree| tree.api_version() != api_version)
            .collect();
        let sources: Vec<_> = in_other_versions
            .iter_mut()
            .map(|tree| tree.take())
            .collect();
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
        for (place, mut tree) in in_other_versions.into_iter().zip(converted) {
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
