//! Keeps this API server among the endpoints of the `kubernetes` Service, where several share a
//! store. It holds a lease while it runs, and gives that up when it stops.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use skeg_object::Status;
use skeg_registry::Registry;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{Network, Occasion, leases};

/// How long a stopping server tries to leave the endpoints. After that its lease ends by itself.
const WITHDRAWAL_TIMEOUT: Duration = Duration::from_secs(3);
const WITHDRAWAL_RETRY_DELAY: Duration = Duration::from_millis(100);

/// This server's lease. There is none if the server is alone, or if pods cannot reach it.
pub(crate) struct Presence {
    registry: Arc<Registry>,
    network: Network,
    /// The task that renews the lease, if there is one.
    renewal: JoinSet<()>,
}

impl Presence {
    /// Takes a lease. With each renewal, the endpoints become those of the servers that have one.
    pub(crate) async fn announce(registry: &Arc<Registry>, network: &Network) -> Self {
        let store = registry.store();
        let mut renewal = JoinSet::new();
        if store.is_shared()
            && let Some(address) = network.endpoint()
        {
            // If this fails, the task's first renewal fails too, and logs that.
            drop(leases::renew(store, address).await);
            let registry = registry.clone();
            let network = network.clone();
            let task = move || keep_renewing(registry.clone(), network.clone(), address);
            renewal.spawn(store.supervisor().keep("endpoint-lease", task));
        }
        Self {
            registry: registry.clone(),
            network: network.clone(),
            renewal,
        }
    }

    /// Leaves the endpoints now, without waiting for the lease to end.
    pub(crate) async fn withdraw(&mut self) {
        if self.renewal.is_empty() {
            return;
        }
        let Some(address) = self.network.endpoint() else {
            return;
        };
        self.renewal.shutdown().await;
        let leave = async {
            // The last renewal may still be on its way, and another server may be writing the
            // endpoints.
            while self.registry.store().health().is_ok() && self.leave(address).await.is_err() {
                sleep(WITHDRAWAL_RETRY_DELAY).await;
            }
        };
        if timeout(WITHDRAWAL_TIMEOUT, leave).await.is_err() {
            tracing::debug!("this server stays among the endpoints until its lease ends");
        }
    }

    async fn leave(&self, address: IpAddr) -> Result<(), Status> {
        leases::release(self.registry.store(), address).await?;
        publish(&self.registry, &self.network).await
    }
}

async fn keep_renewing(registry: Arc<Registry>, network: Network, address: IpAddr) {
    loop {
        let renewal = async {
            leases::renew(registry.store(), address).await?;
            publish(&registry, &network).await
        };
        // A conflict passes with the next renewal, and an outage of etcd has its own log line.
        if let Err(error) = renewal.await
            && !matches!(error.code, 409 | 503)
        {
            tracing::warn!(error = ?error.message, "cannot keep the endpoints of the API servers");
        }
        sleep(leases::RENEWAL_INTERVAL).await;
    }
}

/// Makes the endpoints those of the servers that hold a lease.
async fn publish(registry: &Registry, network: &Network) -> Result<(), Status> {
    let repairs = network.repairs(registry, Occasion::Upkeep).await?;
    registry.bypass_bootstrap(repairs).await
}
