//! The event recorder, as in client-go's `record` package.
//!
//! A reconcile hands an event to its [`EventRecorder`] and goes on. A background task writes it,
//! turns a repeat into a higher `count` on the first Event, and drops events about an object that
//! has had too many.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use skeg_client::resources::EVENTS;
use skeg_client::{Client, Key, Operation, Result, unless_gone};
use skeg_object::{Str, Value, value};
use skeg_schema::api::core::v1::ObjectReference;
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::manager::spawn_for_current_task;
use crate::{Clock, PendingWork};

/// Beyond this many unwritten events, new ones are dropped, so that they never slow their source.
const BACKLOG: usize = 1000;
const BATCH: usize = 64;
/// The writer forgets all histories when it has more than this many.
const MAX_HISTORIES: usize = 4096;
const MAX_MESSAGE_BYTES: usize = 1024;
/// The spam filter: an object gets this many events of each type at once, and then one more in
/// each [`REFILL_INTERVAL`].
const BURST: f64 = 25.0;
const REFILL_INTERVAL: Duration = Duration::from_secs(300);

/// Records the Events of one component. Clones share one writer, which ends with the last of them,
/// or with the controller that made it.
#[derive(Clone)]
pub struct EventRecorder(mpsc::Sender<Occurrence>);

/// One call of the recorder.
struct Occurrence {
    involved_object: Value,
    /// `Normal` or `Warning`.
    event_type: &'static str,
    reason: Str,
    message: String,
}

impl EventRecorder {
    /// `component` and `host` become the `source` of the Events. `host` is empty unless the
    /// component runs on a node.
    pub fn new(client: Client, component: &str, host: &str) -> Self {
        let (sender, mut receiver) = mpsc::channel(BACKLOG);
        let mut task = client.supervisor().task("event-writers");
        let writer = Writer {
            client,
            component: component.into(),
            host: host.into(),
        };
        spawn_for_current_task(async move {
            // The writer is started again after a panic.
            while task.attempt(writer.run(&mut receiver)).await.is_none() {}
        });
        Self(sender)
    }

    /// Records an Event of type `Normal` about `object`.
    pub fn normal(&self, object: &Value, reason: &str, message: impl ToString) {
        self.record(object, "Normal", reason, message.to_string());
    }

    /// Records an Event of type `Warning` about `object`.
    pub fn warning(&self, object: &Value, reason: &str, message: impl ToString) {
        self.record(object, "Warning", reason, message.to_string());
    }

    fn record(&self, object: &Value, event_type: &'static str, reason: &str, mut message: String) {
        let involved_object = value!({
            "apiVersion": (object.api_version()),
            "kind": (object.kind()),
            "namespace": (object.namespace()),
            "name": (object.name()),
            "uid": (object.uid()),
            "resourceVersion": (object.resource_version()),
        });
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        let occurrence = Occurrence {
            involved_object,
            event_type,
            reason: reason.into(),
            message,
        };
        if self.0.try_send(occurrence).is_err() {
            tracing::trace!(reason, "dropped an event, as too many wait to be written");
        }
    }
}

struct Writer {
    client: Client,
    component: Str,
    host: Str,
}

/// The recent events of one type about one object.
struct History {
    /// The spam filter's token bucket.
    tokens: f64,
    refilled_at: Instant,
    /// The Events so far, by reason and message.
    series: HashMap<(Str, String), Arc<Series>>,
}

/// One Event object, and how often it has occurred.
struct Series {
    key: Key,
    count: AtomicU64,
}

