//! Constrained impersonation: a permission to act as someone that holds only for some requests.
//!
//! It takes two permissions in one [`Mode`]: `impersonate:MODE` on the identity, and
//! `impersonate-on:MODE:VERB` on what the request is for.

use skeg_object::users::{node_of_pod, split_service_account};
use skeg_object::{Access, Status, Str, User, names};
use skeg_registry::Registry;

use super::{AUTHENTICATION_GROUP, Impersonation};

/// From this many groups or extra values on, one permission for all of them is asked for first.
const MANY: usize = 4;

/// What kind of identity is impersonated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// The node that the requester's pod runs on.
    AssociatedNode,
    ArbitraryNode,
    ServiceAccount,
    /// Any user that is neither a node nor a service account.
    UserInfo,
}

impl Mode {
    fn name(self) -> &'static str {
        match self {
            Self::AssociatedNode => "associated-node",
            Self::ArbitraryNode => "arbitrary-node",
            Self::ServiceAccount => "serviceaccount",
            Self::UserInfo => "user-info",
        }
    }

    /// The verb of the permission on the identity, which the audit log calls the constraint.
    pub(super) fn verb(self) -> String {
        format!("impersonate:{}", self.name())
    }
}

fn node_of(user: &User) -> Option<&str> {
    let name = user.name.strip_prefix("system:node:")?;
    names::dns_subdomain(name).is_ok().then_some(name)
}

fn runs_on(requester: &User, node: &str) -> bool {
    node_of_pod(requester) == Some(node)
}

impl Impersonation {
    /// The modes that could allow the impersonation, in the order in which they are tried. A node
    /// or a service account can be impersonated only by its name alone.
    pub(super) fn modes(&self, requester: &User) -> &'static [Mode] {
        let wanted = &self.0;
        let is_name_alone =
            wanted.uid.is_empty() && wanted.groups.is_empty() && wanted.extra.is_empty();
        match (node_of(wanted), split_service_account(&wanted.name)) {
            (None, None) => &[Mode::UserInfo],
            _ if !is_name_alone => &[],
            (Some(node), _) if runs_on(requester, node) => {
                &[Mode::AssociatedNode, Mode::ArbitraryNode]
            }
            (Some(_), _) => &[Mode::ArbitraryNode],
            (None, Some(_)) => &[Mode::ServiceAccount],
        }
    }

    /// Checks that `requester` may make `request` as the wanted user, in one mode.
    pub(super) async fn authorize_in(
        &self,
        mode: Mode,
        registry: &Registry,
        requester: &User,
        request: &Access<'_>,
    ) -> Result<(), Status> {
        let anywhere = (mode == Mode::AssociatedNode).then(|| on_any_node(requester));
        let check = Check {
            registry,
            requester: anywhere.as_ref().unwrap_or(requester),
        };
        let on_request = Access {
            verb: &format!("impersonate-on:{}:{}", mode.name(), request.verb),
            ..*request
        };
        check.one(on_request).await?;

        let wanted = &self.0;
        let verb = &mode.verb();
        let on = |resource, name| Access {
            verb,
            group: AUTHENTICATION_GROUP,
            version: "v1",
            resource,
            name,
            ..Access::default()
        };
        let identity = match (node_of(wanted), split_service_account(&wanted.name)) {
            _ if mode == Mode::AssociatedNode => on("nodes", "*"),
            (Some(node), _) => on("nodes", node),
            (None, Some((namespace, name))) => Access {
                namespace,
                ..on("serviceaccounts", name)
            },
            (None, None) => on("users", wanted.name.as_str()),
        };
        check.one(identity).await?;
        if !wanted.uid.is_empty() {
            check.one(on("uids", wanted.uid.as_str())).await?;
        }
        check.groups(&wanted.groups, on("groups", "")).await?;
        check.extra(wanted, on("userextras", "")).await
    }
}

/// A service account as the authorizers see it when it impersonates its own node. The permission
/// must hold on every node, so only the keys of its extra values are left.
fn on_any_node(requester: &User) -> User {
    let keys = requester.extra.keys().cloned().collect();
    let key = "authentication.kubernetes.io/associated-node-keys";
    User {
        extra: [(key.into(), keys)].into(),
        ..requester.clone()
    }
}

/// Asks the authorizers about one requester.
struct Check<'a> {
    registry: &'a Registry,
    requester: &'a User,
}

impl Check<'_> {
    async fn one(&self, access: Access<'_>) -> Result<(), Status> {
        self.registry.authorize(self.requester, &access).await
    }

    async fn groups(&self, groups: &[Str], access: Access<'_>) -> Result<(), Status> {
        let named = |name| Access { name, ..access };
        for (name, noun) in [("", "empty string"), (User::MASTERS, User::MASTERS)] {
            if groups.iter().any(|group| group == name) {
                let why = format!("impersonating the {noun} group is not allowed");
                return Err(named(name).refusal(self.requester, &why));
            }
        }
        if groups.len() >= MANY && self.one(named("*")).await.is_ok() {
            return Ok(());
        }
        for group in groups {
            self.one(named(group.as_str())).await?;
        }
        Ok(())
    }

    async fn extra(&self, wanted: &User, access: Access<'_>) -> Result<(), Status> {
        for (key, values) in &wanted.extra {
            if let Some(flaw) = flaw_of_extra(key, values) {
                let why = format!("impersonating {flaw} in extra is not allowed");
                return Err(access.refusal(self.requester, &why));
            }
        }
        let named = |subresource, name| Access {
            subresource,
            name,
            ..access
        };
        let count: usize = wanted.extra.values().map(Vec::len).sum();
        if count >= MANY && self.one(named("*", "*")).await.is_ok() {
            return Ok(());
        }
        for (key, values) in &wanted.extra {
            for value in values {
                self.one(named(key.as_str(), value.as_str())).await?;
            }
        }
        Ok(())
    }
}

/// A key must be a path under a domain, in lowercase, and a value must not be empty.
fn flaw_of_extra(key: &str, values: &[Str]) -> Option<&'static str> {
    let is_path_byte =
        |byte: u8| byte.is_ascii_alphanumeric() || b"/-._~%!$&'()*+,;=:".contains(&byte);
    let is_under_domain = key.split_once('/').is_some_and(|(domain, path)| {
        names::dns_subdomain(domain).is_ok() && !path.is_empty() && path.bytes().all(is_path_byte)
    });
    if key.is_empty() {
        Some("the empty string key")
    } else if !is_under_domain {
        Some("an invalid key")
    } else if key != key.to_lowercase() {
        Some("a non-lowercase key")
    } else if values.iter().any(|value| value.is_empty()) {
        Some("the empty string value")
    } else {
        None
    }
}
