//! Webhook token authentication: sends a TokenReview to an external service, and caches the result.

use std::time::Duration;

use async_trait::async_trait;
use skeg_egress::KubeconfigError;
use skeg_egress::review::{CacheKey, DEFAULT_TIMEOUT, TtlCache, WebhookClient, WebhookSettings};
use skeg_object::{Str, User, value};
use skeg_schema::api::authentication::v1::{TokenReview, TokenReviewStatus};

use crate::{Rejected, TokenAuthenticator, TokenIdentity};

/// The token authenticator that calls a webhook.
pub struct TokenWebhook {
    client: WebhookClient,
    cache: TtlCache<Option<TokenIdentity>>,
    positive_ttl: Duration,
    negative_ttl: Duration,
}

impl TokenWebhook {
    /// Loads the webhook's kubeconfig.
    pub fn new(settings: &WebhookSettings) -> Result<Self, KubeconfigError> {
        let client = WebhookClient::new(&settings.kubeconfig, settings.version, DEFAULT_TIMEOUT)?;
        Ok(Self {
            client,
            cache: TtlCache::default(),
            positive_ttl: settings.positive_ttl,
            negative_ttl: settings.negative_ttl,
        })
    }
}

#[async_trait]
impl TokenAuthenticator for TokenWebhook {
    async fn authenticate(
        &self,
        token: &str,
        audiences: &[Str],
    ) -> Result<Option<TokenIdentity>, Rejected> {
        let spec = value!({"token": token, "audiences": (audiences.to_vec())});
        let review = self.client.encode_review(
            "authentication.k8s.io",
            "TokenReview",
            spec,
            value!({"user": {}}),
        );
        let key = CacheKey::of(&review);
        if let Some(cached) = self.cache.get(&key) {
            return Ok(cached);
        }
        let response = self
            .client
            .send(review, TokenReview::schema())
            .await
            .map_err(|error| {
                tracing::warn!(error = ?error.to_string(), "the token webhook fails");
                Rejected::because(format_args!("the token webhook fails: {error}"))
            })?;
        let identity = identity(TokenReview::of(&response).status(), audiences)?;
        let ttl = if identity.is_some() {
            self.positive_ttl
        } else {
            self.negative_ttl
        };
        self.cache.put(key, identity.clone(), ttl);
        Ok(identity)
    }
}

/// Converts the status of a TokenReview to an identity. Returns `None` if the token is not
/// authenticated, or is only for audiences that are not `wanted`.
fn identity(
    status: TokenReviewStatus<'_>,
    wanted: &[Str],
) -> Result<Option<TokenIdentity>, Rejected> {
    if !status.authenticated().get() {
        return match status.error().opt() {
            Some(error) => Err(Rejected::because(error)),
            None => Ok(None),
        };
    }
    let info = status.user();
    let audiences = status.audiences();
    let shared: Vec<_> = wanted
        .iter()
        .filter(|audience| audiences.contains(audience))
        .cloned()
        .collect();
    if !audiences.is_empty() && shared.is_empty() {
        return Ok(None);
    }
    let user = User {
        name: info.username().get().into(),
        uid: info.uid().get().into(),
        groups: info.groups().strs().map(Str::from).collect(),
        extra: info
            .extra()
            .iter()
            .map(|(key, values)| (key.into(), values.strs().map(Str::from).collect()))
            .collect(),
    };
    Ok(Some(TokenIdentity::new(user, shared)))
}
