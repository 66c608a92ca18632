//! API Priority and Fairness: which requests run now, which wait, and which are turned away.

mod levels;
mod meters;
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

use self::levels::{Levels, Place};
use self::meters::{Meters, SchemaMeters};
use self::schemas::Schema;
use crate::handler::Request;

const GROUP: &str = "flowcontrol.apiserver.k8s.io";
const BYTES_PER_SEAT: usize = 100_000;
const MOST_SEATS: usize = 10;

/// How much a server takes on at once, and for how long.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// If so, the two limits are added up and shared out among priority levels. If not, each is
    /// plain, and 0 is none.
    pub is_fair: bool,
    pub reads: u32,
    pub writes: u32,
    pub timeout: Duration,
}

pub(crate) enum Flow {
    Fair(Box<Fair>),
    /// For reads and for writes.
    Plain([Option<Arc<Semaphore>>; 2]),
}

pub(crate) struct Fair {
    /// FlowSchemas and PriorityLevelConfigurations.
    sources: [Collection; 2],
    state: Arc<Mutex<State>>,
    meters: Meters,
}

struct State {
    /// The revisions of the sources that it reflects.
    seen: [u64; 2],
    schemas: Vec<Arc<Schema>>,
    levels: Levels,
}

/// The right to run. Dropping it gives that back.
pub(crate) enum Seats {
    Fair { _ticket: Ticket },
    Plain { _permit: OwnedSemaphorePermit },
}

/// A request in a queue, or in its seats.
pub(crate) struct Ticket {
    state: Arc<Mutex<State>>,
    schema: Arc<Schema>,
    meters: Arc<SchemaMeters>,
    place: Place,
    is_watch: bool,
    arrived: Instant,
    started: Option<Instant>,
    has_timed_out: bool,
}

/// The headers that say where a request was sorted.
pub(crate) type Labels = [(HeaderName, HeaderValue); 2];

impl Flow {
    pub(crate) fn new(limits: Limits, registry: &Registry) -> Self {
        let Limits {
            is_fair,
            reads,
            writes,
            ..
        } = limits;
        if !is_fair {
            return Self::Plain(
                [reads, writes]
                    .map(|most| (most > 0).then(|| Arc::new(Semaphore::new(most as usize)))),
            );
        }
        let sources = ["flowschemas", "prioritylevelconfigurations"]
            .map(|it| collection_of(registry.store(), GROUP, it));
        let state = State {
            seen: [0; 2],
            schemas: Vec::new(),
            levels: Levels::new(reads.saturating_add(writes)),
        };
        let meters = Meters::new(&registry.metrics().families);
        Self::Fair(Box::new(Fair {
            sources,
            state: Arc::new(Mutex::new(state)),
            meters,
        }))
    }

    /// Waits at most `patience` for the request's turn. The error is the seconds after which to try
    /// again.
    pub(crate) async fn admit(
        &self,
        registry: &Registry,
        (user, access, request): (&User, &Access<'_>, &Request<'_>),
        patience: Duration,
        labels: &mut Option<Labels>,
    ) -> Result<Option<Seats>, u32> {
        let limit = match self {
            Self::Fair(fair) => {
                let seats = seats_for(registry, access, request);
                let admitted = fair
                    .admit(registry, (user, access, seats), patience, labels)
                    .await;
                return admitted.map(|_ticket| Some(Seats::Fair { _ticket }));
            }
            Self::Plain(limits) => limits[usize::from(mutates(access))]
                .clone()
                .filter(|_| access.verb != "watch"),
        };
        match limit.map(Semaphore::try_acquire_owned) {
            Some(Ok(_permit)) => Ok(Some(Seats::Plain { _permit })),
            Some(Err(_)) if !user.in_group(User::MASTERS) => Err(1),
            _ => Ok(None),
        }
    }

