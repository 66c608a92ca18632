//! One schema model for built-in and custom kinds, and everything that it drives. Nothing here does
//! I/O.
//!
//! No kind has a Rust struct. An object is a [`skeg_object::Value`] tree, and a [`Schema`] says how
//! to decode it ([`Schema::conform`]), write it ([`Schema::to_json`], [`protobuf`], [`yaml`]) and
//! publish it ([`openapi`]). The schemas of the built-in kinds are in [`builtin`], and a CRD's
//! comes from [`Schema::from_openapi`].
//!
//! Code reads and edits built-in objects through the typed views in [`api`], which [`view`]
//! explains.

#![warn(missing_docs)]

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

pub use conform::Stage;
pub use custom::{
    MetadataRule, NumberFormats, check_status_root, check_structural, rule_field_path,
};
pub use mistyped::Mistyped;
pub use model::{Checks, Field, Link, ListType, Schema, Type};
pub use view::{
    Amount, Bytes, Dict, Flag, Int, IntOrString, List, MicroTimestamp, Number, Raw, Slot, Text,
    Timestamp, View, Writable,
};
