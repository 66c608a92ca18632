//! Tests of the patch types and of field ownership.

mod apply;
mod owners;
mod patches;
mod update;

use skeg_object::{Value, json};

/// JSON in which `'` stands for `"`.
fn parse(text: &str) -> Value {
    json::parse(text.replace('\'', "\"").as_bytes()).unwrap()
}
