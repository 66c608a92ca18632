//! Reads and writes YAML. As upstream does, it reads YAML 1.1, in which `on` is true and `0644` is
//! octal, and converts it to JSON values.

mod read;
mod scalar;
mod settings;
#[cfg(test)]
mod tests;
mod write;

pub use read::{AliasBudget, Error, parse, parse_all, parse_document, parse_within};
pub use settings::{SettingsError, parse_settings};
pub use write::to_vec;
