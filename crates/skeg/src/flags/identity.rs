//! The flags for who a caller is, and what they may do.

use std::path::PathBuf;

use skeg_cluster::Identity;

#[derive(clap::Args)]
pub(super) struct IdentityFlags {
    /// Accept the bearer tokens in this file, which has lines of token,user,uid[,"group,group"]
    #[arg(long, value_name = "FILE")]
    token_auth_file: Option<PathBuf>,
    /// Accept client certificates from the authorities in this file
    #[arg(long, value_name = "FILE")]
    client_ca_file: Option<PathBuf>,
}

impl IdentityFlags {
    pub(super) fn config(&self) -> Identity {
        Identity { token_file: self.token_auth_file.clone(), client_ca_file: self.client_ca_file.clone() }
    }
}
