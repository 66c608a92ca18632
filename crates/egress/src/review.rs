//! The client that the authentication and authorization webhooks share. It posts a TokenReview or a
//! SubjectAccessReview to the server of a kubeconfig, with retries.

mod cache;

use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use serde::Deserialize;
use skeg_object::{Value, json, value};
use skeg_schema::{Mistyped, Schema};

pub use self::cache::{CacheKey, TtlCache};
use crate::{EgressError, Endpoint, KubeconfigError, Limits};

/// The default timeout of one request to a webhook.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: usize = 1 << 20;
const MAX_RETRIES: usize = 4;
/// The pause before the first retry. Each further one is half as long again.
const DEFAULT_BACKOFF: Duration = Duration::from_millis(500);

/// The API version of the reviews that a webhook is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReviewVersion {
    /// `v1`.
    V1,
    /// `v1beta1`.
    V1beta1,
}

impl std::str::FromStr for ReviewVersion {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "v1" => Ok(Self::V1),
            "v1beta1" => Ok(Self::V1beta1),
            _ => Err("give v1 or v1beta1"),
        }
    }
}

impl ReviewVersion {
    fn name(self) -> &'static str {
        if self == Self::V1 { "v1" } else { "v1beta1" }
    }
}

/// The settings of a webhook that is configured by flags.
#[derive(Clone, Debug)]
pub struct WebhookSettings {
    /// The kubeconfig file that names the webhook's URL and the credentials for it.
    pub kubeconfig: PathBuf,
    /// The API version of the reviews.
    pub version: ReviewVersion,
    /// How long a positive result (authenticated, or allowed) is cached.
    pub positive_ttl: Duration,
    /// How long any other result is cached.
    pub negative_ttl: Duration,
}

/// The reason why a webhook gave no usable review.
#[derive(Debug, thiserror::Error)]
pub enum ReviewError {
    /// The request failed, after any retries.
    #[error(transparent)]
    Request(#[from] EgressError),
    /// The response's body is not JSON.
    #[error("the answer is not JSON: {0}")]
    NotJson(#[from] json::SyntaxError),
    /// The response's body is JSON, but not an object.
    #[error("the answer is not an object")]
    NotAnObject,
    /// The response's `status` does not fit the review's schema.
    #[error("the answer is not a review: {0}")]
    NotAReview(#[from] Mistyped),
}

/// A client for one authentication or authorization webhook.
pub struct WebhookClient {
    endpoint: Endpoint,
    limits: Limits,
    backoff: Duration,
    /// The API version of the reviews that it sends.
    pub version: ReviewVersion,
}

impl WebhookClient {
    /// Loads the webhook's kubeconfig. `time` is the timeout of each attempt.
    pub fn new(
        kubeconfig: &Path,
        version: ReviewVersion,
        time: Duration,
    ) -> Result<Self, KubeconfigError> {
        Ok(Self {
            endpoint: Endpoint::load(kubeconfig)?,
            limits: Limits {
                time,
                max_response_bytes: MAX_RESPONSE_BYTES,
            },
            backoff: DEFAULT_BACKOFF,
            version,
        })
    }

    /// Loads the kubeconfig of a webhook whose caller encodes its own reviews. `backoff` is the
    /// pause before the first retry.
    pub fn with_backoff(kubeconfig: &Path, backoff: Duration) -> Result<Self, KubeconfigError> {
        let client = Self::new(kubeconfig, ReviewVersion::V1, DEFAULT_TIMEOUT)?;
        Ok(Self { backoff, ..client })
    }

    /// Encodes a review as the JSON body of a request.
    pub fn encode_review(&self, group: &str, kind: &str, spec: Value, status: Value) -> Vec<u8> {
        let api_version = format!("{group}/{}", self.version.name());
        json::to_vec(&value!({
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {},
            "spec": spec,
            "status": status,
        }))
    }

    /// Sends a review, retrying after transient errors.
    ///
    /// Only `status` is kept of the response, as that has the same form in both API versions.
    pub async fn send(&self, review: Vec<u8>, schema: &Schema) -> Result<Value, ReviewError> {
        let body = self.post_with_retries(review.into()).await?;
        let mut response = json::parse(&body)?;
        let fields = response.as_map_mut().ok_or(ReviewError::NotAnObject)?;
        fields.retain(|key, _| key == "status");
        schema.conform(&mut response)?;
        Ok(response)
    }

    async fn post_with_retries(&self, body: Bytes) -> Result<Bytes, EgressError> {
        let mut pause = self.backoff;
        for _ in 0..MAX_RETRIES {
            match self.endpoint.post(body.clone(), self.limits).await {
                Err(error) if error.is_transient() => tokio::time::sleep(pause).await,
                outcome => return outcome,
            }
            pause += pause / 2;
        }
        self.endpoint.post(body, self.limits).await
    }
}
