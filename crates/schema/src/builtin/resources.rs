//! What upstream's discovery lists.

use std::sync::LazyLock;

use skeg_object::split_api_version;

use crate::Schema;
use crate::facts::{self, Block, Row};

/// One version of a built-in resource.
#[derive(Debug)]
pub struct Resource {
    pub api_version: &'static str,
    pub group: &'static str,
    pub version: &'static str,
    pub plural: &'static str,
    pub singular: &'static str,
    pub kind: &'static str,
    pub namespaced: bool,
    pub verbs: Vec<&'static str>,
    pub short_names: Vec<&'static str>,
    pub categories: Vec<&'static str>,
    /// Whether OpenAPI says that a delete answers with the object. What it does answer is up to the
    /// kind's strategy.
    pub returns_deleted: bool,
    /// `None` for a resource that is never stored, such as a review.
    pub storage: Option<Storage>,
    pub subresources: Vec<Subresource>,
}

/// Where and how upstream keeps a resource in etcd.
#[derive(Debug)]
pub struct Storage {
    /// Such as `/registry/minions`.
    pub prefix: &'static str,
    /// May be one that is not served, or, for Events, of another group.
    pub api_version: &'static str,
}

/// A path below an object, such as `status`.
#[derive(Debug)]
pub struct Subresource {
    pub name: &'static str,
    /// That of `kind`. Discovery names it only where it is not the resource's own.
    pub api_version: &'static str,
    pub kind: &'static str,
    pub verbs: Vec<&'static str>,
}

impl Resource {
    pub fn schema(&self) -> &'static Schema {
        super::by_kind(self.api_version, self.kind)
            .expect("the table describes the kind of every resource")
    }
}

/// In the order of discovery: the core group first, and a group's preferred version before its
/// others.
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
