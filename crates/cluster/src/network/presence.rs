//! A server's place among the endpoints of the `kubernetes` Service, where several share a store.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use skeg_object::Status;
use skeg_registry::Registry;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{Network, Occasion, replicas};

/// After that the lease ends by itself.
const WITHDRAWAL_LIMIT: Duration = Duration::from_secs(3);

/// Does nothing for a server that is alone, or that pods cannot reach.
pub(crate) struct Presence {
    registry: Arc<Registry>,
    network: Network,
    renewal: JoinSet<()>,
}

impl Presence {
    /// Takes a lease. With each renewal, the endpoints become those of the servers that have one.
    pub(crate) async fn announce(registry: &Arc<Registry>, network: &Network) -> Self {
        let mut presence = Self {
            registry: registry.clone(),
            network: network.clone(),
            renewal: JoinSet::new(),
        };
        let Some(address) = network.endpoint().filter(|_| registry.store().is_shared()) else {
            return presence;
        };
        let registry = registry.clone();
        let network = network.clone();
        // A failure here comes again below.
        drop(replicas::renew(registry.store(), address).await);
        let renew = move || keep_renewing(registry.clone(), network.clone(), address);
        presence.renewal.spawn(
            presence
                .registry
                .store()
                .supervisor()
                .keep("endpoint-lease", renew),
        );
        presence
    }

    /// Leaves the endpoints at once.
    pub(crate) async fn withdraw(&mut self) {
        let Some(address) = self.network.endpoint().filter(|_| !self.renewal.is_empty()) else {
            return;
        };
        self.renewal.shutdown().await;
        let leave = async {
            // The last renewal may still be on its way, and another server may be writing the
            // endpoints.
            while self.registry.store().health().is_ok()
                && (replicas::give_up(self.registry.store(), address)
                    .await
                    .is_err()
                    || publish(&self.registry, &self.network).await.is_err())
            {
                sleep(Duration::from_millis(100)).await;
            }
        };
        timeout(WITHDRAWAL_LIMIT, leave).await.unwrap_or_default();
    }
}

async fn keep_renewing(registry: Arc<Registry>, network: Network, address: IpAddr) {
    loop {
        let outcome = async {
            replicas::renew(registry.store(), address).await?;
            publish(&registry, &network).await
        };
        // An outage of etcd has its own line in the log.
        if let Some(error) = outcome
            .await
            .err()
            .filter(|error| !matches!(error.code, 409 | 503))
        {
            tracing::warn!(error = ?error.message, "cannot keep the endpoints of the API servers");
        }
        sleep(replicas::RENEWAL).await;
    }
}

async fn publish(registry: &Registry, network: &Network) -> Result<(), Status> {
    registry
        .seed(network.repairs(registry, Occasion::Upkeep).await?)
        .await
}
