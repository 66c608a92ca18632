//! The union authorizer, which asks each configured authorizer in order. The first one that allows
//! or denies a request decides it.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use serde::Deserialize;
use skeg_object::{Access, Decision, User, Value, value};
use skeg_pki::{FileError, InvalidCredential, Reloading};
use skeg_registry::{Authorizer, Store, Verdict};
use skeg_release::{Minor, Release};
use skeg_schema::View;
use skeg_schema::api::authorization::v1::SubjectRulesReviewStatus;

use crate::AuthorizationWebhook;
use crate::node::NodeAuthorizer;
use crate::rbac::Rbac;
use crate::reviews::RuleSource;

/// A kind of authorizer, as `--authorization-mode` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub enum Mode {
    /// Lets a kubelet access the objects that its node and pods need.
    Node,
    /// Allows what the stored roles and bindings grant.
    Rbac,
    /// Sends a SubjectAccessReview to an external service.
    Webhook,
    /// Allows every request.
    AlwaysAllow,
    /// Allows nothing. As in upstream it has no opinion, so a later authorizer may still allow.
    AlwaysDeny,
}

impl std::str::FromStr for Mode {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "Node" => Ok(Self::Node),
            "RBAC" => Ok(Self::Rbac),
            "Webhook" => Ok(Self::Webhook),
            "AlwaysAllow" => Ok(Self::AlwaysAllow),
            "AlwaysDeny" => Ok(Self::AlwaysDeny),
            "ABAC" => Err("Skeg has no ABAC; use RBAC"),
            _ => Err("give Node, RBAC, Webhook, AlwaysAllow or AlwaysDeny"),
        }
    }
}

impl TryFrom<String> for Mode {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        name.parse()
    }
}

impl Mode {
    /// The name of an authorizer of this kind. Only a webhook in a file has one of its own.
    pub(crate) fn default_name(self) -> String {
        match self {
            Self::Webhook => "default".to_owned(),
            _ => format!("{self:?}").to_lowercase(),
        }
    }
}

/// One authorizer in the chain.
pub(crate) struct Link {
    pub mode: Mode,
    pub name: String,
    /// Set only for [`Mode::Webhook`].
    pub webhook: Option<AuthorizationWebhook>,
}

/// The authorizers in order.
pub(crate) type Links = Vec<Link>;

/// The configured list of authorizers, from flags or from a file.
pub struct Authorization(ConfigSource);

enum ConfigSource {
    Flags(Arc<Links>),
    File(Reloading<Links>),
}

impl Authorization {
    /// Configures the authorizers from flags. `webhook` is used for [`Mode::Webhook`].
    pub fn of_modes(modes: &[Mode], mut webhook: Option<AuthorizationWebhook>) -> Self {
        let links = modes.iter().map(|&mode| Link {
            mode,
            name: mode.default_name(),
            webhook: webhook.take_if(|_| mode == Mode::Webhook),
        });
        Self(ConfigSource::Flags(Arc::new(links.collect())))
    }

    /// Loads an AuthorizationConfiguration, and reloads it when the file changes.
    ///
    /// A reload may change the webhooks and the order, but may not add or remove other authorizers.
    pub fn of_file(path: &Path) -> Result<Self, FileError> {
        let first = OnceLock::new();
        let links = Reloading::new(vec![path.to_owned()], move |texts| {
            let links = crate::config_file::read(&texts[0]).map_err(InvalidCredential::because)?;
            let own = links
                .iter()
                .map(|link| link.mode)
                .filter(|&mode| mode != Mode::Webhook);
            let own = std::collections::BTreeSet::from_iter(own);
            match *first.get_or_init(|| own.clone()) == own {
                true => Ok(links),
                false => Err(InvalidCredential::because(
                    "only webhooks can be added or removed without a restart",
                )),
            }
        });
        Ok(Self(ConfigSource::File(links?)))
    }

    /// Whether an authorizer of this kind is configured.
    pub fn has(&self, mode: Mode) -> bool {
        self.links().iter().any(|link| link.mode == mode)
    }

    fn links(&self) -> Arc<Links> {
        match &self.0 {
            ConfigSource::Flags(links) => links.clone(),
            ConfigSource::File(links) => links.current(),
        }
    }
}

/// The cluster's authorizer, which combines the configured ones.
pub struct UnionAuthorizer {
    authorization: Authorization,
    /// The RBAC policy. It is kept even if RBAC is not in the chain, for the privilege escalation
    /// check on roles and bindings.
    pub rbac: Arc<Rbac>,
    /// Asked when no other has an opinion. In a copy of a cluster, it speaks for the source.
    pub last_resort: Option<Arc<dyn Authorizer>>,
    nodes: NodeAuthorizer,
    release: Release,
}

