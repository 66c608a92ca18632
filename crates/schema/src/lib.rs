//! One schema model for built-in and custom kinds, and all that is driven by it. Nothing here does I/O.

pub mod builtin;
mod conform;
mod facts;
mod json;
mod model;
mod place;
mod prune;
mod same;
pub mod view;

/// Typed views of the built-in kinds, by group and version. [`view`] explains how to use them.
pub mod api {
    include!(concat!(env!("OUT_DIR"), "/api.rs"));
}

pub use conform::Mistyped;
pub use model::{Field, Link, ListType, Schema, Type};
pub use view::View;
