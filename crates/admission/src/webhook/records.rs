//! What a call to an admission webhook leaves in the metrics, in the request's trace and in its
//! audit event. The audit annotations have upstream's keys.

use std::time::Duration;

use skeg_audit::Level;
use skeg_object::{Value, names};
use skeg_registry::{Attempt, WebhookOutcome, trace};

use super::{Response, Webhook};

/// Which call to a webhook this is.
#[derive(Clone, Copy)]
pub(super) struct Invocation {
    /// 0 for the first call, and 1 for a reinvocation.
    pub round: u8,
    /// The webhook's place among all mutating, or all validating, webhooks.
    pub index: usize,
}

impl Invocation {
    /// The key of an audit annotation about this call.
    fn key(self, topic: &str) -> String {
        format!(
            "{topic}.webhook.admission.k8s.io/round_{}_index_{}",
            self.round, self.index
        )
    }
}

impl Webhook {
    pub(super) fn record_call(
        &self,
        attempt: &Attempt<'_>,
        invocation: Invocation,
        outcome: WebhookOutcome,
        time: Duration,
    ) {
        attempt.call.registry().metrics().called(
            &self.name,
            self.mutates,
            attempt.operation,
            outcome,
            time,
        );
        let phase = if self.mutates {
            "mutating"
        } else {
            "validating"
        };
        trace::waited_for_webhook(phase, &self.name, time);
        if outcome == WebhookOutcome::FailedOpen {
            let topic = if self.mutates {
                "failed-open.mutation"
            } else {
                "failed-open.validating"
            };
            attempt
                .call
                .annotate(|| (invocation.key(topic), self.name.to_string()));
        }
    }

    /// Adds the response's own audit annotations, each under the webhook's name.
    pub(super) fn record_audit_annotations(&self, attempt: &Attempt<'_>, response: &Response) {
        for (key, value) in response.0["auditAnnotations"].entries() {
            let key = format!("{}/{key}", self.name);
            if names::qualified_name(&key).is_ok() {
                attempt.call.annotate(|| (key, value.text().to_owned()));
            }
        }
    }

    pub(super) fn record_mutation(
        &self,
        attempt: &Attempt<'_>,
        invocation: Invocation,
        mutated: bool,
    ) {
        attempt.call.annotate(|| {
            (
                invocation.key("mutation"),
                self.describe(format_args!(r#""mutated":{mutated}"#)),
            )
        });
    }

    /// Adds a webhook's patch to the audit event. A patch may hold secrets, so this happens only at
    /// the audit level `Request` or above.
    pub(super) fn record_patch(&self, invocation: Invocation, patch: &Value) {
        let fields = format_args!(r#""patch":{patch},"patchType":"JSONPatch""#);
        trace::audit(Level::Request, |event| {
            event.annotate(invocation.key("patch"), self.describe(fields))
        });
    }

    /// The value of an audit annotation: JSON whose keys are in upstream's order.
    fn describe(&self, fields: std::fmt::Arguments<'_>) -> String {
        let configuration = Value::from(&self.configuration);
        let name = Value::from(&self.name);
        format!(r#"{{"configuration":{configuration},"webhook":{name},{fields}}}"#)
    }
}
