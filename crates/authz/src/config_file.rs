//! Parses and validates an AuthorizationConfiguration (`--authorization-config`), and builds its
//! list of authorizers.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use skeg_cel::identity::{Expression, Variable};
use skeg_egress::review::{ReviewVersion, WebhookSettings};
use skeg_object::{Decision, names};
use skeg_pki::config_file;
use skeg_pki::config_file::{ConfigError, at, ensure, ensure_distinct, within};

use crate::chain::{Link, Links};
use crate::{AuthorizationWebhook, Mode};

const MAX_CONDITIONS: usize = 64;
const MAX_TIMEOUT: Duration = Duration::from_secs(30);
/// The default of `authorizedTTL`.
const DEFAULT_AUTHORIZED_TTL: Duration = Duration::from_secs(300);
/// The default of `unauthorizedTTL`.
const DEFAULT_UNAUTHORIZED_TTL: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    authorizers: Vec<Authorizer>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Authorizer {
    r#type: Mode,
    name: String,
    webhook: Option<Webhook>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Webhook {
    timeout: GoDuration,
    #[serde(default, rename = "authorizedTTL")]
    authorized_ttl: GoDuration,
    #[serde(default, rename = "unauthorizedTTL")]
    unauthorized_ttl: GoDuration,
    cache_authorized_requests: Option<bool>,
    cache_unauthorized_requests: Option<bool>,
    subject_access_review_version: ReviewVersion,
    #[serde(default)]
    match_condition_subject_access_review_version: String,
    failure_policy: FailurePolicy,
    connection_info: ConnectionInfo,
    #[serde(default)]
    match_conditions: Vec<Condition>,
}

/// A duration that is written as in Go, such as `1m30s`.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "String")]
struct GoDuration(Duration);

impl TryFrom<String> for GoDuration {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let span = if text == "0" {
            Ok(jiff::SignedDuration::ZERO)
        } else {
            text.parse()
        };
        span.ok()
            .and_then(|span| span.try_into().ok())
            .map(Self)
            .ok_or("give a time such as 30s or 1m30s")
    }
}

#[derive(Deserialize)]
enum FailurePolicy {
    NoOpinion,
    Deny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct ConnectionInfo {
    r#type: String,
    #[serde(default)]
    kube_config_file: PathBuf,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Condition {
    expression: String,
}

/// Parses the file's text, and loads the kubeconfig of each webhook in it.
pub(crate) fn read(text: &str) -> Result<Links, ConfigError> {
    let File { authorizers } = config_file::parse(
        text,
        "AuthorizationConfiguration",
        config_file::API_VERSIONS,
    )?;
    ensure(
        !authorizers.is_empty(),
        "authorizers",
        "there must be at least one",
    )?;
    ensure_distinct(
        "authorizers",
        authorizers.iter().map(|authorizer| &authorizer.name),
    )?;
    config_file::each("authorizers", &authorizers, Authorizer::link)
}

impl Authorizer {
    fn link(&self) -> Result<Link, ConfigError> {
        let is_webhook = self.r#type == Mode::Webhook;
        ensure(
            is_webhook == self.webhook.is_some(),
            "webhook",
            "must be set for the type Webhook, and for no other",
        )?;
        names::dns_subdomain(&self.name).map_err(at("name"))?;
        let own_name = self.r#type.default_name();
        ensure(
            is_webhook || self.name == own_name,
            "name",
            format_args!("must be {own_name}"),
        )?;
        let webhook = self.webhook.as_ref().map(Webhook::build).transpose();
        Ok(Link {
            mode: self.r#type,
            name: self.name.clone(),
            webhook: webhook.map_err(within("webhook"))?,
        })
    }
}

impl Webhook {
    fn build(&self) -> Result<AuthorizationWebhook, ConfigError> {
        let GoDuration(timeout) = self.timeout;
        let conditions = &self.match_conditions;
        ensure(
            !timeout.is_zero() && timeout <= MAX_TIMEOUT,
            "timeout",
            "must be above 0s, and at most 30s",
        )?;
        let version = self.match_condition_subject_access_review_version.as_str();
        let has_version = version == "v1" || (version.is_empty() && conditions.is_empty());
        ensure(
            has_version,
            "matchConditionSubjectAccessReviewVersion",
            "must be v1",
        )?;
        ensure(
            conditions.len() <= MAX_CONDITIONS,
            "matchConditions",
            "there may be at most 64",
        )?;
        ensure_distinct(
            "matchConditions",
            conditions.iter().map(|condition| &condition.expression),
        )?;
        let conditions = config_file::each("matchConditions", conditions, |condition| {
            Expression::condition(Variable::Request, &condition.expression)
                .map_err(at("expression"))
        })?;

        let ConnectionInfo {
            r#type,
            kube_config_file: kubeconfig,
        } = &self.connection_info;
        ensure(
            r#type == "KubeConfigFile",
            "connectionInfo.type",
            "must be KubeConfigFile",
        )?;
        ensure(
            kubeconfig.is_absolute(),
            "connectionInfo.kubeConfigFile",
            "must be an absolute path",
        )?;
        let settings = WebhookSettings {
            kubeconfig: kubeconfig.clone(),
            version: self.subject_access_review_version,
            positive_ttl: cache_ttl(
                self.cache_authorized_requests,
                self.authorized_ttl,
                DEFAULT_AUTHORIZED_TTL,
            ),
            negative_ttl: cache_ttl(
                self.cache_unauthorized_requests,
                self.unauthorized_ttl,
                DEFAULT_UNAUTHORIZED_TTL,
            ),
        };
        let mut webhook =
            AuthorizationWebhook::with_timeout(&settings, timeout).map_err(at("connectionInfo"))?;
        webhook.conditions = conditions;
        webhook.failure_policy = match self.failure_policy {
            FailurePolicy::NoOpinion => Decision::NoOpinion,
            FailurePolicy::Deny => Decision::Deny,
        };
        Ok(webhook)
    }
}

/// Returns how long a decision is cached. An unset or zero TTL means the default.
fn cache_ttl(is_cached: Option<bool>, GoDuration(ttl): GoDuration, default: Duration) -> Duration {
    match is_cached {
        Some(false) => Duration::ZERO,
        _ if ttl.is_zero() => default,
        _ => ttl,
    }
}
