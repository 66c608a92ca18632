//! The leases by which the API servers that share a store know of each other.
//!
//! Each server keeps one under `/masterleases`, in upstream's form, for as long as it lives. This
//! mirrors upstream's lease endpoint reconciler. The leases of `identity_lease` under
//! `/peerserverleases` are kept in the same way.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use skeg_object::{Status, Value, value};
use skeg_registry::{Encoded, MASTER_LEASES, Object, Store, StoreWrite, bypass_commit};
use skeg_schema::api::core::v1::Endpoints;

const TTL: Duration = Duration::from_secs(15);
pub(crate) const RENEWAL_INTERVAL: Duration = Duration::from_secs(5);

/// The addresses of the servers that hold a lease. A lease that names none is passed over.
pub(super) fn holders(store: &Store) -> BTreeSet<IpAddr> {
    let leases = store.collection(MASTER_LEASES).snapshot();
    let addresses = leases.iter().filter_map(|record| {
        let lease = Object::from(&**record)
            .tree()
            .inspect_err(|error| {
                tracing::warn!(error = ?error.message, "cannot read the lease of an API server");
            })
            .ok()?;
        let address = Endpoints::of(&lease).subsets().at(0).addresses().at(0);
        address.ip().get().parse().ok()
    });
    addresses.collect()
}

/// Takes or renews the lease of the server at `address`.
pub(super) async fn renew(store: &Store, address: IpAddr) -> Result<(), Status> {
    let endpoints = value!({
        "metadata": {},
        "subsets": [{"addresses": [{"ip": (address.to_string())}]}],
    });
    put(store, MASTER_LEASES, &address.to_string(), endpoints).await
}

/// Deletes the lease of the server at `address`.
pub(super) async fn release(store: &Store, address: IpAddr) -> Result<(), Status> {
    delete(store, MASTER_LEASES, &address.to_string()).await
}

/// Writes an Endpoints object that etcd deletes unless it is written again in time.
pub(crate) async fn put(
    store: &Store,
    collection: &str,
    name: &str,
    mut lease: Value,
) -> Result<(), Status> {
    let leases = store.collection(collection);
    let key = format!("{collection}/{name}");
    lease.set("apiVersion", "v1");
    lease.set("kind", "Endpoints");
    let lease = Encoded::new(Endpoints::schema(), &lease);
    let write = match leases.get(&key) {
        Some(record) => StoreWrite::update(&leases, key, record.revision, lease),
        None => StoreWrite::create(&leases, key, lease),
    };
    let writes = vec![write.expiring_after(TTL)];
    bypass_commit(store, writes)
        .await
        .map_err(Status::unavailable)?;
    Ok(())
}

pub(crate) async fn delete(store: &Store, collection: &str, name: &str) -> Result<(), Status> {
    let leases = store.collection(collection);
    let Some(record) = leases.get(&format!("{collection}/{name}")) else {
        return Ok(());
    };
    let write = StoreWrite::delete(&leases, record.key.clone(), record.revision);
    bypass_commit(store, vec![write])
        .await
        .map_err(Status::unavailable)?;
    Ok(())
}
