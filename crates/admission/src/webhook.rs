//! Admission webhooks and CRD conversion webhooks: calls to other servers during a request.
//!
//! `mutating` and `validating` are the two admission plugins, and `conversion` serves the registry.
//! This module holds what the two plugins share: a webhook's configuration, and one call to it.
//! `review` has the messages, and the `egress` crate makes the connections.

mod conversion;
mod error;
mod failures;
mod mutating;
mod records;
mod review;
mod validating;

use std::sync::Arc;
use std::time::{Duration, Instant};

use skeg_egress::{Destination, Egress, Limits, SkippedCall, WebhookUsers};
use skeg_object::{Refusal, Status, Str, Value, WarningCause};
use skeg_pki::FileError;
use skeg_registry::{Attempt, Cache, WebhookOutcome};
use skeg_release::{Feature, Release};
use skeg_schema::View;
use skeg_schema::api::admissionregistration::v1::MutatingWebhookConfiguration;

pub(crate) use self::conversion::ConversionWebhooks;
use self::error::CallError;
use self::failures::FailureCounter;
pub(crate) use self::mutating::MutatingWebhooks;
use self::records::Invocation;
use self::review::{Response, Review};
pub(crate) use self::validating::ValidatingWebhooks;
use crate::configuration::WebhookSettings;
use crate::expression::{Conditions, Inputs};
use crate::matching::{self, Match, Matcher};
use crate::static_manifests::StaticManifests;
use crate::{Context, Result};

/// Room for a patch as large as a request may be, in base64.
const MAX_ANSWER_SIZE: usize = 8 << 20;

/// One webhook of a MutatingWebhookConfiguration or a ValidatingWebhookConfiguration.
struct Webhook {
    name: Str,
    /// The name of its configuration.
    configuration: Str,
    matcher: Matcher,
    conditions: Conditions,
    destination: Destination,
    limits: Limits,
    /// The version of `AdmissionReview` that it prefers.
    version: &'static str,
    mutates: bool,
    fails_open: bool,
    supports_dry_run: bool,
    /// `reinvocationPolicy: IfNeeded`: it is called again if the object changes after its call.
    reinvocable: bool,
    failures: FailureCounter,
}

/// The configurations of one kind that come from files.
#[derive(Clone, Default)]
pub(crate) struct StaticWebhooks(StaticManifests<Arc<Vec<Webhook>>>);

impl StaticWebhooks {
    pub(crate) fn load(
        settings: &WebhookSettings,
        release: Release,
        kind: &'static [&'static str; 1],
    ) -> Result<Self, FileError> {
        let build = |objects: Vec<Value>| {
            let configurations = objects.into_iter().map(webhooks_of);
            configurations.map(Arc::new).collect()
        };
        StaticManifests::load(settings.folder.as_deref(), release, kind, build).map(Self)
    }
}

/// The configurations of one kind, and the means to call their webhooks.
struct Configurations {
    from_files: StaticWebhooks,
    cache: Cache<Vec<Webhook>>,
    egress: Egress,
    /// See [`Context::strict_webhooks`].
    is_strict: bool,
}

impl Configurations {
    fn new(
        context: &Context,
        plural: &str,
        users: Option<Arc<WebhookUsers>>,
        from_files: StaticWebhooks,
    ) -> Self {
        Self {
            from_files,
            cache: Cache::new(
                &context.store,
                "admissionregistration.k8s.io",
                plural,
                webhooks_of,
            ),
            egress: context.egress.clone().with_webhook_users(users),
            is_strict: context.strict_webhooks,
        }
    }

