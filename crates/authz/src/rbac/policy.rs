//! The RBAC decision itself, over an in-memory index of all roles and bindings.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use skeg_object::{Access, Str, User, Value, value};

use super::GROUP;
use super::objects::{Binding, Kind, Subject, rules};
use super::rule::Rule;

/// A set of roles and bindings. Bindings are indexed by subject, so a decision looks only at those
/// that name the user or one of their groups.
#[derive(Default)]
pub struct Policy {
    cluster: Scope,
    namespaces: HashMap<Str, Scope>,
}

type Bindings = BTreeMap<Str, Arc<Binding>>;

/// The roles and bindings of one namespace, or the cluster-scoped ones.
#[derive(Default)]
struct Scope {
    roles: HashMap<Str, Vec<Rule>>,
    bindings: Bindings,
    by_user: HashMap<Str, Bindings>,
    by_group: HashMap<Str, Bindings>,
}

impl Scope {
    fn index_of<'a>(&mut self, subject: &'a Subject) -> (&mut HashMap<Str, Bindings>, &'a Str) {
        match subject {
            Subject::User(user) | Subject::ServiceAccount { user, .. } => (&mut self.by_user, user),
            Subject::Group(group) => (&mut self.by_group, group),
        }
    }

    fn bind(&mut self, binding: Binding) {
        let binding = Arc::new(binding);
        for subject in &binding.subjects {
            let (index, key) = self.index_of(subject);
            index
                .entry(key.clone())
                .or_default()
                .insert(binding.name.clone(), binding.clone());
        }
        self.bindings.insert(binding.name.clone(), binding);
    }

    fn unbind(&mut self, name: &str) {
        let Some(binding) = self.bindings.remove(name) else {
            return;
        };
        for subject in &binding.subjects {
            let (index, key) = self.index_of(subject);
            let Some(bindings) = index.get_mut(key) else {
                continue;
            };
            bindings.remove(name);
            if bindings.is_empty() {
                index.remove(key);
            }
        }
    }

    /// Lists the bindings that apply to a user. A binding appears once for each of the user's name
    /// and groups that it matches.
    fn bindings_of<'a>(&'a self, user: &'a User) -> impl Iterator<Item = &'a Binding> {
        let through_groups = user
            .groups
            .iter()
            .filter_map(|group| self.by_group.get(group));
        self.by_user
            .get(&user.name)
            .into_iter()
            .chain(through_groups)
            .flat_map(BTreeMap::values)
            .map(Arc::as_ref)
    }
}

impl Policy {
    /// Adds a role or a binding, replacing any of the same name.
    pub fn upsert(&mut self, kind: Kind, object: &Value) {
        let (namespace, scope) = match kind.is_namespaced() {
            true => (
                object.namespace(),
                self.namespaces
                    .entry(object.namespace().into())
                    .or_default(),
            ),
            false => ("", &mut self.cluster),
        };
        if kind.is_binding() {
            scope.unbind(object.name());
            if let Some(binding) = Binding::read(namespace, object) {
                scope.bind(binding);
            }
        } else {
            scope.roles.insert(object.name().into(), rules(object));
        }
    }

    /// Removes a role or a binding, if it is present.
    pub fn remove(&mut self, kind: Kind, namespace: &str, name: &str) {
        let scope = if kind.is_namespaced() {
            self.namespaces.get_mut(namespace)
        } else {
            Some(&mut self.cluster)
        };
        let Some(scope) = scope else { return };
        if kind.is_binding() {
            scope.unbind(name);
        } else {
            scope.roles.remove(name);
        }
        if kind.is_namespaced() && scope.roles.is_empty() && scope.bindings.is_empty() {
            self.namespaces.remove(namespace);
        }
    }

