//! Reads, sets and validates `status.conditions`. The functions take an object of any kind, since
//! every kind's conditions have the same `type` and `status` fields.

use std::collections::HashSet;

use skeg_object::{Errors, Time, Value, names, value};
use skeg_release::{Minor, Release};
use skeg_schema::api::meta::v1 as meta;
use skeg_schema::{List, View};

use crate::check::Check;

pub(crate) const STATUSES: &[&str] = &["False", "True", "Unknown"];

/// Finds the condition whose `type` is `kind`.
pub fn find<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    object["status"]["conditions"]
        .items()
        .iter()
        .find(|condition| meta::Condition::of(condition).r#type() == kind)
}

/// Whether the object has the condition with the status `True`.
pub fn holds(object: &Value, kind: &str) -> bool {
    find(object, kind).is_some_and(|condition| meta::Condition::of(condition).status() == "True")
}

/// A condition to write to an object's status.
#[derive(Clone, Copy, Debug)]
pub struct Condition<'a> {
    /// The condition's `type`, such as `Ready`.
    pub kind: &'a str,
    /// Whether its `status` is `True` rather than `False`.
    pub holds: bool,
    /// A CamelCase word for programs.
    pub reason: &'a str,
    /// A sentence for people.
    pub message: &'a str,
}

impl Condition<'_> {
    /// Adds or replaces the condition, like upstream's `meta.SetStatusCondition`. Its
    /// `lastTransitionTime` moves only if its status changes.
    pub fn set(self, object: &mut Value, now: Time) {
        let status = if self.holds { "True" } else { "False" };
        let since = find(object, self.kind)
            .filter(|old| meta::Condition::of(old).status() == status)
            .and_then(|old| old.get("lastTransitionTime"));
        let since = since.map_or_else(|| now.into(), Value::clone);
        let mut condition = value!({
            "type": (self.kind),
            "status": status,
            "reason": (self.reason),
            "message": (self.message),
            "lastTransitionTime": since,
        });
        let mut conditions = object["status"]["conditions"].items().to_vec();
        match conditions
            .iter_mut()
            .find(|old| meta::Condition::of(old).r#type() == self.kind)
        {
            Some(old) => *old = condition.take(),
            None => conditions.push(condition),
        }
        object.entry("status").set("conditions", conditions);
    }

    /// As [`Self::set`], with the object's generation as the condition's `observedGeneration`.
    /// Returns the condition as it is now in the object.
    pub fn set_observing(self, object: &mut Value, now: Time) -> Value {
        self.set(object, now);
        let generation = object["metadata"]["generation"].clone();
        let conditions = object.entry("status").entry("conditions").as_list_mut();
        let mut conditions = conditions.into_iter().flatten();
        let Some(own) = conditions.find(|own| meta::Condition::of(own).r#type() == self.kind)
        else {
            return Value::Null;
        };
        if !generation.is_null() {
            own.set("observedGeneration", generation);
        }
        own.clone()
    }
}

/// Validates a list of `metav1.Condition`, the standard type that the newer kinds use.
pub(crate) fn validate(
    conditions: List<'_, meta::Condition<'_>>,
    release: Release,
    errors: &mut Errors,
) {
    let reports_required = release.is_at_least(Minor::V1_37);
    let mut types = HashSet::new();
    for condition in conditions {
        let kind = condition.r#type();
        if !types.insert(kind.get()) {
            let path = if reports_required {
                condition.path()
            } else {
                kind.path()
            };
            errors.push(kind.duplicate().at(path));
        }
        if !reports_required || errors.required_because(kind, "is required") {
            errors.format(kind, names::qualified_name);
        }
        if !reports_required || errors.required(condition.status()) {
            errors.one_of(condition.status(), STATUSES);
        }
        errors.at_least(
            condition.observed_generation(),
            0,
            "must be greater than or equal to zero",
        );
        errors.required(condition.last_transition_time());
        errors.required_format(condition.reason(), reason);
        errors.max_length(condition.reason(), 1024);
        errors.max_length(condition.message(), 32 * 1024);
    }
}

/// Checks the `reason` of a condition.
pub(crate) fn reason(text: &str) -> Result<(), &'static str> {
    let valid = text.starts_with(|first: char| first.is_ascii_alphabetic())
        && !text.ends_with([',', ':'])
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_,:".contains(c));
    if valid {
        Ok(())
    } else {
        Err(
            "a condition reason must start with alphabetic character, optionally followed by a \
             string of letters, digits, '_', ',' and ':'",
        )
    }
}
