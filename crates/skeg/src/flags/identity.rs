//! The flags for authentication and authorization.

mod oidc;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use skeg_cluster::{
    AuthorizationMode as Mode, Identity, KeySource, RequestHeaderConfig, ReviewVersion,
    WebhookSettings,
};

use super::durations::duration_or_zero;

#[derive(clap::Args)]
pub(super) struct IdentityFlags {
    /// Treat a request without credentials as the user system:anonymous [default: true, but never
    /// with AlwaysAllow]
    #[arg(long)]
    anonymous_auth: Option<bool>,
    /// Accept the bearer tokens in this file, which has lines of token,user,uid[,"group,group"]
    #[arg(long, value_name = "FILE")]
    token_auth_file: Option<PathBuf>,
    /// Accept client certificates from the CAs in this file
    #[arg(long, value_name = "FILE")]
    client_ca_file: Option<PathBuf>,
    /// Accept bootstrap tokens, which are Secrets in kube-system [default: true for up and run]
    #[arg(long)]
    enable_bootstrap_token_auth: Option<bool>,
    #[command(flatten)]
    front_proxy: FrontProxyFlags,
    #[command(flatten)]
    oidc: oidc::OidcFlags,
    /// An AuthenticationConfiguration, which sets JWT issuers and the paths open to anonymous users
    #[arg(long, value_name = "FILE", conflicts_with = "OidcFlags")]
    authentication_config: Option<PathBuf>,
    /// The kubeconfig of a webhook that authenticates other bearer tokens
    #[arg(long, value_name = "FILE")]
    authentication_token_webhook_config_file: Option<PathBuf>,
    /// The API version of the TokenReviews sent to the token webhook
    #[arg(long, value_name = "v1|v1beta1", default_value = "v1beta1")]
    authentication_token_webhook_version: ReviewVersion,
    /// How long the token webhook's answers are cached
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = duration_or_zero)]
    authentication_token_webhook_cache_ttl: Duration,
    #[command(flatten)]
    modes: ModeFlags,
    /// An AuthorizationConfiguration, instead of the other --authorization flags
    #[arg(long, value_name = "FILE", conflicts_with = "ModeFlags")]
    authorization_config: Option<PathBuf>,
}

#[derive(clap::Args)]
struct FrontProxyFlags {
    /// The CAs of front proxies, which may name the user in request headers
    #[arg(long, value_name = "FILE")]
    requestheader_client_ca_file: Option<PathBuf>,
    /// The common names that a front proxy's certificate may have [default: any]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = word)]
    requestheader_allowed_names: Vec<String>,
    /// The headers with the user's name, such as X-Remote-User
    #[arg(long, value_name = "HEADERS", value_delimiter = ',', value_parser = word)]
    requestheader_username_headers: Vec<String>,
    /// The headers with the user's uid, one of which must be X-Remote-Uid
    #[arg(long, value_name = "HEADERS", value_delimiter = ',', value_parser = word)]
    requestheader_uid_headers: Vec<String>,
    /// The headers with the user's groups, such as X-Remote-Group
    #[arg(long, value_name = "HEADERS", value_delimiter = ',', value_parser = word)]
    requestheader_group_headers: Vec<String>,
    /// The prefixes of the headers with the user's extra fields, such as X-Remote-Extra-
    #[arg(long, value_name = "PREFIXES", value_delimiter = ',', value_parser = word)]
    requestheader_extra_headers_prefix: Vec<String>,
}

#[derive(clap::Args)]
struct ModeFlags {
    /// The authorizers, in order: Node, RBAC, Webhook, AlwaysAllow, AlwaysDeny
    #[arg(
        long,
        value_name = "MODES",
        value_delimiter = ',',
        default_value = "Node,RBAC"
    )]
    authorization_mode: Vec<Mode>,
    /// The kubeconfig of the authorization webhook, for the mode Webhook
    #[arg(long, value_name = "FILE")]
    authorization_webhook_config_file: Option<PathBuf>,
    /// The API version of the SubjectAccessReviews sent to the authorization webhook
    #[arg(long, value_name = "v1|v1beta1", default_value = "v1beta1")]
    authorization_webhook_version: ReviewVersion,
    /// How long the authorization webhook's answer is cached if it allows a request
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration_or_zero)]
    authorization_webhook_cache_authorized_ttl: Duration,
    /// How long the authorization webhook's other answers are cached
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration_or_zero)]
    authorization_webhook_cache_unauthorized_ttl: Duration,
}

/// One item of a list, which must not be blank.
fn word(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("an item is empty"),
        word => Ok(word.to_owned()),
    }
}

impl IdentityFlags {
    pub(super) fn config(&self, keys: KeySource) -> anyhow::Result<Identity> {
        let version = self.authentication_token_webhook_version;
        let ttl = self.authentication_token_webhook_cache_ttl;
        let token_webhook = |kubeconfig| WebhookSettings {
            kubeconfig,
            version,
            positive_ttl: ttl,
            negative_ttl: ttl,
        };
        Ok(Identity {
            client_ca_file: self.client_ca_file.clone(),
            front_proxy_ca_file: self.front_proxy.requestheader_client_ca_file.clone(),
            front_proxy: self.front_proxy.settings()?,
            token_file: self.token_auth_file.clone(),
            bootstrap_tokens: self
                .enable_bootstrap_token_auth
                .unwrap_or(keys == KeySource::Own),
            oidc: self.oidc.settings(),
            authentication_file: self.authentication_config.clone(),
            token_webhook: self
                .authentication_token_webhook_config_file
                .clone()
                .map(token_webhook),
            anonymous: self.anonymous_auth,
            modes: self.modes.authorization_mode.clone(),
            authorization_webhook: self.modes.webhook()?,
            authorization_file: self.authorization_config.clone(),
        })
    }
}

impl FrontProxyFlags {
    fn settings(&self) -> anyhow::Result<RequestHeaderConfig> {
        let uid_headers = self.requestheader_uid_headers.clone();
        ensure!(
            uid_headers.is_empty()
                || uid_headers
                    .iter()
                    .any(|name| name.eq_ignore_ascii_case("X-Remote-Uid")),
            "--requestheader-uid-headers: one must be X-Remote-Uid, which aggregation sends"
        );
        Ok(RequestHeaderConfig {
            allowed_names: self.requestheader_allowed_names.clone(),
            username_headers: self.requestheader_username_headers.clone(),
            uid_headers,
            group_headers: self.requestheader_group_headers.clone(),
            extra_prefixes: self.requestheader_extra_headers_prefix.clone(),
        })
    }
}

impl ModeFlags {
    /// The settings of the authorization webhook. This also checks `--authorization-mode`.
    fn webhook(&self) -> anyhow::Result<Option<WebhookSettings>> {
        let modes = &self.authorization_mode;
        let file = &self.authorization_webhook_config_file;
        let distinct = std::collections::BTreeSet::from_iter(modes);
        ensure!(
            distinct.len() == modes.len(),
            "--authorization-mode: a mode comes twice"
        );
        ensure!(
            modes.contains(&Mode::Webhook) == file.is_some(),
            "--authorization-webhook-config-file and Webhook in --authorization-mode \
             need each other"
        );
        Ok(file.clone().map(|kubeconfig| WebhookSettings {
            kubeconfig,
            version: self.authorization_webhook_version,
            positive_ttl: self.authorization_webhook_cache_authorized_ttl,
            negative_ttl: self.authorization_webhook_cache_unauthorized_ttl,
        }))
    }
}
