//! How callers are recognised, and who decides what they may do.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use skeg_authn::bootstrap_token::BootstrapTokens;
use skeg_authn::service_account::AccountTokens;
use skeg_authn::{
    Anonymous, Authenticator, ClientCas, FrontProxy, Issuers, OidcSettings, ProxySettings,
    TokenAuthenticator, TokenFile, TokenWebhook,
};
use skeg_authz::{Authorization, AuthorizationWebhook, Chain, Mode};
use skeg_egress::review::WebhookSettings;
use skeg_pki::{Pki, Reloading, Renewing};
use skeg_registry::Store;
use tokio::sync::Notify;

use crate::keys::Keys;
use crate::{Accounts, StartError};

const CLIENT_CA_FLAG: &str = "--client-ca-file";
const PROXY_CA_FLAG: &str = "--requestheader-client-ca-file";

#[derive(Clone, Debug)]
pub struct Identity {
    pub client_ca_file: Option<PathBuf>,
    /// It replaces the cluster's own authority for front proxies.
    pub front_proxy_ca_file: Option<PathBuf>,
    pub front_proxy: ProxySettings,
    pub token_file: Option<PathBuf>,
    pub bootstrap_tokens: bool,
    pub oidc: Option<OidcSettings>,
    pub authentication_file: Option<PathBuf>,
    pub token_webhook: Option<WebhookSettings>,
    pub anonymous: Option<bool>,
    /// They count if there is no `authorization_file`.
    pub modes: Vec<Mode>,
    pub authorization_webhook: Option<WebhookSettings>,
    pub authorization_file: Option<PathBuf>,
}

/// What could be read without changing anything.
pub(crate) struct Found {
    token_file: Option<TokenFile>,
    issuers: Option<Issuers>,
    token_webhook: Option<TokenWebhook>,
    anonymous: Anonymous,
    authorization: Authorization,
}

fn blame<E: std::fmt::Display>(flag: &'static str) -> impl Fn(E) -> StartError {
    move |error| StartError::flag(flag, error)
}

impl Found {
    pub(crate) fn read(config: &Identity, accounts: &Accounts) -> Result<Self, StartError> {
        for (flag, file) in [
            (CLIENT_CA_FLAG, &config.client_ca_file),
            (PROXY_CA_FLAG, &config.front_proxy_ca_file),
        ] {
            authorities(flag, file.as_deref(), None, &Arc::default())?;
        }
        let issuers = config.issuers(accounts.issuers())?;
        let authorization = config.authorization()?;
        let token_webhook = config
            .token_webhook
            .as_ref()
            .map(TokenWebhook::new)
            .transpose();
        Ok(Self {
            token_file: config
                .token_file
                .as_deref()
                .map(TokenFile::load)
                .transpose()
                .map_err(blame("--token-auth-file"))?,
            token_webhook: token_webhook
                .map_err(blame("--authentication-token-webhook-config-file"))?,
            anonymous: config.anonymous(issuers.as_ref(), &authorization)?,
            issuers,
            authorization,
        })
    }

    pub(crate) fn complete(
        self,
        config: &Identity,
        accounts: &Accounts,
        store: &Store,
        keys: &Keys,
        account_tokens: AccountTokens,
    ) -> Result<(Arc<Authenticator>, Arc<Chain>), StartError> {
        let mut tokens: Vec<Box<dyn TokenAuthenticator>> = Vec::new();
        tokens.extend(self.token_file.map(|file| Box::new(file) as _));
        tokens.push(Box::new(account_tokens));
        tokens.extend(
            config
                .bootstrap_tokens
                .then(|| Box::new(BootstrapTokens::new(store)) as _),
        );
        tokens.extend(self.issuers.map(|issuers| Box::new(issuers) as _));
        tokens.extend(self.token_webhook.map(|webhook| Box::new(webhook) as _));

        let reloads = Arc::default();
        let settings = config.front_proxy.clone();
        let (own_proxy_ca, settings) = match (&keys.own, &config.front_proxy_ca_file) {
            (Some(own), None) => (
                Some(OwnAuthority {
                    pki: &own.pki,
                    certificate: |pki| pki.front_proxy_ca.clone(),
                }),
                settings.or_usual(Pki::FRONT_PROXY_CLIENT),
            ),
            _ => (None, settings),
        };
        let proxy_cas = authorities(
            PROXY_CA_FLAG,
            config.front_proxy_ca_file.as_deref(),
            own_proxy_ca,
            &reloads,
        )?;
        let own_ca = keys.own.as_ref().map(|own| OwnAuthority {
            pki: &own.pki,
            certificate: |pki| pki.ca_certificate.clone(),
        });
        let authenticator = Arc::new(Authenticator {
            front_proxy: FrontProxy {
                authorities: proxy_cas,
                settings,
            },
            client_cas: authorities(
                CLIENT_CA_FLAG,
                config.client_ca_file.as_deref(),
                own_ca,
                &reloads,
            )?,
            reloads,
            tokens,
            anonymous: self.anonymous,
            audiences: accounts.audiences(),
        });
        Ok((
            authenticator,
            Arc::new(Chain::new(self.authorization, store)),
        ))
    }
}

