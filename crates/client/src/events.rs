//! Events about objects. They are written in the background, and a repeat only raises a count.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use skeg_object::{Str, Time, Value, value};
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::resources::EVENTS;
use crate::{Client, Key, Operation, unless_gone};

/// Events are dropped rather than let slow their source.
const BACKLOG: usize = 1000;
const BATCH: usize = 64;
const MAX_SUBJECTS: usize = 4096;
const MAX_MESSAGE_BYTES: usize = 1024;
/// One object gets this many events of each type at once, and then one for each interval.
const BURST: f64 = 25.0;
const REFILL_INTERVAL: Duration = Duration::from_secs(300);

/// Writes the events of one component. Clones share its writer, which ends with the last of them.
#[derive(Clone)]
pub struct Recorder(mpsc::Sender<Note>);

struct Note {
    subject: Value,
    kind: &'static str,
    reason: Str,
    message: String,
}

impl Recorder {
    /// `host` is empty unless the component runs on a node.
    pub fn new(client: Client, component: &str, host: &str) -> Self {
        let (sender, mut notes) = mpsc::channel(BACKLOG);
        let mut task = client.supervisor.task("event-writers");
        let writer = Writer {
            client,
            component: component.into(),
            host: host.into(),
        };
        tokio::spawn(async move { while task.attempt(writer.run(&mut notes)).await.is_none() {} });
        Self(sender)
    }

    pub fn normal(&self, object: &Value, reason: &str, message: impl ToString) {
        self.record(object, "Normal", reason, message.to_string());
    }

    pub fn warning(&self, object: &Value, reason: &str, message: impl ToString) {
        self.record(object, "Warning", reason, message.to_string());
    }

    fn record(&self, object: &Value, kind: &'static str, reason: &str, mut message: String) {
        let subject = value!({
            "apiVersion": (object.api_version()), "kind": (object.kind()), "namespace": (object.namespace()),
            "name": (object.name()), "uid": (object.uid()), "resourceVersion": (object.resource_version()),
        });
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        self.0
            .try_send(Note {
                subject,
                kind,
                reason: reason.into(),
                message,
            })
            .unwrap_or_default();
    }
}

struct Writer {
    client: Client,
    component: Str,
    host: Str,
}

/// What has been said of one object, in events of one type.
struct History {
    allowance: f64,
    updated: Instant,
    /// By reason and message.
    said: HashMap<(Str, String), Arc<Series>>,
}

/// One Event, and how often it has occurred.
struct Series {
    key: Key,
    count: AtomicU64,
}

impl Writer {
    async fn run(&self, notes: &mut mpsc::Receiver<Note>) {
        let mut histories = HashMap::<(Str, &str), History>::new();
        let mut batch = Vec::new();
        while notes.recv_many(&mut batch, BATCH).await > 0 {
            if histories.len() > MAX_SUBJECTS {
                histories.clear();
            }
            let mut writes = Vec::<(Note, Arc<Series>)>::new();
            for note in batch.drain(..) {
                let fresh = || History {
                    allowance: BURST,
                    updated: Instant::now(),
                    said: HashMap::new(),
                };
                let series = histories
                    .entry((note.subject["uid"].text().into(), note.kind))
                    .or_insert_with(fresh)
                    .admit(&note);
                let is_new = |series: &Arc<Series>| {
                    !writes.iter().any(|(_, other)| Arc::ptr_eq(series, other))
                };
                writes.extend(series.filter(is_new).map(|series| (note, series)));
            }
            join_all(writes.iter().map(|(note, series)| self.write(note, series))).await;
        }
    }

    async fn write(&self, note: &Note, Series { key, count }: &Series) {
        let count = count.load(Ordering::Relaxed) as i64;
        let now = Time::now();
        let mut event = value!({"count": count, "lastTimestamp": now});
        let outcome = async {
            if count > 1
                && unless_gone(self.client.merge(EVENTS, key, "", event.clone()).await)?.is_some()
            {
                return Ok(());
            }
            let first = value!({
                "metadata": {"namespace": (&key.namespace), "name": (&key.name)},
                "involvedObject": (&note.subject), "type": (note.kind), "reason": (&note.reason), "message": (&note.message),
                "firstTimestamp": now, "source": {"component": (&self.component), "host": (&self.host)},
                "reportingComponent": (&self.component), "reportingInstance": (&self.host),
            });
            event.make_map().extend(first.entries());
            self.client
                .submit(
                    EVENTS,
                    &Key::new(&key.namespace, ""),
                    "",
                    Operation::Create(event),
                )
                .await
        };
        if let Err(error) = outcome.await {
            tracing::debug!(event = %key, error = ?error.message, "cannot record an event");
        }
    }
}

impl History {
    /// Counts a note, and gives its series unless the object has had too many events.
    fn admit(&mut self, note: &Note) -> Option<Arc<Series>> {
        let refill = std::mem::replace(&mut self.updated, Instant::now())
            .elapsed()
            .div_duration_f64(REFILL_INTERVAL);
        self.allowance = BURST.min(self.allowance + refill);
        let said = (note.reason.clone(), note.message.clone());
        let known = self.said.get(&said).cloned();
        known
            .iter()
            .for_each(|series| _ = series.count.fetch_add(1, Ordering::Relaxed));
        if self.allowance < 1.0 {
            return None;
        }
        self.allowance -= 1.0;
        Some(known.unwrap_or_else(|| {
            if self.said.len() as f64 >= BURST {
                self.said.clear();
            }
            let series = Arc::new(Series {
                key: name(&note.subject),
                count: AtomicU64::new(1),
            });
            self.said.insert(said, series.clone());
            series
        }))
    }
}

/// Names sort by time, as `kubectl get events` shows them in that order.
fn name(subject: &Value) -> Key {
    static LATEST: AtomicU64 = AtomicU64::new(0);
    let now = Time::now();
    LATEST.fetch_max(
        now.unix() as u64 * 1_000_000_000 + now.nanos() as u64,
        Ordering::Relaxed,
    );
    let namespace = subject["namespace"].text();
    let name = subject["name"].text();
    let name = format!(
        "{}.{:x}",
        &name[..name.floor_char_boundary(230)],
        LATEST.fetch_add(1, Ordering::Relaxed)
    );
    Key::new(
        if namespace.is_empty() {
            "default"
        } else {
            namespace
        },
        &name,
    )
}
