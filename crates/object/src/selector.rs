//! Label selectors and field selectors: parsing, matching and printing.

mod error;
mod fields;
mod labels;

pub use error::{FieldTermError, RequirementError, SelectorError};
pub use fields::{FieldSelector, FieldTerm};
pub use labels::{LabelSelector, Operator, Requirement};
