//! The embedded store's one writing thread. It groups commits so that they share an fsync, deletes
//! expired records, and compacts history.
//!
//! After a write fails or the thread panics, it refuses commits until it has opened the file again.
//! The file then shows whether the group that was under way has been stored.

mod group;

use std::collections::{BTreeSet, VecDeque};
use std::fmt::Display;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use skeg_supervisor::Task;
use tokio::sync::oneshot;

use self::group::Group;
use crate::backend::Backend;
use crate::record::WallTime;
use crate::state::{Shared, State};
use crate::{
    BoxError, Change, CommitError, OpenFailure, Options, Record, Stored, Unavailable, Write,
};

/// Expiries are checked at least this often, as the wall clock may be set or the machine may sleep.
const LONGEST_EXPIRY_WAIT: Duration = Duration::from_secs(10 * 60);
/// A commit to disk costs as much CPU as a few whole requests. So after a group of at least this
/// many commits, the next group is given a little time to fill.
const BUSY_GROUP_SIZE: usize = 3;
const GATHERING_STEP: Duration = Duration::from_micros(500);
const MAX_GATHERING_STEPS: usize = 4;
/// How long after the last commit the backend is synced once more.
const IDLE_SYNC_DELAY: Duration = Duration::from_secs(1);
/// Reopening reads the whole file. So the next try waits this many times as long as the last one
/// took.
const REOPEN_DELAY_FACTOR: u32 = 10;

pub(crate) type Outcome<O> = Result<Vec<Arc<Change<O>>>, CommitError>;

pub(crate) struct Commit<O> {
    pub(crate) writes: Vec<Write<O>>,
    pub(crate) reply: oneshot::Sender<Outcome<O>>,
}

pub(crate) enum Message<O> {
    Commit(Commit<O>),
    /// A commit whose writes depend on all that came before it.
    Computed {
        writes: ComputeWrites<O>,
        reply: oneshot::Sender<Outcome<O>>,
    },
    Close,
}

pub(crate) type ComputeWrites<O> = Box<dyn FnOnce(&State<O>) -> Vec<Write<O>> + Send>;

/// When a record expires, the index of its table, and its key. They sort by time.
type Expiry = (WallTime, usize, Arc<str>);

fn expiry_of<O>(table: usize, record: &Record<O>) -> Option<Expiry> {
    Some((record.expiry?, table, record.key.clone()))
}

/// Collects messages for as long as more keep arriving, up to two milliseconds.
fn gather<O>(inbox: &Receiver<Message<O>>, waiting: &mut VecDeque<Message<O>>) {
    for _ in 0..MAX_GATHERING_STEPS {
        waiting.extend(inbox.try_iter());
        let before = waiting.len();
        std::thread::sleep(GATHERING_STEP);
        waiting.extend(inbox.try_iter());
        if waiting.len() == before {
            break;
        }
    }
}

pub(crate) struct Committer<O> {
    shared: Arc<Shared<O>>,
    backend: Box<dyn Backend>,
    expiries: BTreeSet<Expiry>,
    options: Options,
    waiting: VecDeque<Message<O>>,
    is_closing: bool,
    /// The changes that have gone to the backend and are not yet visible, each with the index of
    /// its table.
    unpublished: Vec<(usize, Arc<Change<O>>)>,
    /// Set while the backend cannot be used.
    outage: Option<Outage>,
    reopen_delay: Duration,
    /// When to sync the backend, if no other commit comes before.
    sync_at: Option<Instant>,
}

/// A time during which the disk cannot be written to.
struct Outage {
    cause: Arc<str>,
    reopen_at: Instant,
    /// If the disk was full, the file is reopened as soon as there is room, even before
    /// `reopen_at`.
    was_full: bool,
}

impl<O: Stored> Committer<O> {
    pub(crate) fn new(
        shared: Arc<Shared<O>>,
        backend: Box<dyn Backend>,
        options: &Options,
    ) -> Self {
        let state = shared.state.read();
        let tables = state.tables.iter().enumerate();
        // Collecting them all at once is quicker than inserting each.
        let expiries = tables
            .flat_map(|(index, table)| {
                table
                    .records
                    .values()
                    .filter_map(move |record| expiry_of(index, record))
            })
            .collect();
        drop(state);
        let mut committer = Self {
            shared,
            backend,
            expiries,
            options: options.clone(),
            waiting: VecDeque::new(),
            is_closing: false,
            unpublished: Vec::new(),
            outage: None,
            reopen_delay: options.reopen_delay,
            sync_at: None,
        };
        if !committer.backend.is_open() {
            committer.fail("the disk is full");
        }
        committer
    }

