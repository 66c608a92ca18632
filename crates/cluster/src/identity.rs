//! The settings for authentication and authorization, and the authenticator and the chain of
//! authorizers that are built from them. The `authn` and `authz` crates do the work.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use skeg_authn::bootstrap_token::BootstrapTokens;
use skeg_authn::service_account::AccountTokens;
use skeg_authn::{
    Anonymous, Authenticator, ClientCas, FrontProxy, JwtAuthenticators, OidcSettings,
    RequestHeaderConfig, TokenAuthenticator, TokenFile, TokenWebhook,
};
use skeg_authz::{Authorization, AuthorizationWebhook, Mode, UnionAuthorizer};
use skeg_egress::review::WebhookSettings;
use skeg_object::User;
use skeg_pki::{ClusterPki, Reloading, RotatingPki};
use skeg_registry::Store;
use skeg_release::{Feature, Release};
use tokio::sync::Notify;

use crate::control::test_user;
use crate::keys::Keys;
use crate::{Accounts, Caller, Config, StartError};

const CLIENT_CA_FLAG: &str = "--client-ca-file";
const PROXY_CA_FLAG: &str = "--requestheader-client-ca-file";

/// The values of the flags for authentication and authorization.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The CAs whose client certificates are accepted, besides the cluster's own.
    pub client_ca_file: Option<PathBuf>,
    /// The CAs of front proxies. They replace the cluster's own CA for those.
    pub front_proxy_ca_file: Option<PathBuf>,
    /// The headers in which a front proxy names the user.
    pub front_proxy: RequestHeaderConfig,
    /// A file of static bearer tokens.
    pub token_file: Option<PathBuf>,
    /// Whether bootstrap tokens are accepted.
    pub bootstrap_tokens: bool,
    /// The OpenID Connect issuer of the `--oidc-*` flags.
    pub oidc: Option<OidcSettings>,
    /// An AuthenticationConfiguration.
    pub authentication_file: Option<PathBuf>,
    /// A webhook that is asked about other bearer tokens.
    pub token_webhook: Option<WebhookSettings>,
    /// `--anonymous-auth`, if it was given.
    pub anonymous: Option<bool>,
    /// The authorizers in order, unless there is an `authorization_file`.
    pub modes: Vec<Mode>,
    /// The webhook for the mode `Webhook`.
    pub authorization_webhook: Option<WebhookSettings>,
    /// An AuthorizationConfiguration.
    pub authorization_file: Option<PathBuf>,
}

/// The parts of authentication and authorization that come from files, and need no store.
pub(crate) struct AuthFiles {
    token_file: Option<TokenFile>,
    issuers: Option<JwtAuthenticators>,
    token_webhook: Option<TokenWebhook>,
    anonymous: Anonymous,
    authorization: Authorization,
    caller: Option<Caller>,
    /// The users for whom Skeg itself has made a token.
    token_users: Vec<(String, User)>,
}

impl AuthFiles {
    /// Also lets in the users of a copy of a cluster, and that of a throwaway cluster's tests.
    pub(crate) fn with_users_of(self, config: &Config) -> Self {
        let copied = config.copied.as_ref();
        let caller = copied.and_then(|copied| copied.caller.clone());
        let operators = copied.and_then(|copied| copied.operators.as_ref());
        let operators = operators.into_iter().flat_map(|it| it.users.clone());
        let token_users = [
            caller.clone().map(|caller| (caller.token, caller.user)),
            config
                .testing
                .as_ref()
                .map(|it| (it.token.clone(), test_user())),
        ];
        Self {
            caller,
            token_users: token_users.into_iter().flatten().chain(operators).collect(),
            ..self
        }
    }

