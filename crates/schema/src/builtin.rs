//! The schemas and resources of the built-in kinds, which are read from `facts.txt`.
//!
//! Releases differ in their kinds and fields, so each has a [`Scheme`] of its own, and whatever
//! decodes or encodes a cluster's objects uses that one. The functions of this module and the typed
//! views know every kind and field of any release.

mod load;
mod resources;
mod scheme;

pub use resources::{Deprecation, Resource, Storage, Subresource, served};
pub use scheme::Scheme;

use crate::Schema;

/// The API version of options, `Status`, `Table` and the other kinds that every group shares.
pub const META: &str = "meta.k8s.io/v1";

/// The schema of a struct named as in the facts table, such as `meta.v1.ObjectMeta`, with the
/// fields of all releases.
pub fn by_name(name: &str) -> Option<&'static Schema> {
    Scheme::union().by_name(name)
}

/// The schema of a built-in kind, with the fields of all releases.
pub fn by_kind(api_version: &str, kind: &str) -> Option<&'static Schema> {
    Scheme::union().by_kind(api_version, kind)
}

/// Every resource that any release can serve.
pub fn resources() -> &'static [Resource] {
    Scheme::union().resources()
}
