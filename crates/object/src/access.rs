//! Who asks, and for what.

use std::collections::BTreeMap;

use crate::{GroupName, Map, Status, Str, Value, value};

/// An authenticated identity.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct User {
    pub name: Str,
    pub uid: Str,
    pub groups: Vec<Str>,
    pub extra: BTreeMap<Str, Vec<Str>>,
}

impl User {
    /// Members of this group may do anything.
    pub const MASTERS: &str = "system:masters";

    pub fn new(name: &str, groups: &[&str]) -> Self {
        Self {
            name: name.into(),
            groups: groups.iter().copied().map(Str::from).collect(),
            ..Self::default()
        }
    }

    pub fn in_group(&self, group: &str) -> bool {
        self.groups.iter().any(|candidate| candidate == group)
    }

    /// The name of the node whose kubelet this is. It may be empty.
    pub fn node(&self) -> Option<&str> {
        self.name
            .strip_prefix("system:node:")
            .filter(|_| self.in_group("system:nodes"))
    }

    /// As an `authentication.k8s.io/v1` `UserInfo`.
    pub fn to_value(&self) -> Value {
        let mut info = value!({"username": (&self.name)});
        if !self.uid.is_empty() {
            info.set("uid", &self.uid);
        }
        if !self.groups.is_empty() {
            info.set("groups", self.groups.clone());
        }
        if !self.extra.is_empty() {
            info.set("extra", Map::from_iter(self.extra.clone()));
        }
        info
    }
}

/// A question for an authorizer. It is about `path` if `resource` is empty and `path` is not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access<'a> {
    pub verb: &'a str,
    pub group: &'a str,
    pub version: &'a str,
    pub resource: &'a str,
    pub subresource: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub path: &'a str,
    /// These two narrow a list, a watch or the deletion of a collection. One that cannot be read
    /// narrows nothing.
    pub field_selector: &'a str,
    pub label_selector: &'a str,
}

impl Access<'_> {
    pub fn is_resource(&self) -> bool {
        !self.resource.is_empty() || self.path.is_empty()
    }

    /// The 403 that `user` gets when this is not allowed. `reason` may be empty.
    pub fn refusal(&self, user: &User, reason: &str) -> Status {
        let Self {
            verb,
            group,
            resource,
            subresource,
            namespace,
            name,
            path,
            ..
        } = *self;
        let what = if self.is_resource() {
            let resource = if subresource.is_empty() {
                resource.into()
            } else {
                format!("{resource}/{subresource}")
            };
            let scope = match namespace {
                "" => "at the cluster scope".to_owned(),
                _ => format!("in the namespace {namespace:?}"),
            };
            format!("resource {resource:?} in API group {group:?} {scope}")
        } else {
            format!("path {path:?}")
        };
        let separator = if reason.is_empty() { "" } else { ": " };
        let why = format!(
            "User {:?} cannot {verb} {what}{separator}{reason}",
            user.name
        );
        Status::forbidden(GroupName::new(group, resource), name, why)
    }
}

/// An authorizer's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Allow,
    Deny,
    /// Leaves it to the next authorizer. If there is none, access is refused.
    NoOpinion,
}
