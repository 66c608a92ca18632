//! What an operator says of a custom resource, in its conditions and its Events.
//!
//! Kubernetes does not define which conditions mean trouble. These are the names that operators
//! commonly use.

use skeg_object::Value;
use skeg_schema::api::meta::v1::Condition;

use crate::report::{Code, Finding};
use crate::world::World;

/// The conditions that are true of a healthy object.
const GOOD: [&str; 9] = [
    "Accepted",
    "Available",
    "Established",
    "Healthy",
    "Programmed",
    "Ready",
    "Reconciled",
    "ResolvedRefs",
    "Synced",
];
/// The conditions that are true of an object in trouble.
const BAD: [&str; 4] = ["Degraded", "Error", "Failed", "Stalled"];
const MAX_EVENTS_SHOWN: usize = 3;

fn all(object: &Value) -> &[Value] {
    object["status"]["conditions"].items()
}

/// Whether an object has a condition that tells if it is healthy.
pub(super) fn tell_health(object: &Value) -> bool {
    let mut types = all(object)
        .iter()
        .map(|it| Condition::of(it).r#type().get());
    types.any(|r#type| GOOD.contains(&r#type) || BAD.contains(&r#type))
}

/// The conditions that mean trouble, each as in `Ready is False (Timeout): no answer`.
pub(super) fn failures(conditions: &[Value]) -> impl Iterator<Item = String> {
    conditions
        .iter()
        .map(Condition::of)
        .filter_map(|condition| {
            let r#type = condition.r#type().get();
            let status = condition.status().get();
            let is_trouble = if status == "True" {
                BAD.contains(&r#type)
            } else {
                GOOD.contains(&r#type)
            };
            let reason = match condition.reason().get() {
                "" => String::new(),
                reason => format!(" ({reason})"),
            };
            let end = match condition.message().get() {
                "" => ".".to_owned(),
                message => format!(": {message}"),
            };
            is_trouble.then(|| format!("{} is {status}{reason}{end}", r#type))
        })
}

/// Reports a custom resource whose conditions mean trouble.
pub(crate) fn explain(world: &World, object: &Value) -> Option<Finding> {
    let mut failures = failures(all(object));
    let cause = format!("Its condition {}", failures.next()?);
    let finding = world
        .finding(Code::ConditionFailed, object, cause)
        .with_evidence(failures)
        .with_evidence(world.warnings(object).take(MAX_EVENTS_SHOWN));
    Some(finding.with_fix("If that does not name the cause, read the log of its operator."))
}
