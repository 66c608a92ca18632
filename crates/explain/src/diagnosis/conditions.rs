//! What an operator says of a custom resource, in its conditions and its Events.
//!
//! Kubernetes does not define which conditions mean trouble. These are the names that operators
//! commonly use.

use skeg_object::{Time, Value};
use skeg_schema::api::meta::v1::Condition;

use crate::objects::metadata;
use crate::report::{Code, Finding, Severity};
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
/// How operators' own names for good conditions end, as in `AllReplicasReady`.
const GOOD_ENDINGS: [&str; 6] = [
    "Available",
    "Healthy",
    "Ready",
    "Succeeded",
    "Success",
    "Synced",
];
/// A Warning Event is forgotten after so many seconds.
const EVENT_MEMORY: i64 = 600;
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

/// Reports a custom resource whose conditions mean trouble, or that has lesser signs of it.
pub(crate) fn explain(world: &World, object: &Value) -> Option<Finding> {
    let mut failures = failures(all(object));
    let finding = match failures.next() {
        Some(first) => world.finding(
            Code::ConditionFailed,
            object,
            format_args!("Its condition {first}"),
        ),
        None => {
            let finding = world.finding(Code::ConditionFailed, object, doubt(world, object)?);
            finding.with_severity(Severity::Warning)
        }
    };
    let finding = finding
        .with_evidence(failures)
        .with_evidence(world.warnings(object).take(MAX_EVENTS_SHOWN));
    Some(finding.with_fix("If that does not name the cause, read the log of its operator."))
}

/// A reason not to trust an object whose well-known conditions are good.
fn doubt(world: &World, object: &Value) -> Option<String> {
    let conditions = || all(object).iter().map(Condition::of);
    let is_failed = |it: &Condition<'_>| {
        let r#type = it.r#type().get();
        it.status() == "False" && GOOD_ENDINGS.iter().any(|ending| r#type.ends_with(ending))
    };
    if let Some(failed) = conditions().find(is_failed) {
        return Some(format!(
            "Its condition {} is False. {}",
            failed.r#type().get(),
            failed.message().get()
        ));
    }
    let observed = conditions().filter_map(|it| it.observed_generation().opt());
    let observed = observed
        .chain(object["status"]["observedGeneration"].as_int())
        .max();
    if observed.is_some() && observed < metadata(object).generation().opt() {
        return Some("Its operator has not seen its latest change.".to_owned());
    }
    let latest = world.warnings(object).next()?.last_seen?;
    (Time::now() < latest.plus_seconds(EVENT_MEMORY)).then(|| "It has a recent warning.".to_owned())
}