    pub(crate) fn read(config: &Identity, accounts: &Accounts) -> Result<Self, StartError> {
        // The CA files are only checked here. They are read again with the cluster's own CAs.
        let reloads = Arc::default();
        let release = Release::default();
        authorities(
            CLIENT_CA_FLAG,
            config.client_ca_file.as_deref(),
            None,
            release,
            &reloads,
        )?;
        authorities(
            PROXY_CA_FLAG,
            config.front_proxy_ca_file.as_deref(),
            None,
            release,
            &reloads,
        )?;
        let issuers = config.jwt_issuers(accounts.issuers())?;
        let authorization = config.authorization()?;
        let token_file = config.token_file.as_deref().map(TokenFile::load);
        let token_webhook = config.token_webhook.as_ref().map(TokenWebhook::new);
        Ok(Self {
            token_file: token_file
                .transpose()
                .map_err(StartError::of_flag("--token-auth-file"))?,
            token_webhook: token_webhook.transpose().map_err(StartError::of_flag(
                "--authentication-token-webhook-config-file",
            ))?,
            anonymous: config.anonymous(issuers.as_ref(), &authorization)?,
            issuers,
            authorization,
            caller: None,
            token_users: Vec::new(),
        })
    }

    /// Builds the authenticator, and the chain of authorizers.
    pub(crate) fn build(
        self,
        config: &Identity,
        accounts: &Accounts,
        store: &Store,
        release: Release,
        keys: &Keys,
        account_tokens: AccountTokens,
    ) -> Result<(Arc<Authenticator>, Arc<UnionAuthorizer>), StartError> {
        // A bearer token is tried on these in order.
        let mut tokens: Vec<Box<dyn TokenAuthenticator>> = Vec::new();
        if let Some(file) = self.token_file {
            tokens.push(Box::new(file));
        }
        for (token, user) in self.token_users {
            tokens.push(Box::new(TokenFile::single(&token, user)));
        }
        tokens.push(Box::new(account_tokens));
        if config.bootstrap_tokens {
            tokens.push(Box::new(BootstrapTokens::new(store)));
        }
        if let Some(issuers) = self.issuers {
            tokens.push(Box::new(issuers));
        }
        if let Some(webhook) = self.token_webhook {
            tokens.push(Box::new(webhook));
        }

        let reloads = Arc::default();
        let front_proxy = config.front_proxy(keys, release, &reloads)?;
        let own_ca = keys.own.as_ref().map(|own| OwnAuthority {
            pki: &own.pki,
            certificate: |pki| pki.ca_certificate.clone(),
        });
        let client_ca_file = config.client_ca_file.as_deref();
        let authenticator = Authenticator {
            front_proxy,
            client_cas: authorities(CLIENT_CA_FLAG, client_ca_file, own_ca, release, &reloads)?,
            reloads,
            tokens,
            anonymous: self.anonymous,
            audiences: accounts.audiences(),
        };
        let mut authorizers = UnionAuthorizer::new(self.authorization, store, release);
        authorizers.last_resort = self.caller.map(|caller| caller.authorizer);
        Ok((Arc::new(authenticator), Arc::new(authorizers)))
    }
}

/// One of the CAs in the cluster's own PKI, which renews it.
struct OwnAuthority<'a> {
    pki: &'a Arc<RotatingPki>,
    certificate: fn(&ClusterPki) -> String,
}

/// The CAs in `file` together with `own`. Both may change, and `reloads` is notified when they do.
fn authorities(
    flag: &'static str,
    file: Option<&Path>,
    own: Option<OwnAuthority<'_>>,
    release: Release,
    reloads: &Arc<Notify>,
) -> Result<Reloading<ClientCas>, StartError> {
    let reloads = reloads.clone();
    let parse = move |bundles: &[String]| {
        reloads.notify_one();
        let Some(last) = bundles.last() else {
            return Ok(ClientCas::default());
        };
        // The file comes last, and must hold a certificate itself.
        ClientCas::from_pem(last)?;
        let mut authorities = ClientCas::from_pem(&bundles.join("\n"))?;
        authorities.ignores_uids = !release.is_enabled(Feature::AllowParsingUserUIDFromCertAuth);
        Ok(authorities)
    };
    let paths = Vec::from_iter(file.map(Path::to_owned));
    let authorities = match own {
        Some(own) => own.pki.follow(own.certificate, paths, parse),
        None => Reloading::new(paths, parse),
    };
    authorities.map_err(StartError::of_flag(flag))
}

