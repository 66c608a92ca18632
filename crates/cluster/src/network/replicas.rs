//! The API servers that share a store. Each keeps a lease there, in upstream's form, for as long as
//! it lives.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use skeg_object::{Status, value};
use skeg_registry::{Encoded, MASTER_LEASES, Object, Store, StoreWrite};
use skeg_schema::api::core::v1::Endpoints;

const LIFETIME: Duration = Duration::from_secs(15);
pub(super) const RENEWAL: Duration = Duration::from_secs(5);

pub(super) fn live(store: &Store) -> BTreeSet<IpAddr> {
    let leases = store.collection(MASTER_LEASES).snapshot();
    let leases = leases
        .iter()
        .filter_map(|record| Object::from(&**record).tree().ok());
    leases
        .filter_map(|lease| {
            lease["subsets"][0]["addresses"][0]["ip"]
                .text()
                .parse()
                .ok()
        })
        .collect()
}

pub(super) async fn renew(store: &Store, address: IpAddr) -> Result<(), Status> {
    let leases = store.collection(MASTER_LEASES);
    let key = key(address);
    let subsets = value!([{"addresses": [{"ip": (address.to_string())}]}]);
    let lease =
        value!({"apiVersion": "v1", "kind": "Endpoints", "metadata": {}, "subsets": subsets});
    let lease = Encoded::new(Endpoints::schema(), &lease);
    let write = match leases.get(&key) {
        Some(record) => StoreWrite::update(&leases, key, record.revision, lease),
        None => StoreWrite::create(&leases, key, lease),
    };
    store
        .commit(vec![write.expiring_after(LIFETIME)])
        .await
        .map(drop)
        .map_err(Status::unavailable)
}

pub(super) async fn give_up(store: &Store, address: IpAddr) -> Result<(), Status> {
    let leases = store.collection(MASTER_LEASES);
    let Some(record) = leases.get(&key(address)) else {
        return Ok(());
    };
    let write = StoreWrite::delete(&leases, record.key.clone(), record.revision);
    store
        .commit(vec![write])
        .await
        .map(drop)
        .map_err(Status::unavailable)
}

fn key(address: IpAddr) -> String {
    format!("{MASTER_LEASES}/{address}")
}
