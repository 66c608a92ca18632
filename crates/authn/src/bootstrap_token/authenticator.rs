//! The token authenticator for bootstrap tokens, which looks up their Secrets in the store.

use async_trait::async_trait;
use skeg_object::{Str, Time};
use skeg_registry::{Collection, Store, collection_of, look_up};

use crate::bootstrap_token::{BootstrapToken, NAMESPACE};
use crate::{Rejected, TokenAuthenticator, TokenIdentity};

/// Authenticates bootstrap tokens against the Secrets in `kube-system`.
pub struct BootstrapTokens(Collection);

impl BootstrapTokens {
    /// Creates an authenticator that reads Secrets from `store`.
    pub fn new(store: &Store) -> Self {
        Self(collection_of(store, "", "secrets"))
    }
}

#[async_trait]
impl TokenAuthenticator for BootstrapTokens {
    async fn authenticate(
        &self,
        token: &str,
        _: &[Str],
    ) -> Result<Option<TokenIdentity>, Rejected> {
        let Some(token) = BootstrapToken::parse(token) else {
            return Ok(None);
        };
        let Some(secret) = look_up(&self.0, NAMESPACE, &token.secret_name()) else {
            return Ok(None);
        };
        let secret = secret.tree().map_err(|error| {
            tracing::warn!(error = ?error.message, "cannot read the Secret of a bootstrap token");
            Rejected::because("the Secret of the bootstrap token cannot be read")
        })?;
        let user = token.user(&secret, Time::now())?;
        Ok(Some(TokenIdentity::new(user, Vec::new())))
    }
}
