//! Admission and conversion by other servers.

mod conversion;
mod failures;
mod mutating;
mod notes;
mod review;
mod validating;

use std::sync::Arc;
use std::time::{Duration, Instant};

use skeg_egress::{Destination, Egress, Limits, Withheld};
use skeg_object::{Status, Str, Value, WarningCause};
use skeg_registry::{Attempt, Cache, WebhookOutcome};
use skeg_schema::View;
use skeg_schema::api::admissionregistration::v1::MutatingWebhookConfiguration;

pub(crate) use self::conversion::ConversionWebhooks;
use self::failures::Failures;
pub(crate) use self::mutating::MutatingWebhooks;
use self::notes::Turn;
use self::review::{Response, Review};
pub(crate) use self::validating::ValidatingWebhooks;
use crate::expression::{Conditions, Subject};
use crate::matching::{self, Match, Matcher};
use crate::{Context, Result};

/// Room for a patch as large as a request may be, in base64.
const MAX_ANSWER_SIZE: usize = 8 << 20;

/// One entry of a configuration.
struct Webhook {
    name: Str,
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
    /// Whether it is called again if the object changes after its turn.
    reinvocable: bool,
    failures: Failures,
}

/// The configurations of one kind, and the means to call their webhooks.
struct Configurations {
    cache: Cache<Vec<Webhook>>,
    egress: Egress,
    is_strict: bool,
}

impl Configurations {
    fn new(context: &Context, plural: &str) -> Self {
        Self {
            cache: Cache::new(
                &context.store,
                "admissionregistration.k8s.io",
                plural,
                webhooks_of,
            ),
            egress: context.egress.clone(),
            is_strict: context.strict_webhooks,
        }
    }

    /// In order of name.
    fn current(&self) -> Vec<Arc<Vec<Webhook>>> {
        self.cache.list("")
    }

    /// The request as the webhook wants it, if it wants it and has a process behind it.
    async fn find<'a>(
        &self,
        webhook: &Webhook,
        attempt: &Attempt<'a>,
        object: Option<&Value>,
    ) -> Result<Option<Match<'a>>> {
        let Webhook {
            name, destination, ..
        } = webhook;
        let found = webhook.find(attempt, object).await?;
        if let Some(seal) = self.egress.seal().filter(|_| found.is_some()) {
            seal.note(Withheld::Admission(name.clone()));
            let text = format!("skipped the webhook {name:?}: this is a copy of a cluster");
            attempt
                .call
                .warn(WarningCause::WebhookSkipped.warning(text));
            return Ok(None);
        }
        if found.is_some() && !self.is_strict && self.egress.is_simulated(destination) {
            let text = format!(
                "skipped the webhook {name:?}: only simulated pods could serve {destination}"
            );
            attempt
                .call
                .warn(WarningCause::WebhookSkipped.warning(text));
            return Ok(None);
        }
        Ok(found)
    }

    fn may_apply(&self, attempt: &Attempt<'_>) -> bool {
        !self.current().is_empty() && !matching::is_exempt(attempt)
    }
}

/// The webhooks of all configurations, each with its place.
fn in_order(configurations: &[Arc<Vec<Webhook>>]) -> Vec<(usize, &Webhook)> {
    configurations
        .iter()
        .flat_map(|webhooks| webhooks.iter())
        .enumerate()
        .collect()
}

/// A validating configuration has a subset of the fields of a mutating one.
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
                answer_size: MAX_ANSWER_SIZE,
            },
            version: review::preferred_version(webhook.admission_review_versions()),
            mutates: configuration.kind() == "MutatingWebhookConfiguration",
            fails_open: webhook.failure_policy() == "Ignore",
            supports_dry_run: matches!(webhook.side_effects().get(), "None" | "NoneOnDryRun"),
            reinvocable: webhook.reinvocation_policy() == "IfNeeded",
            failures: Failures::default(),
        });
    webhooks.collect()
}

impl Webhook {
    /// The request as the webhook wants it, if it wants it.
    async fn find<'a>(
        &self,
        attempt: &Attempt<'a>,
        object: Option<&Value>,
    ) -> Result<Option<Match<'a>>> {
        let found = match self.matcher.find(attempt, object).await? {
            Some(found) if !self.conditions.is_empty() => found,
            found => return Ok(found),
        };
        let mut subject = Subject::new(&found, object).await?;
        match subject
            .evaluate(|request, authorizer| self.conditions.hold(request, authorizer))
            .await
        {
            Ok(hold) => Ok(hold.then_some(found)),
            Err(_) if self.fails_open => Ok(None),
            Err(why) => Err(attempt.forbidden(format_args!(
                "a match condition of webhook {:?} failed: {why}",
                self.name
            ))),
        }
    }

    /// Puts a request to the webhook, with `object` in the matched version. Gives the operations of
    /// its patch, of which there are none if it failed open.
    async fn call(
        &self,
        egress: &Egress,
        found: &Match<'_>,
        object: &Value,
        turn: Turn,
    ) -> Result<Vec<Value>> {
        let attempt = &found.attempt;
        let name = &self.name;
        if attempt.dry_run && !self.supports_dry_run {
            return Err(Status::bad_request(format_args!(
                "admission webhook {name:?} does not support dry run"
            )));
        }
        let mut request = found.request();
        request.set("object", object);
        request.set("oldObject", found.present(attempt.old).await?);
        let review = Review::new("admission.k8s.io", self.version, "AdmissionReview");
        let since = Instant::now();
        let outcome = review
            .exchange(egress, &self.destination, request, self.limits)
            .await
            .map(Response);
        let outcome = outcome.and_then(|response| {
            response.check(self.version, self.mutates)?;
            for warning in response.warnings() {
                attempt.call.warn(warning);
            }
            self.note_answer(attempt, &response);
            if response.is_allowed() {
                response.patch(self.mutates).map(Ok)
            } else {
                Ok(Err(response.denial(name)))
            }
        });
        let summary = match &outcome {
            Ok(Ok(_)) => WebhookOutcome::Allowed,
            Ok(Err(denial)) => WebhookOutcome::Denied(denial.code),
            Err(_) if self.fails_open => WebhookOutcome::FailedOpen,
            Err(_) => WebhookOutcome::FailedClosed,
        };
        self.note_call(attempt, turn, summary, since.elapsed());
        outcome.unwrap_or_else(|cause| self.fail(&cause).map(|()| Vec::new()))
    }

    /// What becomes of a request on which the webhook gave no verdict.
    fn fail(&self, cause: &str) -> Result<()> {
        let Self {
            name, destination, ..
        } = self;
        if !self.fails_open {
            return Err(Status::internal(format_args!(
                "failed calling webhook {name:?}: {destination}: {cause}"
            )));
        }
        if let Some(times) = self.failures.count(Instant::now()) {
            let at = destination.to_string();
            tracing::warn!(webhook = %name, at, cause, times, "a webhook failed, and is ignored");
        }
        Ok(())
    }
}
