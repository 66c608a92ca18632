//! Which taints a pod bears.

use skeg_schema::View;
use skeg_schema::api::core::v1::{Taint, Toleration};

pub const NOT_READY: &str = "node.kubernetes.io/not-ready";
pub const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
pub const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";

pub fn tolerates(toleration: Toleration<'_>, taint: Taint<'_>) -> bool {
    (toleration.effect().is_empty() || toleration.effect().same(taint.effect()))
        && (toleration.key().is_empty() || toleration.key().same(taint.key()))
        && (toleration.operator() == "Exists" || toleration.value().get() == taint.value().get())
}
