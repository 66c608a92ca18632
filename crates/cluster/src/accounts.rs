//! How service account tokens are signed and verified.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use skeg_authn::service_account::{Issuer, TokenRequests};
use skeg_object::{Str, json};
use skeg_pki::{FileError, PublicKey, SigningKey, Unusable, read_text};
use skeg_server::Document;

use crate::StartError;

const DEFAULT_ISSUER: &str = "https://kubernetes.default.svc.cluster.local";
const KEYS_PATH: &str = "/openid/v1/jwks";

#[derive(Clone, Debug)]
pub struct Accounts {
    /// New tokens name the first. All are accepted.
    pub issuers: Vec<String>,
    /// The API server's own. Without any, the issuers are.
    pub audiences: Vec<String>,
    pub signing_key_file: Option<PathBuf>,
    pub key_files: Vec<PathBuf>,
    /// Where others find the keys, if not at this server.
    pub keys_url: Option<String>,
    pub max_lifetime: Option<Duration>,
    /// Whether the tokens that pods mount outlast the life that they state.
    pub extends_tokens: bool,
}

/// The keys that flags name.
pub(crate) struct AccountKeys {
    signing: Option<SigningKey>,
    trusted: Vec<PublicKey>,
}

impl Accounts {
    pub(crate) fn read_keys(&self) -> Result<AccountKeys, StartError> {
        let signing = self.signing_key_file.as_deref();
        let signing = signing.map(|path| {
            read(
                "--service-account-signing-key-file",
                path,
                SigningKey::from_pem,
            )
        });
        let mut trusted = Vec::new();
        for path in &self.key_files {
            trusted.extend(read(
                "--service-account-key-file",
                path,
                PublicKey::all_from_pem,
            )?);
        }
        Ok(AccountKeys {
            signing: signing.transpose()?,
            trusted,
        })
    }

    /// `own` signs unless a flag names a key.
    pub(crate) fn issuer(
        &self,
        keys: AccountKeys,
        own: Option<Arc<SigningKey>>,
    ) -> Result<Issuer, StartError> {
        let missing = || StartError::flag("--service-account-signing-key-file", "it is required");
        let (url, former) = self
            .issuers
            .split_first()
            .map_or((DEFAULT_ISSUER, &[][..]), |(url, rest)| (url, rest));
        Ok(Issuer::new(
            url,
            keys.signing.map(Arc::new).or(own).ok_or_else(missing)?,
            keys.trusted,
        )
        .formerly(former.to_vec()))
    }

    pub(crate) fn audiences(&self) -> Vec<Str> {
        let names = if self.audiences.is_empty() {
            self.issuers()
        } else {
            self.audiences.clone()
        };
        names.into_iter().map(Str::from).collect()
    }

    pub(crate) fn issuers(&self) -> Vec<String> {
        if self.issuers.is_empty() {
            vec![DEFAULT_ISSUER.into()]
        } else {
            self.issuers.clone()
        }
    }

    pub(crate) fn requests(&self, issuer: Arc<Issuer>) -> TokenRequests {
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

    /// What lets others verify tokens, which OpenID Connect allows only for an issuer that is an
    /// HTTPS URL.
    pub(crate) fn documents(&self, issuer: &Issuer, address: &str) -> Vec<Document> {
        if self
            .issuers
            .first()
            .is_some_and(|url| !url.starts_with("https://") || url.contains(['?', '#']))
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

fn read<T>(
    flag: &'static str,
    path: &Path,
    parse: fn(&str) -> Result<T, Unusable>,
) -> Result<T, StartError> {
    let parsed =
        read_text(path).and_then(|pem| parse(&pem).map_err(|why| FileError::new(path, why)));
    parsed.map_err(|error| StartError::flag(flag, error))
}
