//! The part of the catalog that follows the stored CustomResourceDefinitions. It turns each
//! Established CRD into one resource for each of its versions.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use skeg_kinds::CustomStrategy;
use skeg_object::{Status, Str, Value, join_api_version, split_api_version};
use skeg_release::Release;
use skeg_schema::View;
use skeg_schema::api::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionVersion,
};
use tokio::sync::watch;

use super::strs;
use crate::resource::Origin;
use crate::{Converter, Object, Projection, Resource, Result, Store, Subresource};

const VERBS: [&str; 8] = [
    "delete",
    "deletecollection",
    "get",
    "list",
    "patch",
    "create",
    "update",
    "watch",
];

/// The state that all versions of one CRD share.
pub(crate) struct CustomKind {
    definition: Object,
    /// The strategy of each version. Schemas can be large, so each is built on first use.
    strategies: Vec<(Str, OnceLock<Option<CustomStrategy>>)>,
    /// The CRD's `spec.conversion.webhook`, if its conversion strategy is `Webhook`.
    webhook: Option<Value>,
    converter: Option<Arc<dyn Converter>>,
    terminating: AtomicBool,
    /// Closes when the catalog replaces or drops this kind.
    retirement: watch::Receiver<()>,
}

impl CustomKind {
    pub(crate) fn definition(&self) -> &Object {
        &self.definition
    }

    pub(crate) fn is_terminating(&self) -> bool {
        self.terminating.load(Ordering::Relaxed)
    }

    pub(crate) fn has_webhook(&self) -> bool {
        self.webhook.is_some()
    }

    fn has_version(&self, api_version: &str) -> bool {
        self.strategies
            .iter()
            .any(|(name, _)| name == split_api_version(api_version).1)
    }

    pub(crate) fn strategy(&self, api_version: &str) -> Option<&CustomStrategy> {
        let (_, version) = split_api_version(api_version);
        let (_, strategy) = self.strategies.iter().find(|(name, _)| name == version)?;
        strategy
            .get_or_init(|| CustomStrategy::new(&self.definition.tree().ok()?, version))
            .as_ref()
    }

    /// Completes when the CRD has changed or gone. Open watches then end, as they do on upstream.
    pub(crate) async fn retired(&self) {
        // Nothing is ever sent: the channel closes when the catalog drops this kind.
        let _ = self.retirement.clone().changed().await;
    }

    /// Converts objects to `api_version`, by the CRD's webhook or by changing only `apiVersion`.
    pub(crate) async fn convert(
        &self,
        mut objects: Vec<Value>,
        api_version: &str,
    ) -> Result<Vec<Value>> {
        // Once the CRD has dropped a version, nothing says what that version's fields mean.
        if let Some(stranded) = objects
            .iter()
            .find(|object| !self.has_version(object.api_version()))
        {
            return Err(Status::unclassified(format_args!(
                "request to convert CR from an invalid group/version: {}",
                stranded.api_version()
            )));
        }
        match (&self.webhook, &self.converter) {
            (Some(webhook), Some(converter)) => {
                converter.convert(webhook, objects, api_version).await
            }
            (Some(_), None) => Err(Status::new(
                501,
                "NotImplemented",
                "this server does not call conversion webhooks",
            )),
            (None, _) => {
                for object in objects.iter_mut() {
                    object.set("apiVersion", api_version);
                }
                Ok(objects)
            }
        }
    }
}

/// The Established CRDs, and the resources that they serve.
pub(super) struct Definitions {
    store: Store,
    release: Release,
    converter: Option<Arc<dyn Converter>>,
    by_name: BTreeMap<Str, Served>,
    /// The versions that are served, by group and version, and then by plural.
    by_version: BTreeMap<(Str, Str), BTreeMap<Str, Arc<Resource>>>,
}

/// What one CRD adds to the catalog.
struct Served {
    /// The CRD's uid, generation and accepted names. While those stay the same, so do its
    /// resources.
    basis: [Value; 3],
    kind: Arc<CustomKind>,
    versions: Vec<CrdVersion>,
    /// Dropping it completes [`CustomKind::retired`].
    _retirement: watch::Sender<()>,
}

/// One entry of a CRD's `spec.versions`.
pub(super) struct CrdVersion {
    pub resource: Arc<Resource>,
    pub is_served: bool,
}

impl Definitions {
    pub(super) fn new(
        store: &Store,
        release: Release,
        converter: Option<Arc<dyn Converter>>,
    ) -> Self {
        Self {
            store: store.clone(),
            release,
            converter,
            by_name: BTreeMap::new(),
            by_version: BTreeMap::new(),
        }
    }

    /// Every version of one resource, served or not.
    pub(super) fn versions(&self, group: &str, plural: &str) -> &[CrdVersion] {
        let served = self.by_name.get([plural, group].join(".").as_str());
        served.map_or(&[], |served| &served.versions)
    }

    pub(super) fn served(&self) -> impl Iterator<Item = &Arc<Resource>> {
        self.by_version.values().flat_map(BTreeMap::values)
    }

