//! API Priority and Fairness (APF): decides which requests run now, which wait, and which get 429.
//!
//! The server's concurrency is counted in seats. A FlowSchema assigns each request to a priority
//! level and a flow (`schemas`). Each level has a share of the seats (`levels`), and serves its
//! waiting requests by fair queuing (`queues`). With APF off, plain max-in-flight limits apply
//! instead. The handler calls this module after authentication and before authorization.

mod levels;
mod metrics;
mod queues;
mod schemas;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{HeaderName, HeaderValue};
use parking_lot::Mutex;
use skeg_object::{Access, User};
use skeg_registry::{Collection, Families, Object, Registry, collection_of};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use self::levels::{Levels, QueuePosition, Rejection};
use self::metrics::{FlowMetrics, SchemaMetrics};
use self::schemas::FlowSchema;
use crate::request::Request;

const GROUP: &str = "flowcontrol.apiserver.k8s.io";
/// A list takes one seat for this many bytes of objects.
const BYTES_PER_SEAT: usize = 100_000;
/// The most seats that one request takes.
const MAX_SEATS: usize = 10;

/// Limits on the number of concurrent requests, and on their duration.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Whether API Priority and Fairness is on. If so, the sum of the two limits is divided among
    /// the priority levels. If not, each limit applies by itself, and 0 means no limit.
    pub priority_and_fairness: bool,
    /// The most read-only requests in flight (`--max-requests-inflight`).
    pub reads: u32,
    /// The most mutating requests in flight (`--max-mutating-requests-inflight`).
    pub writes: u32,
    /// The longest that a request may take, unless it is long-running (`--request-timeout`).
    pub timeout: Duration,
}

/// The server's flow control.
pub(crate) enum Flow {
    /// API Priority and Fairness.
    PriorityAndFairness(Box<PriorityAndFairness>),
    /// Max-in-flight limits. `None` means no limit.
    MaxInFlight {
        read_only: Option<Arc<Semaphore>>,
        mutating: Option<Arc<Semaphore>>,
    },
}

/// The API Priority and Fairness controller.
pub(crate) struct PriorityAndFairness {
    flow_schemas: Collection,
    priority_levels: Collection,
    state: Arc<Mutex<State>>,
    metrics: FlowMetrics,
}

struct State {
    /// The revisions of the two collections from which the configuration was built.
    seen: [u64; 2],
    schemas: Vec<Arc<FlowSchema>>,
    levels: Levels,
}

/// The rejection of a request, with the number of seconds for its `Retry-After` header.
pub(crate) struct RetryAfter(pub u32);

/// Permission for a request to run. Dropping it releases the seats.
pub(crate) enum Seats {
    PriorityAndFairness { _ticket: Ticket },
    MaxInFlight { _permit: OwnedSemaphorePermit },
}

/// A request that APF has queued or started. Dropping it removes the request from its level.
pub(crate) struct Ticket {
    state: Arc<Mutex<State>>,
    schema: Arc<FlowSchema>,
    metrics: Arc<SchemaMetrics>,
    position: QueuePosition,
    is_watch: bool,
    arrived: Instant,
    started: Option<Instant>,
    has_timed_out: bool,
}

/// The response headers with the UIDs of the request's FlowSchema and priority level.
pub(crate) type ClassificationHeaders = [(HeaderName, HeaderValue); 2];

impl Flow {
    pub(crate) fn new(limits: Limits, registry: &Registry) -> Self {
        let Limits {
            priority_and_fairness,
            reads,
            writes,
            ..
        } = limits;
        if !priority_and_fairness {
            let limit = |max: u32| (max > 0).then(|| Arc::new(Semaphore::new(max as usize)));
            return Self::MaxInFlight {
                read_only: limit(reads),
                mutating: limit(writes),
            };
        }

        let state = State {
            seen: [0; 2],
            schemas: Vec::new(),
            levels: Levels::new(reads.saturating_add(writes)),
        };
        let metrics = FlowMetrics::new(&registry.metrics().families);
        Self::PriorityAndFairness(Box::new(PriorityAndFairness {
            flow_schemas: collection_of(registry.store(), GROUP, "flowschemas"),
            priority_levels: collection_of(registry.store(), GROUP, "prioritylevelconfigurations"),
            state: Arc::new(Mutex::new(state)),
            metrics,
        }))
    }

    /// Waits, for a limited time, until the request may run. Returns `None` if no limit applies.
    ///
    /// APF fills in `classification_headers` even if it rejects the request.
    pub(crate) async fn admit(
        &self,
        registry: &Registry,
        user: &User,
        access: &Access<'_>,
        request: &Request<'_>,
        max_wait: Duration,
        classification_headers: &mut Option<ClassificationHeaders>,
    ) -> Result<Option<Seats>, RetryAfter> {
        let limit = match self {
            Self::PriorityAndFairness(apf) => {
                let seats = estimate_seats(registry, access, request);
                let admitted = apf
                    .admit(
                        registry,
                        user,
                        access,
                        seats,
                        max_wait,
                        classification_headers,
                    )
                    .await;
                return admitted.map(|_ticket| Some(Seats::PriorityAndFairness { _ticket }));
            }
            Self::MaxInFlight { .. } if access.verb == "watch" => None,
            Self::MaxInFlight { mutating, .. } if mutates(access) => mutating.clone(),
            Self::MaxInFlight { read_only, .. } => read_only.clone(),
        };
        let Some(limit) = limit else {
            return Ok(None);
        };
        match limit.try_acquire_owned() {
            Ok(_permit) => Ok(Some(Seats::MaxInFlight { _permit })),
            // Members of `system:masters` may exceed the max-in-flight limits.
            Err(_) if user.in_group(User::MASTERS) => Ok(None),
            Err(_) => Err(RetryAfter(1)),
        }
    }

