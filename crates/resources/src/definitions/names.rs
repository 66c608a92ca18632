//! Within a group, each name belongs to the definition that had it first.

use std::sync::Arc;

use skeg_kinds::conditions::{self, Condition};
use skeg_object::{Time, Value};

/// Resources and kinds are named apart. Each field has the reason that reports a conflict over it.
const NAMESPACES: [&[(&str, &str)]; 2] = [
    &[("plural", "PluralConflict"), ("singular", "SingularConflict"), ("shortNames", "ShortNamesConflict")],
    &[("kind", "KindConflict"), ("listKind", "ListKindConflict")],
];

/// Moves the names that are free into `status.acceptedNames`, and sets the `NamesAccepted` condition.
pub(super) fn accept(definition: &mut Value, all: impl FnOnce() -> Vec<Arc<Value>>, now: Time) {
    let (wanted, mut accepted) = (&definition["spec"]["names"], definition["status"]["acceptedNames"].clone());
    if *wanted == accepted && conditions::holds(definition, "NamesAccepted") {
        return;
    }
    let mut rivals = all();
    rivals.retain(|other| other["spec"]["group"] == definition["spec"]["group"] && other.name() != definition.name());
    let mut take = |field| match wanted.get(field) {
        Some(names) => accepted.set(field, names),
        None => drop(accepted.remove(field)),
    };

    let mut conflict = None;
    for fields in NAMESPACES {
        let held = rivals
            .iter()
            .flat_map(|rival| fields.iter().flat_map(|(field, _)| each(&rival["status"]["acceptedNames"][*field])));
        let held: Vec<_> = held.collect();
        for &(field, reason) in fields {
            match each(&wanted[field]).find(|name| held.contains(name)) {
                Some(name) => conflict = Some((reason, format!("{name:?} is already in use"))),
                None => take(field),
            }
        }
    }
    take("categories");

    let (reason, message) =
        conflict.as_ref().map_or(("NoConflicts", "no conflicts found"), |(reason, why)| (reason, why));
    // Upstream lists every short name that is taken, and on a shared etcd would put its words back for ever.
    let stored = conditions::find(definition, "NamesAccepted").map(|stored| stored["message"].text().to_owned());
    let message = stored.as_deref().filter(|stored| stored.contains(message)).unwrap_or(message);
    Condition { kind: "NamesAccepted", holds: conflict.is_none(), reason, message }.set(definition, now);
    definition.entry("status").set("acceptedNames", accepted);
}

/// The names in a field, which holds one or a list.
fn each(field: &Value) -> impl Iterator<Item = &str> {
    field.items().iter().chain([field]).filter_map(Value::as_str).filter(|name| !name.is_empty())
}
