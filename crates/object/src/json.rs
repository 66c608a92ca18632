//! Parses JSON into a [`Value`](crate::Value), and writes one as JSON, in the way that Go does
//! both.

mod positions;
mod read;
mod sharing;
#[cfg(test)]
mod tests;
mod write;

pub use positions::positions;
pub use read::{
    Document, MAX_DEPTH, MAX_INPUT_DEPTH, MAX_TRUSTED_DEPTH, RepeatedKey, Syntax, SyntaxError,
    parse, parse_document, parse_trusted, parse_trusted_without,
};
pub use sharing::SharingParser;
pub use write::{to_vec, write, write_str};
