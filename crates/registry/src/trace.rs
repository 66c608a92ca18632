//! What is learnt about a request while it runs: where its time goes, and what its audit event
//! says.
//!
//! The trace is local to the request's task, so any code that the request calls can add to it
//! through the free functions here. Outside a request they do nothing.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use skeg_audit::{Event, Level, Stage};
use skeg_object::{Status, Str, Value, json, value};
use skeg_schema::Schema;

use crate::{Pace, Page, Reply, Resource, Result};

tokio::task_local! {
    static CURRENT: Arc<Trace>;
}

/// What a request spends time on.
#[derive(Clone, Copy)]
pub enum Phase {
    /// Finding out who the caller is.
    Authentication,
    /// Waiting in API Priority and Fairness.
    Queue,
    /// Asking the authorizers.
    Authorization,
    /// Reading the request's body.
    Receiving,
    /// Running admission plugins, with their webhooks.
    Admission,
    /// Reading from or committing to the store.
    Store,
    /// Encoding the response.
    Encoding,
    /// Writing the response to the client.
    Sending,
}

/// The record of one request.
#[derive(Default)]
pub struct Trace {
    nanoseconds: [AtomicU64; Phase::Sending as usize + 1],
    webhooks: Mutex<Vec<WebhookTime>>,
    event: OnceLock<Box<Mutex<Event>>>,
    /// Audit annotations from authentication, which runs before there is an audit event.
    early_annotations: Mutex<Vec<(String, String)>>,
    /// A warning from authentication, for the client.
    credential_warning: OnceLock<&'static str>,
}

/// How long a request has waited for one webhook.
#[derive(Clone)]
pub struct WebhookTime {
    /// `mutating`, `validating` or `conversion`.
    pub kind: &'static str,
    /// The webhook's name.
    pub name: Str,
    /// The total of all calls to it.
    pub time: Duration,
}

impl Trace {
    /// Makes this the current trace while `work` runs.
    pub fn follow<F: Future>(
        self: &Arc<Self>,
        work: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), work)
    }

    /// Adds time to a phase.
    pub fn add(&self, phase: Phase, time: Duration) {
        self.nanoseconds[phase as usize].fetch_add(time.as_nanos() as u64, Ordering::Relaxed);
    }

    /// The time that a phase has taken so far.
    pub fn time_in(&self, phase: Phase) -> Duration {
        Duration::from_nanos(self.nanoseconds[phase as usize].load(Ordering::Relaxed))
    }

    /// The webhooks that the request has waited for.
    pub fn webhooks(&self) -> Vec<WebhookTime> {
        self.webhooks.lock().clone()
    }

    /// The warning that [`warn_of_credential`] left.
    pub fn credential_warning(&self) -> Option<&'static str> {
        self.credential_warning.get().copied()
    }

    /// Writes the audit event's `RequestReceived` stage, and keeps the event for the later stages.
    /// If the log is strict and cannot be written, the request fails.
    pub fn arrive(&self, event: Event) -> Result<()> {
        if !event.write(Stage::RequestReceived) {
            return Err(Status::internal("failed to store audit event"));
        }
        self.audit_as(event);
        Ok(())
    }

    /// Attaches the request's audit event, without writing any stage.
    pub fn audit_as(&self, mut event: Event) {
        for (key, value) in self.early_annotations.lock().drain(..) {
            event.annotate(key, value);
        }
        self.event.get_or_init(|| Box::new(Mutex::new(event)));
    }

    /// Writes a stage of the audit event, if there is one, with the response's HTTP status.
    pub fn write_event(&self, stage: Stage, code: u16) {
        self.with_event(|event| {
            event.set_code(code);
            event.write(stage)
        });
    }

    /// Changes the audit event. Returns `None` if the request is not audited.
    pub fn with_event<T>(&self, change: impl FnOnce(&mut Event) -> T) -> Option<T> {
        self.event.get().map(|event| change(&mut event.lock()))
    }
}

/// Runs `change` on the current request's trace. Returns `None` outside a request.
fn with_current<T>(change: impl FnOnce(&Arc<Trace>) -> T) -> Option<T> {
    CURRENT.try_with(change).ok()
}

/// Charges the time since `start` to the current request, and returns it.
pub fn spent(phase: Phase, start: Instant) -> Duration {
    let time = start.elapsed();
    with_current(|trace| trace.add(phase, time));
    time
}

