//! Well-known node taints, and the matching of tolerations against taints.

use skeg_schema::View;
use skeg_schema::api::core::v1::{Taint, Toleration};

/// The taint of a node whose `Ready` condition is `False`.
pub const NOT_READY: &str = "node.kubernetes.io/not-ready";
/// The taint of a node whose `Ready` condition is `Unknown`.
pub const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
/// The taint of a cordoned node.
pub const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";

/// Whether a toleration matches a taint (upstream's `ToleratesTaint`). An empty key or effect
/// matches any.
pub fn tolerates(toleration: Toleration<'_>, taint: Taint<'_>) -> bool {
    (toleration.effect().is_empty() || toleration.effect().same(taint.effect()))
        && (toleration.key().is_empty() || toleration.key().same(taint.key()))
        && (toleration.operator() == "Exists" || toleration.value().get() == taint.value().get())
}
