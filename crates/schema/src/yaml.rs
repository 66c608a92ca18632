//! YAML as upstream reads it, which is version 1.1 converted to JSON.

mod read;
mod scalar;
mod settings;
#[cfg(test)]
mod tests;
mod write;

pub use read::{AliasBudget, Error, parse, parse_document, parse_within};
pub use settings::parse_settings;
pub use write::to_vec;