    /// The webhooks of each configuration that may apply to a request: those from files first, and
    /// each group in the order of the configurations' names.
    fn candidates(&self, attempt: &Attempt<'_>) -> Vec<Arc<Vec<Webhook>>> {
        let release = attempt.call.release();
        if release.is_enabled(Feature::ExcludeAdmissionWebhookVirtualResources)
            && matching::is_review(attempt)
        {
            return Vec::new();
        }
        let mut candidates = self.from_files.0.current();
        // No webhook in the API may stand between an administrator and the repair of a webhook or
        // a policy.
        if attempt.call.resource().group != "admissionregistration.k8s.io" {
            candidates.extend(self.cache.list(""));
        }
        candidates
    }

    /// The request as a webhook wants to see it, if the webhook matches and can be called. A sealed
    /// copy of a cluster calls none, but fails the request if the source's call would fail. Nothing
    /// listens behind simulated pods.
    async fn find<'a>(
        &self,
        webhook: &Webhook,
        attempt: &Attempt<'a>,
        object: Option<&Value>,
    ) -> Result<Option<Match<'a>>> {
        let Webhook {
            name, destination, ..
        } = webhook;
        let Some(matched) = webhook.find(attempt, object).await? else {
            return Ok(None);
        };
        let why = if let Some(seal) = self.egress.seal_against(destination) {
            if !webhook.fails_open
                && seal.follows(name)
                && let Err(outage) = self.egress.check_endpoints(destination)
            {
                seal.note(SkippedCall::Outage(name.clone()));
                let why = format!("failed calling webhook {name:?}: {outage}");
                return Err(Status::internal(why).refused_by(Refusal::WebhookOutage));
            }
            seal.note(SkippedCall::Admission(name.clone()));
            "this is a copy of a cluster"
        } else if !self.is_strict && self.egress.is_simulated(destination) {
            &format!("only simulated pods could serve {destination}")
        } else {
            return Ok(Some(matched));
        };
        let warning =
            WarningCause::WebhookSkipped.warning(format!("skipped the webhook {name:?}: {why}"));
        attempt.call.warn(warning);
        Ok(None)
    }

    fn may_apply(&self, attempt: &Attempt<'_>) -> bool {
        !self.candidates(attempt).is_empty()
    }
}

/// The webhooks of all configurations in the order of their calls, each with its index.
fn in_order(configurations: &[Arc<Vec<Webhook>>]) -> Vec<(usize, &Webhook)> {
    configurations
        .iter()
        .flat_map(|webhooks| webhooks.iter())
        .enumerate()
        .collect()
}

/// Reads a configuration of either kind. A validating one has a subset of a mutating one's fields.
fn webhooks_of(configuration: Value) -> Vec<Webhook> {
    let webhooks = MutatingWebhookConfiguration::of(&configuration)
        .webhooks()
        .iter()
        .map(|webhook| Webhook {
            name: webhook.name().get().into(),
            configuration: configuration.name().into(),
            matcher: Matcher::of_webhook(webhook.cast()),
            conditions: Conditions::new(webhook.match_conditions(), false),
            destination: Destination::of(webhook.client_config()),
            limits: Limits {
                time: Duration::from_secs(
                    webhook.timeout_seconds().opt().unwrap_or(10).unsigned_abs(),
                ),
                max_response_bytes: MAX_ANSWER_SIZE,
            },
            version: review::preferred_version(webhook.admission_review_versions()),
            mutates: configuration.kind() == "MutatingWebhookConfiguration",
            fails_open: webhook.failure_policy() == "Ignore",
            supports_dry_run: matches!(webhook.side_effects().get(), "None" | "NoneOnDryRun"),
            reinvocable: webhook.reinvocation_policy() == "IfNeeded",
            failures: FailureCounter::default(),
        });
    webhooks.collect()
}

/// What a webhook has decided.
enum Verdict {
    Allowed { patch: Vec<Value> },
    Denied(Status),
}

