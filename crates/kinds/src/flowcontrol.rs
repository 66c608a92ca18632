//! The `flowcontrol.apiserver.k8s.io` group: the FlowSchemas and PriorityLevelConfigurations of API
//! Priority and Fairness. They are only validated here. `skeg-server` applies them to requests.

mod level;
mod mandatory;
mod schema;

pub(crate) use level::PriorityLevels;
pub use mandatory::mandatory_objects;
pub(crate) use schema::FlowSchemas;
use skeg_object::{Errors, Value};
use skeg_schema::api::flowcontrol::v1::FlowSchema;

use crate::check::Check;
use crate::strategy::restore;
use crate::{Ownable, Write};

/// Undoes any change that a write to `status` makes to `metadata`, except to `managedFields`.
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

/// Validates the status of either kind. Both have the same fields, so one view reads both.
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
