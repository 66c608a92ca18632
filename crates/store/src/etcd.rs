//! The etcd backend. Memory is a copy of etcd that one watch keeps up to date, and a commit is a
//! transaction there.
//!
//! The watch covers all of etcd's keys, so every revision brings an event. The copy therefore knows
//! its revision without progress notifications, which older versions of etcd send out of order, and
//! it notices when an event is missing.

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
use self::link::{Link, REQUEST_TIMEOUT};
pub use self::restore::{EtcdRestore, RestoreError};
pub use crate::etcd::client::Endpoint;
use crate::state::{Shared, State};
use crate::{Options, Stored, Unavailable};

/// How long a start waits for a member to answer.
const START_TIMEOUT: Duration = Duration::from_secs(20);

/// How to reach etcd, and where in it the cluster's keys are.
#[derive(Clone)]
pub struct Etcd {
    /// Members of one cluster. The first that works is used until it fails.
    pub endpoints: Vec<Endpoint>,
    /// Gives the TLS settings for each new connection, so that renewed certificates are picked up.
    pub tls: Option<Arc<dyn Fn() -> Arc<ClientConfig> + Send + Sync>>,
    /// `--etcd-prefix`, which takes the place of `/registry` in keys.
    pub prefix: String,
    /// How often etcd's history is compacted, if at all.
    pub compaction_interval: Option<Duration>,
}

/// This server's copy of etcd: what its commits share with the task that follows etcd.
pub(crate) struct Replica<O> {
    shared: Arc<Shared<O>>,
    pub(crate) link: Link,
    pub(crate) format: Format<O>,
    pub(crate) leases: Leases,
    /// By key, the values that this server is writing, each with the object that it decodes to.
    /// When the watch brings one back, the follower need not decode it again.
    outbound: Mutex<HashMap<Bytes, (Bytes, O)>>,
    /// The size of etcd's database, as the member in use last reported it.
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
            link: Link::new(START_TIMEOUT),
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
        timeout(REQUEST_TIMEOUT, attempt)
            .await
            .unwrap_or_else(|_| Err(self.link.timeout_error()))
    }

    /// The revision that memory is at.
    fn head(&self) -> u64 {
        *self.shared.head.borrow()
    }

    /// Waits for memory to have `revision`.
    async fn reach(&self, revision: u64) -> Result<(), Unavailable> {
        let mut head = self.shared.head.subscribe();
        let reached = timeout(REQUEST_TIMEOUT, head.wait_for(|&head| head >= revision)).await;
        reached.map(drop).map_err(|_| self.link.timeout_error())
    }
}
