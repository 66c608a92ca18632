//! The four types of PATCH, and the tracking of field ownership in `metadata.managedFields`.
//!
//! [`json_patch()`], [`merge_patch()`] and [`strategic_merge_patch`] each take an object and a
//! patch. [`FieldManager`] does server-side apply, and records the owner of each field on every
//! other write. The registry calls them all. Everything here is driven by a schema, and nothing
//! names a kind.

#![warn(missing_docs)]

mod apply_configuration;
mod error;
mod field_manager;
mod fields;
mod json_patch;
mod merge_patch;
mod shape;
mod strategic;
#[cfg(test)]
mod tests;
mod values;

pub use apply_configuration::{ConfigurationError, merge_configuration};
pub use error::{
    ApplyError, Conflict, ConversionError, ListItemError, ManagedFieldsError, PatchError,
};
pub use field_manager::{
    FieldManager, ScaleOwnership, Versions, check_managed_fields, keep_times_if_unchanged,
    preserve_reset,
};
pub use fields::Tracked;
pub use json_patch::{json_patch, unknown_json_patch_fields};
pub use merge_patch::merge_patch;
pub use strategic::strategic_merge_patch;
