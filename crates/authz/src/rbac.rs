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

use std::sync::OnceLock;

pub use authorizer::{EscalationCheck, Rbac};
pub use bootstrap::bootstrap_objects;
pub use escalation::Escalation;
pub use objects::Kind;
pub use policy::{Grant, Policy};
pub use reconcile::{Reconciliation, reconcile};
use skeg_object::Access;
use skeg_release::Release;

/// The API group of roles and bindings.
pub const GROUP: &str = "rbac.authorization.k8s.io";

/// The default rules of the ClusterRole `system:node`. The Node authorizer falls back to these,
/// whatever has become of the stored role.
pub(crate) struct NodeRole {
    release: Release,
    /// They are read when a kubelet first needs them.
    rules: OnceLock<Vec<rule::Rule>>,
}

impl NodeRole {
    pub(crate) fn new(release: Release) -> Self {
        Self {
            release,
            rules: OnceLock::new(),
        }
    }

    pub(crate) fn allows(&self, access: &Access<'_>) -> bool {
        let read = || objects::rules(&bootstrap::cluster_role("system:node", self.release));
        let rules = self.rules.get_or_init(read);
        rules.iter().any(|rule| rule.allows(access))
    }
}

#[cfg(test)]
mod tests;
