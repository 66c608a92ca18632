//! Turns a commit into transactions on etcd.
//!
//! A transaction has one revision. If it held two writes to one resource, a client that resumed its
//! watch between them would miss the second. So only the first write to each collection goes into
//! the deciding transaction, and any further write gets its own: a creation before it, to be undone
//! if the commit fails, and an update or a deletion after it. A crash in between can leave a record
//! too many, but never one too few.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

use super::Replica;
use super::link::{REQUEST_TIMEOUT, RETRY_DELAY};
use crate::committer::Outcome;
use crate::etcd::client::messages::{Condition, Delete, Operation, Put, Transaction};
use crate::record::WallTime;
use crate::{BoxError, Change, CommitError, Record, Stored, Unavailable, Write};

/// When a write is made, relative to the deciding transaction.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Before,
    Deciding,
    After,
}

/// One write, in etcd's terms.
struct Step {
    phase: Phase,
    key: Bytes,
    operation: Operation,
    /// The revision that the key must be at. It is 0 for an absent key, and that of the write once
    /// the write is made.
    revision: u64,
    is_made: bool,
    precondition: Option<Condition>,
}

impl Step {
    fn condition(&self) -> Condition {
        Condition::at(self.key.clone(), self.revision)
    }

    fn mark_made(&mut self, revision: u64) {
        self.revision = revision;
        self.is_made = true;
    }
}

/// For each write of a commit, the record that it replaces.
type Previous<O> = Vec<Option<Arc<Record<O>>>>;

impl<O: Stored> Replica<O> {
    pub(crate) async fn commit(self: Arc<Self>, writes: Vec<Write<O>>) -> Outcome<O> {
        // A conflict in memory may only mean that memory is behind etcd.
        let previous = match self.check(&writes) {
            Err(CommitError::Conflict { .. }) => {
                self.catch_up().await?;
                self.check(&writes)?
            }
            outcome => outcome?,
        };
        if writes.iter().any(|write| write.is_for_unreadable) && self.can_read_more().await {
            return Err(Unavailable::etcd("its values are about to be read again").into());
        }
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        let mut steps = Vec::new();
        let outcome = async {
            timeout_at(deadline, self.plan(&writes, &mut steps))
                .await
                .map_err(|_| self.link.timeout_error())??;
            if let Some(same) = self.unchanged_record(&writes, &steps, &previous) {
                return Ok(Some(same));
            }
            self.perform(&writes, &mut steps, deadline)
                .await
                .map(|()| None)
        };
        let outcome = outcome.await;
        for step in steps.iter() {
            drop(self.outbound.lock().remove(&step.key));
        }
        if let Some(record) = outcome? {
            let revision = record.revision;
            let current = Some(record);
            return Ok(vec![Arc::new(Change {
                revision,
                previous: current.clone(),
                current,
            })]);
        }
        let mut changes = Vec::new();
        for ((write, step), previous) in writes.into_iter().zip(steps).zip(previous) {
            if !step.is_made {
                continue;
            }
            let revision = step.revision;
            let expiry = write.time_to_live.map(|time| WallTime::now().plus(time));
            let current = write.object.map(|object| {
                Arc::new(Record {
                    key: write.key,
                    revision,
                    object,
                    expiry,
                    is_stale: false,
                })
            });
            changes.push(Arc::new(Change {
                revision,
                previous,
                current,
            }));
        }
        Ok(changes)
    }

    /// Checks the writes' conditions against memory, and returns the records that they replace.
    fn check(&self, writes: &[Write<O>]) -> Result<Previous<O>, CommitError> {
        let state = self.shared.state.read();
        let check = |(index, write): (usize, &Write<O>)| {
            let table = &state.tables[write.collection.index];
            let previous = table.records.get(&write.key).cloned();
            let found = match table.check(&write.key) {
                Ok(()) => previous.as_ref().map(|record| record.revision),
                Err(unreadable) if write.is_for_unreadable => Some(unreadable.revision),
                Err(unreadable) => {
                    return Err(CommitError::Rejected {
                        write: index,
                        reason: unreadable.to_string(),
                    });
                }
            };
            let is_met = write.precondition.as_ref().is_none_or(|other| {
                let record = state.tables[other.collection.index].records.get(&other.key);
                record.is_some_and(|record| record.revision == other.revision)
            });
            if found == write.expected && is_met {
                return Ok(previous);
            }
            Err(CommitError::Conflict {
                write: index,
                found,
            })
        };
        writes.iter().enumerate().map(check).collect()
    }

    /// Encodes each write, and adds it to `steps`.
    async fn plan(&self, writes: &[Write<O>], steps: &mut Vec<Step>) -> Result<(), CommitError> {
        let mut collections = HashSet::new();
        for (index, write) in writes.iter().enumerate() {
            let collection = &write.collection;
            let rejected = |reason: BoxError| CommitError::Rejected {
                write: index,
                reason: reason.to_string(),
            };
            let key = Bytes::from(
                self.format
                    .key(&collection.prefix, &write.key)
                    .map_err(rejected)?,
            );
            let operation = match &write.object {
                None => Delete {
                    key: key.clone(),
                    ..Delete::default()
                }
                .into(),
                Some(object) => {
                    let (value, read_back) = self
                        .format
                        .encode(&collection.prefix, &write.key, object)
                        .map_err(rejected)?;
                    let lease = match write.time_to_live {
                        Some(time) => self.leases.take(&self.link, time).await?,
                        None => 0,
                    };
                    self.outbound
                        .lock()
                        .insert(key.clone(), (value.clone(), read_back));
                    Put {
                        key: key.clone(),
                        value,
                        lease,
                    }
                    .into()
                }
            };
            let phase = match write.expected {
                _ if collections.insert(collection.index) => Phase::Deciding,
                None => Phase::Before,
                Some(_) => Phase::After,
            };
            let precondition = write.precondition.as_ref().map(|other| {
                self.format
                    .key(&other.collection.prefix, &other.key)
                    .map(|key| Condition::at(key.into(), other.revision))
            });
            let precondition = precondition.transpose().map_err(rejected)?;
            steps.push(Step {
                phase,
                key,
                operation,
                revision: write.expected.unwrap_or(0),
                is_made: false,
                precondition,
            });
        }
        Ok(())
    }

