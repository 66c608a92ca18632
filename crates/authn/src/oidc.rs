//! Authenticates JSON Web Tokens (JWTs) from OpenID Connect issuers outside the cluster.
//!
//! The issuers come from the `--oidc-*` flags or an AuthenticationConfiguration (`file`). A token
//! is parsed (`signature`), verified against its issuer's keys (`keys`), and mapped to a user
//! (`mapping`).

mod file;
mod keys;
mod mapping;
mod metrics;
mod signature;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use skeg_object::{Str, Time, User, Value};
use skeg_pki::{FileError, InvalidCredential, Reloading};
use skeg_registry::Families;

use self::keys::{KeySet, SignatureError};
use self::mapping::{Mapping, MappingError};
use self::metrics::FetchMetrics;
pub use self::signature::SIGNING_ALGORITHMS;
use self::signature::UnverifiedJwt;
use crate::{Anonymous, Rejected, TokenAuthenticator, TokenIdentity};

/// The tolerance on `nbf`, for an issuer whose clock is ahead.
const LEEWAY_SECONDS: f64 = 60.0;

/// The values of the `--oidc-*` flags.
#[derive(Clone, Debug)]
pub struct OidcSettings {
    /// The issuer's URL, which a token's `iss` must equal.
    pub issuer_url: String,
    /// The audience that a token must name.
    pub client_id: String,
    /// The CA bundle that verifies the issuer's server. Without one, the system's roots are used.
    pub ca_file: Option<PathBuf>,
    /// The claim that holds the user's name.
    pub username_claim: String,
    /// The prefix of user names, where `-` means none. The default is the issuer's URL and `#`,
    /// unless the claim is `email`.
    pub username_prefix: Option<String>,
    /// The claim that holds the user's groups.
    pub groups_claim: Option<String>,
    /// The prefix of group names.
    pub groups_prefix: Option<String>,
    /// The claims that a token must have, each with its required value.
    pub required_claims: Vec<(String, String)>,
    /// The accepted signing algorithms, from [`SIGNING_ALGORITHMS`].
    pub signing_algorithms: Vec<String>,
}

/// The token authenticator for all trusted OIDC issuers. An issuer is not contacted until one of
/// its tokens arrives.
pub struct JwtAuthenticators(Reloading<Configuration>);

struct Configuration {
    issuers: Vec<Issuer>,
    anonymous: Option<Anonymous>,
}

struct Issuer {
    url: String,
    audiences: Vec<String>,
    algorithms: Vec<String>,
    keys: Arc<KeySet>,
    mapping: Mapping,
}

/// The reason why a token of a trusted issuer was rejected.
#[derive(Debug, thiserror::Error)]
enum TokenError {
    #[error("the token is signed by an algorithm that is not allowed")]
    Algorithm,
    #[error("the token is for another audience")]
    Audience,
    #[error("the token has expired")]
    Expired,
    #[error("the token is not valid yet")]
    NotYetValid,
    #[error(transparent)]
    Signature(#[from] SignatureError),
    #[error(transparent)]
    Mapping(#[from] MappingError),
}

impl JwtAuthenticators {
    /// Configures one issuer from the flags. `service_account_issuers` lists the issuers of service
    /// account tokens, whose URLs it must not reuse.
    pub fn of_flags(
        settings: OidcSettings,
        service_account_issuers: Vec<String>,
    ) -> Result<Self, FileError> {
        let files = Vec::from_iter(settings.ca_file.clone());
        let parse = move |texts: &[String]| {
            let issuer = file::issuer_of_flags(&settings, texts.first(), &service_account_issuers)
                .map_err(InvalidCredential::because)?;
            Ok(Configuration {
                issuers: vec![issuer],
                anonymous: None,
            })
        };
        Reloading::new(files, parse).map(Self)
    }

    /// Loads an AuthenticationConfiguration, and reloads it when the file changes. A change to its
    /// `anonymous` section is rejected, as that needs a restart.
    pub fn of_file(path: &Path, service_account_issuers: Vec<String>) -> Result<Self, FileError> {
        let first = OnceLock::new();
        let parse = move |texts: &[String]| {
            let config = file::read(&texts[0], &service_account_issuers)
                .map_err(InvalidCredential::because)?;
            let at_startup = first.get_or_init(|| config.anonymous.clone());
            if *at_startup != config.anonymous {
                return Err(InvalidCredential::because(
                    "anonymous: cannot change without a restart",
                ));
            }
            Ok(config)
        };
        Reloading::new(vec![path.to_owned()], parse).map(Self)
    }

    /// Returns the file's setting for anonymous requests, if it has one.
    pub fn anonymous(&self) -> Option<Anonymous> {
        self.0.current().anonymous.clone()
    }
}

#[async_trait]
impl TokenAuthenticator for JwtAuthenticators {
    async fn authenticate(
        &self,
        token: &str,
        _: &[Str],
    ) -> Result<Option<TokenIdentity>, Rejected> {
        let Some(token) = UnverifiedJwt::parse(token) else {
            return Ok(None);
        };
        let configuration = self.0.current();
        let url = match token.claims["iss"].text() {
            // Google omits the scheme from the issuer of some of its tokens.
            "accounts.google.com" => "https://accounts.google.com",
            url => url,
        };
        let Some(issuer) = configuration
            .issuers
            .iter()
            .find(|issuer| issuer.url == url)
        else {
            return Ok(None);
        };
        let user = issuer
            .user_of(&token)
            .await
            .map_err(|why| Rejected::because(format_args!("oidc: {why}")))?;
        Ok(Some(TokenIdentity::new(user, Vec::new())))
    }

    fn report_key_fetches(&self, families: &Families) {
        let metrics = FetchMetrics::new(families);
        for issuer in &self.0.current().issuers {
            metrics.report(&issuer.url, &issuer.keys.history());
        }
    }
}

impl Issuer {
    /// Checks a token's algorithm, audience, times and signature, and maps its claims to a user.
    async fn user_of(&self, token: &UnverifiedJwt<'_>) -> Result<User, TokenError> {
        let claims = &token.claims;
        let now = Time::now().unix() as f64;
        let audiences = claims["aud"]
            .as_list()
            .unwrap_or(std::slice::from_ref(&claims["aud"]));
        let is_ours = |audience: &Value| self.audiences.iter().any(|own| *audience == own.as_str());
        if !self.algorithms.iter().any(|name| name == token.algorithm()) {
            return Err(TokenError::Algorithm);
        }
        if !audiences.iter().any(is_ours) {
            return Err(TokenError::Audience);
        }
        let is_current = seconds(&claims["exp"]).is_some_and(|end| now < end);
        if !is_current {
            return Err(TokenError::Expired);
        }
        let has_begun = claims["nbf"].is_null()
            || seconds(&claims["nbf"]).is_some_and(|start| start <= now + LEEWAY_SECONDS);
        if !has_begun {
            return Err(TokenError::NotYetValid);
        }
        self.keys.verify(token).await?;
        Ok(self.mapping.user(claims)?)
    }
}

/// Reads a time claim, in seconds since 1970. Some issuers write it as a string.
fn seconds(time: &Value) -> Option<f64> {
    if let Some(seconds) = time.as_float() {
        return Some(seconds);
    }
    let seconds: f64 = time.text().parse().ok()?;
    seconds.is_finite().then_some(seconds)
}