/// One of the cluster's own, which is renewed.
struct OwnAuthority<'a> {
    pki: &'a Arc<Renewing>,
    certificate: fn(&Pki) -> String,
}

/// The cluster's own, and those in a file that may change.
fn authorities(
    flag: &'static str,
    file: Option<&Path>,
    own: Option<OwnAuthority<'_>>,
    reloads: &Arc<Notify>,
) -> Result<Reloading<ClientCas>, StartError> {
    let reloads = reloads.clone();
    let parse = move |bundles: &[String]| {
        reloads.notify_one();
        // The file must hold a certificate itself.
        let Some(last) = bundles.last() else {
            return Ok(ClientCas::default());
        };
        ClientCas::from_pem(last)?;
        ClientCas::from_pem(&bundles.join("\n"))
    };
    let paths = Vec::from_iter(file.map(Path::to_owned));
    let followed = match own {
        Some(own) => own.pki.follow(own.certificate, paths, parse),
        None => Reloading::new(paths, parse),
    };
    followed.map_err(blame(flag))
}

impl Identity {
    fn issuers(&self, taken: Vec<String>) -> Result<Option<Issuers>, StartError> {
        match (&self.authentication_file, &self.oidc) {
            (Some(path), _) => Issuers::of_file(path, taken)
                .map(Some)
                .map_err(blame("--authentication-config")),
            (None, Some(settings)) => {
                let without_file = OidcSettings {
                    ca_file: None,
                    ..settings.clone()
                };
                Issuers::of_flags(without_file, taken.clone())
                    .map_err(|error| blame("--oidc-issuer-url")(error.problem))?;
                Issuers::of_flags(settings.clone(), taken)
                    .map(Some)
                    .map_err(blame("--oidc-ca-file"))
            }
            (None, None) => Ok(None),
        }
    }

    fn authorization(&self) -> Result<Authorization, StartError> {
        if let Some(path) = &self.authorization_file {
            return Authorization::of_file(path).map_err(blame("--authorization-config"));
        }
        let webhook = self
            .authorization_webhook
            .as_ref()
            .map(AuthorizationWebhook::new)
            .transpose();
        Ok(Authorization::of_modes(
            &self.modes,
            webhook.map_err(blame("--authorization-webhook-config-file"))?,
        ))
    }

    /// With AlwaysAllow a stranger could do anything, so only an AuthenticationConfiguration can
    /// let one in.
    fn anonymous(
        &self,
        issuers: Option<&Issuers>,
        authorization: &Authorization,
    ) -> Result<Anonymous, StartError> {
        let is_open = authorization.has(Mode::AlwaysAllow);
        match (issuers.and_then(Issuers::anonymous), self.anonymous) {
            (Some(_), Some(_)) => Err(blame("--anonymous-auth")(
                "--authentication-config sets anonymous too",
            )),
            (Some(configured), None) => Ok(configured),
            (None, None | Some(true)) if !is_open => Ok(Anonymous::Anywhere),
            (None, wanted) => {
                if wanted != Some(false) {
                    tracing::warn!(
                        "anonymous requests are refused, as AlwaysAllow would let them do anything"
                    );
                }
                Ok(Anonymous::At(Vec::new()))
            }
        }
    }
}
