//! The catalog of served resources: the built-in ones, and those that CRDs add. Routing and
//! discovery both read it.

mod custom;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use skeg_object::{Str, split_api_version};
use skeg_release::Release;
use skeg_schema::builtin;

pub(crate) use self::custom::CustomKind;
use self::custom::Definitions;
use crate::resource::Origin;
use crate::{Collection, Converter, Mirror, Resource, Store, Subresource};

/// The built-in resources, and each custom one from the moment that its CRD is Established.
pub struct Catalog {
    /// In the order of discovery.
    built_in: Vec<Arc<Resource>>,
    by_plural: HashMap<Str, Vec<Arc<Resource>>>,
    /// The stored CRDs.
    definitions: Collection,
    custom: Mirror<Definitions>,
}

/// An API group, as discovery lists it.
pub struct Group {
    /// Empty for the core group.
    pub name: Str,
    /// Its versions, the preferred one first, each with its resources.
    pub versions: Vec<(Str, Vec<Arc<Resource>>)>,
}

impl Catalog {
    pub(crate) fn new(
        store: &Store,
        release: Release,
        converter: Option<Arc<dyn Converter>>,
    ) -> Self {
        let built_in: Vec<_> = builtin::served(release)
            .map(|facts| Arc::new(built_in(store, release, facts)))
            .collect();
        let mut by_plural = HashMap::<Str, Vec<_>>::new();
        for resource in &built_in {
            by_plural
                .entry(resource.plural.clone())
                .or_default()
                .push(resource.clone());
        }
        let definitions = collection_of(store, "apiextensions.k8s.io", "customresourcedefinitions");
        let custom = Mirror::new(
            vec![definitions.clone()],
            Definitions::new(store, release, converter),
        );
        Self {
            built_in,
            by_plural,
            definitions,
            custom,
        }
    }

    /// The stored CustomResourceDefinitions.
    pub(crate) fn definitions(&self) -> &Collection {
        &self.definitions
    }

    /// The resource that is served under this group, version and plural.
    pub fn find(&self, group: &str, version: &str, plural: &str) -> Option<Arc<Resource>> {
        if let Some(resource) = self
            .built_in_versions(group, plural)
            .find(|resource| resource.version == version)
        {
            return Some(resource.clone());
        }
        if !self.may_be_custom(group, plural) {
            return None;
        }
        let definitions = self.custom.read();
        let found = definitions
            .versions(group, plural)
            .iter()
            .find(|found| found.is_served && found.resource.version == version)?;
        Some(found.resource.clone())
    }

    /// Every version of a resource, including those of a custom one that are not served.
    pub fn versions(&self, group: &str, plural: &str) -> Vec<Arc<Resource>> {
        if !self.may_be_custom(group, plural) {
            return self.built_in_versions(group, plural).cloned().collect();
        }
        self.custom
            .read()
            .versions(group, plural)
            .iter()
            .map(|version| version.resource.clone())
            .collect()
    }

    /// The served resource whose objects have this `apiVersion` and `kind`.
    pub fn of_kind(&self, api_version: &str, kind: &str) -> Option<Arc<Resource>> {
        let fits = |resource: &&Arc<Resource>| {
            resource.kind == kind && resource.api_version == api_version
        };
        let (group, version) = split_api_version(api_version);
        let custom = || {
            self.custom
                .read()
                .served_in(group, version)
                .find(fits)
                .cloned()
        };
        self.built_in.iter().find(fits).cloned().or_else(custom)
    }

    /// Whether the resource is not served and its group is not a built-in one.
    pub fn is_unknown(&self, group: &str, version: &str, plural: &str) -> bool {
        !self.built_in.iter().any(|resource| resource.group == group)
            && self.find(group, version, plural).is_none()
    }

    fn built_in_versions(&self, group: &str, plural: &str) -> impl Iterator<Item = &Arc<Resource>> {
        self.by_plural
            .get(plural)
            .into_iter()
            .flatten()
            .filter(move |resource| resource.group == group)
    }

    /// Whether a CRD may serve this resource. It cannot replace a built-in one, whose keys in the
    /// store it might share.
    fn may_be_custom(&self, group: &str, plural: &str) -> bool {
        group.contains('.') && self.built_in_versions(group, plural).next().is_none()
    }

    /// The resources of one version of a group, if it is served.
    pub fn group_version(&self, group: &str, version: &str) -> Option<Vec<Arc<Resource>>> {
        let definitions = self.custom.read();
        let built_in = self
            .built_in
            .iter()
            .filter(|found| found.group == group && found.version == version);
        let custom = definitions
            .served_in(group, version)
            .filter(|found| self.may_be_custom(group, &found.plural));
        let resources: Vec<_> = built_in.chain(custom).cloned().collect();
        (!resources.is_empty()).then_some(resources)
    }

    /// The versions of a group that only CRDs serve.
    pub fn custom_versions(&self, group: &str) -> Vec<Str> {
        let definitions = self.custom.read();
        let is_custom = |version: &&Str| {
            let is_built_in = self
                .built_in
                .iter()
                .any(|found| found.group == group && found.version == **version);
            !is_built_in
                && definitions
                    .served_in(group, version)
                    .any(|found| self.may_be_custom(group, &found.plural))
        };
        definitions
            .served_versions(group)
            .filter(is_custom)
            .cloned()
            .collect()
    }

