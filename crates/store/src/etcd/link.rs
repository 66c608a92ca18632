//! The connection that requests use, which the follower chooses, and how long they wait for one.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout_at};

use crate::Unavailable;
use crate::etcd::client::messages::{Header, Range};
use crate::etcd::client::{Call, Connection, Error};

/// Longer than the 7 seconds after which etcd itself gives up.
pub(crate) const REQUEST_LIMIT: Duration = Duration::from_secs(10);
/// For so long after a member is lost, requests wait for another. That outlasts an election.
const GRACE: Duration = Duration::from_secs(5);
pub(super) const RETRY_DELAY: Duration = Duration::from_millis(100);

#[derive(Clone)]
enum Status {
    Up(Connection),
    /// Requests wait until `patience` ends, or for the load that is under way if there is none.
    /// Then they fail at once.
    Down {
        why: Unavailable,
        patience: Option<Instant>,
    },
}

pub(crate) struct Link {
    status: watch::Sender<Status>,
    /// How many reads of etcd's revision have begun.
    rounds: AtomicU64,
    /// The last such read that succeeded, and what it found.
    latest: Mutex<(u64, u64)>,
}

impl Link {
    pub(super) fn new(patience: Duration) -> Self {
        let status = Status::Down {
            why: Unavailable::etcd("no member has answered"),
            patience: Some(Instant::now() + patience),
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
            patience: None,
        });
    }

    pub(super) fn set_down(&self, why: Unavailable) {
        let patience = match &*self.status.borrow() {
            Status::Down {
                patience: Some(patience),
                ..
            } => *patience,
            _ => Instant::now() + GRACE,
        };
        self.status.send_replace(Status::Down {
            why,
            patience: Some(patience),
        });
    }

    /// There will be no other connection.
    pub(crate) fn end(&self, why: Unavailable) {
        self.status.send_replace(Status::Down {
            why,
            patience: Some(Instant::now()),
        });
    }

    pub(crate) fn health(&self) -> Result<(), Unavailable> {
        match &*self.status.borrow() {
            Status::Up(_) => Ok(()),
            Status::Down { why, .. } => Err(why.clone()),
        }
    }

    /// Why a request ran out of time.
    pub(super) fn excuse(&self) -> Unavailable {
        self.health()
            .err()
            .unwrap_or_else(|| Unavailable::etcd("it did not answer in time"))
    }

    pub(crate) async fn connection(&self) -> Result<Connection, Unavailable> {
        wait_for_connection(&mut self.status.subscribe()).await
    }

    /// Sends a request that may be repeated, until it is answered or no member is left. The caller
    /// limits the time.
    pub(crate) async fn insist<C: Call>(&self, request: &C) -> Result<C::Reply, Unavailable> {
        let mut status = self.status.subscribe();
        loop {
            let connection = wait_for_connection(&mut status).await?;
            tokio::select! {
                outcome = connection.call(request) => match outcome {
                    Ok(reply) => return Ok(reply),
                    Err(error) if !error.is_passing() => return Err(Unavailable::etcd(error)),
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
        if latest.0 <= begun_before {
            let round = self.rounds.fetch_add(1, Ordering::SeqCst) + 1;
            *latest = (round, self.insist(&any_read()).await?.header.revision);
        }
        Ok(latest.1)
    }
}

async fn wait_for_connection(
    status: &mut watch::Receiver<Status>,
) -> Result<Connection, Unavailable> {
    loop {
        let current = status.borrow_and_update().clone();
        match current {
            Status::Up(connection) => return Ok(connection),
            Status::Down { patience: None, .. } => drop(status.changed().await),
            Status::Down {
                why,
                patience: Some(end),
            } if end <= Instant::now() => return Err(why),
            Status::Down {
                patience: Some(end),
                ..
            } => drop(timeout_at(end, status.changed()).await),
        }
    }
}

/// The cheapest request that a member answers only with a quorum, and up to date.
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