impl Webhook {
    /// The request as the webhook wants to see it, if its rules, selectors and `matchConditions`
    /// match.
    async fn find<'a>(
        &self,
        attempt: &Attempt<'a>,
        object: Option<&Value>,
    ) -> Result<Option<Match<'a>>> {
        let matched = match self.matcher.find(attempt, object).await? {
            Some(matched) if !self.conditions.is_empty() => matched,
            without_conditions => return Ok(without_conditions),
        };
        let mut inputs = Inputs::new(&matched, object).await?;
        let hold = inputs.evaluate(|request, authorizer| self.conditions.hold(request, authorizer));
        match hold.await {
            Ok(hold) => Ok(hold.then_some(matched)),
            Err(_) if self.fails_open => Ok(None),
            Err(why) => Err(attempt.forbidden(format_args!(
                "a match condition of webhook {:?} failed: {why}",
                self.name
            ))),
        }
    }

    /// Calls the webhook, with `object` in the matched version. Returns the operations of its JSON
    /// patch, of which there are none if it failed open. A denial is an error.
    async fn call(
        &self,
        egress: &Egress,
        matched: &Match<'_>,
        object: &Value,
        invocation: Invocation,
    ) -> Result<Vec<Value>> {
        let attempt = &matched.attempt;
        let name = &self.name;
        if attempt.dry_run && !self.supports_dry_run {
            return Err(Status::bad_request(format_args!(
                "admission webhook {name:?} does not support dry run"
            )));
        }
        let mut request = matched.request();
        request.set("object", object);
        let old_object = matched.to_matched_version(attempt.old).await?;
        request.set("oldObject", old_object.into_owned());
        let review = Review::new("admission.k8s.io", self.version, "AdmissionReview");
        let start = Instant::now();
        let response = review
            .exchange(egress, &self.destination, request, self.limits)
            .await;
        let verdict = response.and_then(|response| self.read(attempt, &Response(response)));
        let outcome = match &verdict {
            Ok(Verdict::Allowed { .. }) => WebhookOutcome::Allowed,
            Ok(Verdict::Denied(denial)) => WebhookOutcome::Denied(denial.code),
            Err(_) if self.fails_open => WebhookOutcome::FailedOpen,
            Err(_) => WebhookOutcome::FailedClosed,
        };
        self.record_call(attempt, invocation, outcome, start.elapsed());
        match verdict {
            Ok(Verdict::Allowed { patch }) => Ok(patch),
            Ok(Verdict::Denied(denial)) => Err(denial),
            Err(error) => {
                self.apply_failure_policy(&error)?;
                Ok(Vec::new())
            }
        }
    }

    /// Checks a response, and passes its warnings and audit annotations on to the request.
    fn read(&self, attempt: &Attempt<'_>, response: &Response) -> Result<Verdict, CallError> {
        response.check(self.version, self.mutates)?;
        for warning in response.warnings() {
            attempt.call.warn(warning);
        }
        self.record_audit_annotations(attempt, response);
        if !response.is_allowed() {
            return Ok(Verdict::Denied(response.denial(&self.name)));
        }
        // The patch of a validating webhook, which only `v1beta1` lets through, does not count.
        let patch = if self.mutates {
            response.patch()?
        } else {
            Vec::new()
        };
        Ok(Verdict::Allowed { patch })
    }

    /// Fails the request on which the webhook gave no verdict, or with `failurePolicy: Ignore` only
    /// logs that.
    fn apply_failure_policy(&self, cause: &CallError) -> Result<()> {
        let Self {
            name, destination, ..
        } = self;
        if !self.fails_open {
            let step = match cause {
                CallError::Send(_) | CallError::Parse(_) => {
                    let url = self.limits.with_timeout(&destination.url());
                    format!("failed to call webhook: Post {url:?}")
                }
                _ => "received invalid webhook response".to_owned(),
            };
            return Err(Status::internal(format_args!(
                "failed calling webhook {name:?}: {step}: {cause}"
            )));
        }
        if let Some(times) = self.failures.count(Instant::now()) {
            let at = destination.to_string();
            let cause = cause.to_string();
            tracing::warn!(webhook = %name, at, cause, times, "a webhook failed, and is ignored");
        }
        Ok(())
    }
}