    /// The built-in groups in upstream's order, then the custom ones by name.
    pub fn groups(&self) -> Vec<Group> {
        let definitions = self.custom.read();
        let mut custom: Vec<_> = definitions
            .served()
            .filter(|found| self.may_be_custom(&found.group, &found.plural))
            .collect();
        custom.sort_by_key(|resource| {
            (
                &resource.group,
                version_order(&resource.version),
                &resource.plural,
            )
        });

        let mut groups = Vec::<Group>::new();
        let mut positions = BTreeMap::new();
        for resource in self.built_in.iter().chain(custom) {
            let position = *positions.entry(&resource.group).or_insert_with(|| {
                groups.push(Group {
                    name: resource.group.clone(),
                    versions: Vec::new(),
                });
                groups.len() - 1
            });
            let versions = &mut groups[position].versions;
            match versions
                .iter_mut()
                .find(|(version, _)| *version == resource.version)
            {
                Some((_, resources)) => resources.push(resource.clone()),
                None => versions.push((resource.version.clone(), vec![resource.clone()])),
            }
        }
        groups
    }
}

/// The prefix of a custom resource's keys in the store.
pub(crate) fn custom_prefix(group: &str, plural: &str) -> String {
    format!("/registry/{group}/{plural}")
}

/// The stored objects of a built-in resource.
///
/// # Panics
///
/// If there is no such resource.
pub fn collection_of(store: &Store, group: &str, plural: &str) -> Collection {
    let facts = builtin::resources()
        .iter()
        .find(|facts| facts.group == group && facts.plural == plural);
    let facts = facts.unwrap_or_else(|| panic!("{plural}.{group} is not a built-in resource"));
    // A resource that is never stored has a collection that stays empty.
    match &facts.storage {
        Some(storage) => store.collection(storage.prefix),
        None => store.collection("/unstored"),
    }
}

/// Makes a resource from its row in the table of facts about upstream.
fn built_in(store: &Store, release: Release, facts: builtin::Resource) -> Resource {
    let subresource = |facts: &builtin::Subresource| Subresource {
        name: facts.name.into(),
        api_version: facts.api_version.into(),
        kind: facts.kind.into(),
        verbs: strs(&facts.verbs),
    };
    let api_version = facts.api_version;
    let kind = facts.kind;
    let storage = facts.storage.as_ref();
    Resource {
        group: facts.group.into(),
        version: facts.version.into(),
        api_version: api_version.into(),
        plural: facts.plural.into(),
        singular: facts.singular.into(),
        kind: kind.into(),
        list_kind: format!("{kind}List").into(),
        namespaced: facts.namespaced,
        verbs: strs(&facts.verbs),
        short_names: strs(&facts.short_names),
        categories: strs(&facts.categories),
        subresources: facts.subresources.iter().map(subresource).collect(),
        storage_api_version: storage
            .map_or("", |storage| stored_version(release, storage))
            .into(),
        deprecation: skeg_kinds::strategy(api_version, kind)
            .traits()
            .deprecation
            .map(str::to_owned)
            .or_else(|| facts.deprecation_warning(release)),
        release,
        collection: collection_of(store, facts.group, facts.plural),
        id: crate::resource::new_id(),
        origin: Origin::BuiltIn {
            opening: format!(r#"{{"kind":"{kind}","apiVersion":"{api_version}","#),
            rules: OnceLock::new(),
            decorator: skeg_kinds::strategy(api_version, kind).decorator(),
            facts: Box::new(facts),
        },
    }
}

/// The version in which Skeg keeps a built-in resource: the release's preferred one, whether or not
/// it is served. Upstream's storage version is often older, and every read would then pay for a
/// conversion. The exception is a kind whose preferred version would lose fields.
pub fn stored_version(release: Release, storage: &builtin::Storage) -> &'static str {
    let shares_keys = |other: &&builtin::Resource| {
        let other = other.storage.as_ref();
        other.is_some_and(|other| other.prefix == storage.prefix)
    };
    let resources = builtin::Scheme::of(release.emulated()).resources();
    let Some(preferred) = resources.iter().find(shares_keys) else {
        return storage.api_version;
    };
    let traits = skeg_kinds::strategy(preferred.api_version, preferred.kind).traits();
    match &preferred.storage {
        Some(storage) if !traits.hidden_spec_fields.is_empty() => storage.api_version,
        _ => preferred.api_version,
    }
}

/// Kubernetes' order of version priority: `v2` before `v1`, `v1` before `v2beta1`, beta before
/// alpha, and all of those before any other name.
pub fn version_order(version: &str) -> impl Ord {
    let rank = || -> Option<(u8, u64, u64)> {
        let numbers = version.strip_prefix('v')?;
        for (maturity, word) in [(0, "alpha"), (1, "beta")] {
            if let Some((major, minor)) = numbers.split_once(word) {
                return Some((maturity, major.parse().ok()?, minor.parse().ok()?));
            }
        }
        Some((2, numbers.parse().ok()?, 0))
    };
    (Reverse(rank()), version)
}

fn strs(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Str> {
    texts.into_iter().map(Str::new).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn versions_sort_by_maturity_then_number() {
        let sorted = [
            "v10",
            "v2",
            "v1",
            "v11beta2",
            "v3beta1",
            "v12alpha1",
            "v1alpha2",
            "v1alpha1",
            "foo1",
            "foo10",
        ];
        assert!(sorted.is_sorted_by_key(|version| super::version_order(version)));
    }
}
