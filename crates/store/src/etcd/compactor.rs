//! Compacts etcd's history, taking turns with every other API server on it.
//!
//! The servers agree through one key, as upstream's do. A server that finds the key unchanged since
//! its last look, one interval ago, writes there the revision that etcd had then, and compacts to
//! it. So history always reaches back at least one interval.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{sleep, timeout};

use super::Replica;
use super::link::REQUEST_TIMEOUT;
use crate::etcd::client::messages::{Compact, Condition, Put, Range, Transaction};
use crate::{Stored, Unavailable};

/// The key has no prefix, since a compaction concerns all of etcd.
const KEY: Bytes = Bytes::from_static(b"compact_rev_key");

/// What one look at the key found.
#[derive(Clone, Copy)]
struct Sighting {
    /// The revision at which the key was last written.
    written_at: u64,
    /// etcd's revision at the time of the look.
    revision: u64,
}

impl<O: Stored> Replica<O> {
    pub(super) async fn compact_every(self: Arc<Self>, interval: Duration) {
        let mut last = None;
        loop {
            let outcome = timeout(REQUEST_TIMEOUT, self.take_turn(last))
                .await
                .unwrap_or_else(|_| Err(self.link.timeout_error()));
            last = outcome
                .inspect_err(|error| tracing::warn!("cannot compact: {error}"))
                .ok();
            sleep(interval).await;
        }
    }

    async fn take_turn(&self, last: Option<Sighting>) -> Result<Sighting, Unavailable> {
        if let Some(Sighting {
            written_at,
            revision,
        }) = last
        {
            let put = Put {
                key: KEY,
                value: revision.to_string().into(),
                lease: 0,
            };
            let claim = Transaction {
                conditions: vec![Condition::at(KEY, written_at)],
                operations: vec![put.into()],
            };
            if self.link.call_with_retries(&claim).await?.succeeded {
                let connection = self.link.connection().await?;
                match connection.call(&Compact { revision }).await {
                    Ok(()) => {}
                    // An operator, or etcd itself, may have compacted further.
                    Err(error) if error.is_compacted() => {}
                    Err(error) => return Err(Unavailable::etcd(error)),
                }
            }
        }
        let found = self
            .link
            .call_with_retries(&Range {
                key: KEY,
                ..Range::default()
            })
            .await?;
        Ok(Sighting {
            written_at: found.kvs.first().map_or(0, |kv| kv.mod_revision),
            revision: found.header.revision,
        })
    }
}
