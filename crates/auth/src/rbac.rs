//! Role-based access control.

mod bootstrap;
mod escalation;
mod objects;
mod policy;
mod reconcile;
mod rule;

pub use bootstrap::bootstrap_objects;
pub use escalation::Escalation;
pub use objects::Kind;
pub use policy::{Grant, Policy};
pub use reconcile::{Reconciliation, reconcile};

/// The API group of roles and bindings.
pub const GROUP: &str = "rbac.authorization.k8s.io";

#[cfg(test)]
mod tests;
