//! What a user's present roles grant beyond the requests that they made.

use std::collections::{BTreeMap, BTreeSet};

use itertools::{Itertools, iproduct};
use skeg_object::{Str, Value, users};
use skeg_registry::{Object, Store, collection_of, look_up};
use skeg_schema::api::rbac::v1::{Role, RoleBinding};

use super::Permission;

const RBAC: &str = "rbac.authorization.k8s.io";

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
            granted.extend(granted_by(&binding, store).into_iter().flatten());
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

/// Returns `None` if the binding's role does not exist.
fn granted_by(binding: &Value, store: &Store) -> Option<Vec<(String, Permission)>> {
    let reference = RoleBinding::of(binding).role_ref();
    let name = reference.name().get();
    let (plural, namespace, title) = match reference.kind().get() {
        "Role" => (
            "roles",
            binding.namespace(),
            format!("Role {}/{name}", binding.namespace()),
        ),
        _ => ("clusterroles", "", format!("ClusterRole {name}")),
    };
    let role = look_up(&collection_of(store, RBAC, plural), namespace, name)?;
    let role = role.tree().ok()?;
    let mut granted = Vec::new();
    for rule in Role::of(&role).rules() {
        let groups = rule.api_groups().strs().collect_vec();
        let resources = iproduct!(groups, rule.resources().strs().collect_vec());
        let paths = rule.non_resource_urls().strs().map(|path| ("", path));
        for (group, resource) in resources.chain(paths) {
            for verb in rule.verbs().strs() {
                let permission = Permission {
                    namespace: binding.namespace().into(),
                    group: group.into(),
                    resource: resource.into(),
                    verb: verb.into(),
                };
                granted.push((title.clone(), permission));
            }
        }
    }
    Some(granted)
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
