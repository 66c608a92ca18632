//! The thread that makes every change: group commit, expiry and the compaction of history.

mod group;

use std::collections::{BTreeSet, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use self::group::Group;
use crate::backend::Backend;
use crate::record::WallTime;
use crate::state::Shared;
use crate::{Change, CommitError, Options, Record, Stored, Unavailable, Write};

/// A deadline on the wall clock is checked this often, as that clock may be set or the machine may sleep.
const LONGEST_EXPIRY_WAIT: Duration = Duration::from_secs(10 * 60);
/// A commit to disk costs as much CPU as a few whole requests. After a group of this many, the next is given time to fill.
const CROWD: usize = 3;
const GATHERING_STEP: Duration = Duration::from_micros(500);
const MOST_GATHERING_STEPS: usize = 4;

pub(crate) type Outcome<O> = Result<Vec<Arc<Change<O>>>, CommitError>;

pub(crate) struct Commit<O> {
    pub(crate) writes: Vec<Write<O>>,
    pub(crate) reply: oneshot::Sender<Outcome<O>>,
}

pub(crate) enum Message<O> {
    Commit(Commit<O>),
    Close,
}

/// When a record expires, its table and its key.
type Expiry = (WallTime, usize, Arc<str>);

fn expiry_of<O>(table: usize, record: &Record<O>) -> Option<Expiry> {
    Some((record.expiry?, table, record.key.clone()))
}

/// Waits for as long as more keep coming, within a limit.
fn gather<O>(inbox: &Receiver<Message<O>>, waiting: &mut VecDeque<Message<O>>) {
    for _ in 0..MOST_GATHERING_STEPS {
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
}

impl<O: Stored> Committer<O> {
    pub(crate) fn new(shared: Arc<Shared<O>>, backend: Box<dyn Backend>, options: &Options) -> Self {
        let state = shared.state.read();
        let tables = state.tables.iter().enumerate();
        // Built at once, which is quicker than an insert for each.
        let expiries = tables
            .flat_map(|(index, table)| table.records.values().filter_map(move |it| expiry_of(index, it)))
            .collect();
        drop(state);
        Self { shared, backend, expiries, options: options.clone() }
    }

    /// Serves commits until the store closes or fails.
    pub(crate) fn run(mut self, inbox: &Receiver<Message<O>>) {
        let (mut waiting, mut is_crowded) = (VecDeque::new(), false);
        while self.shared.unavailable.get().is_none() {
            if waiting.is_empty() {
                waiting.extend(match inbox.recv_timeout(self.time_to_next_chore()) {
                    Ok(message) => Some(message),
                    Err(RecvTimeoutError::Timeout) => None,
                    Err(RecvTimeoutError::Disconnected) => Some(Message::Close),
                });
                if is_crowded {
                    gather(inbox, &mut waiting);
                }
            }
            let served = self.serve_group(std::iter::from_fn(|| waiting.pop_front()).chain(inbox.try_iter()));
            is_crowded = served >= CROWD && self.backend.file().is_some();
        }
        if self.shared.unavailable.get() != Some(&Unavailable::Closed) {
            // Reads go on, so the folder stays locked until the store is closed. Commits are dropped unanswered.
            waiting.into_iter().chain(inbox).take_while(|message| matches!(message, Message::Commit(_))).for_each(drop);
        }
    }

    fn time_to_next_chore(&self) -> Duration {
        let expiry = self.expiries.first().map(|(time, ..)| time.remaining().min(LONGEST_EXPIRY_WAIT));
        // Waiting a tenth longer lets one wake-up drop many changes.
        let longest_age = self.options.history_age.saturating_add(self.options.history_age / 10);
        let compaction = self.shared.state.read().history_start().map(|it| longest_age.saturating_sub(it.elapsed()));
        expiry.into_iter().chain(compaction).min().unwrap_or(Duration::MAX)
    }

    /// Commits the expiries that are due and as many messages as fit, with one fsync. Returns how many commits did.
    fn serve_group(&mut self, messages: impl Iterator<Item = Message<O>>) -> usize {
        let mut group = Group::new(self.shared.clone());
        let mut replies = Vec::new();
        let mut closing = false;
        for message in messages {
            match message {
                Message::Commit(Commit { writes, reply }) => replies.push((reply, group.stage(writes))),
                Message::Close => closing = true,
            }
            if closing || group.is_full() {
                break;
            }
        }
        group.stage_expired(&self.expiries);

        let result = catch_unwind(AssertUnwindSafe(|| self.persist_and_publish(&group)));
        let failure = result.unwrap_or_else(|_| Err("the storage thread panicked".into())).err().map(Arc::<str>::from);
        if closing {
            self.shared.unavailable.get_or_init(|| Unavailable::Closed);
        } else if let Some(cause) = &failure {
            self.shared.unavailable.get_or_init(|| Unavailable::Failed(cause.clone()));
        }
        let served = replies.len();
        // A conflict is also answered only now, so that its retry reads the write that it lost to.
        for (reply, outcome) in replies {
            drop(reply.send(match (&failure, outcome) {
                (None, outcome) => outcome,
                (Some(cause), Ok(_)) => Err(CommitError::Uncertain(cause.clone())),
                (Some(cause), Err(_)) => Err(Unavailable::Failed(cause.clone()).into()),
            }));
        }
        served
    }

    fn persist_and_publish(&mut self, group: &Group<O>) -> Result<(), String> {
        let mutations = group.mutations();
        if !mutations.is_empty() {
            self.backend.persist(&mutations)?;
        }

        let now = Instant::now();
        self.shared.publish(&self.options, |state, woken| {
            group.changes().for_each(|(table, change)| state.apply(table, change, now, woken));
        });
        for (table, change) in group.changes() {
            if let Some(expiry) = change.previous.as_ref().and_then(|record| expiry_of(table, record)) {
                self.expiries.remove(&expiry);
            }
            self.expiries.extend(change.current.as_ref().and_then(|record| expiry_of(table, record)));
        }
        Ok(())
    }
}
