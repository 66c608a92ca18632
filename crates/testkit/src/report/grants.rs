//! What a role or a binding grants.

use itertools::{Itertools, iproduct};
use skeg_object::Value;
use skeg_registry::{Store, collection_of, look_up};
use skeg_schema::api::rbac::v1::{Role, RoleBinding};

use super::{Permission, RBAC};
use crate::Answer;

/// What the role or binding that a request has written grants. RBAC lets a user grant only what
/// they hold, so the writer needs all of that too.
pub(super) fn passed_on_by(answer: &Answer<'_>) -> Option<Vec<Permission>> {
    let access = answer.access;
    if access.group != RBAC || !matches!(access.verb, "create" | "update" | "patch") {
        return None;
    }
    let written = answer.object?.tree().ok()?;
    let role = match access.resource {
        "roles" | "clusterroles" => written.clone(),
        _ => role_of(&written, answer.store)?,
    };
    Some(permissions_of(&role, written.namespace()))
}

/// The Role or ClusterRole that a binding refers to, if that exists.
pub(super) fn role_of(binding: &Value, store: &Store) -> Option<Value> {
    let reference = RoleBinding::of(binding).role_ref();
    let (plural, namespace) = match reference.kind().get() {
        "Role" => ("roles", binding.namespace()),
        _ => ("clusterroles", ""),
    };
    let roles = collection_of(store, RBAC, plural);
    look_up(&roles, namespace, reference.name().get())?
        .tree()
        .ok()
}

/// What a role allows in `namespace`, which is empty for the whole cluster.
pub(super) fn permissions_of(role: &Value, namespace: &str) -> Vec<Permission> {
    let mut permissions = Vec::new();
    for rule in Role::of(role).rules() {
        let groups = rule.api_groups().strs().collect_vec();
        let resources = iproduct!(groups, rule.resources().strs().collect_vec());
        let paths = rule.non_resource_urls().strs().map(|path| ("", path));
        for (group, resource) in resources.chain(paths) {
            for verb in rule.verbs().strs() {
                // Only a ClusterRole can name a URL's path.
                let is_path = resource.starts_with('/');
                permissions.push(Permission {
                    namespace: if is_path { "" } else { namespace }.into(),
                    group: group.into(),
                    resource: resource.into(),
                    verb: verb.into(),
                });
            }
        }
    }
    permissions
}