    /// Serves commits until the store closes.
    pub(crate) fn run(mut self, inbox: &Receiver<Message<O>>, mut task: Task) {
        while task.attempt_blocking(|| self.serve(inbox)).is_none() {
            self.outage = Some(Outage {
                cause: "the storage thread panicked".into(),
                reopen_at: Instant::now(),
                was_full: false,
            });
        }
        *self.shared.unavailable.lock() = Some(Unavailable::Closed);
    }

    fn serve(&mut self, inbox: &Receiver<Message<O>>) {
        let mut is_busy = false;
        while !self.is_closing {
            if self.waiting.is_empty() {
                match inbox.recv_timeout(self.time_to_next_chore()) {
                    Ok(message) => self.waiting.push_back(message),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => self.waiting.push_back(Message::Close),
                }
                if is_busy {
                    gather(inbox, &mut self.waiting);
                }
            }
            self.recover();
            match self.outage.as_ref().map(|outage| outage.cause.clone()) {
                Some(cause) => self.refuse_waiting(&cause),
                None => {
                    let commits = self.serve_group(inbox);
                    is_busy = commits >= BUSY_GROUP_SIZE && self.backend.file().is_some();
                }
            }
            let is_sync_due = self
                .sync_at
                .take_if(|time| *time <= Instant::now())
                .is_some();
            if is_sync_due && let Err(error) = self.backend.sync() {
                self.fail(error);
            }
        }
    }

    /// How long the thread may sleep if no commit comes.
    fn time_to_next_chore(&self) -> Duration {
        let until = |time: Instant| time.saturating_duration_since(Instant::now());
        if let Some(outage) = &self.outage {
            return until(outage.reopen_at).min(self.options.reopen_delay);
        }
        let expiry = self
            .expiries
            .first()
            .map(|(time, ..)| time.remaining().min(LONGEST_EXPIRY_WAIT));
        // Waiting a tenth longer lets one wake-up drop many changes.
        let longest_age = self
            .options
            .history_age
            .saturating_add(self.options.history_age / 10);
        let compaction = self
            .shared
            .state
            .read()
            .history_start()
            .map(|oldest| longest_age.saturating_sub(oldest.elapsed()));
        let look_for_room = self
            .shared
            .unavailable
            .lock()
            .is_some()
            .then_some(self.options.reopen_delay);
        let chores = [expiry, compaction, self.sync_at.map(until), look_for_room];
        chores.into_iter().flatten().min().unwrap_or(Duration::MAX)
    }

    /// Commits as many waiting commits as fit in a group, and the expiries that are due, with one
    /// fsync. Returns the number of commits in the group.
    fn serve_group(&mut self, inbox: &Receiver<Message<O>>) -> usize {
        let mut group = Group::new(self.shared.clone());
        let mut replies = Vec::new();
        while !self.is_closing && !group.is_full() {
            match self.waiting.pop_front().or_else(|| inbox.try_recv().ok()) {
                Some(Message::Commit(Commit { writes, reply })) => {
                    replies.push((reply, group.stage(writes)))
                }
                Some(Message::Computed { writes, reply }) if replies.is_empty() => {
                    let writes = writes(&self.shared.state.read());
                    replies.push((reply, group.stage(writes)));
                }
                // It has to see this group's writes, and so starts the next group.
                Some(computed @ Message::Computed { .. }) => {
                    self.waiting.push_front(computed);
                    break;
                }
                Some(Message::Close) => self.is_closing = true,
                None => break,
            }
        }
        group.stage_expired(&self.expiries);

        let failure = self
            .persist_and_publish(&group)
            .err()
            .map(|error| self.fail(error));
        let served = replies.len();
        // A conflict is answered only now too, so that the writer's retry reads the write that it
        // lost to.
        for (reply, outcome) in replies {
            let outcome = match (&failure, outcome) {
                (None, outcome) => outcome,
                (Some(cause), Ok(_)) => Err(CommitError::Uncertain(cause.clone())),
                (Some(cause), Err(_)) => Err(Unavailable::Failed(cause.clone()).into()),
            };
            // The writer may have stopped waiting.
            drop(reply.send(outcome));
        }
        served
    }

