//! The etcd backend. Memory is a copy of etcd that one watch keeps up to date, and a commit is a
//! transaction there.
//!
//! The watch spans all of etcd's keys, so every revision brings an event. The copy therefore knows
//! how far it has come without progress notifications, which older versions send out of order, and
//! it notices an event that is missing.

pub mod client;
mod commit;
mod compactor;
mod follower;
pub(crate) mod format;
pub(crate) mod leases;
pub(crate) mod link;
mod restore;
mod updates;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use rustls::ClientConfig;
use tokio::task::JoinSet;
use tokio::time::timeout;

use self::format::Format;
pub use self::format::{Codec, Layout};
use self::leases::Leases;
use self::link::{Link, REQUEST_LIMIT};
pub use self::restore::{EtcdRestore, RestoreError};
pub use crate::etcd::client::Endpoint;
use crate::state::{Shared, State};
use crate::{Options, Stored, Unavailable};

/// How long a start waits for a member to answer.
const START_LIMIT: Duration = Duration::from_secs(20);

/// Where a store is in etcd.
#[derive(Clone)]
pub struct Etcd {
    /// Members of one cluster. The first that works is used until it fails.
    pub endpoints: Vec<Endpoint>,
    /// Asked for each new secure connection, so that certificates can be renewed.
    pub tls: Option<Arc<dyn Fn() -> Arc<ClientConfig> + Send + Sync>>,
    /// Takes the place of `/registry` in keys.
    pub prefix: String,
    /// How often etcd's history is dropped, if at all.
    pub compaction_interval: Option<Duration>,
}

/// What the commits of a store on etcd share with the task that follows etcd.
pub(crate) struct Replica<O> {
    shared: Arc<Shared<O>>,
    pub(crate) link: Link,
    pub(crate) format: Format<O>,
    pub(crate) leases: Leases,
    /// The values on their way to etcd, each with what it decodes to, which spares the follower
    /// that work.
    outbound: Mutex<HashMap<Bytes, (Bytes, O)>>,
    /// As the member in use last reported it.
    pub(crate) file_size: AtomicU64,
    options: Options,
}

impl<O: Stored> Replica<O> {
    /// Returns once all of etcd's records are in memory. The tasks keep them up to date.
    pub(crate) async fn start(
        etcd: Etcd,
        codec: Arc<dyn Codec<O>>,
        options: Options,
    ) -> Result<(Arc<Self>, JoinSet<()>), Unavailable> {
        let replica = Arc::new(Self {
            shared: Arc::new(Shared::new(State::new())),
            link: Link::new(START_LIMIT),
            format: Format::new(&etcd.prefix, codec, options.transformer.clone()),
            leases: Leases::default(),
            outbound: Mutex::default(),
            file_size: AtomicU64::new(0),
            options,
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(replica.clone().follow(etcd.clone()));
        replica.link.connection().await?;
        if let Some(interval) = etcd.compaction_interval {
            let compactor = replica.clone();
            tasks.spawn(replica.options.supervisor.keep("etcd-compactor", move || {
                compactor.clone().compact_every(interval)
            }));
        }
        Ok((replica, tasks))
    }

    pub(crate) fn shared(&self) -> Arc<Shared<O>> {
        self.shared.clone()
    }

    pub(crate) async fn catch_up(&self) -> Result<(), Unavailable> {
        let attempt = async { self.reach(self.link.latest_revision().await?).await };
        timeout(REQUEST_LIMIT, attempt)
            .await
            .unwrap_or_else(|_| Err(self.link.excuse()))
    }

    fn head(&self) -> u64 {
        *self.shared.head.borrow()
    }

    /// Waits for memory to have `revision`.
    async fn reach(&self, revision: u64) -> Result<(), Unavailable> {
        let mut head = self.shared.head.subscribe();
        let reached = timeout(REQUEST_LIMIT, head.wait_for(|&head| head >= revision)).await;
        reached.map(drop).map_err(|_| self.link.excuse())
    }
}