    /// The resources of one group and version, in order of plural.
    pub(super) fn served_in(
        &self,
        group: &str,
        version: &str,
    ) -> impl Iterator<Item = &Arc<Resource>> + use<'_> {
        self.by_version
            .get(&(group.into(), version.into()))
            .into_iter()
            .flat_map(BTreeMap::values)
    }

    pub(super) fn served_versions<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a Str> {
        let keys = self
            .by_version
            .range((Str::from(group), Str::default())..)
            .map(|(key, _)| key);
        keys.take_while(move |(found, _)| found == group)
            .map(|(_, version)| version)
    }

    fn insert(&mut self, name: &str, served: Served) {
        for CrdVersion { resource, .. } in
            served.versions.iter().filter(|version| version.is_served)
        {
            let resources = self
                .by_version
                .entry((resource.group.clone(), resource.version.clone()))
                .or_default();
            resources.insert(resource.plural.clone(), resource.clone());
        }
        self.by_name.insert(name.into(), served);
    }

    fn take(&mut self, name: &str) -> Option<Served> {
        let served = self.by_name.remove(name)?;
        for CrdVersion { resource, .. } in &served.versions {
            if let Entry::Occupied(mut resources) = self
                .by_version
                .entry((resource.group.clone(), resource.version.clone()))
            {
                resources.get_mut().remove(&resource.plural);
                if resources.get().is_empty() {
                    resources.remove();
                }
            }
        }
        Some(served)
    }

    /// Builds a resource for each version of a CRD. `crd` and `definition` are the same object,
    /// decoded and as stored.
    fn serve(
        &self,
        crd: CustomResourceDefinition<'_>,
        definition: Object,
        basis: [Value; 3],
    ) -> Served {
        let versions = crd.spec().versions();
        let conversion = crd.spec().conversion();
        let (sender, retirement) = watch::channel(());
        let kind = Arc::new(CustomKind {
            definition,
            strategies: versions
                .iter()
                .map(|version| (version.name().get().into(), OnceLock::new()))
                .collect(),
            webhook: conversion
                .webhook()
                .value()
                .filter(|_| conversion.strategy().get() == "Webhook")
                .cloned(),
            converter: self.converter.clone(),
            terminating: AtomicBool::new(false),
            retirement,
        });
        let versions = versions.iter().map(|version| CrdVersion {
            resource: Arc::new(self.resource(crd, version, &kind)),
            is_served: version.served().get(),
        });
        Served {
            basis,
            versions: versions.collect(),
            kind,
            _retirement: sender,
        }
    }

    fn resource(
        &self,
        crd: CustomResourceDefinition<'_>,
        version: CustomResourceDefinitionVersion<'_>,
        kind: &Arc<CustomKind>,
    ) -> Resource {
        let group = crd.spec().group().get();
        let names = crd.status().accepted_names();
        let api_version = join_api_version(group, version.name().get());
        let storage = crd
            .spec()
            .versions()
            .iter()
            .find(|version| version.storage().get())
            .unwrap_or(version);
        let subresource = |name: &str, api_version: &str, kind: &str| Subresource {
            name: name.into(),
            api_version: api_version.into(),
            kind: kind.into(),
            verbs: strs(["get", "patch", "update"]),
        };
        let declared = version.subresources();
        let status = declared
            .status()
            .is_set()
            .then(|| subresource("status", &api_version, names.kind().get()));
        let scale = declared
            .scale()
            .is_set()
            .then(|| subresource("scale", "autoscaling/v1", "Scale"));
        Resource {
            group: group.into(),
            version: version.name().get().into(),
            api_version,
            plural: names.plural().get().into(),
            singular: names.singular().get().into(),
            kind: names.kind().get().into(),
            list_kind: names.list_kind().get().into(),
            namespaced: crd.spec().scope().get() == "Namespaced",
            verbs: strs(VERBS),
            short_names: strs(names.short_names().strs()),
            categories: strs(names.categories().strs()),
            subresources: status.into_iter().chain(scale).collect(),
            storage_api_version: join_api_version(group, storage.name().get()),
            deprecation: deprecation(crd, version),
            release: self.release,
            collection: self
                .store
                .collection(&super::custom_prefix(group, names.plural().get())),
            origin: Origin::Custom { kind: kind.clone() },
            id: crate::resource::new_id(),
        }
    }
}

/// The warning for requests to a deprecated version: the CRD's own, or else one that names the
/// newest version that is served and not deprecated.
fn deprecation(
    crd: CustomResourceDefinition<'_>,
    version: CustomResourceDefinitionVersion<'_>,
) -> Option<String> {
    if !version.deprecated().get() {
        return None;
    }
    if let Some(warning) = version.deprecation_warning().opt() {
        return Some(warning.to_owned());
    }
    let group = crd.spec().group().get();
    let kind = crd.spec().names().kind().get();
    let name = version.name().get();
    let successor = crd
        .spec()
        .versions()
        .iter()
        .filter(|other| other.served().get() && !other.deprecated().get())
        .map(|other| other.name().get())
        .min_by_key(|other| super::version_order(other))
        .filter(|other| super::version_order(other) < super::version_order(name));
    let warning = format!("{group}/{name} {kind} is deprecated");
    Some(match successor {
        Some(successor) => format!("{warning}; use {group}/{successor} {kind}"),
        None => warning,
    })
}

impl Projection for Definitions {
    fn parse(stored: &Object) -> Result<Value> {
        stored.crd_outline()
    }

    fn put(&mut self, source: usize, tree: Value, stored: Object) {
        let crd = CustomResourceDefinition::of(&tree);
        if !skeg_kinds::conditions::holds(&tree, "Established") {
            return self.remove(source, "", tree.name());
        }
        let basis = [
            crd.metadata().uid().value(),
            crd.metadata().generation().value(),
            crd.status().accepted_names().value(),
        ];
        let basis = basis.map(Value::from);
        let served = match self.take(tree.name()) {
            Some(served) if served.basis == basis => served,
            _ => self.serve(crd, stored, basis),
        };
        served.kind.terminating.store(
            crd.metadata().deletion_timestamp().is_set(),
            Ordering::Relaxed,
        );
        self.insert(tree.name(), served);
    }

    fn remove(&mut self, _: usize, _: &str, name: &str) {
        self.take(name);
    }

    fn clear(&mut self) {
        self.by_name.clear();
        self.by_version.clear();
    }
}
