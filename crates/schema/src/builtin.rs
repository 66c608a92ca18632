//! The schemas and resources of the built-in kinds: those that upstream serves by default. They are
//! read from `facts.txt`, and each schema is built on first use.

mod load;
mod resources;

use std::sync::{LazyLock, OnceLock};

pub use resources::{Resource, Storage, Subresource, resources};

use crate::Schema;
use crate::facts::{self, Block};

/// The API version of options, `Status`, `Table` and the other kinds that every group shares.
pub const META: &str = "meta.k8s.io/v1";

struct Entry {
    name: &'static str,
    block: Block,
    schema: OnceLock<Box<Schema>>,
}

/// Every built-in struct, sorted by name.
static STRUCTS: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    facts::blocks("type")
        .map(|block| Entry {
            name: block.name(),
            block,
            schema: OnceLock::new(),
        })
        .collect()
});

/// Every built-in kind, sorted by kind and API version, with the index of its struct in
/// [`STRUCTS`].
static KINDS: LazyLock<Vec<((&str, &str), u16)>> = LazyLock::new(|| {
    let key = |entry: &Entry| {
        Some((
            entry.name.rsplit('.').next()?,
            entry.block.head.get("kind")?,
        ))
    };
    let mut kinds: Vec<_> = STRUCTS
        .iter()
        .zip(0..)
        .filter_map(|(entry, index)| Some((key(entry)?, index)))
        .collect();
    kinds.sort_unstable();
    kinds
});

#[inline]
pub(crate) fn by_index(index: u16) -> &'static Schema {
    let entry = &STRUCTS[usize::from(index)];
    entry
        .schema
        .get_or_init(|| Box::new(load::structure(entry.block)))
}

fn index_of(name: &str) -> Option<u16> {
    STRUCTS
        .binary_search_by(|entry| entry.name.cmp(name))
        .ok()?
        .try_into()
        .ok()
}

/// The rows that describe a struct in the facts table.
pub(crate) fn block(name: &str) -> Block {
    STRUCTS[usize::from(index_of(name).expect("the table describes every type that it names"))]
        .block
}

/// The schema of a struct named as in the facts table, such as `meta.v1.ObjectMeta`.
pub fn by_name(name: &str) -> Option<&'static Schema> {
    index_of(name).map(by_index)
}

/// The schema of a built-in kind. The kinds of [`META`], such as `DeleteOptions`, are found under
/// any API version.
pub fn by_kind(api_version: &str, kind: &str) -> Option<&'static Schema> {
    let find = |api_version| {
        KINDS
            .binary_search_by(|entry| entry.0.cmp(&(kind, api_version)))
            .ok()
    };
    find(api_version)
        .or_else(|| find(META))
        .map(|at| by_index(KINDS[at].1))
}

/// Every built-in kind, as its API version, its name and its schema.
pub fn kinds() -> impl Iterator<Item = (&'static str, &'static str, &'static Schema)> {
    KINDS
        .iter()
        .map(|&((kind, api_version), index)| (api_version, kind, by_index(index)))
}
