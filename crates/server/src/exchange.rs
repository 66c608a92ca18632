//! One request, from its arrival until the last byte of its answer. Its end is measured, audited
//! and, if late, logged.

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
use crate::connection::{Busy, Origin};
use crate::flow::{self, Seats};
use crate::handler::Request;
use crate::metrics::{Labels, RequestMeters};
use crate::{Result, Server};

tokio::task_local! {
    static CURRENT: Arc<Exchange>;
}

/// The request ends when the last handle on this is dropped.
pub(crate) struct Exchange {
    registry: Arc<Registry>,
    meters: Arc<RequestMeters>,
    trace: Arc<Trace>,
    labels: Labels,
    id: HeaderValue,
    method: Method,
    uri: Uri,
    arrived: Instant,
    request_bytes: u64,
    /// A watch or a stream, which has no time limit.
    pub is_long_running: bool,
    /// How long any other may take, and how long any may keep its seats.
    pub timeout: Duration,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// Who has authenticated.
    user: Option<Arc<User>>,
    /// Keeps the connection from being closed as idle.
    busy: Option<Busy>,
    seats: Option<(Option<Seats>, Counted)>,
    headers: Option<flow::Labels>,
    open: Option<Counted>,
    /// The status of the answer, and when that was ready to be sent.
    answer: Option<(u16, Instant)>,
    response_bytes: usize,
    /// The time for making the parts of a streamed body.
    making: Duration,
    is_terminated: bool,
    has_panicked: bool,
}

/// Counts as one in a gauge while it lives.
struct Counted(Gauge);

impl Counted {
    fn new(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

pub(crate) fn is_stream(access: &Access<'_>) -> bool {
    matches!(
        access.subresource,
        "attach" | "exec" | "log" | "portforward" | "proxy"
    )
}

/// The time that the client allows, if it sets a limit.
pub(crate) fn asked_timeout(request: &Request<'_>) -> Result<Option<Duration>> {
    let Some(text) = request
        .query
        .get("timeout")
        .filter(|text| !matches!(*text, "" | "0"))
    else {
        return Ok(None);
    };
    let refusal = |_| {
        Status::bad_request(format_args!(
            "invalid timeout specified in the request URL: {text:?}"
        ))
    };
    let asked: jiff::SignedDuration = text.parse().map_err(refusal)?;
    Ok(asked.is_positive().then(|| asked.unsigned_abs()))
}

impl Exchange {
    pub(crate) fn begin(
        server: &Server,
        request: &Request<'_>,
        access: &Access<'_>,
        id: HeaderValue,
        request_bytes: u64,
    ) -> Arc<Self> {
        let is_long_running = access.verb == "watch" || is_stream(access);
        let asked = asked_timeout(request)
            .ok()
            .flatten()
            .filter(|_| !is_long_running);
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
            timeout: asked
                .unwrap_or(Duration::MAX)
                .min(server.config.limits.timeout),
            progress: Mutex::default(),
        })
    }

    /// Makes this the current exchange of `work`.
    pub(crate) fn follow<F: Future>(
        self: &Arc<Self>,
        work: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), self.trace.follow(work))
    }

    pub(crate) fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Arc::clone).ok()
    }

    /// Starts the audit event, for the user who has authenticated.
    pub(crate) fn attribute(
        &self,
        user: &Arc<User>,
        from: (&Origin, &Request<'_>),
        access: &Access<'_>,
    ) -> Result<()> {
        self.trace
            .add(Phase::Authentication, self.arrived.elapsed());
        let mut progress = self.progress.lock();
        progress.user = Some(user.clone());
        progress.busy = Some(
            from.0
                .activity
                .begin(user.name != skeg_object::users::ANONYMOUS),
        );
        drop(progress);
        self.event(Some(user), from, access)
            .map_or(Ok(()), |event| self.trace.arrive(event))
    }

    /// A request that fails before it has a user is audited too.
    pub(crate) fn attribute_to_nobody(&self, from: (&Origin, &Request<'_>), access: &Access<'_>) {
        if self.progress.lock().user.is_none() {
            self.trace
                .add(Phase::Authentication, self.arrived.elapsed());
            if let Some(event) = self.event(None, from, access) {
                self.trace.audit_as(event);
            }
        }
    }

    fn event(
        &self,
        user: Option<&User>,
        from: (&Origin, &Request<'_>),
        access: &Access<'_>,
    ) -> Option<Event> {
        self.registry.audit()?.begin(user, access, || {
            origin::describe(from.0, from.1, &self.id, self.arrived)
        })
    }

    /// Waits for the request's turn. The error is the seconds after which to try again.
    pub(crate) async fn queue(
        &self,
        server: &Server,
        asked: (&User, &Access<'_>, &Request<'_>),
    ) -> Result<(), u32> {
        if is_stream(asked.1) {
            return Ok(());
        }
        let kind = usize::from(flow::mutates(asked.1));
        let since = Instant::now();
        let mut headers = None;
        let _waiting = Counted::new(&self.meters.waiting[kind]);
        let patience = (self.timeout / 4).min(Duration::from_secs(60));
        let outcome = server
            .flow
            .admit(&self.registry, asked, patience, &mut headers)
            .await;
        self.trace.add(Phase::Queue, since.elapsed());
        let mut progress = self.progress.lock();
        progress.headers = headers;
        progress.is_terminated = outcome.is_err();
        outcome
            .map(|seats| progress.seats = Some((seats, Counted::new(&self.meters.running[kind]))))
    }

    /// Gives back the seats when `signal` comes or its sender is dropped, or else when the time is
    /// up.
    pub(crate) fn keep_seats_until(&self, signal: oneshot::Receiver<()>) {
        let seats = self.progress.lock().seats.take();
        let left = self.timeout.saturating_sub(self.arrived.elapsed());
        tokio::spawn(async move { drop((tokio::time::timeout(left, signal).await, seats)) });
    }

    pub(crate) fn timed_out(&self) -> Status {
        self.progress.lock().is_terminated = true;
        Status::timeout("request did not complete within the allotted timeout")
    }

    pub(crate) fn panicked(&self) -> Status {
        self.progress.lock().has_panicked = true;
        Status::internal("this request made the server panic; its log says where")
    }
}
