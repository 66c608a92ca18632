//! The group `flowcontrol.apiserver.k8s.io`.

mod level;
mod mandatory;
mod schema;

pub(crate) use level::Levels;
pub use mandatory::mandatory_objects;
pub(crate) use schema::Schemas;
use skeg_object::{Errors, Value};
use skeg_schema::api::flowcontrol::v1::FlowSchema;

use crate::check::Check;
use crate::rules::restore;
use crate::{Ownable, Write};

/// A write to `status` changes nothing in `metadata` but who owns what.
fn keep_metadata(object: &mut Value, write: &Write<'_>) {
    if let Some(old) = write.old.filter(|_| write.is_status()) {
        let mut metadata = old["metadata"].clone();
        restore(&mut metadata, &object["metadata"], "managedFields");
        object.set("metadata", metadata);
    }
}

fn ownable(subresource: &str) -> Option<Ownable> {
    (subresource == "status").then_some(Ownable::AllBut(&["metadata", "spec"]))
}

/// Both kinds have the same status.
fn validate_status(object: &Value, errors: &mut Errors) {
    let types = FlowSchema::of(object)
        .status()
        .conditions()
        .iter()
        .map(|condition| condition.r#type());
    errors.unique(types.clone());
    for kind in types {
        errors.required_if(kind.is_empty(), kind, "");
    }
}
