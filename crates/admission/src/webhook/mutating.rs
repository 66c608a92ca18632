//! The plugin MutatingAdmissionWebhook.

use async_trait::async_trait;
use skeg_object::{Status, Value};
use skeg_registry::{Admission, Attempt};

use super::{Configurations, Turn, Webhook};
use crate::matching::Match;
use crate::{Context, Result};

/// Calls its webhooks in turn. If any changes the object, the built-in plugins run a second time,
/// and then the webhooks that ask for it and have not seen the object as it now is.
pub(crate) struct MutatingWebhooks(Configurations);

impl MutatingWebhooks {
    pub(crate) fn new(context: &Context) -> Self {
        Self(Configurations::new(
            context,
            "mutatingwebhookconfigurations",
        ))
    }

    /// `None` if the webhook is not for this request, and otherwise whether it changed the object.
    async fn apply(
        &self,
        (webhook, turn): (&Webhook, Turn),
        attempt: &Attempt<'_>,
        object: Option<&mut Value>,
    ) -> Result<Option<bool>> {
        let Some(found) = self.0.find(webhook, attempt, object.as_deref()).await? else {
            return Ok(None);
        };
        let changed = self.ask((webhook, turn), &found, object).await;
        webhook.note_mutation(attempt, turn, matches!(changed, Ok(true)));
        changed.map(Some)
    }

    async fn ask(
        &self,
        (webhook, turn): (&Webhook, Turn),
        found: &Match<'_>,
        object: Option<&mut Value>,
    ) -> Result<bool> {
        let shown = found.present(object.as_deref()).await?;
        let patch = Value::from(webhook.call(&self.0.egress, found, &shown, turn).await?);
        if patch.items().is_empty() {
            return Ok(false);
        }
        webhook.note_patch(turn, &patch);
        // The webhook has answered, so its failure policy has no say over what follows.
        let blame = |why: &str| {
            Status::internal(format_args!("admission webhook {:?} {why}", webhook.name))
        };
        let object = object.ok_or_else(|| {
            blame("attempted to modify the object, which is not supported for this operation")
        })?;
        let identity = type_of(&shown);
        let patched = skeg_patch::json_patch(shown, patch);
        let patched = patched
            .map_err(|error| blame(&format!("returned a patch that does not apply: {error}")))?;
        if type_of(&patched) != identity {
            return Err(blame("changed the object's apiVersion or kind"));
        }
        let changed = found.take_back(patched).await;
        let mut changed = changed
            .map_err(|error| blame(&format!("made the object unreadable: {}", error.message)))?;
        if let Err(why) = skeg_patch::check_managed_fields(&changed) {
            let name = &webhook.name;
            found.attempt.call.warn(format!(
                "admission webhook {name:?} broke metadata.managedFields, which is restored: {why}"
            ));
            changed
                .entry("metadata")
                .set("managedFields", &object["metadata"]["managedFields"]);
        }
        Ok(std::mem::replace(object, changed) != *object)
    }

    /// Returns whether that changed the object.
    async fn repeat_built_in(&self, attempt: &Attempt<'_>, object: &mut Value) -> Result<bool> {
        let before = object.clone();
        attempt.call.mutate_again(self, attempt, object).await?;
        attempt.call.complete(object).map(|()| *object != before)
    }
}

fn type_of(object: &Value) -> [Value; 2] {
    ["apiVersion", "kind"].map(|key| object[key].clone())
}

#[async_trait]
impl Admission for MutatingWebhooks {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        self.0.may_apply(attempt)
    }

    async fn mutate(&self, attempt: &Attempt<'_>, mut object: Option<&mut Value>) -> Result<()> {
        // What the built-in plugins added has no defaults yet.
        object
            .as_deref_mut()
            .map_or(Ok(()), |object| attempt.call.complete(object))?;
        let configurations = self.0.current();
        // Each webhook that can be called again, with the number of changes that it has seen.
        let mut changes = 0;
        let mut waiting = Vec::new();
        for (index, webhook) in super::in_order(&configurations) {
            if let Some(changed) = self
                .apply(
                    (webhook, Turn { round: 0, index }),
                    attempt,
                    object.as_deref_mut(),
                )
                .await?
            {
                changes += usize::from(changed);
                waiting.extend(
                    webhook
                        .reinvocable
                        .then_some(((webhook, Turn { round: 1, index }), changes)),
                );
            }
        }
        let Some(object) = object.filter(|_| changes > 0) else {
            return Ok(());
        };
        changes += usize::from(self.repeat_built_in(attempt, object).await?);
        for (webhook, seen) in waiting {
            if seen < changes {
                changes +=
                    usize::from(self.apply(webhook, attempt, Some(object)).await? == Some(true));
            }
        }
        Ok(())
    }
}
