//! The values of the `authorizer` library: a check that is being built, and the decision on it.

use skeg_object::{Access, Str, User};

/// An authorization check that an expression has built.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Question {
    /// The user to check: the request's, or the service account that the expression named.
    pub user: User,
    pub(crate) field_selector: Str,
    pub(crate) label_selector: Str,
    pub(crate) verb: Str,
    pub(crate) group: Str,
    pub(crate) resource: Str,
    pub(crate) subresource: Str,
    pub(crate) namespace: Str,
    pub(crate) name: Str,
    pub(crate) path: Str,
}

/// The decision on an authorization check.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Answer {
    /// What `allowed()` returns.
    pub allowed: bool,
    /// What `reason()` returns.
    pub reason: String,
    /// What `error()` returns, if the authorizer failed.
    pub error: Option<String>,
}

impl Question {
    /// The request attributes to authorize.
    pub fn access(&self) -> Access<'_> {
        let Self {
            verb,
            group,
            resource,
            subresource,
            namespace,
            name,
            path,
            ..
        } = self;
        Access {
            verb,
            group,
            version: if path.is_empty() { "*" } else { "" },
            resource,
            subresource,
            namespace,
            name,
            path,
            field_selector: &self.field_selector,
            label_selector: &self.label_selector,
        }
    }
}

/// A check that an expression is still building, by a chain of method calls.
#[derive(Clone, PartialEq)]
pub(crate) struct CheckBuilder {
    pub stage: Stage,
    pub(crate) question: Question,
}

/// How far the chain of calls has come, which decides the value's CEL type.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    User,
    Path,
    Group,
    Resource,
}

impl Stage {
    pub(crate) const DECISION: &str = "kubernetes.authorization.Decision";

    pub(crate) const fn type_name(self) -> &'static str {
        match self {
            Self::User => "kubernetes.authorization.Authorizer",
            Self::Path => "kubernetes.authorization.PathCheck",
            Self::Group => "kubernetes.authorization.GroupCheck",
            Self::Resource => "kubernetes.authorization.ResourceCheck",
        }
    }
}
