//! The plugin EventRateLimit. Each limit has a token bucket for the whole server, or one for each
//! namespace, user or subject of Events. A write of an Event takes a token from each limit.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::Deserialize;
use skeg_object::{Status, Value};
use skeg_pki::config_file::{self, ConfigError, ensure};
use skeg_registry::{Admission, Attempt};

use crate::{Context, Result, configuration, writes};

const DEFAULT_CACHE_SIZE: usize = 4096;

/// What shares a bucket.
#[derive(Clone, Copy, Debug, Deserialize)]
enum LimitType {
    Server,
    Namespace,
    User,
    SourceAndObject,
}

/// One of the `limits` in the plugin's settings.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct EventLimit {
    r#type: LimitType,
    qps: u32,
    burst: u32,
    /// How many buckets are kept. The one that was used least recently makes room.
    #[serde(default)]
    cache_size: usize,
}

impl EventLimit {
    pub(crate) fn read_all(settings: &Value) -> Result<Vec<Self>, ConfigError> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct File {
            limits: Vec<EventLimit>,
        }
        const VERSION: &str = "eventratelimit.admission.k8s.io/v1alpha1";
        let File { limits } = configuration::parse(settings, &[(VERSION, "Configuration")])?;
        ensure(!limits.is_empty(), "limits", "must not be empty")?;
        config_file::each("limits", &limits, |limit| {
            ensure(limit.qps > 0, "qps", "must be positive")?;
            ensure(limit.burst > 0, "burst", "must be positive")?;
            let cache_size = match limit.cache_size {
                0 => DEFAULT_CACHE_SIZE,
                size => size,
            };
            Ok(Self {
                cache_size,
                ..*limit
            })
        })
    }

    /// Names the bucket that an Event takes from.
    fn key(&self, attempt: &Attempt<'_>, event: &Value) -> String {
        match self.r#type {
            LimitType::Server => String::new(),
            LimitType::Namespace => attempt.call.namespace().to_owned(),
            LimitType::User => attempt.call.user().name.to_string(),
            LimitType::SourceAndObject => {
                let source = ["component", "host"].map(|key| event["source"][key].text());
                let subject = ["kind", "namespace", "name", "uid", "apiVersion"]
                    .map(|key| event["involvedObject"][key].text());
                source.concat() + &subject.concat()
            }
        }
    }
}

struct Bucket {
    tokens: f64,
    filled_at: Instant,
    /// The number of its last use.
    last_use: u64,
}

/// The buckets of one limit.
#[derive(Default)]
struct Buckets {
    by_key: HashMap<String, Bucket>,
    keys_by_last_use: BTreeMap<u64, String>,
    uses: u64,
}

impl Buckets {
    /// Takes a token, and returns whether there was one.
    fn take(&mut self, limit: &EventLimit, key: &str, now: Instant) -> bool {
        let burst = f64::from(limit.burst);
        self.uses += 1;
        let bucket = self.by_key.entry(key.to_owned()).or_insert(Bucket {
            tokens: burst,
            filled_at: now,
            last_use: self.uses,
        });
        let earned = now.duration_since(bucket.filled_at).as_secs_f64() * f64::from(limit.qps);
        bucket.tokens = burst.min(bucket.tokens + earned);
        bucket.filled_at = now;
        let has_token = bucket.tokens >= 1.0;
        if has_token {
            bucket.tokens -= 1.0;
        }

        self.keys_by_last_use.remove(&bucket.last_use);
        self.keys_by_last_use.insert(self.uses, key.to_owned());
        bucket.last_use = self.uses;
        if self.by_key.len() > limit.cache_size
            && let Some((_, oldest)) = self.keys_by_last_use.pop_first()
        {
            self.by_key.remove(&oldest);
        }
        has_token
    }
}

pub(crate) struct EventRateLimit(Vec<(EventLimit, Mutex<Buckets>)>);

impl EventRateLimit {
    pub(crate) fn new(context: &Context) -> Self {
        let limits = context.configuration.event_limits.iter();
        Self(limits.map(|limit| (*limit, Mutex::default())).collect())
    }
}

#[async_trait]
impl Admission for EventRateLimit {
    /// Upstream does not limit the Events of the group `events.k8s.io`.
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        writes(attempt, "", "events") && !attempt.dry_run
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        let Some(event) = object else { return Ok(()) };
        let mut reached = Vec::new();
        for (limit, buckets) in &self.0 {
            let key = limit.key(attempt, event);
            if !buckets.lock().take(limit, &key, Instant::now()) {
                let kind = limit.r#type;
                reached.push(format!("limit reached on type {kind:?} for key {key}"));
            }
        }
        let why = match &reached[..] {
            [] => return Ok(()),
            [only] => only.clone(),
            several => format!("[{}]", several.join(", ")),
        };
        let message = format!("Too many requests: {why}");
        Err(Status::new(429, "TooManyRequests", message))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_bucket_refills_and_the_least_recently_used_one_is_forgotten() {
        let limit = EventLimit {
            r#type: LimitType::User,
            qps: 1,
            burst: 1,
            cache_size: 2,
        };
        let start = Instant::now();
        let mut buckets = Buckets::default();
        for (second, key, expected) in [
            (0, "a", true),
            (0, "b", true),
            (0, "a", false),
            (0, "c", true),
            (0, "a", false),
            (0, "b", true),
            (5, "a", true),
            (5, "a", false),
        ] {
            let now = start + Duration::from_secs(second);
            assert_eq!(
                buckets.take(&limit, key, now),
                expected,
                "{key} at {second}"
            );
        }
    }
}