    /// Adds the limits of the priority levels, as they are now.
    pub(crate) fn report(&self, families: &Families, registry: &Registry) {
        if let Self::Fair(fair) = self {
            meters::report(&fair.state.lock().levels, families, registry.metrics());
        }
    }
}

pub(crate) fn mutates(access: &Access<'_>) -> bool {
    !matches!(access.verb, "get" | "list" | "watch")
}

/// A request that reads many objects takes seats by their size.
fn seats_for(registry: &Registry, access: &Access<'_>, request: &Request<'_>) -> u32 {
    let query = &request.query;
    let reads_all = access.verb == "list"
        || (access.verb == "watch" && query.flag("sendInitialEvents") == Some(true));
    let find = || {
        registry
            .catalog()
            .find(access.group, access.version, access.resource)
    };
    let Some(resource) = (reads_all && access.name.is_empty()).then(find).flatten() else {
        return 1;
    };
    let is_paged = access.verb == "list"
        && query.get("resourceVersion") != Some("0")
        && ["labelSelector", "fieldSelector"]
            .iter()
            .all(|key| query.get(key).is_none_or(str::is_empty));
    let limit = query
        .get("limit")
        .and_then(|limit| limit.parse().ok())
        .filter(|&limit| is_paged && limit > 0);
    let snapshot = resource.collection().snapshot();
    let prefix = resource.key(access.namespace, "").unwrap_or_default();
    let mut bytes = 0;
    for record in snapshot
        .range(&prefix, None)
        .take(limit.unwrap_or(usize::MAX))
    {
        bytes += Object::from(&**record).size();
        if bytes > MOST_SEATS * BYTES_PER_SEAT {
            break;
        }
    }
    bytes.div_ceil(BYTES_PER_SEAT).clamp(1, MOST_SEATS) as u32
}

impl Fair {
    async fn admit(
        &self,
        registry: &Registry,
        (user, access, seats): (&User, &Access<'_>, u32),
        patience: Duration,
        labels: &mut Option<Labels>,
    ) -> Result<Ticket, u32> {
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
        *labels = Some(schema.labels.clone());
        let meters = schema
            .meters
            .get_or_init(|| self.meters.of(&schema, registry.metrics()))
            .clone();
        let refusal = || {
            self.state
                .lock()
                .levels
                .retry_after(&schema.level, Instant::now())
        };
        let (place, turn) = entered
            .map_err(|reason| meters.rejected(reason))
            .map_err(|()| refusal())?;

        meters.arrived(&place);
        let state = self.state.clone();
        let is_watch = access.verb == "watch";
        let mut ticket = Ticket {
            state,
            schema: schema.clone(),
            meters,
            place,
            is_watch,
            arrived,
            started: None,
            has_timed_out: false,
        };
        if let Some(turn) = turn
            && tokio::time::timeout(patience, turn).await.is_err()
        {
            ticket.has_timed_out = true;
            return Err(refusal());
        }
        ticket.meters.started(
            &ticket.place,
            *ticket.started.insert(Instant::now()) - arrived,
        );
        Ok(ticket)
    }

    fn catch_up(&self, state: &mut State) {
        let revisions = self.sources.each_ref().map(Collection::changed_at);
        if state.seen != revisions {
            let [schemas, levels] = [("FlowSchema", 0), ("PriorityLevelConfiguration", 1)]
                .map(|(kind, source)| schemas::stored_or_mandatory(kind, &self.sources[source]));
            state.levels.configure(&levels);
            state.seen = revisions;
            state.schemas = schemas::compile(&schemas, &levels);
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let time = self.started.map(|started| started.elapsed());
        self.state
            .lock()
            .levels
            .leave(&self.schema.level, &self.place, time.unwrap_or_default());
        match time {
            Some(time) => self.meters.finished(&self.place, self.is_watch, time),
            None => {
                self.meters.gave_up(&self.place, self.arrived.elapsed());
                self.meters.rejected(if self.has_timed_out {
                    "time-out"
                } else {
                    "cancelled"
                });
            }
        }
    }
}
