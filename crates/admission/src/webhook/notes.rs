//! What a call to a webhook leaves in metrics, in the trace and in the audit event.

use std::time::Duration;

use skeg_audit::Level;
use skeg_object::{Value, names};
use skeg_registry::{Attempt, WebhookOutcome, trace};

use super::{Response, Webhook};

/// Whether a webhook is called for the first time or again, and its place among all of its kind.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub round: u8,
    pub index: usize,
}

impl Turn {
    fn key(self, topic: &str) -> String {
        format!(
            "{topic}.webhook.admission.k8s.io/round_{}_index_{}",
            self.round, self.index
        )
    }
}

impl Webhook {
    pub(super) fn note_call(
        &self,
        attempt: &Attempt<'_>,
        turn: Turn,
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
        trace::waited_for_webhook(
            if self.mutates {
                "mutating"
            } else {
                "validating"
            },
            &self.name,
            time,
        );
        if outcome == WebhookOutcome::FailedOpen {
            let topic = if self.mutates {
                "failed-open.mutation"
            } else {
                "failed-open.validating"
            };
            attempt
                .call
                .annotate(|| (turn.key(topic), self.name.to_string()));
        }
    }

    pub(super) fn note_answer(&self, attempt: &Attempt<'_>, response: &Response) {
        for (key, value) in response.0["auditAnnotations"].entries() {
            let key = format!("{}/{key}", self.name);
            if names::qualified_name(&key).is_ok() {
                attempt.call.annotate(|| (key, value.text().to_owned()));
            }
        }
    }

    pub(super) fn note_mutation(&self, attempt: &Attempt<'_>, turn: Turn, mutated: bool) {
        attempt.call.annotate(|| {
            (
                turn.key("mutation"),
                self.describe(format_args!(r#""mutated":{mutated}"#)),
            )
        });
    }

    pub(super) fn note_patch(&self, turn: Turn, patch: &Value) {
        let fields = format_args!(r#""patch":{patch},"patchType":"JSONPatch""#);
        trace::audit(Level::Request, |event| {
            event.annotate(turn.key("patch"), self.describe(fields))
        });
    }

    fn describe(&self, fields: std::fmt::Arguments<'_>) -> String {
        let [configuration, name] = [&self.configuration, &self.name].map(Value::from);
        format!(r#"{{"configuration":{configuration},"webhook":{name},{fields}}}"#)
    }
}
