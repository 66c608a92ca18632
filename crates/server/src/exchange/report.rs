//! Records a request when it ends: in the metrics, in the audit log and, if it was slow, in the
//! server's log with the time of each phase.

use std::fmt::Write;
use std::time::Duration;

use skeg_audit::{Event, Stage};
use skeg_registry::trace::{Phase, Trace};

use super::Exchange;
use crate::metrics::Sample;

/// A request that takes longer than this is logged, unless it is long-running.
const SLOW: Duration = Duration::from_millis(500);
const MAX_URI_BYTES: usize = 512;
/// The status code that is recorded if the client disconnected before there was a response.
const ABANDONED: u16 = 504;

/// Each phase of a request, with its name in the log and its name in audit annotations. A phase
/// whose second name is empty gets no annotation.
const PHASES: [(Phase, &str, &str); 8] = [
    (Phase::Authentication, "authentication", "authentication"),
    (Phase::Queue, "queue", "apf-queue-wait"),
    (Phase::Authorization, "authorization", "authorization"),
    (Phase::Receiving, "receiving", ""),
    (Phase::Admission, "admission", ""),
    (Phase::Store, "store", "etcd"),
    (Phase::Encoding, "encoding", "serialize-response-object"),
    (Phase::Sending, "sending", "response-write"),
];

impl Drop for Exchange {
    fn drop(&mut self) {
        let progress = std::mem::take(self.progress.get_mut());
        let time = self.arrived.elapsed();
        let trace = &self.trace;
        let bytes = progress.response_bytes;
        let mut code = ABANDONED;
        if let Some(response) = &progress.response {
            code = response.code;
            let sending = response
                .ready_at
                .elapsed()
                .saturating_sub(progress.encoding_time);
            trace.add(Phase::Encoding, progress.encoding_time);
            trace.add(Phase::Sending, sending);
        }
        let waits = trace.time_in(Phase::Queue)
            + trace
                .webhooks()
                .iter()
                .map(|webhook| webhook.time)
                .sum::<Duration>();
        let sample = Sample {
            code,
            time,
            own_time: time.saturating_sub(waits),
            bytes,
            is_terminated: progress.is_terminated,
        };
        self.meters
            .record(self.registry.metrics(), &self.labels, &sample);

        // Moving a throwaway cluster's clock is meant to take a while.
        let is_control = self.uri.path().starts_with(crate::control::PREFIX);
        if time > SLOW && !self.is_long_running && !is_control {
            let uri = self
                .uri
                .path_and_query()
                .map_or("", |target| target.as_str());
            tracing::warn!(
                method = %self.method,
                uri = &uri[..uri.floor_char_boundary(MAX_URI_BYTES)],
                user = progress.user.as_ref().map_or("", |user| user.name.as_str()),
                status = code,
                id = ?self.id,
                request_bytes = self.request_bytes,
                response_bytes = bytes,
                "a request took {}ms ({})",
                time.as_millis(),
                explain(trace),
            );
            trace.with_event(|event| annotate(event, trace, time));
        }
        let stage = match progress.user {
            _ if progress.has_panicked => Stage::Panic,
            Some(_) => Stage::ResponseComplete,
            None => Stage::ResponseStarted,
        };
        self.trace.write_event(stage, code);
    }
}

/// Formats the time of each phase and each webhook for the log.
fn explain(trace: &Trace) -> String {
    let mut text = PHASES
        .map(|(phase, name, _)| format!("{name} {}ms", trace.time_in(phase).as_millis()))
        .join(", ");
    for webhook in trace.webhooks() {
        write!(
            text,
            "; {} webhook {:?} {}ms",
            webhook.kind,
            webhook.name,
            webhook.time.as_millis()
        )
        .unwrap_or_default();
    }
    text
}

/// Adds the `apiserver.latency.k8s.io/*` annotations to the audit event of a slow request.
fn annotate(event: &mut Event, trace: &Trace, total: Duration) {
    let webhooks = trace.webhooks();
    let times = |kind| {
        webhooks
            .iter()
            .filter(move |webhook| webhook.kind == kind)
            .map(|webhook| webhook.time)
    };
    // Mutating webhooks run one after another, and validating webhooks in parallel.
    let others = [
        ("total", total),
        ("mutating-webhook", times("mutating").sum()),
        (
            "validating-webhook",
            times("validating").max().unwrap_or_default(),
        ),
    ];
    let phases = PHASES.map(|(phase, _, name)| (name, trace.time_in(phase)));
    for (name, time) in phases.into_iter().chain(others) {
        if !name.is_empty() && !time.is_zero() {
            // Go can parse the `Debug` form of a `Duration`, such as `1.5ms`.
            event.annotate(
                format!("apiserver.latency.k8s.io/{name}"),
                format!("{time:?}"),
            );
        }
    }
}
