//! The plugin ValidatingAdmissionWebhook. It calls all its matching webhooks at once.

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use skeg_object::Value;
use skeg_registry::{Admission, Attempt};

use super::{Configurations, Invocation, Webhook};
use crate::matching::Match;
use crate::{Context, Result};

pub(crate) struct ValidatingWebhooks {
    configurations: Configurations,
}

impl ValidatingWebhooks {
    pub(crate) fn new(context: &Context) -> Self {
        Self {
            configurations: Configurations::new(
                context,
                "validatingwebhookconfigurations",
                context.configuration.validating_webhooks.users.clone(),
                context.static_validating_webhooks.clone(),
            ),
        }
    }

    async fn invoke(
        &self,
        webhook: &Webhook,
        index: usize,
        matched: Match<'_>,
        object: Option<&Value>,
    ) -> Result<()> {
        let object = matched.to_matched_version(object).await?;
        let egress = &self.configurations.egress;
        let invocation = Invocation { round: 0, index };
        webhook.call(egress, &matched, &object, invocation).await?;
        Ok(())
    }
}

#[async_trait]
impl Admission for ValidatingWebhooks {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        self.configurations.may_apply(attempt)
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        let configurations = self.configurations.candidates(attempt);
        let calls = FuturesUnordered::new();
        for (index, webhook) in super::in_order(&configurations) {
            if let Some(matched) = self.configurations.find(webhook, attempt, object).await? {
                calls.push(self.invoke(webhook, index, matched, object));
            }
        }
        // The first refusal to arrive counts, but the others may still have warnings to give.
        calls.collect::<Vec<_>>().await.into_iter().collect()
    }
}
