//! Well-known node taints, and the matching of tolerations against taints.

use std::cmp::Ordering;

use skeg_schema::View;
use skeg_schema::api::core::v1::{Taint, Toleration};
use skeg_schema::api::resource::v1::{DeviceTaint, DeviceTaintRuleSpec};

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
        && tolerates_value(toleration, taint.value().get())
}

fn tolerates_value(toleration: Toleration<'_>, value: &str) -> bool {
    let own = toleration.value().get();
    let compared = || Some(value.parse::<i64>().ok()?.cmp(&own.parse().ok()?));
    match toleration.operator().get() {
        "Exists" => true,
        "Gt" => compared() == Some(Ordering::Greater),
        "Lt" => compared() == Some(Ordering::Less),
        _ => own == value,
    }
}

/// The taint that a DeviceTaintRule puts on a device, which is given by its driver, pool and name.
/// A rule without a selector taints nothing. Nor does one that selects by class or by CEL, which
/// only the alpha API of 1.34 can.
pub fn device_taint_of<'a>(
    rule: DeviceTaintRuleSpec<'a>,
    device: [&str; 3],
) -> Option<DeviceTaint<'a>> {
    let selector = rule.device_selector().present()?;
    let selects_by = |field| {
        selector
            .value()
            .is_some_and(|value| value.get(field).is_some())
    };
    if selects_by("deviceClassName") || selects_by("selectors") {
        return None;
    }
    let wanted = [selector.driver(), selector.pool(), selector.device()];
    let mut parts = wanted.into_iter().zip(device);
    let is_selected = parts.all(|(wanted, own)| !wanted.is_set() || wanted == own);
    is_selected.then(|| rule.taint())
}
