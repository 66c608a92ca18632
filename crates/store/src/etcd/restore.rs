//! `skeg snapshot restore` into etcd. Keys that are in none of the cluster's collections are left
//! alone.

mod member;

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use self::member::{Member, WRITES_AT_ONCE};
use super::Etcd;
use super::format::{Codec, Format};
use crate::etcd::client::messages::{Delete, Operation, Put};
use crate::record::WallTime;
use crate::{Backup, OpenFailure, Stored, Transformer, Unavailable};

/// Only a write raises etcd's revision. This many writes take minutes, so a restore makes no more.
const MAX_IDLE_WRITES: u64 = 2_000_000;
/// If nothing says what revision clients have seen, the lost cluster is taken to have made this
/// many writes after the snapshot, and [`ASSUMED_WRITES_PER_SECOND`] more for each second since.
const ASSUMED_WRITES: u64 = 5_000;
const ASSUMED_WRITES_PER_SECOND: u64 = 1_000;

/// The settings of a restore into etcd. Its keys are given as they are in memory, under
/// `/registry`.
pub struct EtcdRestore<'a, O> {
    /// Where to restore to.
    pub etcd: Etcd,
    /// Encodes the objects for etcd.
    pub codec: Arc<dyn Codec<O>>,
    /// Decrypts the snapshot's values, and encrypts them for etcd.
    pub transformer: Arc<dyn Transformer>,
    /// Whether a cluster that is already there is discarded.
    pub replaces: bool,
    /// The highest revision that a client may have seen, if that is known.
    pub seen_revision: Option<u64>,
    /// The collection that has a lease for each running API server.
    pub servers: &'a str,
    /// A key that marks the restore as unfinished, and holds the revision that etcd must pass. Its
    /// value is not an object, so no server starts while it is there.
    pub guard: &'a str,
}

/// The values to write, each with the time at which it expires.
type Puts = Vec<(Put, Option<WallTime>)>;

/// Why a restore into etcd failed. In the messages, "it" is that etcd.
#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    /// The snapshot cannot be read, or etcd holds a cluster already.
    #[error(transparent)]
    Refused(#[from] OpenFailure),
    /// etcd failed before anything was written.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    /// API servers are still writing to the cluster.
    #[error(
        "API servers are using it; stop them all, and give the leases of any that were killed 15 s \
         to end"
    )]
    InUse,
    /// etcd's revision is too far behind what clients may have seen to be raised by writes.
    #[error(
"it is at revision {current}, and clients may have seen {seen}; raise it with `etcdutl \
         snapshot restore --bump-revision {} --mark-compacted`, or give a lower --seen-revision, \
         and restart the clients that saw more",
seen - current
)]
    Behind {
        /// etcd's revision.
        current: u64,
        /// The revision that clients may have seen.
        seen: u64,
    },
    /// etcd failed after the restore had begun to write.
    #[error("{0}; no server will start on it before this is run again, with --replace")]
    Unfinished(Unavailable),
}

impl<O: Stored> EtcdRestore<'_, O> {
    /// Restores the snapshot, and returns etcd's revision. Every check comes before the first
    /// write.
    pub async fn run(&self, backup: &Backup<'_>) -> Result<u64, RestoreError> {
        let format = Format::new(
            &self.etcd.prefix,
            self.codec.clone(),
            Some(self.transformer.clone()),
        );
        let layout = format.layout();
        let (definitions, others) = self.encode(backup, &format)?;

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
            .and_then(|value| str::from_utf8(&value).ok()?.parse().ok());
        let seen = match self.seen_revision.or(unfinished) {
            Some(seen) => seen,
            // This is the etcd that the clients have used, so they have seen no later revision.
            None if holds_cluster && current >= backup.revision() => current,
            None => {
                backup.revision()
                    + ASSUMED_WRITES
                    + ASSUMED_WRITES_PER_SECOND * backup.age().as_secs()
            }
        };
        if seen.saturating_sub(current) > MAX_IDLE_WRITES {
            return Err(RestoreError::Behind { current, seen });
        }

        let guard = Put {
            key: in_etcd(self.guard),
            value: seen.to_string().into(),
            lease: 0,
        };
        let fill = async {
            let revision = member.write([guard.clone().into()]).await?;
            // CRDs are deleted last and written first, so that a restore after an interrupted one
            // still finds every collection.
            let mut collections_to_clear = Vec::from_iter(occupied);
            collections_to_clear.sort_by_key(|collection| *collection == layout.definitions);
            for collection in collections_to_clear {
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
            // After this compaction, a client that resumes a watch gets a 410 and lists again. It
            // never sees its objects being deleted.
            let revision = member.write([guard.clone().into()]).await?;
            member.compact(revision).await?;
            let remove_guard = Delete {
                key: guard.key.clone(),
                ..Delete::default()
            };
            member.write([remove_guard.into()]).await
        };
        fill.await.map_err(RestoreError::Unfinished)
    }

    /// Encodes the snapshot's records for etcd. Returns the CRDs, and all the others.
    fn encode(&self, backup: &Backup<'_>, format: &Format<O>) -> Result<(Puts, Puts), OpenFailure> {
        let crd_collection = format.layout().definitions;
        let mut definitions = Vec::new();
        let mut others = Vec::new();
        for (row, object) in backup.objects::<O>(&*self.transformer) {
            if format.rooted(row.key).is_none() {
                continue;
            }
            let unfit = |reason| OpenFailure::unreadable(row.key, reason);
            let (value, _) = format
                .encode(row.collection, row.key, &object?)
                .map_err(unfit)?;
            let key = format.key(row.collection, row.key).map_err(unfit)?;
            let put = Put {
                key: key.into(),
                value,
                lease: 0,
            };
            if row.collection == crd_collection {
                definitions.push((put, row.expiry));
            } else {
                others.push((put, row.expiry));
            }
        }
        Ok((definitions, others))
    }
}

/// The operations that delete every key in a range except `spared`.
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
