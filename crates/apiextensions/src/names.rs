//! Accepts the names of CRDs, like upstream's `NamingConditionController`. Within an API group, a
//! name belongs to the CRD for which it was accepted first.

use skeg_kinds::conditions::{self, Condition};
use skeg_object::{Str, Time, Value};
use skeg_schema::View;
use skeg_schema::api::apiextensions::v1::CustomResourceDefinition;

/// The two sets within which names must be unique: resource names and kind names. Each lists its
/// fields of `spec.names`, with the condition's reason for a conflict in that field.
const NAME_SCOPES: [&[(&str, &str)]; 2] = [
    &[
        ("plural", "PluralConflict"),
        ("singular", "SingularConflict"),
        ("shortNames", "ShortNamesConflict"),
    ],
    &[("kind", "KindConflict"), ("listKind", "ListKindConflict")],
];

/// A resource name or a kind name within an API group.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Claim {
    group: Str,
    /// An index into [`NAME_SCOPES`].
    scope: usize,
    name: Str,
}

/// Returns the names in a CRD's `status.acceptedNames`.
pub(super) fn held_by(crd: &Value) -> Vec<Claim> {
    let group = CustomResourceDefinition::of(crd).spec().group().get();
    let mut claims = Vec::new();
    let accepted = accepted_names(crd);
    for (scope, fields) in NAME_SCOPES.into_iter().enumerate() {
        for &(field, _) in fields {
            for name in names_in(&accepted[field]) {
                claims.push(Claim {
                    group: group.into(),
                    scope,
                    name: name.into(),
                });
            }
        }
    }
    claims
}

/// Copies the names that no other CRD has from `spec.names` to `status.acceptedNames`, and sets the
/// NamesAccepted condition.
pub(super) fn accept(crd: &mut Value, is_taken: impl Fn(&Claim) -> bool, now: Time) {
    let wanted = CustomResourceDefinition::of(crd).spec().names().value();
    let wanted = wanted.unwrap_or(&Value::Null);
    let mut accepted = accepted_names(crd).clone();
    if *wanted == accepted && conditions::holds(crd, "NamesAccepted") {
        return;
    }
    let group = CustomResourceDefinition::of(crd).spec().group().get();
    let mut accept_field = |field| match wanted.get(field) {
        Some(names) => accepted.set(field, names),
        None => drop(accepted.remove(field)),
    };

    let mut conflict = None;
    for (scope, fields) in NAME_SCOPES.into_iter().enumerate() {
        let is_taken = |name: &&str| {
            is_taken(&Claim {
                group: group.into(),
                scope,
                name: (*name).into(),
            })
        };
        for &(field, reason) in fields {
            match names_in(&wanted[field]).find(is_taken) {
                Some(name) => conflict = Some((reason, format!("{name:?} is already in use"))),
                None => accept_field(field),
            }
        }
    }
    accept_field("categories");

    let (reason, message) = match &conflict {
        Some((reason, message)) => (*reason, message.as_str()),
        None => ("NoConflicts", "no conflicts found"),
    };
    // Keep a stored message that includes this one. Upstream lists every conflicting short name, so
    // on a shared etcd the two servers would overwrite each other forever.
    let stored_conditions = CustomResourceDefinition::of(crd).status().conditions();
    let stored = stored_conditions
        .iter()
        .find(|condition| condition.r#type() == "NamesAccepted");
    let message = match stored.map(|condition| condition.message().get()) {
        Some(stored) if stored.contains(message) => stored.to_owned(),
        _ => message.to_owned(),
    };
    let condition = Condition {
        kind: "NamesAccepted",
        holds: conflict.is_none(),
        reason,
        message: &message,
    };
    condition.set(crd, now);
    crd.entry("status").set("acceptedNames", accepted);
}

fn accepted_names(crd: &Value) -> &Value {
    let names = CustomResourceDefinition::of(crd).status().accepted_names();
    names.value().unwrap_or(&Value::Null)
}

/// Returns the names in a field, which holds either one name or a list.
fn names_in(field: &Value) -> impl Iterator<Item = &str> {
    field
        .items()
        .iter()
        .chain([field])
        .filter_map(Value::as_str)
        .filter(|name| !name.is_empty())
}
