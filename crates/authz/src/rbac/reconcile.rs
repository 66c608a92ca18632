//! Reconciles a default role or binding at startup: restores what is missing, and keeps what an
//! administrator has added.

use skeg_object::Value;

use super::objects::{aggregation_selectors, role_ref, rules};
use super::rule::Rule;

/// Setting this annotation to `false` protects an object from reconciliation.
pub(super) const AUTOUPDATE: &str = "rbac.authorization.kubernetes.io/autoupdate";

/// The change that a stored role or binding needs.
#[derive(Debug, PartialEq)]
pub enum Reconciliation {
    /// Leave it as it is.
    Keep,
    /// Replace it with this object.
    Update(Value),
    /// Delete it and create the default, because a binding's `roleRef` is immutable.
    Recreate,
}

/// Compares a stored object with its default from [`bootstrap_objects`](super::bootstrap_objects).
pub fn reconcile(default: &Value, stored: &Value) -> Reconciliation {
    if stored.annotation(AUTOUPDATE) == Some("false") {
        return Reconciliation::Keep;
    }
    if role_ref(default) != role_ref(stored) {
        return Reconciliation::Recreate;
    }
    let mut updated = stored.clone();
    for section in ["labels", "annotations"] {
        for (key, text) in default["metadata"][section].entries() {
            if stored["metadata"][section].get(key).is_none() {
                updated.entry("metadata").entry(section).set(key, text);
            }
        }
    }

    let stored_rules = rules(stored);
    let held: Vec<&Rule> = stored_rules.iter().collect();
    let incomplete = rules(default)
        .into_iter()
        .filter(|rule| rule.first_uncovered(&held).is_some());
    let missing = incomplete
        .flat_map(|rule| rule.break_down())
        .filter(|atom| atom.first_uncovered(&held).is_some());
    add_missing(
        &mut updated,
        "rules",
        &missing.map(|atom| atom.to_value()).collect::<Vec<_>>(),
    );
    add_missing(&mut updated, "subjects", default["subjects"].items());
    match aggregation_selectors(default) {
        [] => drop(updated.remove("aggregationRule")),
        selectors => add_missing(
            updated.entry("aggregationRule"),
            "clusterRoleSelectors",
            selectors,
        ),
    }
    if updated == *stored {
        Reconciliation::Keep
    } else {
        Reconciliation::Update(updated)
    }
}

/// Appends to a list field the `wanted` items that it lacks.
fn add_missing(object: &mut Value, list: &str, wanted: &[Value]) {
    let present = object[list].items();
    let missing: Vec<&Value> = wanted
        .iter()
        .filter(|item| !present.contains(item))
        .collect();
    if !missing.is_empty() {
        object.set(list, present.iter().chain(missing).collect::<Value>());
    }
}
