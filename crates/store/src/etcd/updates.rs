//! Bringing what etcd has into memory: all of it at once, or event by event.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Replica;
use super::follower::Lost;
use crate::etcd::client::Connection;
use crate::etcd::client::messages::{Event, KeyValue, Range};
use crate::record::WallTime;
use crate::state::{State, set};
use crate::watch::Subscription;
use crate::{Change, Record, Stored};

/// The most keys in one page of a list. This many values of etcd's largest size fit in a message.
const PAGE: u64 = 1000;
const PAGE_LIMIT: Duration = Duration::from_secs(60);
const PAGES_AT_ONCE: usize = 4;

/// What became of a key at a revision.
struct Update<O> {
    collection: String,
    key: Arc<str>,
    revision: u64,
    /// `None` if it was deleted. The error is why its value cannot be read.
    record: Option<Result<Arc<Record<O>>, String>>,
}

impl<O: Stored> Replica<O> {
    /// Replaces all records by those at `revision`. What happened in between is unknown, so every
    /// watcher is gone.
    pub(super) async fn load(
        self: &Arc<Self>,
        connection: &Connection,
        revision: u64,
    ) -> Result<(), Lost> {
        let (key, range_end) = self.format.range();
        let mut range = Range {
            key,
            range_end,
            limit: PAGE,
            revision,
            ..Range::default()
        };
        let mut decoding = JoinSet::new();
        let mut pages = Vec::new();
        let mut has_more = true;
        while has_more {
            let page = timeout(PAGE_LIMIT, connection.call(&range)).await??;
            has_more = page.more;
            range.key = [page.kvs.last().map_or(&[][..], |last| &last.key), b"\0"]
                .concat()
                .into();
            let replica = self.clone();
            let mut values = Vec::new();
            for kv in page.kvs {
                values.push((self.expiry_of(connection, &kv).await?, kv));
            }
            decoding.spawn_blocking(move || {
                Vec::from_iter(
                    values
                        .iter()
                        .filter_map(|(expiry, kv)| replica.read(kv, *expiry)),
                )
            });
            while (!has_more || decoding.len() >= PAGES_AT_ONCE)
                && let Some(page) = decoding.join_next().await
            {
                pages.push(page?);
            }
        }

        self.shared.publish(&self.options, |state, woken| {
            state.start_at(revision);
            let mut former = Vec::new();
            for table in &mut state.tables {
                former.push(std::mem::take(&mut table.records));
                table.unreadable.clear();
                table.interrupt(revision, woken);
            }
            for Update {
                collection,
                key,
                record,
                ..
            } in pages.into_iter().flatten()
            {
                let table = state.find_or_create(&collection);
                match record {
                    Some(Ok(record)) => drop(table.records.insert(key, record)),
                    Some(Err(reason)) => {
                        let last_readable = former
                            .get(table.identity.index)
                            .and_then(|records| records.get(&key));
                        set(&mut table.records, &key, last_readable);
                        table.mark_unreadable(key, reason);
                    }
                    None => {}
                }
            }
        });
        Ok(())
    }

    /// `events` are all that happened after the revision of memory, up to `revision`.
    pub(super) async fn apply(
        &self,
        connection: &Connection,
        events: Vec<Event>,
        revision: u64,
    ) -> Result<(), Lost> {
        let mut updates = Vec::with_capacity(events.len());
        for Event { is_deletion, kv } in events {
            let update = match is_deletion {
                true => self.locate(&kv),
                false => self.read(&kv, self.expiry_of(connection, &kv).await?),
            };
            updates.extend(update);
            tokio::task::coop::consume_budget().await;
        }
        let now = Instant::now();
        self.shared.publish(&self.options, |state, woken| {
            for update in updates {
                update.apply(state, now, woken);
            }
            state.revision = revision;
        });
        Ok(())
    }

    async fn expiry_of(
        &self,
        connection: &Connection,
        kv: &KeyValue,
    ) -> Result<Option<WallTime>, Lost> {
        if kv.lease == 0 || self.format.locate(&kv.key).is_none() {
            return Ok(None);
        }
        Ok(Some(
            timeout(
                super::REQUEST_LIMIT,
                self.leases.expiry(connection, kv.lease),
            )
            .await??,
        ))
    }

    /// `None` for a key that is not the store's.
    fn locate(&self, kv: &KeyValue) -> Option<Update<O>> {
        let (collection, key) = self.format.locate(&kv.key)?;
        Some(Update {
            collection,
            key: key.into(),
            revision: kv.mod_revision,
            record: None,
        })
    }

    fn read(&self, kv: &KeyValue, expiry: Option<WallTime>) -> Option<Update<O>> {
        let update = self.locate(kv)?;
        let own = self
            .outbound
            .lock()
            .remove(&kv.key)
            .filter(|(value, _)| *value == kv.value);
        let decoded = match own {
            Some((_, object)) => Ok((object, false)),
            None => self
                .format
                .decode(&update.collection, &update.key, &kv.value),
        };
        let key = update.key.clone();
        let revision = update.revision;
        let record = decoded.map(|(object, is_stale)| {
            Arc::new(Record {
                key,
                revision,
                object,
                expiry,
                is_stale,
            })
        });
        Some(Update {
            record: Some(record),
            ..update
        })
    }
}

impl<O: Stored> Update<O> {
    fn apply(self, state: &mut State<O>, now: Instant, woken: &mut Vec<Arc<Subscription>>) {
        let table = state.find_or_create(&self.collection);
        match self.record.transpose() {
            // The last version that could be read stays for the controllers, which would take its
            // absence for a deletion.
            Err(reason) => {
                table.mark_unreadable(self.key, reason);
                table.interrupt(self.revision, woken);
            }
            Ok(current) => {
                table.unreadable.remove(&self.key);
                let index = table.identity.index;
                let previous = table.records.get(&self.key).cloned();
                if previous.is_some() || current.is_some() {
                    state.apply(
                        index,
                        &Arc::new(Change {
                            revision: self.revision,
                            previous,
                            current,
                        }),
                        now,
                        woken,
                    );
                }
            }
        }
    }
}
