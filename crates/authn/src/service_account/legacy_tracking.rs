//! Maintains the ConfigMap that says since when the use of legacy tokens has been tracked.
//!
//! The legacy token cleanup controller reads it, so that it does not take a token to be unused for
//! a period in which no use was recorded.

use std::sync::Arc;
use std::time::Duration;

use skeg_object::{Time, Value, value};
use skeg_registry::{Registry, Result, collection_of, look_up};
use skeg_schema::api::core::v1::ConfigMap;
use skeg_store::{Keys, Scope};

const NAMESPACE: &str = "kube-system";
const NAME: &str = "kube-apiserver-legacy-service-account-token-tracking";
const RETRY: Duration = Duration::from_secs(5);

/// Formats the date of `time` in UTC, such as `2026-01-31`.
pub(super) fn date_of(time: Time) -> String {
    time.to_string()
        .chars()
        .take_while(|&letter| letter != 'T')
        .collect()
}

/// Returns the ConfigMap with today's date if it is missing or has no valid date, and otherwise
/// `None`.
pub fn repair(registry: &Registry) -> Result<Option<Value>> {
    let mut map = match look_up(
        &collection_of(registry.store(), "", "configmaps"),
        NAMESPACE,
        NAME,
    ) {
        Some(stored) => stored.tree()?,
        None => {
            value!({
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"namespace": NAMESPACE, "name": NAME},
            })
        }
    };
    let since = ConfigMap::of(&map).data().text("since").unwrap_or_default();
    if format!("{since}T00:00:00Z").parse::<Time>().is_ok() {
        return Ok(None);
    }
    map.entry("data").set("since", date_of(Time::now()));
    Ok(Some(map))
}

/// Repairs the ConfigMap whenever it changes, until this future is dropped.
pub async fn keep(registry: Arc<Registry>) {
    let maps = collection_of(registry.store(), "", "configmaps");
    loop {
        let scope = Scope {
            keys: Keys::Exact(format!("{}/{NAMESPACE}/{NAME}", maps.prefix())),
            topic: None,
        };
        let changes = maps.watch(registry.store().revision(), scope);
        let repaired = async {
            registry
                .bypass_bootstrap(Vec::from_iter(repair(&registry)?))
                .await
        };
        if let Err(error) = repaired.await {
            tracing::warn!(error = ?error.message, "cannot publish {NAMESPACE}/{NAME}");
        } else if let Ok(mut changes) = changes
            && changes.next_batch().await.is_ok()
        {
            continue;
        }
        tokio::time::sleep(RETRY).await;
    }
}
