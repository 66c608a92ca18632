//! Allocates cluster IPs from ServiceCIDRs. Each allocated address is recorded as an IPAddress
//! object, which is written in the same commit as its Service.

use std::collections::BTreeSet;
use std::net::IpAddr;

use skeg_kinds::conditions;
use skeg_kinds::core::service::{Family, is_external_name, is_headless};
use skeg_kinds::net::{Cidr, parse_ip};
use skeg_object::{Path, Status, Value, value};
use skeg_registry::{
    Attempt, Cache, Collection, Object, Result, Store, StoreWrite, WriteOptions, collection_of,
};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Service, ServiceSpecMut};
use skeg_schema::api::networking::v1::{IPAddress, ServiceCIDR};

use super::pick::pick;

/// The name of the default ServiceCIDR, which holds the ranges from the server's flags.
pub const DEFAULT_RANGE: &str = "kubernetes";

pub(super) const MANAGER_LABEL: &str = "ipaddress.kubernetes.io/managed-by";
pub(super) const MANAGER: &str = "ipallocator.k8s.io";
const GROUP: &str = "networking.k8s.io";
const API_VERSION: &str = "networking.k8s.io/v1";

/// The cluster IP allocator.
pub(super) struct Addresses {
    /// The ranges from the flags. They stand in for the default ServiceCIDR while that is not
    /// stored.
    configured: Vec<Cidr>,
    /// The ranges of each ServiceCIDR. They are empty for one that is not Ready or is being
    /// deleted.
    ranges: Cache<Vec<Cidr>>,
    /// The stored IPAddresses.
    taken: Collection,
}

impl Addresses {
    pub(super) fn new(store: &Store, configured: Vec<Cidr>) -> Self {
        let ranges = Cache::new(store, GROUP, "servicecidrs", |object| {
            let range = ServiceCIDR::of(&object);
            let is_ready =
                conditions::find(&object, "Ready").is_none() || conditions::holds(&object, "Ready");
            let is_open = is_ready && !range.metadata().deletion_timestamp().is_set();
            range
                .spec()
                .cidrs()
                .strs()
                .filter_map(Cidr::parse)
                .filter(|_| is_open)
                .collect()
        });
        Self {
            configured,
            ranges,
            taken: collection_of(store, GROUP, "ipaddresses"),
        }
    }

    /// Returns the cluster's IP families, the primary one first.
    pub(super) fn families(&self) -> Vec<Family> {
        self.configured
            .iter()
            .map(|range| Family::of(range.address))
            .collect()
    }

    /// Lists the ranges to allocate from, those of the default ServiceCIDR first.
    fn open_ranges(&self) -> Vec<Cidr> {
        let mut ranges = self
            .ranges
            .get("", DEFAULT_RANGE)
            .as_deref()
            .unwrap_or(&self.configured)
            .clone();
        ranges.extend(self.ranges.list("").iter().flat_map(|ranges| ranges.iter()));
        ranges
    }

    fn key(&self, address: IpAddr) -> String {
        format!("{}/{address}", self.taken.prefix())
    }

    /// Picks a free address for each of the Service's IP families that has none, and checks the
    /// addresses that it newly requests.
    pub(super) fn assign(&self, attempt: &Attempt<'_>, mut spec: ServiceSpecMut<'_>) -> Result<()> {
        let old = attempt.old.map(|old| Service::of(old).spec());
        let held = old.map_or(0, |old| old.cluster_ips().len());
        // There is nothing to allocate for an ExternalName or headless Service. One that has an
        // address cannot become headless, which validation reports.
        if is_external_name(spec.view())
            || old.is_some_and(is_headless)
            || (held == 0 && is_headless(spec.view()))
        {
            return Ok(());
        }
        let families: Vec<_> = spec
            .view()
            .ip_families()
            .strs()
            .filter_map(Family::named)
            .collect();
        for (index, family) in families.into_iter().enumerate().skip(held) {
            if let Some(wanted) = parse_ip(spec.view().cluster_ips().at(index).get()) {
                self.check(wanted, attempt.dry_run).map_err(|why| {
                    let why = format!("failed to allocate IP {wanted}: {why}");
                    let error = Path::from("spec.clusterIPs")
                        .invalid(spec.view().cluster_ips().to_value(), why);
                    super::invalid(attempt, vec![error])
                })?;
            } else {
                let address = self.find_free(family)?.to_string();
                spec.cluster_ip().set_if_unset(address.as_str());
                spec.cluster_ips().push(address);
            }
        }
        Ok(())
    }