/// Adds the time of one call to a webhook to the current request.
pub fn waited_for_webhook(kind: &'static str, name: &str, time: Duration) {
    let note = |trace: &Arc<Trace>| {
        let mut webhooks = trace.webhooks.lock();
        match webhooks
            .iter_mut()
            .find(|known| known.kind == kind && known.name == name)
        {
            Some(known) => known.time += time,
            None => webhooks.push(WebhookTime {
                kind,
                name: name.into(),
                time,
            }),
        }
    };
    with_current(note);
}

/// Makes the response to the current request warn its client about its credential. The first
/// warning counts.
pub fn warn_of_credential(warning: &'static str) {
    with_current(|trace| {
        trace.credential_warning.get_or_init(|| warning);
    });
}

/// Annotates the current request's audit event, which need not exist yet.
pub fn annotate_early(key: String, value: String) {
    let note = |trace: &Arc<Trace>| match trace.event.get() {
        Some(event) => event.lock().annotate(key, value),
        None => trace.early_annotations.lock().push((key, value)),
    };
    with_current(note);
}

/// Changes the current request's audit event, if it has one of at least this level.
pub fn audit<T>(level: Level, change: impl FnOnce(&mut Event) -> T) -> Option<T> {
    let change = |event: &mut Event| (event.level() >= level).then(|| change(event));
    with_current(|trace| trace.with_event(change))??
}

/// Adds the decoded body of a create or an update to the audit event.
pub(crate) fn received(schema: &Schema, object: &Value) {
    audit(Level::Metadata, |event| event.identify(object));
    audit(Level::Request, |event| {
        let mut text = Vec::new();
        schema.write_json(
            &trimmed(object.clone(), event.omits_managed_fields()),
            &mut text,
        );
        event.request = Some(text);
    });
}

/// Adds a body that is not an object of the resource, such as a patch, to the audit event.
pub fn audit_request_body(body: &Value) {
    audit(Level::Request, |event| {
        event.request = Some(json::to_vec(body))
    });
}

/// Adds a request's failure to the audit event.
pub fn failed(error: &Status) {
    audit(Level::Metadata, |event| {
        let status = error.to_value();
        event.set_status(&status);
        event.response = (event.level() == Level::RequestResponse).then(|| json::to_vec(&status));
    });
}

/// Adds the response about one object to the audit event.
pub fn replied(reply: &Reply) {
    audit(Level::Metadata, |event| {
        let logs_response = event.level() == Level::RequestResponse;
        let may_be_status = reply.schema.is_some();
        if !logs_response && !may_be_status {
            return;
        }
        let Ok(tree) = reply.object.tree() else {
            return;
        };
        if may_be_status && tree.kind() == "Status" {
            event.set_status(&tree);
        }
        event.response =
            logs_response.then(|| json::to_vec(&trimmed(tree, event.omits_managed_fields())));
    });
}

/// Adds a list's response to the audit event. It is encoded item by item, as it can be very large.
pub async fn listed(resource: &Resource, page: &Page) -> Result<()> {
    let Some(omits) = audit(Level::RequestResponse, |event| event.omits_managed_fields()) else {
        return Ok(());
    };
    let mut metadata = value!({"resourceVersion": (page.revision.to_string())});
    if let Some(token) = &page.continue_token {
        metadata.set("continue", token.as_str());
    }
    let head = value!({
        "apiVersion": (&resource.api_version), "kind": (&resource.list_kind), "metadata": metadata,
    });
    let mut text = json::to_vec(&head);
    let mut pace = Pace::default();
    text.splice(text.len() - 1.., *br#","items":["#);
    for (index, item) in page.items.iter().enumerate() {
        let mut tree = trimmed(item.tree()?, omits);
        tree.make_map()
            .retain(|key, _| resource.is_custom() || !matches!(key, "apiVersion" | "kind"));
        if index > 0 {
            text.push(b',');
        }
        json::write(&tree, &mut text);
        pace.step().await;
    }
    text.extend_from_slice(b"]}");
    audit(Level::RequestResponse, |event| event.response = Some(text));
    Ok(())
}

/// Drops the managed fields if the audit policy says `omitManagedFields`.
fn trimmed(mut object: Value, omits_managed_fields: bool) -> Value {
    if let Some(metadata) = object.get_mut("metadata").filter(|_| omits_managed_fields) {
        metadata.remove("managedFields");
    }
    object
}
