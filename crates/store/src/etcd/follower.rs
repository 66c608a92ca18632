//! The task that keeps memory up to date with etcd. It chooses a member, lists, watches, and moves
//! to the next member when that one fails.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use rustls::ClientConfig;
use tokio::time::{Instant, sleep, timeout};

use super::link::{self, REQUEST_TIMEOUT, RETRY_DELAY};
use super::{Etcd, Replica};
use crate::etcd::client::messages::{Status, Watch, WatchReply, WatchedRange};
use crate::etcd::client::{Connection, Endpoint, Replies};
use crate::{Stored, Unavailable};

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const REREAD_INTERVAL: Duration = Duration::from_secs(5);
const MEASURE_INTERVAL: Duration = Duration::from_secs(15);
/// How long a member may take to answer a read before the next is tried.
const MEMBER_TIMEOUT: Duration = Duration::from_secs(3);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(1);
/// As both ends of a range, it means every key.
const EVERYTHING: Bytes = Bytes::from_static(b"\0");

/// Why the follower left a member. In the messages, "it" is that member.
#[derive(Debug, thiserror::Error)]
pub(super) enum Lost {
    #[error(transparent)]
    Failed(#[from] crate::etcd::client::Error),
    #[error("it did not answer in time")]
    Slow(#[from] tokio::time::error::Elapsed),
    #[error("its objects could not be decoded: {0}")]
    Interrupted(#[from] tokio::task::JoinError),
    #[error("it ended the watch of all its keys: {0:?}")]
    Cancelled(String),
    #[error("its watch brings no events")]
    Stalled,
    #[error("it no longer has the changes that this server has missed")]
    History,
    #[error("values that could not be read now can, so all are listed again")]
    Readable,
    #[error(
        "it is another cluster than the one that this server started on; restart this server if \
         that is meant"
    )]
    Foreign,
    #[error(
        "it has gone back from revision {0} to {1}, so it was restored or replaced; restart this \
         server"
    )]
    Rewound(u64, u64),
}

/// What the follower remembers when it moves from one member to the next.
#[derive(Default)]
struct FollowerState {
    /// The id of the etcd cluster that this server started on.
    cluster: Option<u64>,
    /// Whether memory is a true copy, so that a watch is enough to go on.
    is_loaded: bool,
    /// The revision at which a watch last fell silent.
    stalled_at: Option<u64>,
    /// How many members have failed since one worked.
    failures: usize,
}

impl<O: Stored> Replica<O> {
    pub(super) async fn follow(self: Arc<Self>, etcd: Etcd) {
        let mut task = self.options.supervisor.task("etcd-follower");
        let mut state = FollowerState::default();
        while task
            .attempt(self.follow_in_turn(&etcd, &mut state))
            .await
            .is_none()
        {
            // The panic may have come halfway through a change to memory.
            state.is_loaded = false;
            self.link
                .set_down(Unavailable::etcd("this server's watch of it has panicked"));
        }
    }

    async fn follow_in_turn(self: &Arc<Self>, etcd: &Etcd, state: &mut FollowerState) {
        let endpoints = &etcd.endpoints;
        for endpoint in endpoints.iter().cycle() {
            let tls = etcd.tls.as_ref().map(|current| current());
            let Err(lost) = self.follow_member(endpoint, tls.as_deref(), state).await;
            state.failures += 1;
            if state.failures <= endpoints.len() || matches!(lost, Lost::Rewound(..)) {
                tracing::warn!("cannot use etcd at {endpoint}: {lost}");
            }
            match lost {
                Lost::Rewound(..) => return self.link.end(Unavailable::etcd(lost)),
                Lost::History | Lost::Readable => state.is_loaded = false,
                // If two watches in a row stall at one revision, its events will never come: list
                // again.
                Lost::Stalled => {
                    state.is_loaded = state.stalled_at.replace(self.head()) != Some(self.head())
                }
                _ => {}
            }
            self.link.set_down(Unavailable::etcd(lost));
            let rounds = u32::try_from((state.failures - 1) / endpoints.len()).unwrap_or(u32::MAX);
            sleep(RETRY_DELAY.saturating_mul(rounds).min(LONGEST_RETRY_DELAY)).await;
        }
    }

