//! The vocabulary of authentication and authorization: who makes a request ([`User`]), what it asks
//! for ([`Access`]), and an authorizer's answer ([`Decision`]).

use std::collections::BTreeMap;

use crate::{GroupName, Map, Status, Str, Value, value};

/// An authenticated user, like upstream's `user.Info`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct User {
    /// The user name, such as `system:node:worker-1`.
    pub name: Str,
    /// An identifier that tells apart users who have had the same name. It may be empty.
    pub uid: Str,
    /// The groups that the user belongs to.
    pub groups: Vec<Str>,
    /// Further attributes from the authenticator.
    pub extra: BTreeMap<Str, Vec<Str>>,
}

impl User {
    /// Members of this group may do anything.
    pub const MASTERS: &str = "system:masters";

    /// A user with no UID and no extra attributes.
    pub fn new(name: &str, groups: &[&str]) -> Self {
        Self {
            name: name.into(),
            groups: groups.iter().copied().map(Str::from).collect(),
            ..Self::default()
        }
    }

    /// Whether the user belongs to `group`.
    pub fn in_group(&self, group: &str) -> bool {
        self.groups.iter().any(|candidate| candidate == group)
    }

    /// If the user is a kubelet, the name of its node, which may be empty.
    pub fn node(&self) -> Option<&str> {
        self.name
            .strip_prefix("system:node:")
            .filter(|_| self.in_group("system:nodes"))
    }

    /// Renders the user as an `authentication.k8s.io/v1` `UserInfo`.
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

/// The attributes of a request that an authorizer decides on, like upstream's
/// `authorizer.Attributes`. It is a non-resource request if it has a `path` and no `resource`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access<'a> {
    /// The API verb, such as `list`, or the lower-case HTTP method of a non-resource request.
    pub verb: &'a str,
    /// The API group.
    pub group: &'a str,
    /// The API version.
    pub version: &'a str,
    /// The resource's plural name.
    pub resource: &'a str,
    /// The subresource, if any.
    pub subresource: &'a str,
    /// The namespace, which is empty at the cluster scope.
    pub namespace: &'a str,
    /// The object's name, if the request names one.
    pub name: &'a str,
    /// The URL path of a non-resource request.
    pub path: &'a str,
    /// The field selector that narrows a list, watch or deletecollection. One that does not parse
    /// narrows nothing.
    pub field_selector: &'a str,
    /// The label selector, which narrows those requests in the same way.
    pub label_selector: &'a str,
}

impl Access<'_> {
    /// Whether the request is for an API resource, rather than a path such as `/healthz`.
    pub fn is_resource(&self) -> bool {
        !self.resource.is_empty() || self.path.is_empty()
    }

    /// The 403 Forbidden that `user` gets if this request is not allowed. `reason` may be empty.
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
    /// The request may go ahead.
    Allow,
    /// The request is forbidden, whatever later authorizers would say.
    Deny,
    /// The next authorizer decides. If there is none, the request is forbidden.
    NoOpinion,
}
