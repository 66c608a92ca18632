//! One schema model for built-in and custom kinds, and all that is driven by it. Nothing here does
//! I/O.

pub mod builtin;
mod conform;
mod custom;
mod facts;
mod json;
mod mistyped;
mod model;
pub mod openapi;
mod place;
pub mod protobuf;
#[cfg(test)]
mod round_trips;
mod same;
pub mod view;
pub mod yaml;

/// Typed views of the built-in kinds, by group and version. [`view`] explains how to use them.
pub mod api {
    include!(concat!(env!("OUT_DIR"), "/api.rs"));
}

pub use custom::{Checks, MetadataRule, check_status_root, check_structural, rule_field_path};
pub use mistyped::Mistyped;
pub use model::{Field, Link, ListType, Schema, Type};
pub use view::{
    Amount, Bytes, Dict, Flag, Int, IntOrString, List, MicroTimestamp, Number, Raw, Slot, Text,
    Timestamp, View, Writable,
};