impl Writer {
    async fn run(&self, receiver: &mut mpsc::Receiver<Occurrence>) {
        // By the object's UID and the event's type.
        let mut histories = HashMap::<(Str, &str), History>::new();
        let mut batch = Vec::new();
        while receiver.recv_many(&mut batch, BATCH).await > 0 {
            let _pending = PendingWork::in_flight();
            if histories.len() > MAX_HISTORIES {
                histories.clear();
            }
            let mut writes = Vec::<(Occurrence, Arc<Series>)>::new();
            for occurrence in batch.drain(..) {
                let uid = ObjectReference::of(&occurrence.involved_object)
                    .uid()
                    .get()
                    .into();
                let history = histories
                    .entry((uid, occurrence.event_type))
                    .or_insert_with(History::new);
                let Some(series) = history.observe(&occurrence) else {
                    continue;
                };
                // One write carries the count of all repeats in a batch.
                if !writes.iter().any(|(_, other)| Arc::ptr_eq(&series, other)) {
                    writes.push((occurrence, series));
                }
            }
            join_all(writes.iter().map(async |(occurrence, series)| {
                if let Err(error) = self.write(occurrence, series).await {
                    let event = &series.key;
                    tracing::debug!(%event, error = ?error.message, "cannot record an event");
                }
            }))
            .await;
        }
    }

    /// Patches the count of a repeated Event. Creates the Event if it is new or has expired.
    async fn write(&self, occurrence: &Occurrence, series: &Series) -> Result<()> {
        let key = &series.key;
        let count = series.count.load(Ordering::Relaxed) as i64;
        let now = Clock::now();
        let mut event = value!({"count": count, "lastTimestamp": now});
        if count > 1 {
            let patched = self.client.merge(EVENTS, key, "", event.clone()).await;
            if unless_gone(patched)?.is_some() {
                return Ok(());
            }
        }
        let other_fields = value!({
            "metadata": {"namespace": (&key.namespace), "name": (&key.name)},
            "involvedObject": (&occurrence.involved_object),
            "type": (occurrence.event_type),
            "reason": (&occurrence.reason),
            "message": (&occurrence.message),
            "firstTimestamp": now,
            "source": {"component": (&self.component), "host": (&self.host)},
            "reportingComponent": (&self.component),
            "reportingInstance": (&self.host),
        });
        event.make_map().extend(other_fields.entries());
        let collection = Key::new(&key.namespace, "");
        self.client
            .submit(EVENTS, &collection, "", Operation::Create(event))
            .await
    }
}

impl History {
    fn new() -> Self {
        Self {
            tokens: BURST,
            refilled_at: Instant::now(),
            series: HashMap::new(),
        }
    }

    /// Counts an occurrence. Returns the Event to write, unless the spam filter drops this one.
    fn observe(&mut self, occurrence: &Occurrence) -> Option<Arc<Series>> {
        let elapsed = std::mem::replace(&mut self.refilled_at, Instant::now()).elapsed();
        self.tokens = BURST.min(self.tokens + elapsed.div_duration_f64(REFILL_INTERVAL));
        let text = (occurrence.reason.clone(), occurrence.message.clone());
        let repeated = self.series.get(&text).cloned();
        if let Some(series) = &repeated {
            series.count.fetch_add(1, Ordering::Relaxed);
        }
        if self.tokens < 1.0 {
            return None;
        }
        self.tokens -= 1.0;
        if repeated.is_some() {
            return repeated;
        }
        if self.series.len() as f64 >= BURST {
            self.series.clear();
        }
        let series = Arc::new(Series {
            key: new_event_key(&occurrence.involved_object),
            count: AtomicU64::new(1),
        });
        self.series.insert(text, series.clone());
        Some(series)
    }
}

/// Names an Event after its object and the time, because `kubectl get events` sorts by name.
fn new_event_key(involved_object: &Value) -> Key {
    /// In nanoseconds since 1970. It only rises, so no two Events get the same name.
    static NEXT_SUFFIX: AtomicU64 = AtomicU64::new(0);
    let now = Clock::now();
    let nanos = now.unix() as u64 * 1_000_000_000 + now.nanos() as u64;
    NEXT_SUFFIX.fetch_max(nanos, Ordering::Relaxed);
    let suffix = NEXT_SUFFIX.fetch_add(1, Ordering::Relaxed);

    let involved_object = ObjectReference::of(involved_object);
    let name = involved_object.name().get();
    // This leaves room for the suffix within a name's 253 bytes.
    let prefix = &name[..name.floor_char_boundary(230)];
    let namespace = match involved_object.namespace().get() {
        "" => "default",
        namespace => namespace,
    };
    Key::new(namespace, &format!("{prefix}.{suffix:x}"))
}
