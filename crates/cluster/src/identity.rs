//! How callers are recognised.

use std::path::PathBuf;

use skeg_auth::{Authenticator, ClientCas, FileError, TokenAuthenticator, TokenFile, read_text};
use skeg_object::Str;
use skeg_registry::Store;
use skeg_resources::tokens::BoundTokens;

use crate::StartError;
use crate::keys::Keys;

#[derive(Clone, Debug)]
pub struct Identity {
    pub token_file: Option<PathBuf>,
    pub client_ca_file: Option<PathBuf>,
}

/// What could be read without changing anything.
pub(crate) struct Found {
    tokens: Option<TokenFile>,
    client_cas: String,
}

impl Found {
    pub(crate) fn read(config: &Identity) -> Result<Self, StartError> {
        let tokens = config.token_file.as_deref().map(TokenFile::load).transpose();
        let client_cas = config.client_ca_file.as_deref().map(|path| {
            let pem = read_text(path)?;
            ClientCas::from_pem(&pem).map(|_| pem).map_err(|why| FileError::new(path, why))
        });
        Ok(Self {
            tokens: tokens.map_err(|error| StartError::flag("--token-auth-file", error))?,
            client_cas: client_cas
                .transpose()
                .map_err(|error| StartError::flag("--client-ca-file", error))?
                .unwrap_or_default(),
        })
    }

    pub(crate) fn authenticator(
        self,
        store: &Store,
        keys: &Keys,
        audiences: Vec<Str>,
    ) -> Result<Authenticator, StartError> {
        let pem = keys.own.as_ref().map_or("", |own| &own.ca_certificate).to_owned() + &self.client_cas;
        let client_cas = if pem.is_empty() { ClientCas::default() } else { ClientCas::from_pem(&pem)? };
        let mut tokens: Vec<Box<dyn TokenAuthenticator>> = Vec::new();
        tokens.extend(self.tokens.map(|file| Box::new(file) as _));
        tokens.push(Box::new(BoundTokens::new(keys.issuer.clone(), store)));
        Ok(Authenticator::new(client_cas, tokens, audiences, true))
    }
}
