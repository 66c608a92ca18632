//! Putting a backup into etcd. Keys that are in none of the cluster's collections are left alone.

mod member;

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use self::member::{Member, WRITES_AT_ONCE};
use super::Etcd;
use super::format::{Codec, Format};
use crate::etcd::client::messages::{Delete, Operation, Put};
use crate::{Backup, OpenFailure, Stored, Transformer, Unavailable};

/// The furthest that a restore may raise etcd's revision. Each step takes a write, and this many
/// take minutes.
const MOST_IDLE_WRITES: u64 = 2_000_000;
/// An estimate of the writes that a cluster has made since its backup: a fixed number, and a rate
/// for each second of the backup's age.
const ASSUMED_WRITES: (u64, u64) = (5_000, 1_000);

/// How a backup goes into etcd. Keys are as in memory.
pub struct EtcdRestore<'a, O> {
    pub etcd: Etcd,
    pub codec: Arc<dyn Codec<O>>,
    pub transformer: Arc<dyn Transformer>,
    pub replaces: bool,
    /// The highest revision that a client may have seen, if that is known.
    pub seen_revision: Option<u64>,
    /// The collection that has a key for each running server.
    pub servers: &'a str,
    /// Until the restore is whole, this key holds the revision to pass. That is no object, so no
    /// server starts.
    pub guard: &'a str,
}

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error(transparent)]
    Refused(#[from] OpenFailure),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error(
        "API servers are using it; stop them all, and give the leases of any that were killed 15 s to end"
    )]
    InUse,
    #[error(
        "it is at revision {current}, and clients may have seen {seen}; raise it with `etcdutl snapshot restore \
         --bump-revision {} --mark-compacted`, or give a lower --seen-revision, and restart the clients that saw more",
        seen - current
    )]
    Behind { current: u64, seen: u64 },
    #[error("{0}; no server will start on it before this is run again, with --replace")]
    Unfinished(Unavailable),
}

impl<O: Stored> EtcdRestore<'_, O> {
    /// Returns etcd's revision. Nothing is written until all that can be refused has been checked.
    pub async fn run(&self, backup: &Backup<'_>) -> Result<u64, RestoreError> {
        let format = Format::new(
            &self.etcd.prefix,
            self.codec.clone(),
            Some(self.transformer.clone()),
        );
        let layout = format.layout();
        let mut definitions = Vec::new();
        let mut others = Vec::new();
        for (row, object) in backup
            .objects::<O>(&*self.transformer)
            .filter(|(row, _)| format.rooted(row.key).is_some())
        {
            let unfit = |reason| OpenFailure::Unreadable {
                key: row.key.into(),
                reason,
            };
            let (value, _) = format
                .encode(row.collection, row.key, &object?)
                .map_err(unfit)?;
            let put = Put {
                key: format.key(row.collection, row.key).map_err(unfit)?.into(),
                value,
                lease: 0,
            };
            let puts = if row.collection == layout.definitions {
                &mut definitions
            } else {
                &mut others
            };
            puts.push((put, row.expiry));
        }

        let member = Member::find(&self.etcd).await?;
        let in_etcd = |key: &str| Bytes::from(format.rooted(key).unwrap_or_else(|| key.to_owned()));
        let range_of =
            |collection: &str| ["/", "0"].map(|edge| in_etcd(&[collection, edge].concat()));

        let [first, last] = range_of(layout.definitions);
        let defined = member.keys(first, last).await?;
        let defined: Vec<_> = defined
            .iter()
            .filter_map(|key| format.locate(key))
            .map(|(_, key)| key)
            .collect();
        let owned = layout.collections(
            defined
                .iter()
                .map(String::as_str)
                .chain(backup.rows().map(|row| row.key)),
        );
        let mut occupied = BTreeSet::new();
        let mut current = 0;
        for collection in &owned {
            let [first, last] = range_of(collection);
            let (count, revision) = member.count(&first, &last).await?;
            current = revision;
            if count > 0 {
                occupied.insert(collection.as_str());
            }
        }
        let holds_cluster = !occupied.is_empty();
        if holds_cluster && !self.replaces {
            return Err(OpenFailure::Occupied.into());
        }
        let (start, end) = format.range();
        let is_owned = |key: &[u8]| {
            format
                .locate(key)
                .is_some_and(|(collection, _)| owned.contains(&collection))
        };
        if occupied.contains(self.servers)
            || (holds_cluster && member.is_busy(&start, &end, is_owned).await?)
        {
            return Err(RestoreError::InUse);
        }
        let unfinished = member
            .get(in_etcd(self.guard))
            .await?
            .and_then(|it| str::from_utf8(&it).ok()?.parse().ok());
        let seen = self.seen_revision.or(unfinished).unwrap_or_else(|| {
            match holds_cluster && current >= backup.revision() {
                // It is the etcd that the clients have used.
                true => current,
                false => {
                    backup.revision() + ASSUMED_WRITES.0 + ASSUMED_WRITES.1 * backup.age().as_secs()
                }
            }
        });
        if seen.saturating_sub(current) > MOST_IDLE_WRITES {
            return Err(RestoreError::Behind { current, seen });
        }

        let guard = Put {
            key: in_etcd(self.guard),
            value: seen.to_string().into(),
            lease: 0,
        };
        let fill = async {
            let revision = member.write([guard.clone().into()]).await?;
            // Definitions go last and come first, so that a restore after an interrupted one knows
            // every collection.
            let mut doomed = Vec::from_iter(occupied);
            doomed.sort_by_key(|collection| *collection == layout.definitions);
            for collection in doomed {
                member
                    .write(deletions_around(range_of(collection), &guard.key))
                    .await?;
            }
            member.raise(revision, seen, &guard).await?;
            for puts in [definitions, others] {
                let writes = stream::iter(puts).map(|(put, expiry)| member.put(put, expiry));
                writes
                    .buffer_unordered(WRITES_AT_ONCE)
                    .try_collect::<()>()
                    .await?;
            }
            // So a client that resumes a watch is told to list, and never sees its objects deleted.
            member
                .compact(member.write([guard.clone().into()]).await?)
                .await?;
            member
                .write([Delete {
                    key: guard.key.clone(),
                    ..Delete::default()
                }
                .into()])
                .await
        };
        fill.await.map_err(RestoreError::Unfinished)
    }
}

/// What deletes a range, but for one key.
fn deletions_around([start, end]: [Bytes; 2], spared: &Bytes) -> Vec<Operation> {
    if !(&start..&end).contains(&spared) {
        return vec![
            Delete {
                key: start,
                range_end: end,
            }
            .into(),
        ];
    }
    let after = [&spared[..], b"\0"].concat().into();
    vec![
        Delete {
            key: start,
            range_end: spared.clone(),
        }
        .into(),
        Delete {
            key: after,
            range_end: end,
        }
        .into(),
    ]
}
