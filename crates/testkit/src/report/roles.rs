//! The least Roles and ClusterRole that allow a user's requests, and their bindings.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use skeg_object::{Str, Value, users, value};

use super::{Permission, RBAC};

const ADMINISTRATOR: &str = "skeg-admin";

/// Roles, each followed by its binding. The cluster's administrator gets no bindings, as the
/// operator will have another name.
pub(super) fn for_user(user: &str, needed: &BTreeSet<Permission>) -> Vec<Value> {
    let mut by_namespace = BTreeMap::<&str, Vec<&Permission>>::new();
    for permission in needed {
        let is_cluster_wide = is_needed_everywhere(permission, needed);
        let namespace = if is_cluster_wide {
            ""
        } else {
            permission.namespace.as_str()
        };
        by_namespace.entry(namespace).or_default().push(permission);
    }
    let (name, subject) = name_and_subject(user);
    let mut objects = Vec::new();
    for (namespace, permissions) in by_namespace {
        let mut metadata = value!({"name": (name.as_str())});
        let mut kind = "ClusterRole";
        if !namespace.is_empty() {
            metadata.set("namespace", namespace);
            kind = "Role";
        }
        let api_version = format!("{RBAC}/v1");
        let mut role = value!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
        let mut binding = role.clone();
        role.set("rules", rules(&permissions));
        binding.set("kind", format!("{kind}Binding"));
        binding.set(
            "roleRef",
            value!({"apiGroup": RBAC, "kind": kind, "name": (name.as_str())}),
        );
        binding.set("subjects", value!([(&subject)]));
        objects.push(role);
        objects.extend((user != ADMINISTRATOR).then_some(binding));
    }
    objects
}

/// An operator that watches all namespaces acts in whichever has one of its objects, and not only in
/// those of its tests. That shows in a resource that it watches everywhere, or uses in several.
fn is_needed_everywhere(permission: &Permission, needed: &BTreeSet<Permission>) -> bool {
    let base = |it: &Permission| it.resource.split('/').next().map(Str::from);
    let same_resource = needed
        .iter()
        .filter(|other| other.group == permission.group && base(other) == base(permission));
    let namespaces: BTreeSet<_> = same_resource.map(|it| it.namespace.as_str()).collect();
    let watches_everywhere = needed
        .iter()
        .any(|it| it.namespace.is_empty() && it.verb == "watch");
    namespaces.contains("") || (watches_everywhere && namespaces.len() > 1)
}

fn name_and_subject(user: &str) -> (String, Value) {
    if let Some((namespace, name)) = users::split_service_account(user) {
        let subject = value!({"kind": "ServiceAccount", "namespace": namespace, "name": name});
        return (format!("{namespace}-{name}"), subject);
    }
    let name = match user {
        ADMINISTRATOR => "operator".to_owned(),
        // A role's name is a segment of a path.
        _ => user.replace(['/', '%'], "-"),
    };
    (
        name,
        value!({"kind": "User", "apiGroup": RBAC, "name": user}),
    )
}

/// One rule for all resources of a group that need the same verbs.
fn rules(permissions: &[&Permission]) -> Vec<Value> {
    let mut verbs = BTreeMap::<_, BTreeSet<&str>>::new();
    for it in permissions {
        let resource = (it.group.as_str(), it.resource.as_str());
        verbs.entry(resource).or_default().insert(&it.verb);
    }
    let mut resources = BTreeMap::<_, Vec<&str>>::new();
    for ((group, resource), verbs) in verbs {
        let is_path = resource.starts_with('/');
        let verbs = verbs.into_iter().collect_vec();
        resources
            .entry((is_path, group, verbs))
            .or_default()
            .push(resource);
    }
    let rule = |((is_path, group, verbs), names): ((bool, &str, Vec<&str>), Vec<&str>)| {
        if is_path {
            value!({"nonResourceURLs": names, "verbs": verbs})
        } else {
            value!({"apiGroups": [group], "resources": names, "verbs": verbs})
        }
    };
    resources.into_iter().map(rule).collect()
}

/// Says why the roles may hold more than the user has asked for.
pub(super) fn remark_on_escalation(needed: &BTreeSet<Permission>) -> Option<String> {
    let writes_roles = needed
        .iter()
        .any(|it| it.group == RBAC && matches!(it.verb.as_str(), "create" | "update" | "patch"));
    let remark = "writes roles or bindings, so its own roles also hold what those grant.";
    writes_roles.then(|| remark.to_owned())
}