    /// Adds the current seat limits of the priority levels to `families`.
    pub(crate) fn report(&self, families: &Families, registry: &Registry) {
        if let Self::PriorityAndFairness(apf) = self {
            metrics::report(&apf.state.lock().levels, families, registry.metrics());
        }
    }
}

/// Whether a request counts as mutating, rather than read-only.
pub(crate) fn mutates(access: &Access<'_>) -> bool {
    !matches!(access.verb, "get" | "list" | "watch")
}

/// Estimates the seats that a request needs, like upstream's work estimator. A list, or a watch
/// that sends initial events, takes seats by the size of the objects. Any other request takes one.
fn estimate_seats(registry: &Registry, access: &Access<'_>, request: &Request<'_>) -> u32 {
    let query = &request.query;
    let reads_all = access.verb == "list"
        || (access.verb == "watch" && query.flag("sendInitialEvents") == Some(true));
    if !reads_all || !access.name.is_empty() {
        return 1;
    }
    let Some(resource) = registry
        .catalog()
        .find(access.group, access.version, access.resource)
    else {
        return 1;
    };
    // `limit` bounds the work only if no selector skips objects, and resourceVersion 0 ignores it.
    let is_paged = access.verb == "list"
        && query.get("resourceVersion") != Some("0")
        && ["labelSelector", "fieldSelector"]
            .iter()
            .all(|key| query.get(key).is_none_or(str::is_empty));
    let limit = match query.get("limit").map(str::parse) {
        Some(Ok(limit)) if is_paged && limit > 0 => limit,
        _ => usize::MAX,
    };
    let snapshot = resource.collection().snapshot();
    let prefix = resource.key(access.namespace, "").unwrap_or_default();
    let mut bytes = 0;
    for record in snapshot.range(&prefix, None).take(limit) {
        bytes += Object::from(&**record).size();
        if bytes > MAX_SEATS * BYTES_PER_SEAT {
            break;
        }
    }
    bytes.div_ceil(BYTES_PER_SEAT).clamp(1, MAX_SEATS) as u32
}

impl PriorityAndFairness {
    /// Classifies a request, and waits until its priority level dispatches it.
    async fn admit(
        &self,
        registry: &Registry,
        user: &User,
        access: &Access<'_>,
        seats: u32,
        max_wait: Duration,
        classification_headers: &mut Option<ClassificationHeaders>,
    ) -> Result<Ticket, RetryAfter> {
        let arrived = Instant::now();
        let (schema, entered) = {
            let mut state = self.state.lock();
            self.catch_up(&mut state);
            let schema = schemas::classify(&state.schemas, user, access).clone();
            let entered = state
                .levels
                .enter(&schema.level, schema.flow_of(user, access), seats);
            (schema, entered)
        };
        *classification_headers = Some(schema.classification_headers.clone());
        let metrics = schema
            .metrics
            .get_or_init(|| self.metrics.of(&schema, registry.metrics()))
            .clone();
        let retry_after = || {
            let levels = &mut self.state.lock().levels;
            RetryAfter(levels.retry_after(&schema.level, Instant::now()))
        };
        let (position, turn) = match entered {
            Ok(entry) => entry,
            Err(reason) => {
                metrics.rejected(reason);
                return Err(retry_after());
            }
        };

        metrics.arrived(&position);
        let state = self.state.clone();
        let is_watch = access.verb == "watch";
        let mut ticket = Ticket {
            state,
            schema: schema.clone(),
            metrics,
            position,
            is_watch,
            arrived,
            started: None,
            has_timed_out: false,
        };
        if let Some(turn) = turn
            && tokio::time::timeout(max_wait, turn).await.is_err()
        {
            ticket.has_timed_out = true;
            return Err(retry_after());
        }
        let started = Instant::now();
        ticket.started = Some(started);
        ticket.metrics.started(&ticket.position, started - arrived);
        Ok(ticket)
    }

    /// Rebuilds the configuration if a FlowSchema or PriorityLevelConfiguration has changed.
    fn catch_up(&self, state: &mut State) {
        let revisions = [
            self.flow_schemas.changed_at(),
            self.priority_levels.changed_at(),
        ];
        if state.seen == revisions {
            return;
        }
        let schemas = schemas::stored_or_mandatory("FlowSchema", &self.flow_schemas);
        let levels =
            schemas::stored_or_mandatory("PriorityLevelConfiguration", &self.priority_levels);
        state.levels.configure(&levels);
        state.seen = revisions;
        state.schemas = schemas::compile(&schemas, &levels);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let time = self.started.map(|started| started.elapsed());
        self.state.lock().levels.leave(
            &self.schema.level,
            &self.position,
            time.unwrap_or_default(),
        );
        if let Some(time) = time {
            return self.metrics.finished(&self.position, self.is_watch, time);
        }
        let reason = if self.has_timed_out {
            Rejection::TimeOut
        } else {
            Rejection::Cancelled
        };
        self.metrics.gave_up(&self.position, self.arrived.elapsed());
        self.metrics.rejected(reason);
    }
}
