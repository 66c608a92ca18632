//! etcd leases, which make Events expire. etcd deletes a key when its lease ends. Granting a lease
//! costs a write, so keys that are written close together share one.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::link::Link;
use crate::Unavailable;
use crate::etcd::client::messages::{GrantLease, InspectLease};
use crate::etcd::client::{Connection, Error};
use crate::record::WallTime;

/// A lease takes new keys for a twentieth of their time to live, and at most this long. A key may
/// outlive its time by as much.
const LONGEST_SHARING: Duration = Duration::from_secs(60);
/// All keys of a lease are deleted in one revision, so their number is limited.
const MAX_KEYS: usize = 1000;

#[derive(Default)]
pub(crate) struct Leases {
    /// The leases that still take keys, by those keys' time to live in seconds.
    open: tokio::sync::Mutex<HashMap<u64, SharedLease>>,
    /// When each known lease ends, by its id.
    ends: Mutex<HashMap<i64, WallTime>>,
}

struct SharedLease {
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
            .filter(|lease| now < lease.until && lease.keys < MAX_KEYS)
        {
            lease.keys += 1;
            return Ok(lease.id);
        }
        let sharing = LONGEST_SHARING.min(Duration::from_secs(seconds / 20));
        let lease = link
            .call_with_retries(&GrantLease {
                seconds: (seconds + sharing.as_secs()).cast_signed(),
            })
            .await?;
        open.retain(|_, lease| now < lease.until);
        open.insert(
            seconds,
            SharedLease {
                id: lease.id,
                until: now + sharing,
                keys: 1,
            },
        );
        self.note(lease.id, lease.seconds);
        Ok(lease.id)
    }

    /// Stops sharing the current leases, since etcd may have lost one of them.
    pub(super) async fn stop_sharing(&self) {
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