impl UnionAuthorizer {
    /// Creates the chain. The RBAC and Node authorizers read their objects from `store`.
    pub fn new(authorization: Authorization, store: &Store, release: Release) -> Self {
        Self {
            authorization,
            rbac: Arc::new(Rbac::new(store)),
            last_resort: None,
            nodes: NodeAuthorizer::new(store, release),
            release,
        }
    }
}

#[async_trait]
impl Authorizer for UnionAuthorizer {
    async fn authorize(&self, user: &User, access: &Access<'_>, explain: bool) -> Verdict {
        if is_call_to_kubelet(user, access) {
            return Verdict::ALLOW;
        }
        let mut reasons = Vec::new();
        let mut errors = Vec::new();
        for Link {
            mode,
            name,
            webhook,
        } in self.authorization.links().iter()
        {
            let verdict = match (mode, user.node(), webhook) {
                (Mode::Node, Some(node), _) => self.nodes.verdict(node, access),
                (Mode::Rbac, ..) => self.rbac.verdict(user, access, explain),
                // The future is boxed because it is large, and every decision would carry its size.
                (.., Some(webhook)) => Box::pin(webhook.verdict(user, access)).await,
                (Mode::AlwaysAllow, ..) => Verdict::ALLOW,
                (Mode::AlwaysDeny, ..) => Verdict::no_opinion("Everything is forbidden."),
                (Mode::Node | Mode::Webhook, ..) => continue,
            };
            if verdict.decision != Decision::NoOpinion {
                return verdict;
            }
            match verdict.reason {
                reason if reason.is_empty() => {}
                reason if self.release.is_at_least(Minor::V1_37) => {
                    reasons.push(format!("{name}: {reason}"));
                }
                reason => reasons.push(reason),
            }
            errors.extend(verdict.error);
        }
        if let Some(authorizer) = &self.last_resort {
            let verdict = authorizer.authorize(user, access, explain).await;
            if verdict.decision != Decision::NoOpinion {
                return verdict;
            }
        }
        Verdict {
            error: aggregate_errors(errors),
            ..Verdict::no_opinion(reasons.join("\n"))
        }
    }
}

/// Whether this is the API server's own kubelet client using a kubelet's API.
///
/// A kubelet asks the cluster to authorize such calls, as for logs and `exec`. They must be allowed
/// whichever authorizers are configured.
fn is_call_to_kubelet(user: &User, access: &Access<'_>) -> bool {
    const KUBELET_API: [&str; 8] = [
        "checkpoint",
        "configz",
        "healthz",
        "log",
        "metrics",
        "pods",
        "proxy",
        "stats",
    ];
    access.resource == "nodes"
        && access.group.is_empty()
        && KUBELET_API.contains(&access.subresource)
        && user.in_group(skeg_object::users::KUBELET_CLIENTS)
}

impl RuleSource for UnionAuthorizer {
    fn rules_for(&self, user: &User, namespace: &str) -> Value {
        let unknown = |name: &str| {
            let error = format!("{name} authorizer does not support user rule resolution");
            value!({"incomplete": true, "evaluationError": error})
        };
        let links = self.authorization.links();
        let parts = links.iter().map(|link| match link.mode {
            Mode::Rbac => self.rbac.rules_for(user, namespace),
            Mode::AlwaysAllow => value!({
                "resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]}],
                "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}],
            }),
            Mode::Webhook => unknown("webhook"),
            Mode::Node if user.node().is_some() => unknown("node"),
            Mode::Node | Mode::AlwaysDeny => Value::Null,
        });
        let parts: Vec<_> = parts.collect();
        let mut resource_rules = Vec::new();
        let mut non_resource_rules = Vec::new();
        let mut is_incomplete = false;
        let mut errors = Vec::new();
        for part in &parts {
            let status = SubjectRulesReviewStatus::of(part);
            resource_rules.extend(
                status
                    .resource_rules()
                    .iter()
                    .filter_map(View::value)
                    .cloned(),
            );
            non_resource_rules.extend(
                status
                    .non_resource_rules()
                    .iter()
                    .filter_map(View::value)
                    .cloned(),
            );
            is_incomplete |= status.incomplete().get();
            if let Some(error) = status.evaluation_error().opt() {
                errors.push(error.to_owned());
            }
        }
        value!({
            "resourceRules": resource_rules,
            "nonResourceRules": non_resource_rules,
            "incomplete": is_incomplete,
            "evaluationError": (aggregate_errors(errors)),
        })
    }
}

/// Joins error messages as upstream's aggregate error does: one as it is, several in brackets.
fn aggregate_errors(mut errors: Vec<String>) -> Option<String> {
    errors.dedup();
    if errors.len() > 1 {
        Some(format!("[{}]", errors.join(", ")))
    } else {
        errors.pop()
    }
}
