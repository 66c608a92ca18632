//! The flags for service account tokens.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use skeg_cluster::{Accounts, KeySource};

use super::durations::duration_or_zero;

#[derive(clap::Args)]
pub(super) struct AccountFlags {
    /// The issuer of service account tokens. If repeated, the first issues new tokens and all are
    /// accepted [required for apiserver]
    #[arg(long, value_name = "URL")]
    service_account_issuer: Vec<String>,
    /// The private key that signs service account tokens [required for apiserver]
    #[arg(long, value_name = "FILE")]
    service_account_signing_key_file: Option<PathBuf>,
    /// More public keys or certificates to verify tokens with; may be repeated
    #[arg(long, value_name = "FILE")]
    service_account_key_file: Vec<PathBuf>,
    /// The API server's audiences; a token must name one of them [default: the issuers]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    api_audiences: Vec<String>,
    /// The URL of the public keys in the OpenID discovery document [default: this server's]
    #[arg(long, value_name = "URL")]
    service_account_jwks_uri: Option<String>,
    /// The longest lifetime that a TokenRequest is granted; at least 1h
    #[arg(long, value_name = "DURATION", value_parser = duration_or_zero)]
    service_account_max_token_expiration: Option<Duration>,
    /// Accept the tokens that pods mount for up to a year, whatever lifetime they asked for
    /// [default: true]
    #[arg(long)]
    service_account_extend_token_expiration: Option<bool>,
}

impl AccountFlags {
    pub(super) fn config(&self, keys: KeySource) -> Result<Accounts> {
        if keys == KeySource::Flags {
            ensure!(
                !self.service_account_issuer.is_empty(),
                "--service-account-issuer: it is required"
            );
            ensure!(
                self.service_account_signing_key_file.is_some(),
                "--service-account-signing-key-file: it is required"
            );
        }
        let max_lifetime = self
            .service_account_max_token_expiration
            .filter(|lifetime| !lifetime.is_zero());
        ensure!(
            max_lifetime.is_none_or(|lifetime| (3600..=1 << 32).contains(&lifetime.as_secs())),
            "--service-account-max-token-expiration: it must be between an hour and 2^32 seconds"
        );
        let keys_url = self.service_account_jwks_uri.clone();
        ensure!(
            keys_url
                .as_ref()
                .is_none_or(|url| url.starts_with("https://")),
            "--service-account-jwks-uri: it must be an https URL"
        );
        Ok(Accounts {
            issuers: self.service_account_issuer.clone(),
            audiences: self.api_audiences.clone(),
            signing_key_file: self.service_account_signing_key_file.clone(),
            key_files: self.service_account_key_file.clone(),
            keys_url,
            max_lifetime,
            extends_tokens: self.service_account_extend_token_expiration.unwrap_or(true),
        })
    }
}