    /// Finds a binding that allows a request. `None` means no opinion, as RBAC never denies. This
    /// does not allocate.
    pub fn authorize<'a>(&'a self, user: &'a User, access: &Access<'_>) -> Option<Grant<'a>> {
        let allows = |binding: &&Binding| {
            self.rules_of(binding)
                .is_some_and(|rules| rules.iter().any(|r| r.allows(access)))
        };
        self.bindings_of(user, access.namespace)
            .find(allows)
            .map(|binding| Grant { binding, user })
    }

    /// Returns the reason to give when no binding allows a request. It is empty unless one of the
    /// user's bindings refers to a missing role.
    pub fn refusal_reason(&self, user: &User, namespace: &str) -> String {
        self.missing_roles(user, namespace)
            .map(|missing| format!("RBAC: {missing}"))
            .unwrap_or_default()
    }

    /// Builds the `status` of a SelfSubjectRulesReview.
    pub fn rules_for(&self, user: &User, namespace: &str) -> Value {
        let held = self.held_rules(user, namespace);
        let listed = |wanted: fn(&Rule) -> bool| {
            held.iter()
                .filter(|rule| wanted(rule))
                .map(|rule| rule.to_value())
                .collect::<Value>()
        };
        let mut status = value!({
            "resourceRules": (listed(|rule| !rule.resources.is_empty())),
            "nonResourceRules": (listed(|rule| !rule.urls.is_empty())),
            "incomplete": false,
        });
        if let Some(missing) = self.missing_roles(user, namespace) {
            status.set("evaluationError", missing);
        }
        status
    }

    /// Lists every rule that a user holds in a namespace, including the cluster-wide ones.
    pub(super) fn held_rules<'a>(&'a self, user: &'a User, namespace: &str) -> Vec<&'a Rule> {
        let mut seen = BTreeSet::new();
        let bindings = self
            .bindings_of(user, namespace)
            .filter(|binding| seen.insert((&binding.namespace, &binding.name)));
        bindings
            .filter_map(|binding| self.rules_of(binding))
            .flatten()
            .collect()
    }

    pub(super) fn role(&self, kind: Kind, namespace: &str, name: &str) -> Option<&[Rule]> {
        let scope = if kind.is_namespaced() {
            self.namespaces.get(namespace)?
        } else {
            &self.cluster
        };
        scope.roles.get(name).map(Vec::as_slice)
    }

    fn rules_of(&self, binding: &Binding) -> Option<&[Rule]> {
        self.role(binding.role_kind, &binding.namespace, &binding.role_name)
    }

    fn bindings_of<'a>(
        &'a self,
        user: &'a User,
        namespace: &str,
    ) -> impl Iterator<Item = &'a Binding> + use<'a> {
        let local = self
            .namespaces
            .get(namespace)
            .filter(|_| !namespace.is_empty());
        [&self.cluster]
            .into_iter()
            .chain(local)
            .flat_map(|scope| scope.bindings_of(user))
    }

    /// Describes the missing roles that a user's bindings refer to, if there are any.
    fn missing_roles(&self, user: &User, namespace: &str) -> Option<String> {
        let dangling = self
            .bindings_of(user, namespace)
            .filter(|binding| self.rules_of(binding).is_none());
        let describe = |Binding {
                            role_kind,
                            role_name,
                            ..
                        }: &Binding| {
            format!(
                "{}.{GROUP} {role_name:?} not found",
                role_kind.resource().trim_end_matches('s')
            )
        };
        let mut missing = Vec::from_iter(dangling.map(describe).collect::<BTreeSet<_>>());
        if missing.len() > 1 {
            Some(format!("[{}]", missing.join(", ")))
        } else {
            missing.pop()
        }
    }
}

/// The binding that allows a request. It displays as the `reason` of a SubjectAccessReview.
#[derive(Debug)]
pub struct Grant<'a> {
    binding: &'a Binding,
    user: &'a User,
}

impl fmt::Display for Grant<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Binding {
            namespace,
            name,
            role_kind,
            role_name,
            subjects,
        } = self.binding;
        match namespace.as_str() {
            "" => write!(f, "RBAC: allowed by ClusterRoleBinding {name:?}")?,
            _ => write!(
                f,
                "RBAC: allowed by RoleBinding {:?}",
                format!("{name}/{namespace}")
            )?,
        }
        write!(f, " of {role_kind:?} {role_name:?}")?;
        subjects
            .iter()
            .find(|subject| subject.includes(self.user))
            .map_or(Ok(()), |subject| write!(f, " to {subject}"))
    }
}
