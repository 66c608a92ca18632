//! Allocates the cluster IPs and node ports of Services.
//!
//! The [`Allocator`] is a registry hook on Services. Each allocated address and port has a record
//! in the store, which is created and deleted in the same commit as the change to its Service. When
//! two writers pick the same value, the second commit conflicts and its request is retried.
//! Allocations can leak only in a shared store, where [`free_leaks`] repairs that.

#![warn(missing_docs)]

mod addresses;
mod allocated_values;
mod families;
mod ledger;
mod pick;
mod ports;
mod repair;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

use async_trait::async_trait;
use skeg_kinds::net::Cidr;
use skeg_object::{Errors, GroupName, Status, Value};
use skeg_registry::{Attempt, DeleteOptions, Hook, Object, Result, Store, StoreWrite};
use skeg_schema::api::core::v1::{Endpoints, Service, ServiceMut};

use self::addresses::Addresses;
pub use self::addresses::DEFAULT_RANGE;
use self::ledger::PortAllocations;
use self::ports::Ports;
pub use self::repair::free_leaks;

/// The ranges to allocate from.
#[derive(Clone, Debug)]
pub struct Ranges {
    /// One Service CIDR, or one for each IP family. The first is the primary, which Services get if
    /// they ask for no family.
    pub cluster_ips: Vec<Cidr>,
    /// The range of node ports.
    pub node_ports: RangeInclusive<u16>,
}

/// The hook that allocates for a Service as it is written, and releases when it is deleted.
pub struct Allocator {
    addresses: Addresses,
    ports: Ports,
}

impl Allocator {
    /// Creates an allocator that keeps its records in `store`.
    pub fn new(store: &Store, ranges: Ranges) -> Self {
        Self::with(
            store,
            ranges,
            PortAllocations::new(store, store.is_shared()),
        )
    }

    fn with(
        store: &Store,
        Ranges {
            cluster_ips,
            node_ports,
        }: Ranges,
        ledger: PortAllocations,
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
        allocated_values::keep_allocated_values(service.spec(), old);
        families::init_ip_family_fields(service.spec(), old, &self.addresses.families())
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

/// Deletes the Endpoints that has the name of a deleted Service.
///
/// Without finalizers it goes in the Service's own commit, by the write that is returned. With
/// finalizers it gets an ordinary delete here.
async fn remove_endpoints(attempt: &Attempt<'_>) -> Result<Option<StoreWrite>> {
    let namespace = attempt.call.namespace();
    let name = attempt.name;
    let call = attempt
        .call
        .registry()
        .system("v1", "endpoints", namespace, name)?
        .bypass_admission();
    let collection = call.resource().collection();
    let Some(record) = collection.get(&call.resource().key(namespace, name)?) else {
        return Ok(None);
    };
    let endpoints = Object::from(&*record).tree()?;
    if Endpoints::of(&endpoints).metadata().finalizers().is_empty() {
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