    /// Returns the stored record if a single update differs from it only in what etcd's encoding
    /// cannot hold. Writing it would change nothing, and its controller would try again for ever.
    fn unchanged_record(
        &self,
        writes: &[Write<O>],
        steps: &[Step],
        previous: &Previous<O>,
    ) -> Option<Arc<Record<O>>> {
        let ([write], [step], [Some(record)]) = (writes, steps, &previous[..]) else {
            return None;
        };
        let stored = record.object.bytes();
        let differs = write.object.as_ref()?.bytes() != stored
            && !write.collection.is_stale(record, &self.options);
        let outbound = self.outbound.lock();
        let put = step.operation.put.as_ref()?;
        let (_, read_back) = outbound
            .get(&step.key)
            .filter(|(value, _)| differs && *value == put.value)?;
        (read_back.bytes() == stored).then(|| record.clone())
    }

    /// Runs the deciding transaction, and then the writes that follow it or the undoing of those
    /// before.
    async fn perform(
        &self,
        writes: &[Write<O>],
        steps: &mut [Step],
        deadline: Instant,
    ) -> Result<(), CommitError> {
        let decision = self.decide(writes, steps, deadline).await;
        if let Err(CommitError::Uncertain(_)) = decision {
            return decision;
        }
        for step in steps.iter_mut() {
            let operation = match (step.phase, &decision) {
                (Phase::After, Ok(())) => step.operation.clone(),
                (Phase::Before, Err(_)) if step.is_made => Delete {
                    key: step.key.clone(),
                    ..Delete::default()
                }
                .into(),
                _ => continue,
            };
            let transaction = Transaction {
                conditions: vec![step.condition()],
                operations: vec![operation],
            };
            match self.transact(&transaction, deadline).await {
                Ok(Some(revision)) => step.mark_made(revision),
                Ok(None) => {}
                Err(error) => {
                    tracing::warn!(key = ?step.key, "a commit has left a record behind: {error}")
                }
            }
        }
        decision
    }

    /// Runs the creations that come first, and then the deciding transaction. Each has the
    /// conditions of all the writes, so that a conflict usually leaves nothing to undo.
    async fn decide(
        &self,
        writes: &[Write<O>],
        steps: &mut [Step],
        deadline: Instant,
    ) -> Result<(), CommitError> {
        let indices =
            |phase| Vec::from_iter((0..steps.len()).filter(|&index| steps[index].phase == phase));
        let before = indices(Phase::Before).into_iter().map(|index| vec![index]);
        for round in before.chain([indices(Phase::Deciding)]) {
            let preconditions = steps.iter().filter_map(|step| step.precondition.clone());
            let conditions = steps
                .iter()
                .map(Step::condition)
                .chain(preconditions)
                .collect();
            let operations = round
                .iter()
                .map(|&index| steps[index].operation.clone())
                .collect();
            let transaction = Transaction {
                conditions,
                operations,
            };
            let Some(revision) = self.transact(&transaction, deadline).await? else {
                // Memory may show no conflict any more, if what was in the way has gone again.
                return Err(self.check(writes).err().unwrap_or(CommitError::Conflict {
                    write: 0,
                    found: writes[0].expected,
                }));
            };
            for index in round {
                steps[index].mark_made(revision);
            }
        }
        Ok(())
    }

    /// Sends one transaction. Returns its revision, or `None` if a condition does not hold. Either
    /// way, memory shows the outcome when this returns.
    async fn transact(
        &self,
        transaction: &Transaction,
        deadline: Instant,
    ) -> Result<Option<u64>, CommitError> {
        #[cfg(feature = "faults")]
        self.shared.countdown.admit_transaction(transaction)?;
        let uncertain = |why: Unavailable| CommitError::Uncertain(why.to_string().into());
        let reply = loop {
            let connection = timeout_at(deadline, self.link.connection())
                .await
                .map_err(|_| self.link.timeout_error())??;
            if Instant::now() >= deadline {
                return Err(self.link.timeout_error().into());
            }
            // A transaction that may have been sent is never sent again. If another server had
            // deleted the key meanwhile, a create would succeed twice.
            match timeout_at(deadline, connection.call(transaction))
                .await
                .map_err(|_| uncertain(self.link.timeout_error()))?
            {
                Ok(reply) => break reply,
                Err(crate::etcd::client::Error::Unsent(_)) => tokio::time::sleep(RETRY_DELAY).await,
                Err(error) if error.is_invalid() => {
                    return Err(CommitError::Rejected {
                        write: 0,
                        reason: error.to_string(),
                    });
                }
                Err(error) if error.had_no_effect() => {
                    drop(timeout_at(deadline, self.leases.stop_sharing()).await);
                    return Err(Unavailable::etcd(error).into());
                }
                Err(error) => return Err(uncertain(Unavailable::etcd(error))),
            }
        };
        match (self.reach(reply.header.revision).await, reply.succeeded) {
            (Ok(()), succeeded) => Ok(succeeded.then_some(reply.header.revision)),
            (Err(why), true) => Err(uncertain(why)),
            (Err(why), false) => Err(why.into()),
        }
    }
}
