//! Sets of fields, and the walks over an object and its schema that build and use them. This is the
//! counterpart of upstream's `structured-merge-diff` library, and [`crate::FieldManager`] is built
//! on it.

mod claim;
mod diff;
mod merge;
mod prune;
mod set;
mod step;
mod tracked;

pub(crate) use claim::claim;
pub(crate) use diff::{Diff, diff};
pub(crate) use merge::merge;
pub(crate) use prune::{collapse_atomic, remove, with_parents};
pub(crate) use set::FieldSet;
pub use tracked::Tracked;