    async fn follow_member(
        self: &Arc<Self>,
        endpoint: &Endpoint,
        tls: Option<&ClientConfig>,
        state: &mut FollowerState,
    ) -> Result<Infallible, Lost> {
        let connection = timeout(MEMBER_TIMEOUT, Connection::open(endpoint, tls)).await??;
        let header = timeout(MEMBER_TIMEOUT, link::probe(&connection)).await??;
        if *state.cluster.get_or_insert(header.cluster_id) != header.cluster_id {
            return Err(Lost::Foreign);
        }
        if header.revision < self.head() {
            return Err(Lost::Rewound(self.head(), header.revision));
        }
        if !state.is_loaded {
            self.link.set_loading();
            self.load(&connection, header.revision).await?;
            state.is_loaded = true;
        }
        // The watch starts one revision early, because a compaction at a revision can silently drop
        // that revision's deletions.
        let create = WatchedRange {
            key: EVERYTHING,
            range_end: EVERYTHING,
            start_revision: self.head(),
        };
        let mut replies = timeout(MEMBER_TIMEOUT, connection.stream(&Watch { create })).await??;
        timeout(MEMBER_TIMEOUT, next_reply(&mut replies)).await??;

        if std::mem::take(&mut state.failures) > 0 {
            tracing::info!("following etcd at {endpoint}");
        }
        self.link.set_up(connection.clone());
        tokio::select! {
            lost = self.take_events(&connection, replies) => lost,
            lost = self.keep_probing(&connection) => lost,
            lost = self.keep_trying_unreadable() => lost,
            never = self.keep_measuring(&connection) => match never {},
        }
    }

    async fn keep_trying_unreadable(self: &Arc<Self>) -> Result<Infallible, Lost> {
        while !self.can_read_more().await {
            sleep(REREAD_INTERVAL).await;
        }
        Err(Lost::Readable)
    }

    /// Keeps reading the size of etcd's database. Only a metric needs it, so a failure is ignored.
    async fn keep_measuring(&self, connection: &Connection) -> Infallible {
        loop {
            if let Ok(status) = connection.call(&Status {}).await {
                self.file_size.store(status.db_size, Ordering::Relaxed);
            }
            sleep(MEASURE_INTERVAL).await;
        }
    }

    async fn take_events(
        &self,
        connection: &Connection,
        mut replies: Replies<WatchReply>,
    ) -> Result<Infallible, Lost> {
        loop {
            let mut events = next_reply(&mut replies).await?.events;
            let head = self.head();
            events.retain(|event| event.kv.mod_revision > head);
            // A gap in the revisions means that events were lost.
            let mut last = head;
            for event in &events {
                if !(last..=last + 1).contains(&event.kv.mod_revision) {
                    return Err(Lost::History);
                }
                last = event.kv.mod_revision;
            }
            self.apply(connection, events, last).await?;
        }
    }

    /// Reads from the member once a second, and fails if it does not answer or its watch falls
    /// behind. A member that is paused or cut off keeps its connections, and its watches just fall
    /// silent.
    async fn keep_probing(&self, connection: &Connection) -> Result<Infallible, Lost> {
        let mut behind: Option<(u64, Instant)> = None;
        loop {
            sleep(PROBE_INTERVAL).await;
            let revision = match timeout(MEMBER_TIMEOUT, link::probe(connection)).await? {
                // An election ends the reads that are waiting, even at a member that is well.
                Err(error) if error.is_transient() => {
                    timeout(MEMBER_TIMEOUT, link::probe(connection))
                        .await??
                        .revision
                }
                outcome => outcome?.revision,
            };
            let head = self.head();
            behind = behind
                .filter(|&(at, _)| at == head)
                .or((head < revision).then(|| (head, Instant::now())));
            if behind.is_some_and(|(_, since)| since.elapsed() > REQUEST_TIMEOUT) {
                return Err(Lost::Stalled);
            }
            // Publishing nothing still compacts old history.
            self.shared.publish(&self.options, |_, _| {});
        }
    }
}

async fn next_reply(replies: &mut Replies<WatchReply>) -> Result<WatchReply, Lost> {
    match replies.next().await? {
        Some(reply) if reply.compact_revision > 0 => Err(Lost::History),
        Some(reply) if !reply.canceled => Ok(reply),
        reply => Err(Lost::Cancelled(reply.unwrap_or_default().cancel_reason)),
    }
}
