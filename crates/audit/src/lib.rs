//! Kubernetes auditing: the policy, the events and the log and webhook backends.
//!
//! The server calls [`Audit::begin`] for each request. The [`Policy`] decides whether it gets an
//! [`Event`], which the server and the registry then fill in and write at each [`Stage`].

#![warn(missing_docs)]

mod event;
mod file;
mod log;
mod policy;
mod webhook;

use std::io;
use std::sync::Arc;

use prometheus::{IntCounter, IntCounterVec, Opts};
use skeg_object::{Access, User};
use skeg_supervisor::Supervisor;

pub use self::event::{Event, Origin};
pub use self::file::Rotation;
use self::log::Log;
pub use self::log::{Format, LogOptions, Mode};
pub use self::policy::{Level, Policy, PolicyError, RuleError, Stage};
use self::webhook::Webhook;
pub use self::webhook::{Recipient, Undelivered, WebhookOptions};

/// A cluster's audit policy, and the backends that its events go to.
pub struct Audit {
    policy: Policy,
    log: Option<Log>,
    webhook: Option<Webhook>,
    levels: IntCounterVec,
    errors: IntCounterVec,
    events: IntCounter,
    rejections: IntCounter,
}

/// Counts the events that one backend has lost.
#[derive(Clone)]
struct Losses(IntCounter);

impl Losses {
    /// Returns `false`, for "not written". Losses are logged ever more rarely, so that a full disk
    /// does not flood the server's log too.
    fn record(&self, events: u64, why: &dyn std::fmt::Display) -> bool {
        let before = self.0.get();
        self.0.inc_by(events);
        let lost = before + events;
        if lost.checked_ilog2() > before.checked_ilog2() {
            tracing::error!(%why, lost, "cannot write an audit event");
        }
        false
    }
}

impl Audit {
    /// Registers the `apiserver_audit_*` counters with `metrics`. There is no backend yet.
    pub fn new(policy: Policy, metrics: &prometheus::Registry) -> Self {
        let plain = |name, help| counter(metrics, name, help, &[]).with_label_values::<&str>(&[]);
        Self {
            policy,
            log: None,
            webhook: None,
            levels: counter(
                metrics,
                "apiserver_audit_level_total",
                "Requests by their audit level",
                &["level"],
            ),
            errors: counter(
                metrics,
                "apiserver_audit_error_total",
                "Audit events that were lost",
                &["plugin"],
            ),
            events: plain("apiserver_audit_event_total", "Audit events that were made"),
            rejections: plain(
                "apiserver_audit_requests_rejected_total",
                "Requests refused as an audit backend failed",
            ),
        }
    }

    /// Opens the log, to which events then go.
    pub fn add_log(&mut self, options: &LogOptions, supervisor: &Supervisor) -> io::Result<()> {
        self.log = Some(Log::open(options, self.losses_of("log"), supervisor)?);
        Ok(())
    }

    /// Has events posted to `recipient`.
    pub fn add_webhook(
        &mut self,
        options: WebhookOptions,
        recipient: Box<dyn Recipient>,
        supervisor: &Supervisor,
    ) -> io::Result<()> {
        let losses = self.losses_of("webhook");
        self.webhook = Some(Webhook::start(options, recipient, losses, supervisor)?);
        Ok(())
    }

    fn losses_of(&self, backend: &str) -> Losses {
        Losses(self.errors.with_label_values(&[backend]))
    }

    /// Starts the event for a request, unless the policy's level for it is `None`. There is no
    /// `user` if authentication failed.
    pub fn begin(
        self: &Arc<Self>,
        user: Option<&User>,
        access: &Access<'_>,
        origin: impl FnOnce() -> Origin,
    ) -> Option<Event> {
        let config = self.policy.config_for(user, access);
        self.levels.with_label_values(&[config.level.name()]).inc();
        (config.level > Level::None)
            .then(|| Event::new(self.clone(), config, user, access, origin()))
    }

    /// Blocks until all buffered events have been written.
    pub fn flush(&self) {
        if let Some(log) = &self.log {
            log.flush();
        }
        if let Some(webhook) = &self.webhook {
            webhook.flush();
        }
    }
}

/// Generates an audit ID. It is a random UUID that only tells requests apart, and is not a secret.
pub fn new_id() -> String {
    uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes())
        .into_uuid()
        .to_string()
}

fn counter(
    metrics: &prometheus::Registry,
    name: &str,
    help: &str,
    labels: &[&str],
) -> IntCounterVec {
    let counter = IntCounterVec::new(Opts::new(name, help), labels).expect("the names are valid");
    metrics
        .register(Box::new(counter.clone()))
        .expect("a cluster has one audit policy");
    counter
}
