//! Brings etcd's values into memory: all at once by a list, or event by event from the watch.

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
use crate::{Change, Record, Stored, Unreadable};

/// How many values one page of a list has. At etcd's largest size they still fit in one gRPC
/// message.
const PAGE: u64 = 1000;
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
const PAGES_AT_ONCE: usize = 4;

/// What became of a key at a revision.
struct Update<O> {
    collection: String,
    key: Arc<str>,
    revision: u64,
    /// `None` if the key was deleted. An error says why its value cannot be decoded.
    record: Option<Result<Arc<Record<O>>, Unreadable>>,
}

impl<O: Stored> Replica<O> {
    /// Lists etcd at `revision`, and replaces all records. The changes in between are unknown, so
    /// every open watch ends with a 410.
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
            let page = timeout(PAGE_TIMEOUT, connection.call(&range)).await??;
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
                    Some(Err(unreadable)) => {
                        let last_readable = former
                            .get(table.identity.index)
                            .and_then(|records| records.get(&key));
                        set(&mut table.records, &key, last_readable);
                        table.mark_unreadable(unreadable);
                    }
                    None => {}
                }
            }
        });
        Ok(())
    }

    /// Applies watch events. They must be all that happened after memory's revision, up to
    /// `revision`.
    pub(super) async fn apply(
        &self,
        connection: &Connection,
        events: Vec<Event>,
        revision: u64,
    ) -> Result<(), Lost> {
        let mut updates = Vec::with_capacity(events.len());
        for Event { is_deletion, kv } in events {
            let update = if is_deletion {
                self.locate(&kv)
            } else {
                self.read(&kv, self.expiry_of(connection, &kv).await?)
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

    /// Whether any value that could not be read now can, as after an outage of a KMS plugin.
    pub(super) async fn can_read_more(self: &Arc<Self>) -> bool {
        let mut values = Vec::new();
        for table in &self.shared.state.read().tables {
            let unreadable = table.unreadable.values().cloned();
            values.extend(unreadable.map(|value| (table.identity.prefix.clone(), value)));
        }
        if values.is_empty() {
            return false;
        }
        let replica = self.clone();
        let try_all = move || {
            values
                .iter()
                .any(|(collection, Unreadable { key, value, .. })| {
                    replica.format.decode(collection, key, value).is_ok()
                })
        };
        tokio::task::spawn_blocking(try_all).await.unwrap_or(false)
    }

    async fn expiry_of(
        &self,
        connection: &Connection,
        kv: &KeyValue,
    ) -> Result<Option<WallTime>, Lost> {
        if kv.lease == 0 || self.format.locate(&kv.key).is_none() {
            return Ok(None);
        }
        let expiry = self.leases.expiry(connection, kv.lease);
        Ok(Some(timeout(super::REQUEST_TIMEOUT, expiry).await??))
    }

    /// The update that deletes this key, or `None` for another program's key.
    fn locate(&self, kv: &KeyValue) -> Option<Update<O>> {
        let (collection, key) = self.format.locate(&kv.key)?;
        Some(Update {
            collection,
            key: key.into(),
            revision: kv.mod_revision,
            record: None,
        })
    }

    /// The update that writes this key, or `None` for another program's key.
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
        let decoded = decoded.map_err(|reason| Unreadable {
            key: key.clone(),
            revision,
            reason: reason.to_string(),
            value: bytes::Bytes::copy_from_slice(&kv.value),
        });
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
            // The last readable version stays in memory. Controllers would take its absence for a
            // deletion.
            Err(unreadable) => {
                table.mark_unreadable(unreadable);
                table.interrupt(self.revision, woken);
            }
            Ok(current) => {
                table.unreadable.remove(&self.key);
                let index = table.identity.index;
                let previous = table.records.get(&self.key).cloned();
                if previous.is_some() || current.is_some() {
                    let change = Change {
                        revision: self.revision,
                        previous,
                        current,
                    };
                    state.apply(index, &Arc::new(change), now, woken);
                }
            }
        }
    }
}
