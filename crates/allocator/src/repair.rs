//! Frees leaked cluster IPs and node ports, like upstream's repair controllers.
//!
//! In a shared store, a server that dies in the middle of a write can leave an address or a port
//! allocated to no Service.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use skeg_object::{Status, Value};
use skeg_registry::{
    Object, Pace, RANGES, Registry, Result, Store, StoreWrite, bypass_commit, collection_of,
};
use skeg_runtime::{Action, Controller, WorkQueue};
use skeg_schema::api::networking::v1::IPAddress;

use super::ledger::{Bitmap, PortSet};
use super::{addresses, ports};

/// The time between sweeps. It is far longer than a request can take between allocating a value and
/// storing its Service.
const INTERVAL: Duration = Duration::from_secs(180);

/// The allocations that belonged to no Service in the previous sweep.
#[derive(Default)]
pub(super) struct LeakCandidates {
    /// The key and the revision of each IPAddress.
    addresses: BTreeSet<(Arc<str>, u64)>,
    ports: PortSet,
}

/// Periodically frees the allocations that two consecutive sweeps find unused. It runs until it is
/// dropped.
pub async fn free_leaks(registry: Arc<Registry>) {
    let queue = WorkQueue::default();
    queue.add_after("sweep", INTERVAL);
    let candidates = Mutex::new(LeakCandidates::default());
    let reconcile = |_| async {
        // A failure forgets the candidates, so its early retry frees nothing. A sweep fails if
        // another replica has freed the same allocation, and later sweeps find what is left.
        let earlier = std::mem::take(&mut *candidates.lock());
        let unused = sweep(registry.store(), &earlier).await?;
        *candidates.lock() = unused;
        Ok(Action::requeue(INTERVAL))
    };
    Controller::with_queue("service_allocation_repair", queue)
        .with_max_backoff(INTERVAL)
        .run(reconcile)
        .await;
}

/// Frees what is unused now and was in the `earlier` sweep, and returns what is newly unused.
pub(super) async fn sweep(store: &Store, earlier: &LeakCandidates) -> Result<LeakCandidates> {
    store.catch_up().await.map_err(Status::unavailable)?;
    // Read the allocations before the Services, because a write stores its Service last.
    let taken = collection_of(store, "networking.k8s.io", "ipaddresses");
    let ranges = store.collection(RANGES);
    let records = taken.snapshot();
    let bitmap = Bitmap::read(&ranges)?;
    let services = collection_of(store, "", "services");
    let mut used_addresses = BTreeSet::new();
    let mut used_ports = PortSet::new();
    let mut pace = Pace::default();
    for record in services.snapshot().iter() {
        let service = Object::from(&**record).tree()?;
        used_addresses.extend(
            addresses::cluster_ips_of(Some(&service))
                .iter()
                .map(ToString::to_string),
        );
        used_ports.extend(ports::node_ports_of(Some(&service)));
        pace.step().await;
    }
    // Stop if a stored Service is unreadable, as its allocations would look unused.
    services
        .check_all(services.prefix())
        .map_err(Status::internal)?;

    let mut candidates = LeakCandidates::default();
    let mut writes = Vec::new();
    for record in records
        .iter()
        .filter(|record| !used_addresses.contains(&record.key[taken.prefix().len() + 1..]))
    {
        let candidate = (record.key.clone(), record.revision);
        if earlier.addresses.contains(&candidate) {
            writes.push((
                record.key.to_string(),
                StoreWrite::delete(&taken, record.key.clone(), record.revision),
            ));
        } else if is_for_a_service(&Object::from(&**record).tree()?) {
            candidates.addresses.insert(candidate);
        }
    }
    if let Some(mut bitmap) = bitmap {
        let leaked: PortSet;
        (leaked, candidates.ports) = bitmap
            .ports
            .difference(&used_ports)
            .partition(|port| earlier.ports.contains(port));
        bitmap.ports.retain(|port| !leaked.contains(port));
        if !leaked.is_empty() {
            writes.push((format!("the node ports {leaked:?}"), bitmap.write(&ranges)));
        }
    }
    for (what, write) in writes {
        bypass_commit(store, vec![write])
            .await
            .map_err(Status::internal)?;
        tracing::info!("freed {what}, which no Service has");
    }
    Ok(candidates)
}

/// Whether this allocator created an IPAddress for a Service, and no finalizer holds it.
fn is_for_a_service(address: &Value) -> bool {
    let metadata = IPAddress::of(address).metadata();
    let parent = IPAddress::of(address).spec().parent_ref();
    address.label(addresses::MANAGER_LABEL) == Some(addresses::MANAGER)
        && parent.resource() == "services"
        && metadata.finalizers().is_empty()
}
