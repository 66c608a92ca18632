//! The priority levels of API Priority and Fairness, and how they share the server's seats.
//!
//! A level can always use its nominal seats. Beyond those, it borrows seats that other levels lend
//! and are not using.

use std::time::{Duration, Instant};

use skeg_object::{Str, Value};
use skeg_schema::api::flowcontrol::v1::PriorityLevelConfiguration;
use tokio::sync::oneshot;

use super::queues::{QueueHead, QueueSet, Waiter};

/// The largest `Retry-After`, in seconds.
const LONGEST_RETRY_AFTER: u32 = 32;

/// All priority levels, and the dispatcher that starts their requests.
pub(super) struct Levels {
    /// The configured levels, and deleted ones that still had requests.
    pub all: Vec<Level>,
    /// The server's total concurrency limit.
    seats: u32,
    last_id: u64,
}

/// One priority level, with its running and waiting requests.
#[derive(Default)]
pub(super) struct Level {
    /// The name of the PriorityLevelConfiguration.
    pub name: Str,
    /// The level's limits.
    pub config: LevelConfig,
    /// The seats that are in use.
    used: u32,
    /// The seats that are in use by wide requests, which take more than one each.
    wide_seats_in_use: u32,
    queues: QueueSet,
    /// Set by the level's first rejection.
    backoff: Option<RetryBackoff>,
}

/// A level's current `Retry-After`.
struct RetryBackoff {
    seconds: u32,
    set_at: Instant,
    /// The number of rejections since it was set.
    rejections: u32,
}

/// A waiting request for which its level has room.
struct Dispatchable {
    /// The index of its level.
    level: usize,
    /// The part of its nominal seats that the level uses.
    load: f64,
    head: QueueHead,
}

/// The limits that a PriorityLevelConfiguration sets, converted to seats.
#[derive(Clone, Copy, Default)]
pub(super) struct LevelConfig {
    /// Whether the level's requests start at once, whatever the load.
    pub is_exempt: bool,
    /// The level's own share of the server's seats.
    pub nominal: u32,
    /// How many of the nominal seats other levels may borrow.
    pub lendable: u32,
    /// How many seats the level may borrow.
    pub borrowable: u32,
    /// The number of queues. It is 0 if the level rejects requests that it cannot start at once.
    queues: u32,
    hand_size: u32,
    queue_length: usize,
}

/// A request's position in its priority level.
pub(super) struct QueuePosition {
    id: u64,
    queue: u32,
    /// The seats that the request takes.
    pub seats: u32,
    /// The length of its queue on arrival, counting the request itself.
    pub queue_length: usize,
}

/// An admitted request's position and, if it was queued, a channel that closes when it may start.
type Entry = (QueuePosition, Option<oneshot::Receiver<()>>);

impl LevelConfig {
    fn shares_of(level: &Value) -> i64 {
        let spec = PriorityLevelConfiguration::of(level).spec();
        spec.limited().nominal_concurrency_shares().get()
            + spec.exempt().nominal_concurrency_shares().get()
    }

    fn of(level: &Value, all_seats: u32, all_shares: i64) -> Self {
        let spec = PriorityLevelConfiguration::of(level).spec();
        let limited = spec.limited();
        let queuing = spec.limited().limit_response().queuing();
        let nominal =
            (f64::from(all_seats) * Self::shares_of(level) as f64 / all_shares as f64).ceil();
        let part = |percent: i64| (nominal * percent as f64 / 100.0).round() as u32;
        Self {
            is_exempt: spec.r#type() == "Exempt",
            nominal: nominal as u32,
            lendable: part(
                limited.lendable_percent().get() + spec.exempt().lendable_percent().get(),
            ),
            borrowable: limited
                .borrowing_limit_percent()
                .opt()
                .map_or(all_seats, part),
            queues: queuing.queues().get() as u32,
            hand_size: queuing.hand_size().get() as u32,
            queue_length: queuing.queue_length_limit().get() as usize,
        }
    }

    /// The most seats that one request may take, so that a flow with one request in each queue of
    /// its hand cannot fill the level.
    fn max_request_seats(self) -> u32 {
        let Some(share) = self.nominal.checked_div(self.hand_size) else {
            return u32::MAX;
        };
        let fifteen_percent = self.nominal.saturating_mul(15).div_ceil(100);
        share.min(fifteen_percent).max(1)
    }
}

impl Levels {
    pub(super) fn new(seats: u32) -> Self {
        Self {
            all: Vec::new(),
            seats,
            last_id: 0,
        }
    }

    /// Applies the current PriorityLevelConfigurations. A deleted level stops lending, and is kept
    /// as long as it has requests.
    pub(super) fn configure(&mut self, objects: &[Value]) {
        self.all
            .retain(|level| level.used > 0 || level.queues.waiting > 0);
        for level in self.all.iter_mut() {
            level.config.lendable = 0;
        }
        let shares = objects.iter().map(LevelConfig::shares_of).sum();
        for object in objects {
            let config = LevelConfig::of(object, self.seats, shares);
            match self
                .all
                .iter_mut()
                .find(|level| level.name == object.name())
            {
                Some(level) => level.config = config,
                None => self.all.push(Level {
                    name: object.name().into(),
                    config,
                    ..Level::default()
                }),
            }
        }
        self.dispatch();
    }

    /// Counts the seats that are available for borrowing. The count is negative when a lender has
    /// taken back seats that a borrower still uses.
    fn spare(&self) -> i64 {
        self.all.iter().map(Level::lending_balance).sum()
    }

    /// Returns how many seats a level may use now, including those that it can borrow.
    pub(super) fn limit(&self, level: &Level) -> u32 {
        let config = &level.config;
        let lent_by_others = self.spare() - level.lending_balance();
        let borrowed = lent_by_others.clamp(0, config.borrowable.into()) as u32;
        config.nominal.saturating_add(borrowed)
    }

