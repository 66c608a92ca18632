//! Expiry. etcd deletes a key when its lease ends, and granting one costs a write, so keys share
//! them.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::link::Link;
use crate::Unavailable;
use crate::etcd::client::messages::{GrantLease, InspectLease};
use crate::etcd::client::{Connection, Error};
use crate::record::WallTime;

/// A key may outlast its time by a twentieth, and by no more than this.
const LONGEST_SHARING: Duration = Duration::from_secs(60);
/// The most keys that share a lease. When it ends, etcd deletes them all in one revision.
const MOST_KEYS: usize = 1000;

#[derive(Default)]
pub(crate) struct Leases {
    /// The leases that can still take more keys, by the keys' time to live in seconds.
    open: tokio::sync::Mutex<HashMap<u64, Open>>,
    ends: Mutex<HashMap<i64, WallTime>>,
}

struct Open {
    id: i64,
    until: Instant,
    keys: usize,
}

impl Leases {
    /// A lease for one more key, which lasts at least `time_to_live`.
    pub(crate) async fn take(
        &self,
        link: &Link,
        time_to_live: Duration,
    ) -> Result<i64, Unavailable> {
        let seconds = time_to_live.as_secs() + u64::from(time_to_live.subsec_nanos() > 0);
        let mut open = self.open.lock().await;
        let now = Instant::now();
        if let Some(lease) = open
            .get_mut(&seconds)
            .filter(|lease| now < lease.until && lease.keys < MOST_KEYS)
        {
            lease.keys += 1;
            return Ok(lease.id);
        }
        let sharing = LONGEST_SHARING.min(Duration::from_secs(seconds / 20));
        let lease = link
            .insist(&GrantLease {
                seconds: (seconds + sharing.as_secs()).cast_signed(),
            })
            .await?;
        open.retain(|_, lease| now < lease.until);
        open.insert(
            seconds,
            Open {
                id: lease.id,
                until: now + sharing,
                keys: 1,
            },
        );
        self.note(lease.id, lease.seconds);
        Ok(lease.id)
    }

    /// Takes no more keys into the leases so far, of which etcd may have lost one.
    pub(super) async fn renounce(&self) {
        self.open.lock().await.clear();
    }

    /// About when a lease ends.
    pub(super) async fn expiry(&self, connection: &Connection, id: i64) -> Result<WallTime, Error> {
        let known = self.ends.lock().get(&id).copied();
        match known {
            Some(end) => Ok(end),
            None => Ok(self.note(id, connection.call(&InspectLease { id }).await?.seconds)),
        }
    }

    fn note(&self, id: i64, seconds: i64) -> WallTime {
        let mut ends = self.ends.lock();
        let now = WallTime::now();
        let end = now.plus(Duration::from_secs(seconds.try_into().unwrap_or(0)));
        if ends.len() == ends.capacity() {
            ends.retain(|_, end| *end > now);
        }
        ends.insert(id, end);
        end
    }
}