    /// Checks that a requested address is in a range and is free. As in upstream, a dry run does
    /// not check that it is free.
    fn check(&self, address: IpAddr, dry_run: bool) -> Result<(), AddressError> {
        let holds = |range: &Cidr| {
            range
                .offset(address)
                .is_some_and(|offset| (1..=usable(*range)).contains(&offset))
        };
        if !self.open_ranges().iter().any(holds) {
            Err(AddressError::OutOfRange)
        } else if !dry_run && self.taken.get(&self.key(address)).is_some() {
            Err(AddressError::Allocated)
        } else {
            Ok(())
        }
    }

    /// Picks a free address from the first range of this family that has one.
    fn find_free(&self, family: Family) -> Result<IpAddr> {
        let free = self
            .open_ranges()
            .into_iter()
            .filter(|range| Family::of(range.address) == family)
            .find_map(|range| {
                // The low end of a range is used last, to leave it for addresses that users choose.
                let reserved = (range.host_mask().saturating_add(1) / 16).clamp(16, 256);
                let is_free = |index| self.taken.get(&self.key(range.nth(index + 1))).is_none();
                pick(usable(range), reserved, is_free).map(|index| range.nth(index + 1))
            });
        free.ok_or_else(|| {
            Status::internal("failed to allocate a serviceIP: range is full; add a ServiceCIDR")
        })
    }

    /// Returns the writes that create the IPAddresses that a Service gains, and delete those that
    /// it releases. `service` is `None` when it is being deleted.
    pub(super) async fn records(
        &self,
        attempt: &Attempt<'_>,
        service: Option<&Value>,
    ) -> Result<Vec<StoreWrite>> {
        let before = cluster_ips_of(attempt.old);
        let after = cluster_ips_of(service);
        let namespace = attempt.call.namespace();
        let mut writes = Vec::new();
        for &address in after.difference(&before) {
            let name = address.to_string();
            let call = attempt
                .call
                .registry()
                .system(API_VERSION, "ipaddresses", "", &name)?;
            let mut record = value!({
                "metadata": {"name": (name.as_str()), "labels": {
                    "ipaddress.kubernetes.io/ip-family": (Family::of(address).name()),
                }},
                "spec": {
                    "parentRef": {
                        "resource": "services",
                        "namespace": namespace,
                        "name": (attempt.name),
                    },
                },
            });
            record
                .entry("metadata")
                .entry("labels")
                .set(MANAGER_LABEL, MANAGER);
            writes.extend(call.bypass_create(record, &WriteOptions::system()).await?);
        }
        for record in before
            .difference(&after)
            .filter_map(|&address| self.taken.get(&self.key(address)))
        {
            let tree = Object::from(&*record).tree()?;
            let parent = IPAddress::of(&tree).spec().parent_ref();
            if parent.resource() == "services"
                && parent.namespace() == namespace
                && parent.name() == attempt.name
            {
                writes.push(StoreWrite::delete(
                    &self.taken,
                    record.key.clone(),
                    record.revision,
                ));
            }
        }
        Ok(writes)
    }
}

/// Counts the allocatable addresses of a range: all but the network address and, in IPv4, the
/// broadcast address.
fn usable(range: Cidr) -> u128 {
    range
        .host_mask()
        .saturating_sub(range.address.is_ipv4().into())
}

/// Returns a Service's cluster IPs.
pub(super) fn cluster_ips_of(service: Option<&Value>) -> BTreeSet<IpAddr> {
    service
        .into_iter()
        .flat_map(|service| Service::of(service).spec().cluster_ips().strs())
        .filter_map(parse_ip)
        .collect()
}

/// The reason why a requested cluster IP cannot be assigned.
#[derive(Debug, thiserror::Error)]
enum AddressError {
    #[error(
        "the provided network does not match the current range of any ServiceCIDR that is ready"
    )]
    OutOfRange,
    #[error("provided IP is already allocated")]
    Allocated,
}
