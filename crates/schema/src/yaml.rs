//! YAML as upstream reads it, which is version 1.1 converted to JSON.

mod read;
mod scalar;
#[cfg(test)]
mod tests;
mod write;

pub use read::{Error, parse, parse_document};
pub use write::to_vec;
