//! Role-based access control (RBAC).
//!
//! A [`Policy`] indexes roles and bindings and makes the decisions, and [`Rbac`] keeps one in step
//! with the store. [`EscalationCheck`] guards writes to roles and bindings. [`bootstrap_objects`]
//! and [`reconcile()`] provide and repair the default ones.

mod authorizer;
mod bootstrap;
mod escalation;
mod objects;
mod policy;
mod reconcile;
mod rule;

use std::sync::LazyLock;

pub use authorizer::{EscalationCheck, Rbac};
pub use bootstrap::bootstrap_objects;
pub use escalation::Escalation;
pub use objects::Kind;
pub use policy::{Grant, Policy};
pub use reconcile::{Reconciliation, reconcile};
use skeg_object::Access;

/// The API group of roles and bindings.
pub const GROUP: &str = "rbac.authorization.k8s.io";

/// Whether the default rules of the ClusterRole `system:node` allow a request. The Node authorizer
/// falls back to these, whatever has become of the stored role.
pub fn node_role_allows(access: &Access<'_>) -> bool {
    static RULES: LazyLock<Vec<rule::Rule>> =
        LazyLock::new(|| objects::rules(&bootstrap::cluster_role("system:node")));
    RULES.iter().any(|rule| rule.allows(access))
}

#[cfg(test)]
mod tests;
