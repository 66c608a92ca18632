//! The state of one request, from its arrival until the last byte of its response.
//!
//! The handler creates an [`Exchange`] for each request. It holds the request's timeout, flow
//! control seats and trace. When it is dropped, the request is recorded in the metrics and the
//! audit log, and is logged if it was slow.

mod body;
mod origin;
mod report;

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{HeaderValue, Method, Uri};
use parking_lot::Mutex;
use prometheus::Gauge;
use skeg_audit::Event;
use skeg_object::{Access, Status, User};
use skeg_registry::Registry;
use skeg_registry::trace::{Phase, Trace};
use tokio::sync::oneshot;

use self::origin::AUDIT_ID;
pub(crate) use self::origin::assign_id;
use crate::connection::{ClientConnection, InFlight};
use crate::metrics::{Labels, RequestMetrics};
use crate::priority_and_fairness::{self, RetryAfter, Seats};
use crate::request::Request;
use crate::{Result, Server};

tokio::task_local! {
    static CURRENT: Arc<Exchange>;
}

/// One request and its response. The request ends when the last reference to this is dropped.
pub(crate) struct Exchange {
    registry: Arc<Registry>,
    meters: Arc<RequestMetrics>,
    trace: Arc<Trace>,
    labels: Labels,
    /// The audit ID.
    id: HeaderValue,
    method: Method,
    uri: Uri,
    arrived: Instant,
    request_bytes: u64,
    /// Whether this is a watch or a stream such as `exec`, to which the timeout does not apply.
    pub is_long_running: bool,
    /// The time limit of a request that is not long-running. For all requests, it also limits how
    /// long they hold their flow control seats.
    pub timeout: Duration,
    progress: Mutex<Progress>,
}

/// The parts of an exchange that change as the request is handled.
#[derive(Default)]
struct Progress {
    /// The authenticated user, before any impersonation.
    user: Option<Arc<User>>,
    acting_user: Option<Arc<User>>,
    /// Keeps the connection from being closed as idle.
    busy: Option<InFlight>,
    seats: Option<Execution>,
    /// The response headers that name the request's FlowSchema and priority level.
    headers: Option<priority_and_fairness::ClassificationHeaders>,
    /// The request's count in the gauge of long-running requests.
    long_running: Option<GaugeGuard>,
    response: Option<ResponseStart>,
    response_bytes: usize,
    /// The time spent producing the chunks of a streamed body.
    encoding_time: Duration,
    /// Whether the server gave up on the request, because of overload or a timeout.
    is_terminated: bool,
    has_panicked: bool,
}

/// What a request holds while flow control counts it as executing.
struct Execution {
    /// `None` if no limit applies to the request.
    _seats: Option<Seats>,
    /// The request's count in the in-flight gauge.
    _in_flight: GaugeGuard,
}

/// A response that is ready to be sent.
struct ResponseStart {
    code: u16,
    ready_at: Instant,
}

/// A guard that adds one to a gauge until it is dropped.
struct GaugeGuard(Gauge);

impl GaugeGuard {
    fn new(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for GaugeGuard {
    fn drop(&mut self) {
        self.0.dec();
    }
}

/// Whether a request is for a subresource that streams from a node, a pod or a Service.
pub(crate) fn is_stream(access: &Access<'_>) -> bool {
    matches!(
        access.subresource,
        "attach" | "exec" | "log" | "portforward" | "proxy"
    )
}

/// Parses the `timeout` query parameter. Returns `None` if the client sets no limit.
pub(crate) fn requested_timeout(request: &Request<'_>) -> Result<Option<Duration>> {
    let text = request.query.get("timeout").unwrap_or_default();
    if matches!(text, "" | "0") {
        return Ok(None);
    }
    let malformed = |_| {
        Status::bad_request(format_args!(
            "invalid timeout specified in the request URL: {text:?}"
        ))
    };
    let asked: jiff::SignedDuration = text.parse().map_err(malformed)?;
    Ok(asked.is_positive().then(|| asked.unsigned_abs()))
}

impl Exchange {
    /// Starts tracking a request that has just arrived.
    pub(crate) fn begin(
        server: &Server,
        request: &Request<'_>,
        access: &Access<'_>,
        id: HeaderValue,
        request_bytes: u64,
    ) -> Arc<Self> {
        let is_long_running = access.verb == "watch" || is_stream(access);
        // The handler rejects an invalid timeout later, when it can send an error response.
        let max_timeout = server.config.limits.timeout;
        let timeout = match requested_timeout(request) {
            Ok(Some(requested)) if !is_long_running => requested.min(max_timeout),
            _ => max_timeout,
        };
        Arc::new(Self {
            registry: server.config.registry.clone(),
            meters: server.meters.clone(),
            trace: Arc::default(),
            labels: Labels::of(server.registry(), access, request),
            id,
            method: request.head.method.clone(),
            uri: request.head.uri.clone(),
            arrived: Instant::now(),
            request_bytes,
            is_long_running,
            timeout,
            progress: Mutex::default(),
        })
    }

    /// Runs `work` with this exchange and its trace as the task's current ones.
    pub(crate) fn follow<F: Future>(
        self: &Arc<Self>,
        work: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), self.trace.follow(work))
    }

