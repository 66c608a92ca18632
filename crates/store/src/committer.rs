//! The thread that makes every change: group commit, expiry and the compaction of history.

mod group;

use std::collections::BTreeSet;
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

pub(crate) struct Committer<O> {
    shared: Arc<Shared<O>>,
    backend: Box<dyn Backend>,
    expiries: BTreeSet<Expiry>,
    options: Options,
}

impl<O: Stored> Committer<O> {
    pub(crate) fn new(shared: Arc<Shared<O>>, backend: Box<dyn Backend>, options: &Options) -> Self {
        let mut expiries = BTreeSet::new();
        for (index, table) in shared.state.read().tables.iter().enumerate() {
            expiries.extend(table.records.values().filter_map(|record| expiry_of(index, record)));
        }
        Self { shared, backend, expiries, options: options.clone() }
    }

    /// Serves commits until the store closes or fails.
    pub(crate) fn run(mut self, inbox: &Receiver<Message<O>>) {
        while self.shared.unavailable.get().is_none() {
            let first = match inbox.recv_timeout(self.time_to_next_chore()) {
                Ok(message) => Some(message),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => Some(Message::Close),
            };
            self.serve_group(first.into_iter().chain(inbox.try_iter()));
        }
        if self.shared.unavailable.get() != Some(&Unavailable::Closed) {
            // Reads go on, so the folder stays locked until the store is closed. Commits are dropped unanswered.
            inbox.iter().take_while(|message| matches!(message, Message::Commit(_))).for_each(drop);
        }
    }

    fn time_to_next_chore(&self) -> Duration {
        let expiry = self.expiries.first().map(|(time, ..)| time.remaining().min(LONGEST_EXPIRY_WAIT));
        // Waiting a tenth longer lets one wake-up drop many changes.
        let longest_age = self.options.history_age.saturating_add(self.options.history_age / 10);
        let compaction = self.shared.state.read().history_start().map(|it| longest_age.saturating_sub(it.elapsed()));
        expiry.into_iter().chain(compaction).min().unwrap_or(Duration::MAX)
    }

    /// Commits the expiries that are due and as many messages as fit, with one fsync.
    fn serve_group(&mut self, messages: impl Iterator<Item = Message<O>>) {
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
        // A conflict is also answered only now, so that its retry reads the write that it lost to.
        for (reply, outcome) in replies {
            drop(reply.send(match (&failure, outcome) {
                (None, outcome) => outcome,
                (Some(cause), Ok(_)) => Err(CommitError::Uncertain(cause.clone())),
                (Some(cause), Err(_)) => Err(Unavailable::Failed(cause.clone()).into()),
            }));
        }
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
