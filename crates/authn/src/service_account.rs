//! Service account tokens.
//!
//! The [`Issuer`] signs and verifies them, without touching the store. [`TokenRequests`] issues
//! them through the API. [`AccountTokens`] authenticates them, which includes checking that the
//! objects that a token is bound to still exist.

mod authenticator;
mod claims;
pub mod legacy_tracking;
mod token_request;

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
pub use claims::{BoundObjects, PrivateClaims, Reference, RequiredObject, Verified};
use claims::{Claims, LegacyClaims, SECRET_ISSUER};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skeg_object::{Str, Time, Value, value};
use skeg_pki::{InvalidCredential, PublicKey, SigningKey};

pub use self::authenticator::AccountTokens;
pub use self::token_request::TokenRequests;
use crate::Rejected;

/// Signs and verifies service account tokens.
pub struct Issuer {
    url: String,
    former_urls: Vec<String>,
    signing_key: Arc<SigningKey>,
    trusted_keys: Vec<PublicKey>,
}

/// The header of a JWT.
#[derive(Deserialize, Serialize)]
struct Header {
    alg: String,
    #[serde(default)]
    kid: String,
}

impl Issuer {
    /// Creates an issuer that signs with `signing_key`. It also accepts tokens signed by
    /// `other_keys`, such as keys that are being rotated out.
    pub fn new(
        url: &str,
        signing_key: impl Into<Arc<SigningKey>>,
        other_keys: Vec<PublicKey>,
    ) -> Self {
        let signing_key = signing_key.into();
        let mut trusted_keys = other_keys;
        trusted_keys.push(signing_key.public.clone());
        trusted_keys.sort_by(|a, b| a.id.cmp(&b.id));
        trusted_keys.dedup_by(|a, b| a.id == b.id);
        Self {
            url: url.to_owned(),
            former_urls: Vec::new(),
            signing_key,
            trusted_keys,
        }
    }

    /// Also accepts tokens whose `iss` is one of `former_urls`.
    pub fn formerly(self, former_urls: Vec<String>) -> Self {
        Self {
            former_urls,
            ..self
        }
    }

    /// Signs a token that is valid for `seconds` from `now`. `id` becomes its `jti`, and should be
    /// a new UUID.
    pub fn sign(
        &self,
        subject: PrivateClaims,
        audiences: &[Str],
        id: &str,
        now: Time,
        seconds: i64,
    ) -> Result<String, InvalidCredential> {
        self.sign_claims(&Claims::new(
            &self.url, subject, audiences, id, now, seconds,
        ))
    }

    /// Signs a legacy token, which has no expiry and is valid for as long as its Secret holds it.
    pub fn sign_for_secret(
        &self,
        namespace: &str,
        secret: &str,
        account: Reference,
    ) -> Result<String, InvalidCredential> {
        self.sign_claims(&LegacyClaims::new(namespace, secret, account))
    }

    /// Encodes `claims` as a signed JWT.
    fn sign_claims(&self, claims: &impl Serialize) -> Result<String, InvalidCredential> {
        let key = &self.signing_key.public;
        let header = encode(&Header {
            alg: key.algorithm.name.to_owned(),
            kid: key.id.clone(),
        })?;
        let signed = format!("{header}.{}", encode(claims)?);
        let signature = BASE64_URL_SAFE_NO_PAD.encode(self.signing_key.sign(signed.as_bytes())?);
        Ok(format!("{signed}.{signature}"))
    }

    /// Checks a token's signature and times, and that it names one of `audiences`. A legacy token
    /// has only a signature to check.
    ///
    /// Returns `None` if the token is not a JWT from this issuer.
    pub fn verify(
        &self,
        token: &str,
        audiences: &[Str],
        now: Time,
    ) -> Result<Option<Verified>, Rejected> {
        #[derive(Deserialize)]
        struct Origin {
            iss: String,
        }
        let Some((signed, signature)) = token.rsplit_once('.') else {
            return Ok(None);
        };
        let Some((header, payload)) = signed.split_once('.') else {
            return Ok(None);
        };
        let is_ours = |origin: &Origin| {
            origin.iss == self.url
                || self.former_urls.contains(&origin.iss)
                || origin.iss == SECRET_ISSUER
        };
        let Some(origin) = decode(payload).filter(is_ours) else {
            return Ok(None);
        };
        let malformed = || Rejected::because("the service account token is malformed");
        let header: Header = decode(header).ok_or_else(malformed)?;
        let signature = BASE64_URL_SAFE_NO_PAD
            .decode(signature)
            .map_err(|_| malformed())?;
        let is_named = |key: &&PublicKey| {
            key.algorithm.name == header.alg && (header.kid.is_empty() || key.id == header.kid)
        };
        let mut keys = self.trusted_keys.iter().filter(is_named);
        if !keys.any(|key| key.verifies(signed.as_bytes(), &signature)) {
            return Err(Rejected::because(
                "the service account token is not signed by a trusted key",
            ));
        }
        if origin.iss == SECRET_ISSUER {
            let claims: LegacyClaims = decode(payload).ok_or_else(malformed)?;
            return Ok(Some(claims.accept(token)));
        }
        let claims: Claims = decode(payload).ok_or_else(malformed)?;
        claims.check(audiences, now).map(Some)
    }

    /// Builds the OIDC discovery document, served at `/.well-known/openid-configuration`.
    pub fn discovery(&self, jwks_url: &str) -> Value {
        let mut algorithms: Vec<_> = self
            .trusted_keys
            .iter()
            .map(|key| key.algorithm.name)
            .collect();
        algorithms.sort_unstable();
        algorithms.dedup();
        value!({
            "issuer": (&self.url),
            "jwks_uri": jwks_url,
            "response_types_supported": ["id_token"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": algorithms,
        })
    }

    /// Builds the set of public keys, served at `/openid/v1/jwks`.
    pub fn jwks(&self) -> Value {
        value!({"keys": (self.trusted_keys.iter().map(|key| &key.jwk).collect::<Value>())})
    }
}

fn encode(part: &impl Serialize) -> Result<String, InvalidCredential> {
    let json = serde_json::to_vec(part).map_err(InvalidCredential::because)?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(json))
}

fn decode<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(part).ok()?).ok()
}

#[cfg(test)]
mod tests;