    fn persist_and_publish(&mut self, group: &Group<O>) -> Result<(), BoxError> {
        let mutations = group.mutations();
        if !mutations.is_empty() {
            self.unpublished = group
                .changes()
                .map(|(table, change)| (table, change.clone()))
                .collect();
            self.backend.persist(&mutations)?;
            self.sync_at = self
                .backend
                .file()
                .map(|_| Instant::now() + IDLE_SYNC_DELAY);
            skeg_supervisor::checkpoint();
        }
        self.publish();
        Ok(())
    }

    /// Makes the persisted changes visible, and updates the expiries.
    fn publish(&mut self) {
        let now = Instant::now();
        self.shared.publish(&self.options, |state, woken| {
            for (table, change) in &self.unpublished {
                // A panic may have left some of them visible.
                if change.revision > state.revision {
                    state.apply(*table, change, now, woken);
                }
            }
        });
        for (table, change) in self.unpublished.drain(..) {
            let expiry = |record: &Arc<Record<O>>| expiry_of(table, record);
            if let Some(old) = change.previous.as_ref().and_then(expiry) {
                self.expiries.remove(&old);
            }
            if let Some(new) = change.current.as_ref().and_then(expiry) {
                self.expiries.insert(new);
            }
        }
    }

    fn refuse_waiting(&mut self, cause: &Arc<str>) {
        for message in self.waiting.drain(..) {
            match message {
                Message::Commit(Commit { reply, .. }) | Message::Computed { reply, .. } => {
                    let refusal = Unavailable::Failed(cause.clone());
                    drop(reply.send(Err(refusal.into())));
                }
                Message::Close => self.is_closing = true,
            }
        }
    }

    /// Begins an outage, and returns its cause.
    fn fail(&mut self, cause: impl Display) -> Arc<str> {
        let cause = Arc::<str>::from(cause.to_string());
        let failure = Unavailable::Failed(cause.clone());
        let was_healthy = self.shared.unavailable.lock().replace(failure).is_none();
        if was_healthy {
            tracing::error!(
                "cannot write to the store: {cause}; reads go on, and writes resume when the disk \
                 takes them"
            );
        }
        let reopen_at = Instant::now() + self.reopen_delay;
        self.outage = Some(Outage {
            cause: cause.clone(),
            reopen_at,
            was_full: !self.backend.has_room(),
        });
        self.sync_at = None;
        cause
    }

    /// Tries to end an outage by reopening the file, if it is time for that.
    fn recover(&mut self) {
        let started = Instant::now();
        let is_due = |outage: &mut Outage| {
            outage.reopen_at <= started || (outage.was_full && self.backend.has_room())
        };
        if self.outage.take_if(is_due).is_some() {
            let outcome = self.reopen();
            self.reopen_delay = self
                .options
                .reopen_delay
                .max(started.elapsed() * REOPEN_DELAY_FACTOR);
            if let Err(failure) = outcome {
                self.fail(failure);
            }
        }
        // While the disk is still full, writes are tried, since a deletion may fit and make room.
        // But the store does not count as healthy until there is room.
        let mut unavailable = self.shared.unavailable.lock();
        if unavailable.is_some() && self.outage.is_none() && self.backend.has_room() {
            *unavailable = None;
            tracing::warn!("the store takes writes again");
        }
    }

    /// Reopens the file, and publishes or drops the group that failed, according to what the file
    /// holds.
    fn reopen(&mut self) -> Result<(), OpenFailure> {
        let visible = self.shared.state.read().revision;
        let attempted = self
            .unpublished
            .last()
            .map_or(visible, |(_, change)| change.revision);
        match self.backend.reopen()?.unwrap_or(attempted) {
            stored if stored == attempted => self.publish(),
            stored if stored == visible => self.unpublished.clear(),
            stored => {
                return Err(OpenFailure::Damaged(format!(
                    "it is at revision {stored}, and not at {visible}"
                )));
            }
        }
        Ok(())
    }
}