    /// Returns the exchange of the request that the current task is handling.
    pub(crate) fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Arc::clone).ok()
    }

    /// Records the authenticated user, and starts the request's audit event.
    pub(crate) fn set_user(
        &self,
        user: &Arc<User>,
        origin: &ClientConnection,
        request: &Request<'_>,
        access: &Access<'_>,
    ) -> Result<()> {
        self.trace
            .add(Phase::Authentication, self.arrived.elapsed());
        let mut progress = self.progress.lock();
        progress.user = Some(user.clone());
        let is_authenticated = user.name != skeg_object::users::ANONYMOUS;
        progress.busy = Some(origin.activity.begin(is_authenticated));
        drop(progress);
        match self.event(Some(user), origin, request, access) {
            Some(event) => self.trace.arrive(event),
            None => Ok(()),
        }
    }

    /// Records the user after any impersonation, for the observer.
    pub(crate) fn set_acting_user(&self, user: &Arc<User>) {
        self.progress.lock().acting_user = Some(user.clone());
    }

    pub(crate) fn acting_user(&self) -> Option<Arc<User>> {
        self.progress.lock().acting_user.clone()
    }

    /// Starts an audit event without a user, if the request has failed before it was authenticated.
    pub(crate) fn audit_unauthenticated(
        &self,
        origin: &ClientConnection,
        request: &Request<'_>,
        access: &Access<'_>,
    ) {
        if self.progress.lock().user.is_some() {
            return;
        }
        self.trace
            .add(Phase::Authentication, self.arrived.elapsed());
        if let Some(event) = self.event(None, origin, request, access) {
            self.trace.audit_as(event);
        }
    }

    /// Creates the audit event, unless auditing is off or the policy omits this request.
    fn event(
        &self,
        user: Option<&User>,
        origin: &ClientConnection,
        request: &Request<'_>,
        access: &Access<'_>,
    ) -> Option<Event> {
        self.registry.audit()?.begin(user, access, || {
            origin::describe(origin, request, &self.id, self.arrived)
        })
    }

    /// Waits until flow control admits the request. Streams such as `exec` are exempt.
    pub(crate) async fn queue(
        &self,
        server: &Server,
        user: &User,
        access: &Access<'_>,
        request: &Request<'_>,
    ) -> Result<(), RetryAfter> {
        if is_stream(access) {
            return Ok(());
        }
        let kind = usize::from(priority_and_fairness::mutates(access));
        let since = Instant::now();
        let mut headers = None;
        let _waiting = GaugeGuard::new(&self.meters.waiting[kind]);
        let max_wait = (self.timeout / 4).min(Duration::from_secs(60));
        let outcome = server
            .flow
            .admit(
                &self.registry,
                user,
                access,
                request,
                max_wait,
                &mut headers,
            )
            .await;
        self.trace.add(Phase::Queue, since.elapsed());
        let mut progress = self.progress.lock();
        progress.headers = headers;
        progress.is_terminated = outcome.is_err();
        progress.seats = Some(Execution {
            _seats: outcome?,
            _in_flight: GaugeGuard::new(&self.meters.running[kind]),
        });
        Ok(())
    }

    /// Releases the flow control seats when `signal` fires or its sender is dropped, or at the
    /// latest when the request's timeout has passed.
    pub(crate) fn keep_seats_until(&self, signal: oneshot::Receiver<()>) {
        let seats = self.progress.lock().seats.take();
        let remaining = self.timeout.saturating_sub(self.arrived.elapsed());
        tokio::spawn(async move {
            // It does not matter which of the three ends the wait.
            drop(tokio::time::timeout(remaining, signal).await);
            drop(seats);
        });
    }

    /// Records that the request timed out, and returns the error for its client.
    pub(crate) fn timed_out(&self) -> Status {
        self.progress.lock().is_terminated = true;
        Status::timeout("request did not complete within the allotted timeout")
    }

    /// Records that the handler panicked, and returns the error for its client.
    pub(crate) fn panicked(&self) -> Status {
        self.progress.lock().has_panicked = true;
        Status::internal("this request made the server panic; its log says where")
    }
}
