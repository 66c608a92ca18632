//! The clients that read and write keys at random. Each stays with one replica, and never retries a
//! request.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use http::Method;
use serde_json::{Value, json};
use skeg_testbed::client::{Client, JSON, MERGE_PATCH};
use tokio::time::{sleep, timeout};

use super::Bug;
use super::cluster::ReplicaAddress;
use super::history::{ABSENT, ANY_VALUE, CONFIG_MAPS, List, Operation, Outcome, Recorder, Version};

/// The timeouts that requests alternate between. The long one waits for the server's own response;
/// the short one gives up early, so that more requests are sent during a fault.
const REQUEST_TIMEOUTS: [Duration; 2] = [Duration::from_secs(15), Duration::from_millis(700)];
const BACK_OFF: Duration = Duration::from_millis(150);

struct Writer<'a> {
    id: usize,
    client: Client,
    time_limit: Duration,
    recorder: &'a Recorder,
}

/// Sends random requests, reconnecting after each failure, until the run is over.
pub(super) async fn work(id: usize, address: &ReplicaAddress, recorder: &Recorder, seed: u64) {
    let mut random = Rng::with_seed(seed << 8 | id as u64);
    let mut count = 0;
    let mut last_seen = HashMap::<usize, Version>::new();
    while !recorder.is_over.get() {
        if let Ok(client) = address.open().await {
            let mut writer = Writer {
                id,
                client,
                time_limit: REQUEST_TIMEOUTS[0],
                recorder,
            };
            while !recorder.is_over.get() {
                sleep(Duration::from_millis(random.u64(..40))).await;
                count += 1;
                writer.time_limit = REQUEST_TIMEOUTS[count % 2];
                let key = random.usize(recorder.keys());
                let roll = random.u8(..100);
                let value = format!("{id}.{count}");
                let Some(found) = writer.step(roll, key, last_seen.get(&key), &value).await else {
                    break;
                };
                if let Some(version) = found {
                    last_seen.insert(key, version);
                }
            }
        }
        sleep(BACK_OFF).await;
    }
}

/// Reads every key that was ever in use with one list, and returns that list's revision.
pub(super) async fn read_all(
    id: usize,
    address: &ReplicaAddress,
    recorder: &Recorder,
) -> Option<u64> {
    let writer = Writer {
        id,
        client: address.open().await.ok()?,
        time_limit: REQUEST_TIMEOUTS[0],
        recorder,
    };
    writer.list(0..recorder.keys().end).await
}

impl Writer<'_> {
    /// Performs and records the operation that `roll`, a percentage, selects. Returns `None` if the
    /// server failed, and otherwise the object in the response, if there was one.
    async fn step(
        &self,
        roll: u8,
        key: usize,
        last_seen: Option<&Version>,
        value: &str,
    ) -> Option<Option<Version>> {
        let path = format!("{CONFIG_MAPS}/k{key}");
        let mut object = json!({"metadata": {"name": format!("k{key}")}, "data": {"value": value}});
        let (method, expected, value) = match (roll, last_seen) {
            (..2, _) => return self.list(self.recorder.keys()).await.map(|_| None),
            (..40, _) => return self.get(key, &path).await,
            (..55, _) | (..80, None) => (Method::POST, ABSENT, value),
            (..80, Some(last_seen)) => {
                object["metadata"]["resourceVersion"] = last_seen.revision.to_string().into();
                (Method::PUT, &*last_seen.value, value)
            }
            (..92, _) => (Method::PATCH, ANY_VALUE, value),
            (..97, Some(last_seen)) => {
                object =
                    json!({"preconditions": {"resourceVersion": last_seen.revision.to_string()}});
                (Method::DELETE, &*last_seen.value, ABSENT)
            }
            _ => {
                object = json!({});
                (Method::DELETE, ANY_VALUE, ABSENT)
            }
        };
        let call = self.recorder.now();
        let path = if method == Method::POST {
            CONFIG_MAPS
        } else {
            &path
        };
        let (outcome, answer) = self.send(method, path, Some(object)).await;
        let version = Version::of(&answer);
        self.record(key, call, (expected, value), outcome, version.as_ref());
        match outcome {
            Outcome::Refused | Outcome::Unknown => None,
            _ => Some(version),
        }
    }

    async fn get(&self, key: usize, path: &str) -> Option<Option<Version>> {
        let query = if self.recorder.bug == Some(Bug::StaleReads) {
            "?resourceVersion=0"
        } else {
            ""
        };
        let call = self.recorder.now();
        let path = format!("{path}{query}");
        let found = match self.send(Method::GET, &path, None).await {
            (Outcome::Done, object) => Some(Version::of(&object)?),
            (Outcome::Missing, _) => None,
            _ => return None,
        };
        self.record_read(key, call, found.as_ref());
        Some(found)
    }

    /// Lists all keys, and records the result as a read of each of `keys`.
    async fn list(&self, keys: Range<usize>) -> Option<u64> {
        let call = self.recorder.now();
        let (_, answer) = self.send(Method::GET, CONFIG_MAPS, None).await;
        let list = List::of(call, &answer)?;
        for key in keys {
            self.record_read(key, call, list.items.iter().find(|item| item.key == key));
        }
        let revision = list.revision;
        self.recorder.history.borrow_mut().lists.push(list);
        Some(revision)
    }

    async fn send(&self, method: Method, path: &str, body: Option<Value>) -> (Outcome, Value) {
        let media_type = if method == Method::PATCH {
            MERGE_PATCH
        } else {
            JSON
        };
        let body = body.map(|body| (media_type, body.to_string().into()));
        let exchange = self.client.exchange(method, path, JSON, body);
        let Ok(Ok((code, answer))) = timeout(self.time_limit, exchange).await else {
            return (Outcome::Unknown, Value::Null);
        };
        let answer = serde_json::from_slice(&answer).unwrap_or_default();
        let outcome = match code {
            200 | 201 => Outcome::Done,
            404 => Outcome::Missing,
            409 => Outcome::Conflict,
            429 | 503 => Outcome::Refused,
            504 => Outcome::Unknown,
            _ => {
                self.recorder
                    .history
                    .borrow_mut()
                    .unexpected_responses
                    .push(format!("{path} answers {code}: {answer}"));
                Outcome::Unknown
            }
        };
        (outcome, answer)
    }

    fn record_read(&self, key: usize, call: u64, found: Option<&Version>) {
        let value = found.map_or(ABSENT, |found| &found.value);
        self.record(key, call, (value, value), Outcome::Done, found);
    }

    fn record(
        &self,
        key: usize,
        call: u64,
        (expected, value): (&str, &str),
        outcome: Outcome,
        answer: Option<&Version>,
    ) {
        let operation = Operation {
            client: self.id,
            key,
            call,
            r#return: self.recorder.now(),
            expected: expected.to_owned(),
            value: value.to_owned(),
            outcome,
            revision: answer.map(|version| version.revision),
        };
        self.recorder
            .history
            .borrow_mut()
            .operations
            .push(operation);
    }
}
