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
pub(super) async fn work(id: usize, door: &ReplicaAddress, recorder: &Recorder, seed: u64) {
    let mut random = Rng::with_seed(seed << 8 | id as u64);
    let mut count = 0;
    let mut known = HashMap::<usize, Version>::new();
    while !recorder.is_over.get() {
        if let Ok(client) = door.open().await {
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
                let Some(found) = writer
                    .step(
                        random.u8(..100),
                        key,
                        known.get(&key),
                        &format!("{id}.{count}"),
                    )
                    .await
                else {
                    break;
                };
                known.extend(found.map(|version| (key, version)));
            }
        }
        sleep(BACK_OFF).await;
    }
}

/// Reads every key that was ever in use with one list, and returns that list's revision.
pub(super) async fn read_all(id: usize, door: &ReplicaAddress, recorder: &Recorder) -> Option<u64> {
    Writer {
        id,
        client: door.open().await.ok()?,
        time_limit: REQUEST_TIMEOUTS[0],
        recorder,
    }
    .list(0..recorder.keys().end)
    .await
}

impl Writer<'_> {
    /// Performs and records the operation that `roll`, a percentage, selects. Returns `None` if the
    /// server failed, and otherwise the object in the response, if there was one.
    async fn step(
        &self,
        roll: u8,
        key: usize,
        known: Option<&Version>,
        value: &str,
    ) -> Option<Option<Version>> {
        let path = format!("{CONFIG_MAPS}/k{key}");
        let mut object = json!({"metadata": {"name": format!("k{key}")}, "data": {"value": value}});
        let (method, expected, value) = match (roll, known) {
            (..2, _) => return self.list(self.recorder.keys()).await.map(|_| None),
            (..40, _) => return self.get(key, &path).await,
            (..55, _) | (..80, None) => (Method::POST, ABSENT, value),
            (..80, Some(known)) => {
                object["metadata"]["resourceVersion"] = known.revision.to_string().into();
                (Method::PUT, &*known.value, value)
            }
            (..92, _) => (Method::PATCH, ANY_VALUE, value),
            (..97, Some(known)) => {
                object = json!({"preconditions": {"resourceVersion": known.revision.to_string()}});
                (Method::DELETE, &*known.value, ABSENT)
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
        self.note(key, call, (expected, value), outcome, version.as_ref());
        (!matches!(outcome, Outcome::Refused | Outcome::Unknown)).then_some(version)
    }

    async fn get(&self, key: usize, path: &str) -> Option<Option<Version>> {
        let query = if self.recorder.bug == Some(Bug::StaleReads) {
            "?resourceVersion=0"
        } else {
            ""
        };
        let call = self.recorder.now();
        let found = match self
            .send(Method::GET, &format!("{path}{query}"), None)
            .await
        {
            (Outcome::Done, object) => Some(Version::of(&object)?),
            (Outcome::Missing, _) => None,
            _ => return None,
        };
        self.note_read(key, call, found.as_ref());
        Some(found)
    }

    /// Lists all keys, and records the result as a read of each of `keys`.
    async fn list(&self, keys: Range<usize>) -> Option<u64> {
        let call = self.recorder.now();
        let list = List::of(call, &self.send(Method::GET, CONFIG_MAPS, None).await.1)?;
        for key in keys {
            self.note_read(key, call, list.items.iter().find(|item| item.key == key));
        }
        Some(
            self.recorder
                .history
                .borrow_mut()
                .lists
                .push_mut(list)
                .revision,
        )
    }

    async fn send(&self, method: Method, path: &str, body: Option<Value>) -> (Outcome, Value) {
        let media_type = if method == Method::PATCH {
            MERGE_PATCH
        } else {
            JSON
        };
        let body = body.map(|body| (media_type, body.to_string().into()));
        let Ok(Ok((code, answer))) = timeout(
            self.time_limit,
            self.client.exchange(method, path, JSON, body),
        )
        .await
        else {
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

    fn note_read(&self, key: usize, call: u64, found: Option<&Version>) {
        let value = found.map_or(ABSENT, |found| &found.value);
        self.note(key, call, (value, value), Outcome::Done, found);
    }

    fn note(
        &self,
        key: usize,
        call: u64,
        change: (&str, &str),
        outcome: Outcome,
        answer: Option<&Version>,
    ) {
        let expected = change.0.to_owned();
        let value = change.1.to_owned();
        let revision = answer.map(|it| it.revision);
        let client = self.id;
        let r#return = self.recorder.now();
        let operation = Operation {
            client,
            key,
            call,
            r#return,
            expected,
            value,
            outcome,
            revision,
        };
        self.recorder
            .history
            .borrow_mut()
            .operations
            .push(operation);
    }
}
