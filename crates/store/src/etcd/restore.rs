//! Putting a backup into etcd.

mod member;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use skeg_etcd::messages::{Delete, Put};

use self::member::{Member, WRITES_AT_ONCE};
use super::Etcd;
use super::format::{Codec, Format};
use crate::{Backup, OpenFailure, Stored, Transformer, Unavailable};

/// Only a write raises etcd's revision, and this many take minutes.
const MOST_IDLE_WRITES: u64 = 2_000_000;
/// What a cluster is taken to have written since its backup: so many at once, and so many a second.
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
    /// Until the restore is whole, this key holds the revision to pass. That is no object, so no server starts.
    pub guard: &'a str,
}

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error(transparent)]
    Refused(#[from] OpenFailure),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error("API servers are using it; stop them all, and give the leases of any that were killed 15 s to end")]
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
        let format = Format::new(&self.etcd.prefix, self.codec.clone(), Some(self.transformer.clone()));
        let mut puts = Vec::new();
        for (row, object) in backup.objects::<O>(&*self.transformer).filter(|(row, _)| format.rooted(row.key).is_some())
        {
            let unfit = |reason| OpenFailure::Unreadable { key: row.key.into(), reason };
            let (value, _) = format.encode(row.collection, row.key, &object?).map_err(unfit)?;
            let put = Put { key: format.key(row.collection, row.key).map_err(unfit)?.into(), value, lease: 0 };
            puts.push((put, row.expiry));
        }

        let (member, (start, end)) = (Member::find(&self.etcd).await?, format.range());
        let in_etcd = |key: &str| Bytes::from(format.rooted(key).unwrap_or_else(|| key.to_owned()));
        let (count, current) = member.count(&start, &end).await?;
        if count > 0 && !self.replaces {
            return Err(OpenFailure::Occupied.into());
        }
        let [first_server, last_server] = ["/", "0"].map(|edge| in_etcd(&[self.servers, edge].concat()));
        if count > 0 && (member.count(&first_server, &last_server).await?.0 > 0 || member.is_busy(&start, &end).await?)
        {
            return Err(RestoreError::InUse);
        }
        let unfinished = member.get(in_etcd(self.guard)).await?.and_then(|it| str::from_utf8(&it).ok()?.parse().ok());
        let seen =
            self.seen_revision.or(unfinished).unwrap_or_else(|| match count > 0 && current >= backup.revision() {
                // It is the etcd that the clients have used.
                true => current,
                false => backup.revision() + ASSUMED_WRITES.0 + ASSUMED_WRITES.1 * backup.age().as_secs(),
            });
        if seen.saturating_sub(current) > MOST_IDLE_WRITES {
            return Err(RestoreError::Behind { current, seen });
        }

        let guard = Put { key: in_etcd(self.guard), value: seen.to_string().into(), lease: 0 };
        let fill = async {
            let (before, after) = (guard.key.clone(), [&guard.key[..], b"\0"].concat().into());
            let clear = [Delete { key: start, range_end: before }, Delete { key: after, range_end: end }];
            let revision = member.write(clear.map(Into::into).into_iter().chain([guard.clone().into()])).await?;
            member.raise(revision, seen, &guard).await?;
            stream::iter(puts)
                .map(|(put, expiry)| member.put(put, expiry))
                .buffer_unordered(WRITES_AT_ONCE)
                .try_collect::<()>()
                .await?;
            // So a client that resumes a watch is told to list, and never sees its objects deleted.
            member.compact(member.write([guard.clone().into()]).await?).await?;
            member.write([Delete { key: guard.key.clone(), ..Delete::default() }.into()]).await
        };
        fill.await.map_err(RestoreError::Unfinished)
    }
}
