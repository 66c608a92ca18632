//! Tracks what each connection is doing, so that the accept loop can close the least useful ones
//! before the process runs out of file descriptors.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::task::{AbortHandle, Id};
use tokio::time::{Instant, sleep_until};

/// The grace period in which a new connection may not yet have sent its first credential.
const TIME_TO_AUTHENTICATE: Duration = Duration::from_secs(2);
/// A quarter of the file descriptors, up to this many, are reserved for the store, webhooks and
/// other uses.
const MAX_RESERVED_FILES: u64 = 4096;
/// One connection in this many is closed at a time, so that a flood does not cause a search for
/// every new connection.
const CLOSED_SHARE: usize = 32;

/// The request activity of one connection.
pub(crate) struct Activity(Mutex<State>);

struct State {
    /// The number of requests in flight.
    requests: usize,
    /// When the connection was accepted, or its last request ended.
    since: Instant,
    accepted: Instant,
    /// Whether any request on the connection has come from a user other than the anonymous one.
    is_authenticated: bool,
}

/// A guard that counts one request as in flight until it is dropped.
pub(crate) struct InFlight {
    activity: Arc<Activity>,
}

/// The classes of connections that may be closed to make room, in the order in which they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum CloseOrder {
    /// The client has not authenticated, and its grace period is over.
    Unauthenticated,
    /// The client has authenticated, but has no request in flight.
    Idle,
    /// The client has not authenticated, but is still within its grace period.
    New,
}

impl Activity {
    pub(super) fn new() -> Arc<Self> {
        let now = Instant::now();
        Arc::new(Self(Mutex::new(State {
            requests: 0,
            since: now,
            accepted: now,
            is_authenticated: false,
        })))
    }

    /// Marks the connection as busy until the returned guard is dropped.
    pub(crate) fn begin(self: &Arc<Self>, is_authenticated: bool) -> InFlight {
        let mut state = self.0.lock();
        state.requests += 1;
        state.is_authenticated |= is_authenticated;
        InFlight {
            activity: self.clone(),
        }
    }

    /// Completes once the connection has had no request for `time`, counted from this call at the
    /// earliest.
    pub(super) async fn idle_for(&self, time: Duration) {
        let mut deadline = Instant::now() + time;
        while deadline > Instant::now() {
            sleep_until(deadline).await;
            let state = self.0.lock();
            deadline = time_of_last_use(&state) + time;
        }
    }

    /// Ranks the connection for closing: by class, then by how long ago it was last used.
    ///
    /// Returns `None` while it serves an authenticated client, as it must not be closed then.
    fn close_order(&self) -> Option<(CloseOrder, Instant)> {
        let state = self.0.lock();
        let close_order = if state.is_authenticated {
            if state.requests > 0 {
                return None;
            }
            CloseOrder::Idle
        } else if state.accepted.elapsed() < TIME_TO_AUTHENTICATE {
            CloseOrder::New
        } else {
            CloseOrder::Unauthenticated
        };
        Some((close_order, state.since))
    }
}

fn time_of_last_use(state: &State) -> Instant {
    if state.requests > 0 {
        Instant::now()
    } else {
        state.since
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let mut state = self.activity.0.lock();
        state.requests -= 1;
        state.since = Instant::now();
    }
}

/// The open connections, by the task that serves each.
#[derive(Default)]
pub(super) struct Occupancy(HashMap<Id, (AbortHandle, Arc<Activity>)>);

impl Occupancy {
    pub(super) fn insert(&mut self, task: AbortHandle, activity: Arc<Activity>) {
        self.0.insert(task.id(), (task, activity));
    }

    pub(super) fn remove(&mut self, task: Id) {
        self.0.remove(&task);
    }

    /// Whether connections use all the file descriptors that they may. The limit is read on each
    /// call, because `prlimit` can change it at run time.
    pub(super) fn is_full(&self) -> bool {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        self.0.len() as u64 >= files - MAX_RESERVED_FILES.min(files / 4)
    }

    /// Closes the lowest-ranked connections, and returns how many it closed.
    pub(super) fn make_room(&mut self) -> usize {
        let mut ranked = Vec::new();
        for (&id, (_, activity)) in &self.0 {
            if let Some(rank) = activity.close_order() {
                ranked.push((rank, id));
            }
        }
        ranked.sort_unstable_by_key(|&(rank, _)| rank);
        ranked.truncate(self.0.len().div_ceil(CLOSED_SHARE));
        for (_, id) in &ranked {
            if let Some((task, _)) = self.0.remove(id) {
                task.abort();
            }
        }
        ranked.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn strangers_go_first_and_a_users_request_is_never_cut() {
        let mut occupancy = Occupancy::default();
        let mut open = || {
            let activity = Activity::new();
            let task = tokio::spawn(std::future::pending::<()>()).abort_handle();
            occupancy.insert(task.clone(), activity.clone());
            (task.id(), activity)
        };
        let (_, watcher) = open();
        let _watch = watcher.begin(true);
        let (idle_id, idle) = open();
        drop(idle.begin(true));
        let (stranger_id, stranger) = open();
        let _slow_request = stranger.begin(false);
        tokio::time::advance(TIME_TO_AUTHENTICATE).await;
        let (newcomer_id, _) = open();

        for id in [stranger_id, idle_id, newcomer_id] {
            assert_eq!(occupancy.make_room(), 1);
            assert!(!occupancy.0.contains_key(&id));
        }
        assert_eq!(occupancy.make_room(), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn idleness_counts_from_the_end_of_the_last_request() {
        let minute = Duration::from_secs(60);
        let activity = Activity::new();
        let watch = activity.begin(true);
        let start = Instant::now();
        let end_watch = async {
            tokio::time::sleep(minute * 5 / 2).await;
            drop(watch);
        };
        tokio::join!(activity.idle_for(minute), end_watch);
        assert_eq!(start.elapsed(), minute * 7 / 2);
    }
}
