//! The legacy service account token cleaner. A token Secret that an old cluster generated is marked
//! invalid after a year without use, and deleted after another year.

use std::time::Duration;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use skeg_client::resources::{CONFIG_MAPS, PODS, SECRETS, SERVICE_ACCOUNTS};
use skeg_client::{Client, DeleteOptions, Entry, Informer, Key, Result};
use skeg_object::{Time, Value, value};
use skeg_runtime::{Action, Clock, Controller};
use skeg_schema::api::core::v1::{ConfigMap, ServiceAccount};

use crate::Context;
use crate::service_account_tokens::{account_of, is_token};
use crate::util::metadata;

const TRACKING: &str = "kube-apiserver-legacy-service-account-token-tracking";
const LAST_USED: &str = "kubernetes.io/legacy-token-last-used";
const INVALID_SINCE: &str = "kubernetes.io/legacy-token-invalid-since";
const UNUSED_DAYS: i64 = 365;
const DAILY: Action = Action::requeue(Duration::from_secs(24 * 3600));

struct Cleaner {
    client: Client,
    accounts: Informer,
    config_maps: Informer,
    pods: Informer,
    secrets: Informer,
}

#[derive(Debug, PartialEq, Eq)]
enum Due {
    Invalidation,
    Deletion,
}

pub(crate) async fn run(context: Context) {
    let cleaner = Cleaner {
        client: context.client.clone(),
        accounts: context.informer(SERVICE_ACCOUNTS),
        config_maps: context.informer(CONFIG_MAPS),
        pods: context.informer(PODS),
        secrets: context.informer(SECRETS),
    };
    // Only time makes a token due, so updates are not watched. Whoever takes the `invalid-since`
    // label off thus has until the next day to use the token.
    Controller::new("legacy_serviceaccount_token_cleaner")
        .watch_if(&cleaner.secrets, |change| {
            change.old.is_none() && is_token(change.entry())
        })
        .run(|key| cleaner.reconcile(key))
        .await;
}

/// The day of a time in UTC.
fn day_of(time: Time) -> Date {
    let timestamp = Timestamp::from_second(time.unix()).unwrap_or(Timestamp::MAX);
    timestamp.to_zoned(TimeZone::UTC).date()
}

/// What is to be done with a token today. `tracked_since` is the day from which API servers have
/// recorded the use of tokens.
fn due(secret: &Value, tracked_since: &str, today: Date) -> Option<Due> {
    let cutoff = today.saturating_sub(UNUSED_DAYS.days());
    let is_old = |day: &str| day.parse::<Date>().is_ok_and(|day| day < cutoff);
    let created = day_of(metadata(secret).creation_timestamp().opt()?);
    if !is_old(tracked_since) || created >= cutoff || !secret.label(LAST_USED).is_none_or(is_old) {
        return None;
    }
    match secret
        .label(INVALID_SINCE)
        .filter(|day| day.parse::<Date>().is_ok())
    {
        None => Some(Due::Invalidation),
        Some(day) => is_old(day).then_some(Due::Deletion),
    }
}

impl Cleaner {
    async fn reconcile(&self, key: Key) -> Result<Action> {
        let Some(secret) = self
            .secrets
            .get(&key)
            .filter(|secret| is_token(secret) && !secret.is_deleted)
        else {
            return Ok(Action::await_change());
        };
        let tracking = self
            .config_maps
            .find("kube-system", TRACKING)
            .map(|found| found.tree())
            .unwrap_or_default();
        let tracked_since = ConfigMap::of(&tracking).data().get("since").get();
        let today = day_of(Clock::now());
        let due = due(&secret.tree(), tracked_since, today);
        match due.filter(|_| self.was_generated(&secret) && !self.may_be_mounted(&secret)) {
            Some(Due::Invalidation) => {
                let labels = value!({"labels": {INVALID_SINCE: (today.to_string())}});
                self.client.set_metadata(SECRETS, &secret, labels).await?;
            }
            Some(Due::Deletion) => {
                let options = DeleteOptions {
                    resource_version: Some(secret.resource_version()),
                    ..Default::default()
                };
                self.client.delete_with(SECRETS, &secret, options).await?;
            }
            None => {}
        }
        Ok(DAILY)
    }

    /// A service account lists the tokens that were generated for it, but not those that a user
    /// made.
    fn was_generated(&self, secret: &Entry) -> bool {
        let account = account_of(&self.accounts, &secret.tree())
            .map(|account| account.tree())
            .unwrap_or_default();
        ServiceAccount::of(&account)
            .secrets()
            .iter()
            .any(|listed| listed.name() == secret.key.name.as_str())
    }

    fn may_be_mounted(&self, secret: &Entry) -> bool {
        self.pods
            .in_namespace(&secret.key.namespace)
            .iter()
            .any(|pod| pod.mentions(&secret.key.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_invalidated_after_a_year_without_use_and_deleted_after_another() {
        let [old, recent] = ["2020-01-01", "2024-06-01"];
        for (tracked_since, created, labels, expected) in [
            (old, old, value!({}), Some(Due::Invalidation)),
            (old, old, value!({LAST_USED: old}), Some(Due::Invalidation)),
            (old, old, value!({INVALID_SINCE: old}), Some(Due::Deletion)),
            (old, old, value!({INVALID_SINCE: recent}), None),
            (old, old, value!({LAST_USED: recent}), None),
            (old, old, value!({LAST_USED: "yesterday"}), None),
            (old, recent, value!({}), None),
            (recent, old, value!({}), None),
            ("", old, value!({}), None),
        ] {
            let created = format!("{created}T00:00:00Z");
            let secret = value!({"metadata": {"creationTimestamp": created, "labels": labels}});
            assert_eq!(
                due(&secret, tracked_since, jiff::civil::date(2025, 1, 1)),
                expected,
                "{secret}"
            );
        }
    }
}
