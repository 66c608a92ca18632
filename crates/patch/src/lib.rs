//! The four kinds of patch, and the record of which manager owns which field. Nothing here names a
//! kind.

mod error;
mod fields;
mod json_patch;
mod manager;
mod merge_patch;
mod shape;
mod strategic;
#[cfg(test)]
mod tests;
mod values;

pub use error::{ApplyError, Conflict, PatchError};
pub use fields::Tracked;
pub use json_patch::{json_patch, unknown_json_patch_fields};
pub use manager::{
    FieldManager, ScaleOwnership, Versions, check_managed_fields, keep_times_if_unchanged,
    preserve_reset,
};
pub use merge_patch::merge_patch;
pub use strategic::strategic_merge_patch;
