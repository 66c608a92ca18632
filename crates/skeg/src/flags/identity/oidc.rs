//! The flags for one OpenID Connect issuer.

use std::collections::BTreeMap;
use std::path::PathBuf;

use skeg_cluster::{OidcSettings, SIGNING_ALGORITHMS};

#[derive(clap::Args)]
#[group(requires_all = ["oidc_issuer_url", "oidc_client_id"])]
pub(super) struct OidcFlags {
    /// Accept the ID tokens of the OpenID Connect issuer at this HTTPS URL
    #[arg(long, value_name = "URL")]
    oidc_issuer_url: Option<String>,
    /// The client ID that an ID token must have as its audience
    #[arg(long, value_name = "ID")]
    oidc_client_id: Option<String>,
    /// The CAs that the issuer's certificate is verified with [default: the system's]
    #[arg(long, value_name = "FILE")]
    oidc_ca_file: Option<PathBuf>,
    /// The claim with the user's name
    #[arg(long, value_name = "CLAIM", default_value = "sub")]
    oidc_username_claim: String,
    /// The prefix for user names, or - for none [default: the issuer's URL and #, but none if the
    /// claim is email]
    #[arg(long, value_name = "TEXT")]
    oidc_username_prefix: Option<String>,
    /// The claim with the user's groups
    #[arg(long, value_name = "CLAIM")]
    oidc_groups_claim: Option<String>,
    /// The prefix for group names
    #[arg(long, value_name = "TEXT")]
    oidc_groups_prefix: Option<String>,
    /// A claim that a token must have, with this value; may be repeated
    #[arg(long, value_name = "CLAIM=VALUE", value_parser = claim)]
    oidc_required_claim: Vec<(String, String)>,
    /// The signing algorithms that are accepted
    #[arg(
        long,
        value_name = "NAMES",
        value_delimiter = ',',
        default_value = "RS256"
    )]
    #[arg(value_parser = SIGNING_ALGORITHMS)]
    oidc_signing_algs: Vec<String>,
}

fn claim(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("give CLAIM=VALUE")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

impl OidcFlags {
    pub(super) fn settings(&self) -> Option<OidcSettings> {
        Some(OidcSettings {
            issuer_url: self.oidc_issuer_url.clone()?,
            client_id: self.oidc_client_id.clone()?,
            ca_file: self.oidc_ca_file.clone(),
            username_claim: self.oidc_username_claim.clone(),
            username_prefix: self.oidc_username_prefix.clone(),
            groups_claim: self.oidc_groups_claim.clone(),
            groups_prefix: self.oidc_groups_prefix.clone(),
            // Of two values for one claim, the later counts.
            required_claims: BTreeMap::from_iter(self.oidc_required_claim.clone())
                .into_iter()
                .collect(),
            signing_algorithms: self.oidc_signing_algs.clone(),
        })
    }
}
