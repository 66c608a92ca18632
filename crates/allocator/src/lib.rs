//! Gives Services their cluster IPs and node ports.
//!
//! Each address and port in use has a record in the store, which is made and removed in the same
//! commit as the change to its Service. So nothing leaks, and of two writers that pick the same
//! one, the second starts again.

mod addresses;
mod carry;
mod families;
mod leaks;
mod ledger;
mod pick;
mod ports;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

use async_trait::async_trait;
use skeg_kinds::net::Cidr;
use skeg_object::{Errors, GroupName, Status, Value};
use skeg_registry::{Attempt, DeleteOptions, Hook, Object, Result, Store, StoreWrite};
use skeg_schema::api::core::v1::{Service, ServiceMut};

use self::addresses::Addresses;
pub use self::addresses::DEFAULT_RANGE;
pub use self::leaks::free_leaks;
use self::ledger::Ledger;
use self::ports::Ports;

/// What there is to give out.
#[derive(Clone, Debug)]
pub struct Ranges {
    /// One range, or one of each family. The first is that of Services that ask for no family.
    pub cluster_ips: Vec<Cidr>,
    pub node_ports: RangeInclusive<u16>,
}

pub struct Allocator {
    addresses: Addresses,
    ports: Ports,
}

impl Allocator {
    pub fn new(store: &Store, ranges: Ranges) -> Self {
        Self::with(store, ranges, Ledger::new(store, store.is_shared()))
    }

    fn with(
        store: &Store,
        Ranges {
            cluster_ips,
            node_ports,
        }: Ranges,
        ledger: Ledger,
    ) -> Self {
        Self {
            addresses: Addresses::new(store, cluster_ips),
            ports: Ports::new(store, node_ports, ledger),
        }
    }
}

#[async_trait]
impl Hook for Allocator {
    async fn prepare(&self, attempt: &Attempt<'_>, object: &mut Value) -> Result<()> {
        if !attempt.call.subresource().is_empty() {
            return Ok(());
        }
        let old = attempt.old.map(|old| Service::of(old).spec());
        let mut service = ServiceMut::of(object);
        carry::fill_in(service.spec(), old);
        families::settle(service.spec(), old, &self.addresses.families())
            .map_err(|errors| invalid(attempt, errors))?;
        self.addresses.assign(attempt, service.spec())?;
        self.ports.assign(attempt, service.spec())
    }

    async fn companions(
        &self,
        attempt: &Attempt<'_>,
        object: Option<&Value>,
    ) -> Result<Vec<StoreWrite>> {
        let mut writes = self.addresses.records(attempt, object).await?;
        writes.extend(self.ports.records(attempt, object)?);
        if object.is_none() {
            writes.extend(remove_endpoints(attempt).await?);
        }
        Ok(writes)
    }
}

/// A Service takes the Endpoints of the same name with it.
async fn remove_endpoints(attempt: &Attempt<'_>) -> Result<Option<StoreWrite>> {
    let namespace = attempt.call.namespace();
    let name = attempt.name;
    let call = attempt
        .call
        .registry()
        .system("v1", "endpoints", namespace, name)?
        .without_admission();
    let collection = call.resource().collection();
    let Some(record) = collection.get(&call.resource().key(namespace, name)?) else {
        return Ok(None);
    };
    if Object::from(&*record).tree()?["metadata"]["finalizers"]
        .items()
        .is_empty()
    {
        return Ok(Some(StoreWrite::delete(
            collection,
            record.key.clone(),
            record.revision,
        )));
    }
    match call.delete(&DeleteOptions::default()).await {
        Err(error) if error.code != 404 => Err(error),
        _ => Ok(None),
    }
}

fn invalid(attempt: &Attempt<'_>, errors: Errors) -> Status {
    Status::invalid(GroupName::new("", "Service"), attempt.name, errors)
}
