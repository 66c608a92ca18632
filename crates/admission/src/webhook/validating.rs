//! The plugin ValidatingAdmissionWebhook.

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use skeg_object::Value;
use skeg_registry::{Admission, Attempt};

use super::{Configurations, Turn, Webhook};
use crate::matching::Match;
use crate::{Context, Result};

/// Calls all its webhooks at once.
pub(crate) struct ValidatingWebhooks(Configurations);

impl ValidatingWebhooks {
    pub(crate) fn new(context: &Context) -> Self {
        Self(Configurations::new(
            context,
            "validatingwebhookconfigurations",
        ))
    }

    async fn ask(
        &self,
        webhook: &Webhook,
        index: usize,
        found: Match<'_>,
        object: Option<&Value>,
    ) -> Result<()> {
        webhook
            .call(
                &self.0.egress,
                &found,
                &found.present(object).await?,
                Turn { round: 0, index },
            )
            .await
            .map(drop)
    }
}

#[async_trait]
impl Admission for ValidatingWebhooks {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        self.0.may_apply(attempt)
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        let configurations = self.0.current();
        let calls = FuturesUnordered::new();
        for (index, webhook) in super::in_order(&configurations) {
            if let Some(found) = self.0.find(webhook, attempt, object).await? {
                calls.push(self.ask(webhook, index, found, object));
            }
        }
        // The first refusal to arrive counts, but the others may still have warnings to give.
        calls.collect::<Vec<_>>().await.into_iter().collect()
    }
}
