//! The connection to etcd that requests use. The follower chooses it, and while there is none,
//! requests wait here for a few seconds.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout_at};

use crate::Unavailable;
use crate::etcd::client::messages::{Header, Range};
use crate::etcd::client::{Call, Connection, Error};

/// Longer than the 7 seconds after which etcd itself gives up.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// After a member is lost, requests wait this long for another. That outlasts a leader election.
const GRACE: Duration = Duration::from_secs(5);
pub(super) const RETRY_DELAY: Duration = Duration::from_millis(100);

#[derive(Clone)]
enum Status {
    Up(Connection),
    /// Requests wait until `wait_until`, and fail at once after that. Without a time, they wait for
    /// the list that is under way.
    Down {
        why: Unavailable,
        wait_until: Option<Instant>,
    },
}

pub(crate) struct Link {
    status: watch::Sender<Status>,
    /// How many reads of etcd's revision have begun.
    rounds: AtomicU64,
    /// The number of the last such read that succeeded, and the revision that it found.
    latest: Mutex<(u64, u64)>,
}

impl Link {
    pub(super) fn new(wait: Duration) -> Self {
        let status = Status::Down {
            why: Unavailable::etcd("no member has answered"),
            wait_until: Some(Instant::now() + wait),
        };
        Self {
            status: watch::Sender::new(status),
            rounds: AtomicU64::new(0),
            latest: Mutex::default(),
        }
    }

    pub(super) fn set_up(&self, connection: Connection) {
        self.status.send_replace(Status::Up(connection));
    }

    pub(super) fn set_loading(&self) {
        self.status.send_replace(Status::Down {
            why: Unavailable::etcd("its objects are being read"),
            wait_until: None,
        });
    }

    pub(super) fn set_down(&self, why: Unavailable) {
        let wait_until = match &*self.status.borrow() {
            Status::Down {
                wait_until: Some(wait_until),
                ..
            } => *wait_until,
            _ => Instant::now() + GRACE,
        };
        self.status.send_replace(Status::Down {
            why,
            wait_until: Some(wait_until),
        });
    }

    /// Fails every request from now on, without a wait.
    pub(crate) fn end(&self, why: Unavailable) {
        self.status.send_replace(Status::Down {
            why,
            wait_until: Some(Instant::now()),
        });
    }

    pub(crate) fn health(&self) -> Result<(), Unavailable> {
        match &*self.status.borrow() {
            Status::Up(_) => Ok(()),
            Status::Down { why, .. } => Err(why.clone()),
        }
    }

    /// The error for a request that ran out of time.
    pub(super) fn timeout_error(&self) -> Unavailable {
        self.health()
            .err()
            .unwrap_or_else(|| Unavailable::etcd("it did not answer in time"))
    }

    pub(crate) async fn connection(&self) -> Result<Connection, Unavailable> {
        wait_for_connection(&mut self.status.subscribe()).await
    }

    /// Sends a request that is safe to repeat, until it is answered or no member is left. The
    /// caller limits the time.
    pub(crate) async fn call_with_retries<C: Call>(
        &self,
        request: &C,
    ) -> Result<C::Reply, Unavailable> {
        let mut status = self.status.subscribe();
        loop {
            let connection = wait_for_connection(&mut status).await?;
            tokio::select! {
                outcome = connection.call(request) => match outcome {
                    Ok(reply) => return Ok(reply),
                    Err(error) if !error.is_transient() => return Err(Unavailable::etcd(error)),
                    Err(_) => sleep(RETRY_DELAY).await,
                },
                _ = status.changed() => {}
            }
        }
    }

    /// A revision that includes every write acknowledged before this call. Callers that come
    /// together share one read.
    pub(crate) async fn latest_revision(&self) -> Result<u64, Unavailable> {
        let begun_before = self.rounds.load(Ordering::SeqCst);
        let mut latest = self.latest.lock().await;
        let (latest_round, revision) = &mut *latest;
        if *latest_round <= begun_before {
            let round = self.rounds.fetch_add(1, Ordering::SeqCst) + 1;
            *revision = self.call_with_retries(&any_read()).await?.header.revision;
            *latest_round = round;
        }
        Ok(*revision)
    }
}

async fn wait_for_connection(
    status: &mut watch::Receiver<Status>,
) -> Result<Connection, Unavailable> {
    loop {
        let current = status.borrow_and_update().clone();
        match current {
            Status::Up(connection) => return Ok(connection),
            Status::Down {
                wait_until: None, ..
            } => drop(status.changed().await),
            Status::Down {
                why,
                wait_until: Some(end),
            } if end <= Instant::now() => return Err(why),
            Status::Down {
                wait_until: Some(end),
                ..
            } => drop(timeout_at(end, status.changed()).await),
        }
    }
}

/// The cheapest linearizable read, which a member answers only if it has a quorum and is up to
/// date.
fn any_read() -> Range {
    Range {
        key: "/".into(),
        count_only: true,
        ..Range::default()
    }
}

pub(super) async fn probe(connection: &Connection) -> Result<Header, Error> {
    Ok(connection.call(&any_read()).await?.header)
}
