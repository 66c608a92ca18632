//! Kubernetes auditing: the policy, the events and the log backend.
//!
//! The server calls [`Audit::begin`] for each request. The [`Policy`] decides whether it gets an
//! [`Event`], which the server and the registry then fill in and write at each [`Stage`].

#![warn(missing_docs)]

mod event;
mod file;
mod log;
mod policy;

use std::sync::Arc;

use prometheus::{IntCounterVec, Opts};
use skeg_object::{Access, User};

pub use self::event::{Event, Origin};
pub use self::file::Rotation;
use self::log::Log;
pub use self::log::{Format, LogOptions, Mode};
pub use self::policy::{Level, Policy, PolicyError, RuleError, Stage};

/// A cluster's audit policy and the log that its events go to.
pub struct Audit {
    policy: Policy,
    log: Log,
    levels: IntCounterVec,
}

impl Audit {
    /// Opens the log, and registers the `apiserver_audit_*` counters with `metrics`.
    pub fn open(
        policy: Policy,
        options: &LogOptions,
        metrics: &prometheus::Registry,
        supervisor: &skeg_supervisor::Supervisor,
    ) -> std::io::Result<Self> {
        let levels = counter(
            metrics,
            "apiserver_audit_level_total",
            "Requests by their audit level",
            &["level"],
        );
        Ok(Self {
            policy,
            log: Log::open(options, metrics, supervisor)?,
            levels,
        })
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
        self.log.flush();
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
        .expect("a cluster has one audit log");
    counter
}
