//! The ConfigMap that says since when the use of legacy tokens has been tracked. A controller in
//! `skeg-cluster` stores what [`repair`] returns.
//!
//! The legacy token cleanup controller reads it, so that it does not take a token to be unused for
//! a period in which no use was recorded.

use skeg_object::{Time, Value, value};
use skeg_registry::{Registry, Result, collection_of, look_up};
use skeg_schema::api::core::v1::ConfigMap;

const NAMESPACE: &str = "kube-system";
/// The name of the ConfigMap.
pub const NAME: &str = "kube-apiserver-legacy-service-account-token-tracking";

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
    let config_maps = collection_of(registry.store(), "", "configmaps");
    let mut config_map = match look_up(&config_maps, NAMESPACE, NAME) {
        Some(stored) => stored.tree()?,
        None => {
            value!({
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"namespace": NAMESPACE, "name": NAME},
            })
        }
    };
    let since = ConfigMap::of(&config_map)
        .data()
        .text("since")
        .unwrap_or_default();
    if format!("{since}T00:00:00Z").parse::<Time>().is_ok() {
        return Ok(None);
    }
    config_map.entry("data").set("since", date_of(Time::now()));
    Ok(Some(config_map))
}
