//! The `binding` and `eviction` subresources, which assign a pod to a node and remove it again.

mod binding;
mod eviction;

use skeg_object::{Status, Value, value};
use skeg_registry::{Attempt, Result};

pub use self::binding::Bindings;
pub use self::eviction::{Evictions, budget_covers, check_eviction};

/// Checks that a Binding or an Eviction names the same pod as the URL.
fn check_name(attempt: &Attempt<'_>, object: &Value) -> Result<()> {
    match attempt.name {
        "" => Err(Status::bad_request("Name parameter required.")),
        name if name == object.name() => Ok(()),
        _ => Err(Status::bad_request(format_args!(
            "name in URL does not match name in {} object",
            object.kind()
        ))),
    }
}

/// Returns the Status with which both subresources report success.
fn success() -> Value {
    value!({"apiVersion": "v1", "kind": "Status", "status": "Success", "code": 201})
}
