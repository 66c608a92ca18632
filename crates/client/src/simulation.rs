//! How to tell what is simulated.

use skeg_object::Value;

/// A Node with this annotation set to `true` is simulated.
pub const MARK: &str = "sim.skeg.dev/node";

pub fn is_simulated(node: &Value) -> bool {
    node.annotation(MARK) == Some("true")
}
