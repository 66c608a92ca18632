//! The settings for service account tokens: their issuer, their keys and their lifetime.
//!
//! The `authn` crate signs and verifies the tokens. This module reads its keys from the files that
//! flags name, and makes the documents of OpenID Connect discovery.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use skeg_authn::service_account::{Issuer, TokenRequests};
use skeg_object::{Str, json};
use skeg_pki::{FileError, InvalidCredential, PublicKey, SigningKey, read_text};
use skeg_server::Document;

use crate::StartError;

const DEFAULT_ISSUER: &str = "https://kubernetes.default.svc.cluster.local";
const KEYS_PATH: &str = "/openid/v1/jwks";
const SIGNING_KEY_FLAG: &str = "--service-account-signing-key-file";

/// The values of the `--service-account-*` flags.
#[derive(Clone, Debug)]
pub struct Accounts {
    /// The issuers whose tokens are accepted. New tokens name the first.
    pub issuers: Vec<String>,
    /// The API server's own audiences. If there are none, they are the issuers.
    pub audiences: Vec<String>,
    /// The private key that signs tokens. Without it, the cluster's own key does.
    pub signing_key_file: Option<PathBuf>,
    /// Further public keys that tokens are verified with.
    pub key_files: Vec<PathBuf>,
    /// The `jwks_uri` in discovery, if others should not fetch the keys from this server.
    pub keys_url: Option<String>,
    /// The longest lifetime that a TokenRequest is granted.
    pub max_lifetime: Option<Duration>,
    /// Whether the tokens that pods mount stay valid past the expiry that they asked for.
    pub extends_tokens: bool,
}

/// The keys in the files that flags name.
pub(crate) struct AccountKeys {
    signing: Option<SigningKey>,
    trusted: Vec<PublicKey>,
}

impl Accounts {
    pub(crate) fn read_keys(&self) -> Result<AccountKeys, StartError> {
        let mut trusted = Vec::new();
        for path in &self.key_files {
            trusted.extend(read(
                "--service-account-key-file",
                path,
                PublicKey::all_from_pem,
            )?);
        }
        let signing = match &self.signing_key_file {
            Some(path) => Some(read(SIGNING_KEY_FLAG, path, SigningKey::from_pem)?),
            None => None,
        };
        Ok(AccountKeys { signing, trusted })
    }

    /// The issuer of tokens. It signs with `own_key` unless a flag names another.
    pub(crate) fn issuer(
        &self,
        keys: AccountKeys,
        own_key: Option<Arc<SigningKey>>,
    ) -> Result<Issuer, StartError> {
        let Some(signing_key) = keys.signing.map(Arc::new).or(own_key) else {
            return Err(StartError::flag(SIGNING_KEY_FLAG, "it is required"));
        };
        let mut former_issuers = self.issuers();
        let url = former_issuers.remove(0);
        Ok(Issuer::new(&url, signing_key, keys.trusted).formerly(former_issuers))
    }

    /// The audiences of which a token for the API server must name one.
    pub(crate) fn audiences(&self) -> Vec<Str> {
        let names = if self.audiences.is_empty() {
            self.issuers()
        } else {
            self.audiences.clone()
        };
        names.into_iter().map(Str::from).collect()
    }

    /// The issuers, of which there is always at least one.
    pub(crate) fn issuers(&self) -> Vec<String> {
        if self.issuers.is_empty() {
            vec![DEFAULT_ISSUER.into()]
        } else {
            self.issuers.clone()
        }
    }

    /// The handler of the subresource `serviceaccounts/token`.
    pub(crate) fn token_requests(&self, issuer: Arc<Issuer>) -> TokenRequests {
        let max_seconds = self
            .max_lifetime
            .map(|lifetime| lifetime.as_secs().cast_signed());
        TokenRequests {
            issuer,
            audiences: self.audiences(),
            max_seconds,
            extends: self.extends_tokens,
        }
    }

    /// The discovery document and the key set with which others verify tokens. OpenID Connect
    /// allows them only for an issuer that is a plain HTTPS URL.
    pub(crate) fn discovery_documents(&self, issuer: &Issuer, address: &str) -> Vec<Document> {
        if let Some(url) = self.issuers.first()
            && (!url.starts_with("https://") || url.contains(['?', '#']))
        {
            return Vec::new();
        }
        let keys_url = self
            .keys_url
            .clone()
            .unwrap_or_else(|| format!("https://{address}{KEYS_PATH}"));
        let document = |path, media_type, content| Document {
            path,
            media_type,
            body: json::to_vec(&content).into(),
        };
        vec![
            document(
                "/.well-known/openid-configuration",
                "application/json",
                issuer.discovery(&keys_url),
            ),
            document(KEYS_PATH, "application/jwk-set+json", issuer.jwks()),
        ]
    }
}

/// Parses the PEM in the file that `flag` names.
fn read<T>(
    flag: &'static str,
    path: &Path,
    parse: fn(&str) -> Result<T, InvalidCredential>,
) -> Result<T, StartError> {
    let parsed =
        read_text(path).and_then(|pem| parse(&pem).map_err(|why| FileError::new(path, why)));
    parsed.map_err(|error| StartError::flag(flag, error))
}
