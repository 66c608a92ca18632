//! The built-in resources, as upstream's discovery API lists them. The registry builds its catalog
//! from these.

use skeg_object::split_api_version;
use skeg_release::{Feature, Release};

use super::Scheme;
use crate::Schema;
use crate::facts::{Block, Row};

/// One version of a built-in resource.
#[derive(Clone, Debug)]
pub struct Resource {
    /// The group and version, such as `apps/v1`.
    pub api_version: &'static str,
    /// The API group, which is empty for the core group.
    pub group: &'static str,
    /// The version, such as `v1`.
    pub version: &'static str,
    /// The name in URLs, such as `deployments`.
    pub plural: &'static str,
    /// The singular name, such as `deployment`.
    pub singular: &'static str,
    /// The kind of its objects.
    pub kind: &'static str,
    /// Whether its objects live in a namespace.
    pub namespaced: bool,
    /// The verbs that it supports.
    pub verbs: Vec<&'static str>,
    /// The abbreviations that kubectl accepts, such as `deploy`.
    pub short_names: Vec<&'static str>,
    /// The categories that it belongs to, such as `all`.
    pub categories: Vec<&'static str>,
    /// Whether OpenAPI says that a delete returns the object. What a delete really returns is up to
    /// the kind's strategy.
    pub returns_deleted: bool,
    /// How it is stored, or `None` for a resource that is never stored, such as a review.
    pub storage: Option<Storage>,
    /// Whether it is served unless `--runtime-config` says otherwise.
    pub is_on_by_default: bool,
    /// The feature gate that must also be on for it to be served.
    pub gate: Option<Feature>,
    /// When this version of it is deprecated, if that is planned.
    pub deprecation: Option<Deprecation>,
    /// Its subresources.
    pub subresources: Vec<Subresource>,
}

/// Where and how upstream keeps a resource in etcd.
#[derive(Clone, Debug)]
pub struct Storage {
    /// The prefix of its keys, such as `/registry/minions`.
    pub prefix: &'static str,
    /// The storage version. It may be one that is not served or, for Events, one of another group.
    pub api_version: &'static str,
}

/// The planned end of an alpha or beta version of a resource. Releases are given as the 35 of 1.35.
#[derive(Clone, Copy, Debug)]
pub struct Deprecation {
    /// The first release in which it is deprecated.
    pub since: u8,
    /// The first release that does not serve it.
    pub removed: u8,
    /// The API version and the kind to use in its place.
    pub replacement: Option<(&'static str, &'static str)>,
}

/// A subresource, such as `status`.
#[derive(Clone, Debug)]
pub struct Subresource {
    /// The last segment of its URL.
    pub name: &'static str,
    /// The API version of `kind`. Discovery shows it only where it differs from the resource's.
    pub api_version: &'static str,
    /// The kind that it reads and writes.
    pub kind: &'static str,
    /// The verbs that it supports.
    pub verbs: Vec<&'static str>,
    /// The feature gate that must be on for it to be served.
    pub gate: Option<Feature>,
}

impl Resource {
    /// The warning that every request gets in `release`, if this version is deprecated by then.
    pub fn deprecation_warning(&self, release: Release) -> Option<String> {
        let Deprecation {
            since,
            removed,
            replacement,
        } = self.deprecation?;
        if release.emulated().number() < since {
            return None;
        }
        let mut warning = format!(
            "{} {} is deprecated in v1.{since}+, unavailable in v1.{removed}+",
            self.api_version, self.kind
        );
        if let Some((api_version, kind)) = replacement {
            warning += &format!("; use {api_version} {kind}");
        }
        Some(warning)
    }

    /// The schema of the resource's kind, with the fields of all releases.
    pub fn schema(&self) -> &'static Schema {
        super::by_kind(self.api_version, self.kind)
            .expect("the table describes the kind of every resource")
    }
}

/// The resources that a release serves, in the order of discovery, each with only those
/// subresources that it serves.
pub fn served(release: Release) -> impl Iterator<Item = Resource> {
    let is_open = move |gate: Option<Feature>| gate.is_none_or(|gate| release.is_enabled(gate));
    let is_served = move |resource: &&Resource| {
        let setting = release
            .runtime_config()
            .setting_for(resource.api_version, resource.plural);
        // A server cannot emulate a version that it has dropped.
        let still_exists = || {
            let mut own = Scheme::of(release.minor()).resources().iter();
            own.any(|own| own.api_version == resource.api_version && own.plural == resource.plural)
        };
        setting.unwrap_or(resource.is_on_by_default)
            && is_open(resource.gate)
            && (release.emulated() == release.minor() || still_exists())
    };
    let resources = Scheme::of(release.emulated()).resources();
    resources.iter().filter(is_served).map(move |resource| {
        let mut resource = resource.clone();
        resource
            .subresources
            .retain(|subresource| is_open(subresource.gate));
        resource
    })
}

fn list(row: Row, key: &str) -> Vec<&'static str> {
    row.get(key)
        .into_iter()
        .flat_map(|words| words.split(','))
        .collect()
}

/// Reads a resource from its rows in the facts table.
pub(super) fn read(block: Block) -> Resource {
    let row = block.head;
    let (group, version) = split_api_version(row.word(2));
    let storage = || {
        Some(Storage {
            prefix: row.get("prefix")?,
            api_version: row.get("stored")?,
        })
    };
    let deprecation = || {
        Some(Deprecation {
            since: row.get("deprecated")?.parse().ok()?,
            removed: row.get("removed")?.parse().ok()?,
            replacement: row.get("replacement").and_then(|pair| pair.split_once(',')),
        })
    };
    let subresource = |row: Row| Subresource {
        name: row.word(1),
        api_version: row.word(2),
        kind: row.word(3),
        verbs: list(row, "verbs"),
        gate: row.get("gate").and_then(Feature::named),
    };
    Resource {
        api_version: row.word(2),
        group,
        version,
        plural: row.word(1),
        singular: row.get("singular").unwrap_or_default(),
        kind: row.word(3),
        namespaced: row.has("namespaced"),
        verbs: list(row, "verbs"),
        short_names: list(row, "short"),
        categories: list(row, "categories"),
        returns_deleted: row.has("returns-deleted"),
        storage: storage(),
        deprecation: deprecation(),
        is_on_by_default: !row.has("off"),
        gate: row.get("gate").and_then(Feature::named),
        subresources: block.rows().map(subresource).collect(),
    }
}
