//! The plugin ImagePolicyWebhook. It sends an ImageReview of each pod's images to a backend, which
//! allows or denies them.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;
use skeg_egress::review::{CacheKey, ReviewError, TtlCache, WebhookClient};
use skeg_object::{Map, Value, json, value};
use skeg_pki::config_file::{ConfigError, at, ensure};
use skeg_registry::{Admission, Attempt};
use skeg_schema::Schema;
use skeg_schema::api::core::v1::Pod;

use crate::{Context, Result, configuration, updates, writes};

const AUDIT_PREFIX: &str = "imagepolicywebhook.image-policy.k8s.io/";

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct File {
    kube_config_file: PathBuf,
    #[serde(default, rename = "allowTTL")]
    allow_ttl: i64,
    #[serde(default, rename = "denyTTL")]
    deny_ttl: i64,
    #[serde(default)]
    retry_backoff: i64,
    #[serde(default)]
    default_allow: bool,
}

/// The part of an ImageReview that a backend fills in. No server serves that kind.
static ANSWER: LazyLock<Schema> = LazyLock::new(|| {
    let status = value!({
        "allowed": {"type": "boolean"},
        "reason": {"type": "string"},
        "auditAnnotations": {"type": "object", "additionalProperties": {"type": "string"}},
    });
    Schema::from_openapi(&value!({
        "type": "object",
        "properties": {"status": {"type": "object", "properties": status}},
    }))
});

/// The backend, and the verdicts that it has given.
pub(crate) struct ImagePolicy {
    client: WebhookClient,
    /// The `status` of each review.
    verdicts: TtlCache<Value>,
    allow_ttl: Duration,
    deny_ttl: Duration,
    /// Whether a pod is admitted when the backend gives no verdict.
    fails_open: bool,
}

/// Reads a length of time, for which 0 means `default` and -1 means none.
fn amount(
    field: &str,
    given: i64,
    default: u64,
    range: RangeInclusive<i64>,
) -> Result<u64, ConfigError> {
    match given {
        -1 => Ok(0),
        0 => Ok(default),
        _ => {
            let rule = format!("must be from {} to {}", range.start(), range.end());
            ensure(range.contains(&given), field, rule)?;
            Ok(given.unsigned_abs())
        }
    }
}

impl ImagePolicy {
    pub(crate) fn read(settings: &Value) -> Result<Self, ConfigError> {
        let file: File = configuration::parse_untyped(settings, "imagePolicy")?;
        let backoff = amount("retryBackoff", file.retry_backoff, 500, 1..=300_000)?;
        let client =
            WebhookClient::with_backoff(&file.kube_config_file, Duration::from_millis(backoff));
        Ok(Self {
            client: client.map_err(at("kubeConfigFile"))?,
            verdicts: TtlCache::default(),
            allow_ttl: Duration::from_secs(amount("allowTTL", file.allow_ttl, 300, 1..=1800)?),
            deny_ttl: Duration::from_secs(amount("denyTTL", file.deny_ttl, 30, 1..=1800)?),
            fails_open: file.default_allow,
        })
    }

    /// The `status` that the backend gives a review.
    async fn verdict(&self, review: &Value) -> Result<Value, ReviewError> {
        let review = json::to_vec(review);
        let key = CacheKey::of(&review);
        if let Some(known) = self.verdicts.get(&key) {
            return Ok(known);
        }
        let mut answer = self.client.send(review, &ANSWER).await?;
        let status = answer.remove("status").unwrap_or_default();
        let ttl = match status["allowed"].as_bool() {
            Some(true) => self.allow_ttl,
            _ => self.deny_ttl,
        };
        self.verdicts.put(key, status.clone(), ttl);
        Ok(status)
    }
}

/// The ImageReview of what a write makes a pod run.
fn review_of(attempt: &Attempt<'_>, pod: &Value) -> Value {
    let lists: &[&str] = match attempt.call.subresource() {
        "" => &["containers", "initContainers"],
        _ => &["ephemeralContainers"],
    };
    let containers = lists.iter().flat_map(|list| pod["spec"][*list].items());
    let images: Value = containers
        .map(|container| value!({"image": (&container["image"])}))
        .collect();
    let mut spec = value!({"containers": images, "namespace": (attempt.call.namespace())});
    let annotations = Pod::of(pod).metadata().annotations().strs();
    let annotations: Map = annotations
        .filter(|(key, _)| key.contains(".image-policy.k8s.io/"))
        .collect();
    if !annotations.is_empty() {
        spec.set("annotations", Value::Map(annotations));
    }
    value!({
        "apiVersion": "imagepolicy.k8s.io/v1alpha1",
        "kind": "ImageReview",
        "metadata": {},
        "spec": spec,
        "status": {"allowed": false},
    })
}

pub(crate) struct ImagePolicyWebhook(Option<Arc<ImagePolicy>>);

impl ImagePolicyWebhook {
    pub(crate) fn new(context: &Context) -> Self {
        Self(context.configuration.image_policy.clone())
    }
}

#[async_trait]
impl Admission for ImagePolicyWebhook {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        writes(attempt, "", "pods") || updates(attempt, "", "pods/ephemeralcontainers")
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        let Some(pod) = object else { return Ok(()) };
        let Some(policy) = &self.0 else {
            return Err(attempt.forbidden("the image policy webhook has no backend"));
        };
        let annotate = |key: &str, text: &str| {
            let note = || (format!("{AUDIT_PREFIX}{key}"), text.to_owned());
            attempt.call.annotate(note);
        };
        let status = match policy.verdict(&review_of(attempt, pod)).await {
            Ok(status) => status,
            Err(error) if policy.fails_open => {
                tracing::warn!(%error, "the image policy webhook failed, and is ignored");
                annotate("failed-open", "true");
                return Ok(());
            }
            Err(error) => return Err(attempt.forbidden(error)),
        };
        for (key, text) in status["auditAnnotations"].entries() {
            annotate(key, text.text());
        }
        match (status["allowed"].as_bool(), status["reason"].text()) {
            (Some(true), _) => Ok(()),
            (_, "") => Err(attempt.forbidden("one or more images rejected by webhook backend")),
            (_, reason) => Err(attempt.forbidden(format_args!(
                "image policy webhook backend denied one or more images: {reason}"
            ))),
        }
    }
}
