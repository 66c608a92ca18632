//! The plugin MutatingAdmissionWebhook. It calls its webhooks one after another, and applies the
//! JSON patch of each to the object.
//!
//! If any webhook changes the object, there is a second round: the built-in plugins run again, and
//! then the webhooks that ask for reinvocation and have not seen the object as it now is.

use async_trait::async_trait;
use skeg_object::{Status, Value};
use skeg_registry::{Admission, Attempt};

use super::{Configurations, Invocation, Webhook};
use crate::matching::Match;
use crate::{Context, Result};

pub(crate) struct MutatingWebhooks {
    configurations: Configurations,
}

/// A webhook that was called in the first round, and may be called again.
struct Reinvocable<'a> {
    webhook: &'a Webhook,
    index: usize,
    /// How many changes had been made to the object when its call ended.
    changes_seen: usize,
}

impl MutatingWebhooks {
    pub(crate) fn new(context: &Context) -> Self {
        Self {
            configurations: Configurations::new(context, "mutatingwebhookconfigurations"),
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
        if let Err(why) = skeg_patch::check_managed_fields(&patched) {
            matched.attempt.call.warn(format!(
                "admission webhook {name:?} broke metadata.managedFields, which is restored: {why}"
            ));
            let managed_fields = &object["metadata"]["managedFields"];
            patched
                .entry("metadata")
                .set("managedFields", managed_fields);
        }
        let has_changed = patched != *object;
        *object = patched;
        Ok(has_changed)
    }

    /// Runs the built-in mutating plugins again. Returns whether that changed the object.
    async fn rerun_built_in_plugins(
        &self,
        attempt: &Attempt<'_>,
        object: &mut Value,
    ) -> Result<bool> {
        let before = object.clone();
        attempt.call.mutate_again(self, attempt, object).await?;
        attempt.call.complete(object)?;
        Ok(*object != before)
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
        let configurations = self.configurations.current();
        let mut changes = 0;
        let mut reinvocable = Vec::new();
        for (index, webhook) in super::in_order(&configurations) {
            let first = Invocation { round: 0, index };
            let Some(changed) = self
                .invoke(webhook, first, attempt, object.as_deref_mut())
                .await?
            else {
                continue;
            };
            changes += usize::from(changed);
            if webhook.reinvocable {
                reinvocable.push(Reinvocable {
                    webhook,
                    index,
                    changes_seen: changes,
                });
            }
        }

        let Some(object) = object else { return Ok(()) };
        if changes == 0 {
            return Ok(());
        }
        changes += usize::from(self.rerun_built_in_plugins(attempt, object).await?);
        for Reinvocable {
            webhook,
            index,
            changes_seen,
        } in reinvocable
        {
            if changes_seen < changes {
                let second = Invocation { round: 1, index };
                let changed = self.invoke(webhook, second, attempt, Some(object)).await?;
                changes += usize::from(changed == Some(true));
            }
        }
        Ok(())
    }
}
