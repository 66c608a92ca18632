//! What a user's present roles grant beyond the requests that they made.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use skeg_object::{Str, Value, users};
use skeg_registry::{Object, Store, collection_of};
use skeg_schema::api::rbac::v1::RoleBinding;

use super::grants::{permissions_of, role_of};
use super::{Permission, RBAC};

/// What the bindings that name a user allow, each with its role. Those of the user's groups are left
/// out, as they are not the operator's own.
pub(super) fn granted_to(user: &str, store: &Store) -> Vec<(String, Permission)> {
    let mut granted = Vec::new();
    for plural in ["clusterrolebindings", "rolebindings"] {
        let bindings = collection_of(store, RBAC, plural).snapshot();
        let bindings = bindings
            .iter()
            .flat_map(|record| Object::from(&**record).tree());
        for binding in bindings.filter(|binding| names(binding, user)) {
            let Some(role) = role_of(&binding, store) else {
                continue;
            };
            let title = match role.namespace() {
                "" => format!("ClusterRole {}", role.name()),
                namespace => format!("Role {namespace}/{}", role.name()),
            };
            for permission in permissions_of(&role, binding.namespace()) {
                granted.push((title.clone(), permission));
            }
        }
    }
    granted
}

fn names(binding: &Value, user: &str) -> bool {
    let mut subjects = RoleBinding::of(binding).subjects().iter();
    subjects.any(|subject| match subject.kind().get() {
        "User" => subject.name() == user,
        "ServiceAccount" => {
            let namespace = subject.namespace().opt().unwrap_or(binding.namespace());
            users::split_service_account(user) == Some((namespace, subject.name().get()))
        }
        _ => false,
    })
}

/// A line for each resource of each role that has unused verbs. A wildcard always counts as unused.
pub(super) fn remarks(
    granted: &BTreeSet<(String, Permission)>,
    needed: &BTreeSet<Permission>,
) -> Vec<String> {
    let is_used = |grant: &Permission| {
        needed.iter().any(|need| {
            (&need.group, &need.resource, &need.verb)
                == (&grant.group, &grant.resource, &grant.verb)
                && (grant.namespace.is_empty() || grant.namespace == need.namespace)
        })
    };
    let mut unused = BTreeMap::<_, BTreeSet<&Str>>::new();
    for (role, grant) in granted.iter().filter(|(_, grant)| !is_used(grant)) {
        let dot = if grant.group.is_empty() { "" } else { "." };
        let resource = format!("{}{dot}{}", grant.resource, grant.group);
        unused
            .entry((role, resource))
            .or_default()
            .insert(&grant.verb);
    }
    let lines = unused.into_iter().map(|((role, resource), verbs)| {
        let verbs = verbs.into_iter().join(", ");
        format!("did not need this of the {role}: {verbs} on {resource}.")
    });
    lines.collect()
}
