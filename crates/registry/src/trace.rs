//! What is learnt about a request while it runs: where its time goes, and what its audit event
//! says.
//!
//! The trace belongs to the task, so any part can add to it. Outside a request, that does nothing.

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
    Authentication,
    Queue,
    Authorization,
    Receiving,
    /// Includes its webhooks.
    Admission,
    Store,
    Encoding,
    Sending,
}

#[derive(Default)]
pub struct Trace {
    nanoseconds: [AtomicU64; Phase::Sending as usize + 1],
    webhooks: Mutex<Vec<WebhookTime>>,
    event: OnceLock<Box<Mutex<Event>>>,
    /// From authentication, which comes before there is an event.
    early_annotations: Mutex<Vec<(String, String)>>,
    /// From authentication too, for the client.
    credential_warning: OnceLock<&'static str>,
}

#[derive(Clone)]
pub struct WebhookTime {
    /// `mutating`, `validating` or `conversion`.
    pub kind: &'static str,
    pub name: Str,
    pub time: Duration,
}

impl Trace {
    /// Makes this the trace of `work`.
    pub fn follow<F: Future>(
        self: &Arc<Self>,
        work: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), work)
    }

    pub fn add(&self, phase: Phase, time: Duration) {
        self.nanoseconds[phase as usize].fetch_add(time.as_nanos() as u64, Ordering::Relaxed);
    }

    pub fn time_in(&self, phase: Phase) -> Duration {
        Duration::from_nanos(self.nanoseconds[phase as usize].load(Ordering::Relaxed))
    }

    pub fn webhooks(&self) -> Vec<WebhookTime> {
        self.webhooks.lock().clone()
    }

    pub fn credential_warning(&self) -> Option<&'static str> {
        self.credential_warning.get().copied()
    }

    /// Records that a request has arrived, and keeps its event for the later stages.
    pub fn arrive(&self, event: Event) -> Result<()> {
        if !event.write(Stage::RequestReceived) {
            return Err(Status::internal("failed to store audit event"));
        }
        self.audit_as(event);
        Ok(())
    }

    pub fn audit_as(&self, mut event: Event) {
        for (key, value) in self.early_annotations.lock().drain(..) {
            event.annotate(key, value);
        }
        self.event.get_or_init(|| Box::new(Mutex::new(event)));
    }

    pub fn write_event(&self, stage: Stage, code: u16) {
        self.with_event(|event| {
            event.set_code(code);
            event.write(stage)
        });
    }

    /// Gives `None` if the request is not audited.
    pub fn with_event<T>(&self, change: impl FnOnce(&mut Event) -> T) -> Option<T> {
        self.event.get().map(|event| change(&mut event.lock()))
    }
}

/// Charges the time since `start` to the current request, and returns it.
pub fn spent(phase: Phase, start: Instant) -> Duration {
    let time = start.elapsed();
    CURRENT
        .try_with(|trace| trace.add(phase, time))
        .unwrap_or_default();
    time
}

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
    CURRENT.try_with(note).unwrap_or_default();
}

/// Has the answer to the current request warn its client about its credential.
pub fn warn_of_credential(warning: &'static str) {
    CURRENT
        .try_with(|trace| trace.credential_warning.set(warning).unwrap_or_default())
        .unwrap_or_default();
}

/// Annotates the current request's audit event, which need not exist yet.
pub fn annotate_early(key: String, value: String) {
    let note = |trace: &Arc<Trace>| match trace.event.get() {
        Some(event) => event.lock().annotate(key, value),
        None => trace.early_annotations.lock().push((key, value)),
    };
    CURRENT.try_with(note).unwrap_or_default();
}

/// Changes the current request's audit event, if it has one of at least this level.
pub fn audit<T>(level: Level, change: impl FnOnce(&mut Event) -> T) -> Option<T> {
    let change = |event: &mut Event| (event.level() >= level).then(|| change(event));
    CURRENT
        .try_with(|trace| trace.with_event(change))
        .ok()
        .flatten()
        .flatten()
}

/// Notes the decoded object of a create or update.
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

/// Notes a body that is not an object of the resource, such as a patch.
pub fn received_other(body: &Value) {
    audit(Level::Request, |event| {
        event.request = Some(json::to_vec(body))
    });
}

pub fn failed(error: &Status) {
    audit(Level::Metadata, |event| {
        let status = error.to_value();
        event.set_status(&status);
        event.response = (event.level() == Level::RequestResponse).then(|| json::to_vec(&status));
    });
}

pub fn replied(reply: &Reply) {
    audit(Level::Metadata, |event| {
        let is_shown = event.level() == Level::RequestResponse;
        let Some(Ok(tree)) = (is_shown || reply.schema.is_some()).then(|| reply.object.tree())
        else {
            return;
        };
        if tree.kind() == "Status" && reply.schema.is_some() {
            event.set_status(&tree);
        }
        event.response =
            is_shown.then(|| json::to_vec(&trimmed(tree, event.omits_managed_fields())));
    });
}

pub async fn listed(resource: &Resource, page: &Page) -> Result<()> {
    let Some(omits) = audit(Level::RequestResponse, |event| event.omits_managed_fields()) else {
        return Ok(());
    };
    let mut metadata = value!({"resourceVersion": (page.revision.to_string())});
    for token in page.continue_token.iter() {
        metadata.set("continue", token.as_str());
    }
    let head = value!({"apiVersion": (&resource.api_version), "kind": (&resource.list_kind), "metadata": metadata});
    let mut text = json::to_vec(&head);
    let mut pace = Pace::default();
    text.splice(text.len() - 1.., *br#","items":["#);
    for (index, item) in page.items.iter().enumerate() {
        let mut tree = trimmed(item.tree()?, omits);
        tree.make_map()
            .retain(|key, _| resource.is_custom() || !matches!(key, "apiVersion" | "kind"));
        text.extend((index > 0).then_some(b','));
        json::write(&tree, &mut text);
        pace.step().await;
    }
    text.extend_from_slice(b"]}");
    audit(Level::RequestResponse, |event| event.response = Some(text));
    Ok(())
}

fn trimmed(mut object: Value, omits_managed_fields: bool) -> Value {
    if let Some(metadata) = object.get_mut("metadata").filter(|_| omits_managed_fields) {
        metadata.remove("managedFields");
    }
    object
}
