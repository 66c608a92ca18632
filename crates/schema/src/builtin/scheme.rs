//! [`Scheme`]: the built-in types and resources of one release. Each schema is built on first use.

use std::fmt;
use std::sync::{LazyLock, OnceLock};

use skeg_release::Minor;

use super::{META, Resource, load, resources};
use crate::Schema;
use crate::facts::{self, Block, Entry, Scope};

/// A built-in struct of any release.
struct Struct {
    name: &'static str,
    /// Set if the struct is a kind.
    api_version: Option<&'static str>,
    entry: Entry,
}

/// Every built-in struct, sorted by name. A struct's index is the same in every scheme.
static STRUCTS: LazyLock<Vec<Struct>> = LazyLock::new(|| {
    let describe = |entry: Entry| {
        let block = entry.in_scope(Scope::Union)?;
        Some(Struct {
            name: block.name(),
            api_version: block.head.get("kind"),
            entry,
        })
    };
    facts::entries("type").filter_map(describe).collect()
});

/// Every built-in kind, sorted by kind and API version, with the index of its struct in
/// [`STRUCTS`].
static KINDS: LazyLock<Vec<((&str, &str), u16)>> = LazyLock::new(|| {
    let key = |found: &Struct| Some((found.name.rsplit('.').next()?, found.api_version?));
    let mut kinds: Vec<_> = STRUCTS
        .iter()
        .zip(0..)
        .filter_map(|(found, index)| Some((key(found)?, index)))
        .collect();
    kinds.sort_unstable();
    kinds
});

/// The built-in types and resources of one release, like upstream's `runtime.Scheme`.
pub struct Scheme {
    scope: Scope,
    /// In the order of [`STRUCTS`]. `None` stands for a struct that this release does not have.
    schemas: Box<[OnceLock<Option<Box<Schema>>>]>,
    resources: OnceLock<Vec<Resource>>,
}

impl Scheme {
    fn new(scope: Scope) -> Self {
        Self {
            scope,
            schemas: STRUCTS.iter().map(|_| OnceLock::new()).collect(),
            resources: OnceLock::new(),
        }
    }

    /// The scheme of one release.
    pub fn of(minor: Minor) -> &'static Self {
        static SCHEMES: [OnceLock<Scheme>; Minor::ALL.len()] =
            [const { OnceLock::new() }; Minor::ALL.len()];
        let index = usize::from(minor.number() - Minor::OLDEST.number());
        SCHEMES[index].get_or_init(|| Self::new(Scope::Release(minor.number())))
    }

    /// The scheme with every type and field of any release, each in its newest form.
    #[inline]
    pub fn union() -> &'static Self {
        static UNION: LazyLock<Scheme> = LazyLock::new(|| Scheme::new(Scope::Union));
        &UNION
    }

    /// The schema of a struct named as in the facts table, such as `meta.v1.ObjectMeta`.
    pub fn by_name(&'static self, name: &str) -> Option<&'static Schema> {
        self.get(index_of(name)?)
    }

    /// The schema of a built-in kind. The kinds of [`META`], such as `DeleteOptions`, are found
    /// under any API version.
    pub fn by_kind(&'static self, api_version: &str, kind: &str) -> Option<&'static Schema> {
        let find = |api_version| {
            let at = KINDS.binary_search_by(|entry| entry.0.cmp(&(kind, api_version)));
            self.get(KINDS[at.ok()?].1)
        };
        find(api_version).or_else(|| find(META))
    }

    /// Every built-in kind, as its API version, its name and its schema.
    pub fn kinds(
        &'static self,
    ) -> impl Iterator<Item = (&'static str, &'static str, &'static Schema)> {
        KINDS
            .iter()
            .filter_map(|&((kind, api_version), index)| Some((api_version, kind, self.get(index)?)))
    }

    /// Every resource that flags can make a server of this release serve, in the order of
    /// discovery: the core group first, and a group's preferred version before its others.
    pub fn resources(&self) -> &[Resource] {
        self.resources.get_or_init(|| {
            facts::blocks("resource", self.scope)
                .map(resources::read)
                .collect()
        })
    }

    #[inline]
    fn get(&'static self, index: u16) -> Option<&'static Schema> {
        let index = usize::from(index);
        let build = || {
            let block = STRUCTS[index].entry.in_scope(self.scope)?;
            Some(Box::new(load::structure(self, block)))
        };
        self.schemas[index].get_or_init(build).as_deref()
    }

    /// The schema of a struct that another struct of this scheme has a field of.
    #[inline]
    pub(crate) fn by_index(&'static self, index: u16) -> &'static Schema {
        self.get(index).expect(NAMES_ONLY_ITS_OWN_TYPES)
    }

    /// The rows that describe a struct in the facts table.
    pub(crate) fn block(&self, name: &str) -> Block {
        index_of(name)
            .and_then(|index| STRUCTS[usize::from(index)].entry.in_scope(self.scope))
            .expect(NAMES_ONLY_ITS_OWN_TYPES)
    }
}

impl fmt::Debug for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.scope.fmt(f)
    }
}

pub(super) const NAMES_ONLY_ITS_OWN_TYPES: &str = "the table describes every type that it names";

pub(super) fn index_of(name: &str) -> Option<u16> {
    let at = STRUCTS.binary_search_by(|found| found.name.cmp(name));
    at.ok()?.try_into().ok()
}
