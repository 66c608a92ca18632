//! The plugin MutatingAdmissionWebhook. It calls its webhooks one after another, and applies the
//! JSON patch of each to the object.
//!
//! If any webhook changes the object, the registry runs all mutating plugins a second time. Then
//! only the webhooks are called that ask for reinvocation and have not seen the object as it is.

use async_trait::async_trait;
use skeg_object::{Status, Value};
use skeg_registry::{Admission, Attempt};

use super::{Configurations, Invocation, Webhook};
use crate::matching::Match;
use crate::{Context, Result};

pub(crate) struct MutatingWebhooks {
    configurations: Configurations,
}

impl MutatingWebhooks {
    pub(crate) fn new(context: &Context) -> Self {
        Self {
            configurations: Configurations::new(
                context,
                "mutatingwebhookconfigurations",
                context.configuration.mutating_webhooks.users.clone(),
                context.static_mutating_webhooks.clone(),
            ),
        }
    }

    /// Calls a webhook if it matches. Returns whether it changed the object, or `None` if it was
    /// not called.
    async fn invoke(
        &self,
        webhook: &Webhook,
        invocation: Invocation,
        attempt: &Attempt<'_>,
        object: Option<&mut Value>,
    ) -> Result<Option<bool>> {
        let Some(matched) = self
            .configurations
            .find(webhook, attempt, object.as_deref())
            .await?
        else {
            return Ok(None);
        };
        let changed = self
            .call_and_patch(webhook, invocation, &matched, object)
            .await;
        webhook.record_mutation(attempt, invocation, matches!(changed, Ok(true)));
        changed.map(Some)
    }

    /// Returns whether the object has changed.
    async fn call_and_patch(
        &self,
        webhook: &Webhook,
        invocation: Invocation,
        matched: &Match<'_>,
        object: Option<&mut Value>,
    ) -> Result<bool> {
        let sent = matched
            .to_matched_version(object.as_deref())
            .await?
            .into_owned();
        let egress = &self.configurations.egress;
        let patch = Value::from(webhook.call(egress, matched, &sent, invocation).await?);
        if patch.items().is_empty() {
            return Ok(false);
        }
        webhook.record_patch(invocation, &patch);
        // The webhook has answered, so its failure policy has no say over what follows.
        let name = &webhook.name;
        let blame = |why: &str| Status::internal(format_args!("admission webhook {name:?} {why}"));
        let object = object.ok_or_else(|| {
            blame("attempted to modify the object, which is not supported for this operation")
        })?;
        let sent_type = type_of(&sent);
        let patched = skeg_patch::json_patch(sent, patch)
            .map_err(|error| blame(&format!("returned a patch that does not apply: {error}")))?;
        if type_of(&patched) != sent_type {
            return Err(blame("changed the object's apiVersion or kind"));
        }
        let mut patched = matched
            .to_requested_version(patched)
            .await
            .map_err(|error| blame(&format!("made the object unreadable: {}", error.message)))?;
        matched.repair_managed_fields(&mut patched, object, &format!("admission webhook {name:?}"));
        let has_changed = patched != *object;
        *object = patched;
        Ok(has_changed)
    }
}

/// An object's apiVersion and kind.
fn type_of(object: &Value) -> (Value, Value) {
    (object["apiVersion"].clone(), object["kind"].clone())
}

#[async_trait]
impl Admission for MutatingWebhooks {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        self.configurations.may_apply(attempt)
    }

    async fn mutate(&self, attempt: &Attempt<'_>, mut object: Option<&mut Value>) -> Result<()> {
        // What the built-in plugins added has no defaults yet.
        if let Some(object) = object.as_deref_mut() {
            attempt.call.complete(object)?;
        }
        let configurations = self.configurations.candidates(attempt);
        let mut record = attempt.call.begin_invocations(self, object.as_deref());
        let round = record.is_second_round().into();
        for (index, webhook) in super::in_order(&configurations) {
            let key = || format!("{}/{}", webhook.configuration, webhook.name);
            if !record.is_due(key) {
                continue;
            }
            let invocation = Invocation { round, index };
            let outcome = self.invoke(webhook, invocation, attempt, object.as_deref_mut());
            let Some(has_changed) = outcome.await? else {
                continue;
            };
            if has_changed {
                record.note_change();
            }
            if webhook.reinvocable {
                record.add_reinvocable(key());
            }
        }
        attempt
            .call
            .end_invocations(self, record, object.as_deref());
        Ok(())
    }
}