impl Identity {
    /// Unless a flag names CAs for front proxies, a cluster with keys of its own trusts its own
    /// aggregator, with the usual headers.
    fn front_proxy(
        &self,
        keys: &Keys,
        release: Release,
        reloads: &Arc<Notify>,
    ) -> Result<FrontProxy, StartError> {
        let file = self.front_proxy_ca_file.as_deref();
        let mut settings = self.front_proxy.clone();
        let mut own_ca = None;
        if file.is_none()
            && let Some(own) = &keys.own
        {
            own_ca = Some(OwnAuthority {
                pki: &own.pki,
                certificate: |pki| pki.front_proxy_ca.clone(),
            });
            settings = settings.with_defaults(ClusterPki::FRONT_PROXY_CLIENT);
        }
        if !release.is_enabled(Feature::RemoteRequestHeaderUID) {
            if !self.front_proxy.uid_headers.is_empty() {
                let why = "it needs the feature gate RemoteRequestHeaderUID";
                return Err(StartError::flag("--requestheader-uid-headers", why));
            }
            settings.uid_headers.clear();
        }
        Ok(FrontProxy {
            authorities: authorities(PROXY_CA_FLAG, file, own_ca, release, reloads)?,
            settings,
        })
    }

    /// The issuers of JSON Web Tokens. None may be among the `account_issuers`.
    fn jwt_issuers(
        &self,
        account_issuers: Vec<String>,
    ) -> Result<Option<JwtAuthenticators>, StartError> {
        if let Some(path) = &self.authentication_file {
            let issuers = JwtAuthenticators::of_file(path, account_issuers)
                .map_err(StartError::of_flag("--authentication-config"))?;
            return Ok(Some(issuers));
        }
        let Some(settings) = &self.oidc else {
            return Ok(None);
        };
        // A first try without the CA file tells which flag to blame.
        let without_file = OidcSettings {
            ca_file: None,
            ..settings.clone()
        };
        JwtAuthenticators::of_flags(without_file, account_issuers.clone())
            .map_err(|error| StartError::flag("--oidc-issuer-url", error.problem))?;
        let issuers = JwtAuthenticators::of_flags(settings.clone(), account_issuers)
            .map_err(StartError::of_flag("--oidc-ca-file"))?;
        Ok(Some(issuers))
    }

    fn authorization(&self) -> Result<Authorization, StartError> {
        if let Some(path) = &self.authorization_file {
            return Authorization::of_file(path)
                .map_err(StartError::of_flag("--authorization-config"));
        }
        let webhook = self
            .authorization_webhook
            .as_ref()
            .map(AuthorizationWebhook::new);
        let webhook = webhook
            .transpose()
            .map_err(StartError::of_flag("--authorization-webhook-config-file"))?;
        Ok(Authorization::of_modes(&self.modes, webhook))
    }

    /// Where anonymous requests are let in. With AlwaysAllow a stranger could do anything, so then
    /// only an AuthenticationConfiguration can let one in.
    fn anonymous(
        &self,
        issuers: Option<&JwtAuthenticators>,
        authorization: &Authorization,
    ) -> Result<Anonymous, StartError> {
        if let Some(configured) = issuers.and_then(JwtAuthenticators::anonymous) {
            if self.anonymous.is_some() {
                let why = "--authentication-config sets anonymous too";
                return Err(StartError::flag("--anonymous-auth", why));
            }
            return Ok(configured);
        }
        let nowhere = Anonymous::At(Vec::new());
        if self.anonymous == Some(false) {
            return Ok(nowhere);
        }
        if authorization.has(Mode::AlwaysAllow) {
            tracing::warn!(
                "anonymous requests are refused, as AlwaysAllow would let them do anything"
            );
            return Ok(nowhere);
        }
        Ok(Anonymous::Anywhere)
    }
}