    /// Whether a request of this width may be considered for dispatch. Wide requests together leave
    /// the last quarter of a level's seats free, so that small ones need not wait for a large list.
    fn is_eligible(&self, level: &Level, seats: u32) -> bool {
        let wide = level.wide_seats_in_use;
        seats == 1
            || wide == 0
            || level.config.is_exempt
            || (wide + seats).div_ceil(3) * 4 <= self.limit(level)
    }

    /// Whether a level has enough free seats. An idle level may start one request of any width.
    fn has_room(&self, level: &Level, seats: u32) -> bool {
        let wanted = level.used + seats;
        level.config.is_exempt
            || level.used == 0
            || wanted <= level.config.nominal
            || wanted <= self.limit(level)
    }

    /// Starts, queues or rejects a request.
    pub(super) fn enter(&mut self, name: &str, flow: u64, seats: u32) -> Result<Entry, Rejection> {
        let index = self
            .all
            .iter()
            .position(|level| level.name == name)
            .ok_or(Rejection::ConcurrencyLimit)?;
        self.last_id += 1;
        let level = &self.all[index];
        let id = self.last_id;
        let config = level.config;
        let seats = seats.min(level.config.max_request_seats());
        let (queue, length) = level
            .queues
            .shuffle_shard(flow, config.queues, config.hand_size);
        let position = QueuePosition {
            id,
            queue,
            seats,
            queue_length: length + 1,
        };
        if level.queues.waiting == 0
            && self.is_eligible(level, seats)
            && self.has_room(level, seats)
        {
            self.all[index].start(queue, seats);
            return Ok((position, None));
        }
        if length >= config.queue_length && !config.is_exempt {
            return Err(if config.queues == 0 {
                Rejection::ConcurrencyLimit
            } else {
                Rejection::QueueFull
            });
        }
        let (sender, turn) = oneshot::channel();
        let waiter = Waiter {
            id,
            seats,
            _turn: sender,
        };
        self.all[index].queues.push(queue, waiter);
        self.dispatch();
        Ok((position, Some(turn)))
    }

    /// Removes a request that has run for `time` or has given up waiting, and dispatches others.
    pub(super) fn leave(&mut self, name: &str, position: &QueuePosition, time: Duration) {
        let QueuePosition {
            id, queue, seats, ..
        } = *position;
        if let Some(level) = self.all.iter_mut().find(|level| level.name == name)
            && level.queues.remove(queue, id, seats, time)
        {
            level.used -= seats;
            if seats > 1 {
                level.wide_seats_in_use -= seats;
            }
        }
        self.dispatch();
    }

    /// Starts every waiting request that fits. The level that uses the smallest part of its nominal
    /// seats goes first.
    fn dispatch(&mut self) {
        while let Some(Dispatchable { level, head, .. }) = self.next_to_dispatch() {
            self.all[level].start(head.queue, head.seats);
        }
    }

    fn next_to_dispatch(&self) -> Option<Dispatchable> {
        let candidates = self.all.iter().enumerate().filter_map(|(index, level)| {
            if level.queues.waiting == 0 {
                return None;
            }
            let head = level.queues.next(|seats| self.is_eligible(level, seats))?;
            if !self.has_room(level, head.seats) {
                return None;
            }
            let load = f64::from(level.used) / f64::from(level.config.nominal.max(1));
            Some(Dispatchable {
                level: index,
                load,
                head,
            })
        });
        candidates.min_by(|a, b| a.load.total_cmp(&b.load))
    }

    /// Counts a rejection, and returns the seconds for its `Retry-After`. The delay doubles while
    /// rejections keep coming, and shrinks by a second for each quiet second.
    pub(super) fn retry_after(&mut self, name: &str, now: Instant) -> u32 {
        let Some(level) = self.all.iter_mut().find(|level| level.name == name) else {
            return 1;
        };
        let backoff = level.backoff.get_or_insert(RetryBackoff {
            seconds: 1,
            set_at: now,
            rejections: 0,
        });
        let elapsed = now.duration_since(backoff.set_at).as_secs() as u32;
        if elapsed >= backoff.seconds {
            let next = if backoff.rejections >= 3 * elapsed {
                backoff.seconds * 2
            } else {
                backoff.seconds.saturating_sub(elapsed)
            };
            backoff.seconds = next.clamp(1, LONGEST_RETRY_AFTER);
            backoff.set_at = now;
            backoff.rejections = 0;
        }
        backoff.rejections += 1;
        backoff.seconds
    }
}

impl Level {
    /// The seats that the level can lend now. It is negative while the level borrows.
    fn lending_balance(&self) -> i64 {
        let unused = i64::from(self.config.nominal) - i64::from(self.used);
        unused.min(self.config.lendable.into())
    }

    fn start(&mut self, queue: u32, seats: u32) {
        self.queues.start(queue, seats);
        self.used += seats;
        if seats > 1 {
            self.wide_seats_in_use += seats;
        }
    }
}

/// The reason why a request did not get to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rejection {
    /// Its priority level has no free seats, and does not queue.
    ConcurrencyLimit,
    /// Its queue is full.
    QueueFull,
    /// It waited too long in its queue.
    TimeOut,
    /// Its client went away while it waited.
    Cancelled,
}

impl Rejection {
    /// Returns the value of the `reason` label in upstream's metrics.
    pub(super) fn label(self) -> &'static str {
        match self {
            Self::ConcurrencyLimit => "concurrency-limit",
            Self::QueueFull => "queue-full",
            Self::TimeOut => "time-out",
            Self::Cancelled => "cancelled",
        }
    }
}
