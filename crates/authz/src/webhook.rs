//! Webhook authorization: sends a SubjectAccessReview to an external service, and caches the
//! result.

use std::time::Duration;

use skeg_cel::EvalError;
use skeg_cel::identity::Expression;
use skeg_egress::KubeconfigError;
use skeg_egress::review::{
    CacheKey, DEFAULT_TIMEOUT, ReviewError, ReviewVersion, TtlCache, WebhookClient, WebhookSettings,
};
use skeg_object::selector::{FieldSelector, LabelSelector, Operator};
use skeg_object::{Access, Decision, Map, User, Value, value};
use skeg_registry::Verdict;
use skeg_schema::api::authorization::v1::SubjectAccessReview;

/// The authorizer that calls one webhook.
pub struct AuthorizationWebhook {
    client: WebhookClient,
    cache: TtlCache<Verdict>,
    positive_ttl: Duration,
    negative_ttl: Duration,
    /// The `matchConditions`. The webhook is called only if all of them are true.
    pub(crate) conditions: Vec<Expression>,
    /// The decision when the webhook or a condition fails (`failurePolicy`).
    pub(crate) failure_policy: Decision,
}

/// The reason why a webhook gave no decision.
#[derive(Debug, thiserror::Error)]
enum WebhookError {
    #[error("the condition '{expression}' gives an error: {source}")]
    Condition {
        expression: String,
        source: EvalError,
    },
    #[error(transparent)]
    Review(#[from] ReviewError),
}

impl AuthorizationWebhook {
    /// Loads the webhook's kubeconfig. The webhook has the default timeout and no match conditions,
    /// and has no opinion if it fails.
    pub fn new(settings: &WebhookSettings) -> Result<Self, KubeconfigError> {
        Self::with_timeout(settings, DEFAULT_TIMEOUT)
    }

    pub(crate) fn with_timeout(
        settings: &WebhookSettings,
        timeout: Duration,
    ) -> Result<Self, KubeconfigError> {
        Ok(Self {
            client: WebhookClient::new(&settings.kubeconfig, settings.version, timeout)?,
            cache: TtlCache::default(),
            positive_ttl: settings.positive_ttl,
            negative_ttl: settings.negative_ttl,
            conditions: Vec::new(),
            failure_policy: Decision::NoOpinion,
        })
    }

    pub(crate) async fn verdict(&self, user: &User, access: &Access<'_>) -> Verdict {
        self.review(spec(user, access))
            .await
            .unwrap_or_else(|error| {
                tracing::warn!(error = ?error.to_string(), "an authorization webhook fails");
                let error = Some(format!("an authorization webhook fails: {error}"));
                Verdict {
                    decision: self.failure_policy,
                    reason: String::new(),
                    error,
                }
            })
    }

    /// Gets the webhook's decision on the `spec` of a review, from the cache if possible.
    async fn review(&self, mut spec: Value) -> Result<Verdict, WebhookError> {
        if !self.matches_conditions(&spec)? {
            return Ok(Verdict::no_opinion(""));
        }
        drop_empty_fields(&mut spec);
        if self.client.version == ReviewVersion::V1beta1
            && let Some(groups) = spec.remove("groups")
        {
            spec.set("group", groups);
        }
        let status = value!({"allowed": false});
        let review =
            self.client
                .encode_review("authorization.k8s.io", "SubjectAccessReview", spec, status);
        let key = CacheKey::of(&review);
        if let Some(known) = self.cache.get(&key) {
            return Ok(known);
        }
        let answer = self
            .client
            .send(review, SubjectAccessReview::schema())
            .await?;
        let status = SubjectAccessReview::of(&answer).status();
        let allowed = status.allowed().get();
        let denied = status.denied().get();
        let (decision, ttl) = match (allowed, denied) {
            (_, true) => (Decision::Deny, self.negative_ttl),
            (true, _) => (Decision::Allow, self.positive_ttl),
            _ => (Decision::NoOpinion, self.negative_ttl),
        };
        let error = (allowed && denied)
            .then(|| "an authorization webhook both allows and denies this".to_owned());
        let verdict = Verdict {
            decision,
            reason: status.reason().get().to_owned(),
            error,
        };
        self.cache.put(key, verdict.clone(), ttl);
        Ok(verdict)
    }

    /// Evaluates the match conditions. If any is false the result is false, even if others fail.
    fn matches_conditions(&self, spec: &Value) -> Result<bool, WebhookError> {
        let mut outcome = Ok(true);
        for condition in &self.conditions {
            match condition.run(spec) {
                Ok(Value::Bool(false)) => return Ok(false),
                Ok(_) => {}
                Err(source) => {
                    let expression = condition.source.to_string();
                    outcome = Err(WebhookError::Condition { expression, source });
                }
            }
        }
        outcome
    }
}

/// Builds the `spec` of a `v1` SubjectAccessReview. Empty fields are included, because match
/// conditions may read them.
fn spec(user: &User, access: &Access<'_>) -> Value {
    let User {
        name,
        uid,
        groups,
        extra,
    } = user;
    let extra = Map::from_iter(extra.clone());
    let mut spec = value!({"user": name, "uid": uid, "groups": (groups.clone()), "extra": extra});
    let Access {
        verb,
        group,
        version,
        resource,
        subresource,
        namespace,
        name,
        path,
        ..
    } = *access;
    if !access.is_resource() {
        spec.set(
            "nonResourceAttributes",
            value!({"path": path, "verb": verb}),
        );
        return spec;
    }
    let mut attributes = value!({
        "namespace": namespace, "verb": verb, "group": group, "version": version,
        "resource": resource, "subresource": subresource, "name": name,
    });
    for (key, requirements) in [
        ("fieldSelector", field_terms(access)),
        ("labelSelector", label_terms(access)),
    ] {
        if !requirements.is_empty() {
            attributes.set(key, value!({"requirements": requirements}));
        }
    }
    spec.set("resourceAttributes", attributes);
    spec
}

fn field_terms(access: &Access<'_>) -> Vec<Value> {
    let mut terms = access
        .field_selector
        .parse::<FieldSelector>()
        .unwrap_or_default()
        .terms;
    terms.sort_by_cached_key(ToString::to_string);
    let requirements = terms.into_iter().map(|term| {
        let operator = if term.negated { "NotIn" } else { "In" };
        value!({"key": (term.field), "operator": operator, "values": [(term.value)]})
    });
    requirements.collect()
}

/// Converts the request's label selector to requirements. A review cannot express `<` or `>`, so
/// those are dropped, which only makes the request broader.
fn label_terms(access: &Access<'_>) -> Vec<Value> {
    let selector = access
        .label_selector
        .parse::<LabelSelector>()
        .unwrap_or_default();
    let terms = selector.requirements().iter().filter_map(|term| {
        let operator = match term.operator {
            Operator::Equals | Operator::In => "In",
            Operator::NotEquals | Operator::NotIn => "NotIn",
            Operator::Exists => "Exists",
            Operator::DoesNotExist => "DoesNotExist",
            Operator::GreaterThan | Operator::LessThan => return None,
        };
        Some(value!({"key": (&term.key), "operator": operator, "values": (term.values.clone())}))
    });
    terms.collect()
}

fn drop_empty_fields(value: &mut Value) {
    let is_empty =
        |value: &Value| *value == "" || *value == Value::map() || value.as_list() == Some(&[]);
    match value {
        Value::List(items) => {
            for item in items {
                drop_empty_fields(item);
            }
        }
        Value::Map(fields) => fields.retain(|_, field| {
            drop_empty_fields(field);
            !is_empty(field)
        }),
        _ => {}
    }
}
