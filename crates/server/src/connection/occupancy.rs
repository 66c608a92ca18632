//! What each connection is doing, so that idle ones can be closed before they use up the process's
//! open files.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::task::{AbortHandle, Id};
use tokio::time::{Instant, sleep_until};

/// For this long, a connection that has shown no credential may just not have got to it yet.
const TIME_TO_AUTHENTICATE: Duration = Duration::from_secs(2);
/// A quarter of the open files, up to this many, are kept for the store, webhooks and the like.
const MAX_RESERVED_FILES: u64 = 4096;
/// One in so many is closed at a time, so that a flood does not pay for a search with each
/// connection.
const CLOSED_SHARE: usize = 32;

pub(crate) struct Activity(Mutex<State>);

struct State {
    requests: usize,
    /// When the connection was accepted, or its last request ended.
    since: Instant,
    accepted: Instant,
    is_authenticated: bool,
}

/// A request in progress.
pub(crate) struct Busy(Arc<Activity>);

/// The order in which connections are closed to make room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Stranger,
    IdleUser,
    Newcomer,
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

    pub(crate) fn begin(self: &Arc<Self>, is_authenticated: bool) -> Busy {
        let mut state = self.0.lock();
        state.requests += 1;
        state.is_authenticated |= is_authenticated;
        Busy(self.clone())
    }

    /// Completes once there has been no request for so long, counted from now at the earliest.
    pub(super) async fn idle_for(&self, time: Duration) {
        let mut deadline = Instant::now() + time;
        while deadline > Instant::now() {
            sleep_until(deadline).await;
            let state = self.0.lock();
            deadline = time_of_last_use(&state) + time;
        }
    }

    /// Nothing if it serves a user's request, and so is never closed for another's sake.
    fn standing(&self) -> Option<(Standing, Instant)> {
        let state = self.0.lock();
        let standing = match state.is_authenticated {
            true if state.requests > 0 => return None,
            true => Standing::IdleUser,
            false if state.accepted.elapsed() < TIME_TO_AUTHENTICATE => Standing::Newcomer,
            false => Standing::Stranger,
        };
        Some((standing, state.since))
    }
}

fn time_of_last_use(state: &State) -> Instant {
    if state.requests > 0 {
        Instant::now()
    } else {
        state.since
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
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

    /// The limit is read each time, as `prlimit` can change it.
    pub(super) fn is_full(&self) -> bool {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        self.0.len() as u64 >= files - MAX_RESERVED_FILES.min(files / 4)
    }

    /// Closes the connections that matter least, and returns how many.
    pub(super) fn make_room(&mut self) -> usize {
        let ranked = self
            .0
            .iter()
            .filter_map(|(&id, (_, activity))| Some((activity.standing()?, id)));
        let mut ranked: Vec<_> = ranked.collect();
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
