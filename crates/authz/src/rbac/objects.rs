//! Reads roles, bindings and subjects from their API objects into the types that the policy uses.

use std::fmt;

use skeg_object::users::service_account;
use skeg_object::{Str, User, Value};
use skeg_schema::api::rbac::v1;

use super::rule::Rule;

/// The four kinds of RBAC object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A cluster-scoped role.
    ClusterRole,
    /// A binding that grants a ClusterRole in all namespaces and at cluster scope.
    ClusterRoleBinding,
    /// A role in one namespace.
    Role,
    /// A binding that grants a Role or a ClusterRole in one namespace.
    RoleBinding,
}

impl Kind {
    /// All four kinds.
    pub const ALL: [Kind; 4] = [
        Kind::ClusterRole,
        Kind::ClusterRoleBinding,
        Kind::Role,
        Kind::RoleBinding,
    ];

    /// Returns the plural name of the kind's resource.
    pub fn resource(self) -> &'static str {
        match self {
            Kind::ClusterRole => "clusterroles",
            Kind::ClusterRoleBinding => "clusterrolebindings",
            Kind::Role => "roles",
            Kind::RoleBinding => "rolebindings",
        }
    }

    pub(super) fn named(name: &str) -> Option<Kind> {
        match name {
            "ClusterRole" => Some(Kind::ClusterRole),
            "ClusterRoleBinding" => Some(Kind::ClusterRoleBinding),
            "Role" => Some(Kind::Role),
            "RoleBinding" => Some(Kind::RoleBinding),
            _ => None,
        }
    }

    pub(super) fn is_binding(self) -> bool {
        matches!(self, Kind::ClusterRoleBinding | Kind::RoleBinding)
    }

    pub(super) fn is_namespaced(self) -> bool {
        matches!(self, Kind::Role | Kind::RoleBinding)
    }
}

/// Reads the rules of a Role or a ClusterRole.
pub(super) fn rules(role: &Value) -> Vec<Rule> {
    let read = |rule: v1::PolicyRule<'_>| Rule {
        verbs: rule.verbs().strs().map(Str::from).collect(),
        groups: rule.api_groups().strs().map(Str::from).collect(),
        resources: rule.resources().strs().map(Str::from).collect(),
        names: rule.resource_names().strs().map(Str::from).collect(),
        urls: rule.non_resource_urls().strs().map(Str::from).collect(),
    };
    v1::ClusterRole::of(role).rules().iter().map(read).collect()
}

/// Returns the `clusterRoleSelectors` of an aggregated ClusterRole.
pub(super) fn aggregation_selectors(role: &Value) -> &[Value] {
    v1::ClusterRole::of(role)
        .aggregation_rule()
        .cluster_role_selectors()
        .as_slice()
}

/// Returns the kind and the name in a binding's `roleRef`. The kind is `None` unless it is Role or
/// ClusterRole.
pub(super) fn role_ref(binding: &Value) -> (Option<Kind>, &str) {
    let role = v1::RoleBinding::of(binding).role_ref();
    (
        Kind::named(role.kind().get()).filter(|kind| !kind.is_binding()),
        role.name().get(),
    )
}

/// A RoleBinding or a ClusterRoleBinding.
#[derive(Debug)]
pub(super) struct Binding {
    /// The namespace, which is empty for a ClusterRoleBinding.
    pub(super) namespace: Str,
    pub(super) name: Str,
    pub(super) role_kind: Kind,
    pub(super) role_name: Str,
    pub(super) subjects: Vec<Subject>,
}

impl Binding {
    /// Reads a binding. Returns `None` if its `roleRef` has an unknown kind, so that it grants
    /// nothing.
    pub(super) fn read(namespace: &str, binding: &Value) -> Option<Binding> {
        let (Some(role_kind), role_name) = role_ref(binding) else {
            return None;
        };
        let subjects = v1::RoleBinding::of(binding)
            .subjects()
            .iter()
            .filter_map(|item| Subject::read(namespace, item))
            .collect();
        let namespace = namespace.into();
        let name = binding.name().into();
        let role_name = role_name.into();
        Some(Binding {
            namespace,
            name,
            role_kind,
            role_name,
            subjects,
        })
    }
}

#[derive(Debug)]
pub(super) enum Subject {
    User(Str),
    Group(Str),
    ServiceAccount {
        namespace: Str,
        name: Str,
        /// The user name, `system:serviceaccount:NAMESPACE:NAME`.
        user: Str,
    },
}

impl Subject {
    fn read(binding_namespace: &str, subject: v1::Subject<'_>) -> Option<Subject> {
        let name = subject.name().get();
        match subject.kind().get() {
            "User" => Some(Subject::User(name.into())),
            "Group" => Some(Subject::Group(name.into())),
            "ServiceAccount" => {
                let namespace = [subject.namespace().get(), binding_namespace]
                    .into_iter()
                    .find(|ns| !ns.is_empty())?;
                let user = service_account(namespace, name);
                Some(Subject::ServiceAccount {
                    namespace: namespace.into(),
                    name: name.into(),
                    user,
                })
            }
            _ => None,
        }
    }

    pub(super) fn includes(&self, candidate: &User) -> bool {
        match self {
            Subject::User(user) | Subject::ServiceAccount { user, .. } => candidate.name == user,
            Subject::Group(group) => candidate.in_group(group),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Subject::User(name) => write!(f, "User {name:?}"),
            Subject::Group(name) => write!(f, "Group {name:?}"),
            Subject::ServiceAccount {
                namespace, name, ..
            } => {
                write!(f, "ServiceAccount {:?}", format!("{name}/{namespace}"))
            }
        }
    }
}
