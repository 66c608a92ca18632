//! The built-in resources, as upstream's discovery API lists them. The registry builds its catalog
//! from these.

use std::sync::LazyLock;

use skeg_object::split_api_version;

use crate::Schema;
use crate::facts::{self, Block, Row};

/// One version of a built-in resource.
#[derive(Debug)]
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
    /// Its subresources.
    pub subresources: Vec<Subresource>,
}

/// Where and how upstream keeps a resource in etcd.
#[derive(Debug)]
pub struct Storage {
    /// The prefix of its keys, such as `/registry/minions`.
    pub prefix: &'static str,
    /// The storage version. It may be one that is not served or, for Events, one of another group.
    pub api_version: &'static str,
}

/// A subresource, such as `status`.
#[derive(Debug)]
pub struct Subresource {
    /// The last segment of its URL.
    pub name: &'static str,
    /// The API version of `kind`. Discovery shows it only where it differs from the resource's.
    pub api_version: &'static str,
    /// The kind that it reads and writes.
    pub kind: &'static str,
    /// The verbs that it supports.
    pub verbs: Vec<&'static str>,
}

impl Resource {
    /// The schema of the resource's kind.
    pub fn schema(&self) -> &'static Schema {
        super::by_kind(self.api_version, self.kind)
            .expect("the table describes the kind of every resource")
    }
}

/// Every built-in resource, in the order of discovery: the core group first, and a group's
/// preferred version before its others.
pub fn resources() -> &'static [Resource] {
    static RESOURCES: LazyLock<Vec<Resource>> =
        LazyLock::new(|| facts::blocks("resource").map(resource).collect());
    &RESOURCES
}

fn list(row: Row, key: &str) -> Vec<&'static str> {
    row.get(key)
        .into_iter()
        .flat_map(|words| words.split(','))
        .collect()
}

fn resource(block: Block) -> Resource {
    let row = block.head;
    let (group, version) = split_api_version(row.word(2));
    let storage = || {
        Some(Storage {
            prefix: row.get("prefix")?,
            api_version: row.get("stored")?,
        })
    };
    let subresource = |row: Row| Subresource {
        name: row.word(1),
        api_version: row.word(2),
        kind: row.word(3),
        verbs: list(row, "verbs"),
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
        subresources: block.rows().map(subresource).collect(),
    }
}
