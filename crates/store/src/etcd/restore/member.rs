//! The one member of etcd that a restore talks to. Its first failure ends the restore.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::timeout;

use crate::etcd::client::messages::{
    Compact, Operation, Put, Range, Transaction, Watch, WatchedRange,
};
use crate::etcd::client::{Call, Connection};
use crate::etcd::leases::Leases;
use crate::etcd::link::{self, Link, REQUEST_TIMEOUT};
use crate::record::WallTime;
use crate::{Etcd, Unavailable};

pub(super) const WRITES_AT_ONCE: usize = 128;
const IDLE_WRITES_PER_COMPACTION: u64 = 100_000;
/// How long a restore watches for writes. A leader renews its Lease more often than this.
const QUIET: Duration = Duration::from_secs(5);

async fn with_timeout<T>(
    work: impl Future<Output = Result<T, Unavailable>>,
) -> Result<T, Unavailable> {
    timeout(REQUEST_TIMEOUT, work)
        .await
        .unwrap_or_else(|_| Err(Unavailable::etcd("it did not answer in time")))
}

pub(super) struct Member {
    link: Link,
    leases: Leases,
}

impl Member {
    /// Connects to the first member that has a quorum.
    pub(super) async fn find(etcd: &Etcd) -> Result<Self, Unavailable> {
        let tls = etcd.tls.as_ref().map(|current| current());
        let link = Link::new(Duration::ZERO);
        for endpoint in &etcd.endpoints {
            let open = async {
                let connection = Connection::open(endpoint, tls.as_deref())
                    .await
                    .map_err(Unavailable::etcd)?;
                link::probe(&connection)
                    .await
                    .map(|_| connection)
                    .map_err(Unavailable::etcd)
            };
            match with_timeout(open).await {
                Ok(connection) => {
                    link.set_up(connection);
                    break;
                }
                Err(why) => link.end(why),
            }
        }
        link.health().map(|()| Self {
            link,
            leases: Leases::default(),
        })
    }

    /// Sends a request only once, since a late repeat could undo what came after it.
    async fn call<C: Call>(&self, request: &C) -> Result<C::Reply, Unavailable> {
        with_timeout(async {
            self.link
                .connection()
                .await?
                .call(request)
                .await
                .map_err(Unavailable::etcd)
        })
        .await
    }

    pub(super) async fn get(&self, key: Bytes) -> Result<Option<Bytes>, Unavailable> {
        let mut reply = self
            .call(&Range {
                key,
                ..Range::default()
            })
            .await?;
        Ok(reply.kvs.pop().map(|found| found.value))
    }

    pub(super) async fn keys(&self, start: Bytes, end: Bytes) -> Result<Vec<Bytes>, Unavailable> {
        let range = Range {
            key: start,
            range_end: end,
            keys_only: true,
            ..Range::default()
        };
        let reply = self.call(&range).await?;
        Ok(reply.kvs.into_iter().map(|found| found.key).collect())
    }

    /// Returns how many keys a range has, and etcd's revision.
    pub(super) async fn count(
        &self,
        start: &Bytes,
        end: &Bytes,
    ) -> Result<(u64, u64), Unavailable> {
        let range = Range {
            key: start.clone(),
            range_end: end.clone(),
            count_only: true,
            ..Range::default()
        };
        self.call(&range)
            .await
            .map(|reply| (reply.count, reply.header.revision))
    }

    /// Watches a range for five seconds, and tells whether any key for which `counts` is true was
    /// written.
    pub(super) async fn is_busy(
        &self,
        start: &Bytes,
        end: &Bytes,
        counts: impl Fn(&[u8]) -> bool,
    ) -> Result<bool, Unavailable> {
        let create = WatchedRange {
            key: start.clone(),
            range_end: end.clone(),
            start_revision: 0,
        };
        let write = async {
            let mut replies = self
                .link
                .connection()
                .await?
                .stream(&Watch { create })
                .await
                .map_err(Unavailable::etcd)?;
            while let Some(reply) = replies.next().await.map_err(Unavailable::etcd)? {
                if reply
                    .events
                    .iter()
                    .any(|event| !event.is_deletion && counts(&event.kv.key))
                {
                    return Ok(true);
                }
            }
            Err(Unavailable::etcd("it ended a watch"))
        };
        timeout(QUIET, write).await.unwrap_or(Ok(false))
    }

    pub(super) async fn write(
        &self,
        operations: impl IntoIterator<Item = Operation>,
    ) -> Result<u64, Unavailable> {
        let transaction = Transaction {
            conditions: Vec::new(),
            operations: operations.into_iter().collect(),
        };
        Ok(self.call(&transaction).await?.header.revision)
    }

    pub(super) async fn put(
        &self,
        mut put: Put,
        expiry: Option<WallTime>,
    ) -> Result<(), Unavailable> {
        if let Some(expiry) = expiry {
            // Rounded up to whole minutes, so that keys can share leases.
            let minutes = expiry.remaining().as_secs() / 60 + 1;
            put.lease = with_timeout(
                self.leases
                    .take(&self.link, Duration::from_secs(minutes * 60)),
            )
            .await?;
        }
        self.write([put.into()]).await.map(drop)
    }

    pub(super) async fn compact(&self, revision: u64) -> Result<(), Unavailable> {
        self.call(&Compact { revision }).await
    }

    /// Raises etcd's revision to `wanted`, by writing `idle` over and over.
    pub(super) async fn raise(
        &self,
        mut revision: u64,
        wanted: u64,
        idle: &Put,
    ) -> Result<(), Unavailable> {
        while revision < wanted {
            if wanted - revision > IDLE_WRITES_PER_COMPACTION {
                tracing::warn!(
                    "raising etcd's revision takes {} more writes",
                    wanted - revision
                );
            }
            let round = 0..IDLE_WRITES_PER_COMPACTION.min(wanted - revision);
            let writes = stream::iter(round)
                .map(|_| self.write([idle.clone().into()]))
                .buffer_unordered(WRITES_AT_ONCE);
            revision = writes
                .try_fold(revision, async |highest, next| Ok(next.max(highest)))
                .await?;
            self.compact(revision).await?;
        }
        Ok(())
    }
}
