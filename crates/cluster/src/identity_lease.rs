//! The Lease `apiserver-…` in `kube-system`, by which each API server on an etcd makes itself known.
//!
//! Peers find each other by these Leases. A server with an embedded store has no peers, and keeps
//! none, so that it writes nothing while it is idle.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use skeg_aggregation::IDENTITY_LABEL;
use skeg_client::unless_gone;
use skeg_object::{Status, Time, Value, names, value};
use skeg_registry::{Call, DeleteOptions, ListOptions, PEER_LEASES, Registry, WriteOptions};
use skeg_release::Feature;
use skeg_schema::api::coordination::v1::Lease;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::coordinated_leader_election::end_of;
use crate::network::leases;

/// How long a server that has been killed still counts as one of the cluster's.
const LEASE_SECONDS: i64 = 3600;
/// How long a stopping server tries to delete its leases. After that they end by themselves.
const WITHDRAWAL_TIMEOUT: Duration = Duration::from_secs(3);

/// Who this API server is.
#[derive(Clone)]
pub(crate) struct ServerIdentity {
    /// The name of its Lease, which stays the same through a restart.
    pub name: String,
    /// The Lease's holder, which is new at each start.
    holder: String,
    hostname: String,
    /// Where peers reach it.
    address: SocketAddr,
}

/// The task that keeps this server's leases, if it has any.
pub(crate) struct IdentityLease {
    registry: Arc<Registry>,
    identity: ServerIdentity,
    renewal: JoinSet<()>,
}

impl ServerIdentity {
    /// Upstream makes the name from the host's name alone. With the address in it too, servers on
    /// one host stay apart.
    pub(crate) fn new(address: SocketAddr) -> Self {
        let system = rustix::system::uname();
        let hostname = system.nodename().to_string_lossy().into_owned();
        let hash = Sha256::digest(format!("{hostname} {address}"));
        let name = format!("apiserver-{hash:.26x}");
        Self {
            holder: format!("{name}_{}", uuid::Uuid::new_v4()),
            name,
            hostname,
            address,
        }
    }

    /// Renews the lease with this server's address, and then the identity Lease. A peer that sees
    /// a new identity Lease can therefore look up the address at once.
    async fn renew(&self, registry: &Registry) -> Result<(), Status> {
        let release = registry.release();
        let takes_requests = release.is_enabled(Feature::UnknownVersionInteroperabilityProxy);
        if takes_requests {
            let endpoints = self.endpoints();
            leases::put(registry.store(), PEER_LEASES, &self.name, endpoints).await?;
        }
        let call = lease_call(registry, &self.name)?;
        let mut lease = self.lease(takes_requests);
        let options = WriteOptions::system();
        match call.find().await? {
            Some(stored) => {
                lease.entry("metadata").set("uid", stored.uid());
                let revision = &stored["metadata"]["resourceVersion"];
                lease.entry("metadata").set("resourceVersion", revision);
                call.update(lease.into(), &options).await?
            }
            None => {
                lease_call(registry, "")?
                    .create(lease.into(), &options)
                    .await?
            }
        };
        Ok(())
    }

    fn endpoints(&self) -> Value {
        value!({
            "metadata": {"labels": {"apiserverIdentity": (self.name.as_str())}},
            "subsets": [{
                "addresses": [{"ip": (self.address.ip().to_string())}],
                "ports": [{"name": "https", "port": (i64::from(self.address.port())), "protocol": "TCP"}],
            }],
        })
    }

    fn lease(&self, takes_requests: bool) -> Value {
        let mut lease = value!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": (self.name.as_str()), "namespace": "kube-system"},
            "spec": {
                "holderIdentity": (self.holder.as_str()),
                "leaseDurationSeconds": LEASE_SECONDS,
                "renewTime": (Time::now().to_micro_string()),
            },
        });
        let metadata = lease.entry("metadata");
        metadata
            .entry("labels")
            .set(IDENTITY_LABEL.0, IDENTITY_LABEL.1);
        if names::label_value(&self.hostname).is_ok() {
            metadata
                .entry("labels")
                .set("kubernetes.io/hostname", self.hostname.as_str());
        }
        if takes_requests {
            let annotations = metadata.entry("annotations");
            annotations.set(
                "kubernetes.io/peer-advertise-address",
                self.address.to_string(),
            );
        }
        lease
    }

    async fn delete(&self, registry: &Registry) -> Result<(), Status> {
        let call = lease_call(registry, &self.name)?;
        unless_gone(call.delete(&DeleteOptions::default()).await)?;
        leases::delete(registry.store(), PEER_LEASES, &self.name).await
    }
}

impl IdentityLease {
    /// Starts to keep the leases, if the server may have peers.
    pub(crate) fn announce(registry: &Arc<Registry>, identity: ServerIdentity) -> Self {
        let store = registry.store();
        let mut renewal = JoinSet::new();
        if store.is_shared() && registry.release().is_enabled(Feature::APIServerIdentity) {
            let registry = registry.clone();
            let identity = identity.clone();
            let task = move || keep_renewing(registry.clone(), identity.clone());
            renewal.spawn(store.supervisor().keep("identity-lease", task));
        }
        Self {
            registry: registry.clone(),
            identity,
            renewal,
        }
    }

    /// Deletes the leases, so that peers forget this server at once.
    pub(crate) async fn withdraw(&mut self) {
        if self.renewal.is_empty() {
            return;
        }
        self.renewal.shutdown().await;
        if self.registry.store().health().is_err() {
            return;
        }
        let deletion = timeout(WITHDRAWAL_TIMEOUT, self.identity.delete(&self.registry));
        if !matches!(deletion.await, Ok(Ok(()))) {
            tracing::debug!("this server's identity Lease stays until it ends");
        }
    }
}

async fn keep_renewing(registry: Arc<Registry>, identity: ServerIdentity) {
    loop {
        let upkeep = async {
            identity.renew(&registry).await?;
            delete_expired(&registry).await
        };
        // A conflict passes with the next renewal, and an outage of etcd has its own log line.
        if let Err(error) = upkeep.await
            && !matches!(error.code, 409 | 503)
        {
            tracing::warn!(error = ?error.message, "cannot keep the identity Lease");
        }
        sleep(leases::RENEWAL_INTERVAL).await;
    }
}

/// Deletes the identity Leases of servers that were killed and have not come back.
async fn delete_expired(registry: &Registry) -> Result<(), Status> {
    let options = ListOptions {
        label_selector: format!("{}={}", IDENTITY_LABEL.0, IDENTITY_LABEL.1),
        ..ListOptions::default()
    };
    for lease in lease_call(registry, "")?.list(&options).await?.items {
        let lease = lease.tree()?;
        if end_of(&lease).is_some_and(|end| end > Time::now()) {
            continue;
        }
        // The precondition spares a Lease whose server has just come back.
        let options = DeleteOptions {
            resource_version: Some(Lease::of(&lease).metadata().resource_version().get().into()),
            ..DeleteOptions::default()
        };
        unless_gone(lease_call(registry, lease.name())?.delete(&options).await)?;
    }
    Ok(())
}

fn lease_call<'a>(registry: &'a Registry, name: &'a str) -> Result<Call<'a>, Status> {
    let call = registry.system("coordination.k8s.io/v1", "leases", "kube-system", name)?;
    Ok(call.bypass_admission())
}
