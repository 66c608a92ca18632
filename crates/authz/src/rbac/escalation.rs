//! Privilege escalation prevention: a user may grant only the permissions that they hold, unless
//! they have the verb `escalate` (for a role) or `bind` (for a binding).

use skeg_object::{Access, GroupName, Status, User, Value};

use super::objects::{Kind, aggregation_selectors, role_ref, rules};
use super::rule::Rule;
use super::{GROUP, Policy};

/// The most missing permissions that an error message lists.
const MAX_GAPS_SHOWN: usize = 10;

/// A write that grants more than its author holds.
#[derive(Debug)]
pub struct Escalation<'a> {
    /// The `escalate` or `bind` permission. If the cluster's authorizers allow it, the write may
    /// proceed anyway.
    pub unless: Access<'a>,
    /// The error to return if they do not.
    pub refusal: Status,
}

impl Policy {
    /// Checks a `request` that creates `new`, or replaces `old` with it. Returns `None` if the
    /// write does not escalate.
    pub fn escalation<'a>(
        &self,
        user: &User,
        request: &Access<'a>,
        kind: Kind,
        new: &'a Value,
        old: Option<&Value>,
    ) -> Option<Escalation<'a>> {
        if user.in_group(User::MASTERS) || old.is_some_and(|old| only_collects_garbage(old, new)) {
            return None;
        }
        let namespace = if kind.is_namespaced() {
            request.namespace
        } else {
            ""
        };
        let resource = GroupName::new(GROUP, kind.resource());
        let forbidden = |why: &str| Status::forbidden(resource, new.name(), why);
        let held = self.held_rules(user, namespace);
        let question = Access {
            group: GROUP,
            version: "*",
            namespace,
            ..Access::default()
        };

        if !kind.is_binding() {
            let aggregates = [Some(new), old]
                .into_iter()
                .flatten()
                .any(|role| !aggregation_selectors(role).is_empty());
            let why = uncovered_permissions(user, &rules(new), &held).or_else(|| {
                let lacks_something =
                    aggregates && uncovered_permissions(user, &Rule::everything(), &held).is_some();
                lacks_something.then(|| {
                    "must have cluster-admin privileges to use the aggregationRule".to_owned()
                })
            })?;
            let unless = Access {
                verb: "escalate",
                resource: kind.resource(),
                name: request.name,
                ..question
            };
            return Some(Escalation {
                unless,
                refusal: forbidden(&why),
            });
        }

        let (role_kind, role_name) = role_ref(new);
        let refusal = match role_kind.map(|kind| (kind, self.role(kind, namespace, role_name))) {
            Some((_, Some(granted))) => forbidden(&uncovered_permissions(user, granted, &held)?),
            Some((_, None)) => Status::not_found(resource, role_name),
            None => Status::unclassified(
                "unsupported role reference kind: it must be Role or ClusterRole",
            ),
        };
        let unless = Access {
            verb: "bind",
            resource: role_kind.map_or("", Kind::resource),
            name: role_name,
            ..question
        };
        Some(Escalation { unless, refusal })
    }
}

/// Returns the error message for the permissions in `granted` that `held` does not cover, if any.
fn uncovered_permissions(user: &User, granted: &[Rule], held: &[&Rule]) -> Option<String> {
    let gaps = granted
        .iter()
        .filter_map(|rule| rule.first_uncovered(held))
        .take(MAX_GAPS_SHOWN);
    let gaps: String = gaps.map(|gap| format!("\n{}", gap.to_value())).collect();
    let User { name, groups, .. } = user;
    (!gaps.is_empty()).then(|| {
        let groups = groups
            .iter()
            .map(|group| format!("{group:?}"))
            .collect::<Vec<_>>()
            .join(" ");
        format!(
            "user {name:?} (groups=[{groups}]) is attempting to grant \
             RBAC permissions not currently held:{gaps}"
        )
    })
}

/// Whether an update changes only owner references, finalizers or `managedFields`. The garbage
/// collector must be able to edit those on roles that it could not have created.
fn only_collects_garbage(old: &Value, new: &Value) -> bool {
    fn entries_except<'a>(
        object: &'a Value,
        ignored: &'a [&str],
    ) -> impl Iterator<Item = (&'a str, &'a Value)> {
        object.entries().filter(|(key, _)| !ignored.contains(key))
    }
    let heading = ["apiVersion", "kind", "metadata"];
    let bookkeeping = ["finalizers", "managedFields", "ownerReferences"];
    entries_except(old, &heading).eq(entries_except(new, &heading))
        && entries_except(&old["metadata"], &bookkeeping)
            .eq(entries_except(&new["metadata"], &bookkeeping))
}
