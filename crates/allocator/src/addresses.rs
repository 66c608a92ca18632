//! Cluster IPs. They come from ServiceCIDRs, and each one in use has an IPAddress.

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

/// The name of the ServiceCIDR that the cluster's own flags describe.
pub const DEFAULT_RANGE: &str = "kubernetes";

pub(super) const MANAGER_LABEL: &str = "ipaddress.kubernetes.io/managed-by";
pub(super) const MANAGER: &str = "ipallocator.k8s.io";
const GROUP: &str = "networking.k8s.io";
const API_VERSION: &str = "networking.k8s.io/v1";

pub(super) struct Addresses {
    /// Stands in for the default ServiceCIDR while that is not stored.
    configured: Vec<Cidr>,
    /// The ranges of each ServiceCIDR, if it is ready to give out addresses.
    ranges: Cache<Vec<Cidr>>,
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

    pub(super) fn families(&self) -> Vec<Family> {
        self.configured
            .iter()
            .map(|range| Family::of(range.address))
            .collect()
    }

    /// The default ServiceCIDR's ranges come first.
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

    /// Finds an address for each family that has none, and checks those that the Service newly asks
    /// for.
    pub(super) fn assign(&self, attempt: &Attempt<'_>, mut spec: ServiceSpecMut<'_>) -> Result<()> {
        let old = attempt.old.map(|old| Service::of(old).spec());
        let held = old.map_or(0, |old| old.cluster_ips().len());
        // A Service that has an address cannot become headless, which validation reports.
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
                spec.cluster_ip().or(address.as_str());
                spec.cluster_ips().push(address);
            }
        }
        Ok(())
    }

    /// As upstream's does, a dry run overlooks that an address is taken.
    fn check(&self, address: IpAddr, dry_run: bool) -> Result<(), &'static str> {
        let holds = |range: &Cidr| {
            range
                .offset(address)
                .is_some_and(|offset| (1..=usable(*range)).contains(&offset))
        };
        if !self.open_ranges().iter().any(holds) {
            Err(
                "the provided network does not match the current range of any ServiceCIDR that is ready",
            )
        } else if !dry_run && self.taken.get(&self.key(address)).is_some() {
            Err("provided IP is already allocated")
        } else {
            Ok(())
        }
    }

    fn find_free(&self, family: Family) -> Result<IpAddr> {
        let free = self
            .open_ranges()
            .into_iter()
            .filter(|range| Family::of(range.address) == family)
            .find_map(|range| {
                let reserved = (range.host_mask().saturating_add(1) / 16).clamp(16, 256);
                let is_free = |index| self.taken.get(&self.key(range.nth(index + 1))).is_none();
                pick(usable(range), reserved, is_free).map(|index| range.nth(index + 1))
            });
        free.ok_or_else(|| {
            Status::internal("failed to allocate a serviceIP: range is full; add a ServiceCIDR")
        })
    }

    /// Makes the IPAddresses that the Service gains, and removes those that it gives up.
    pub(super) async fn records(
        &self,
        attempt: &Attempt<'_>,
        service: Option<&Value>,
    ) -> Result<Vec<StoreWrite>> {
        let before = held_by(attempt.old);
        let after = held_by(service);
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
                "spec": {"parentRef": {"resource": "services", "namespace": namespace, "name": (attempt.name)}},
            });
            record
                .entry("metadata")
                .entry("labels")
                .set(MANAGER_LABEL, MANAGER);
            writes.extend(call.stage_creation(record, &WriteOptions::system()).await?);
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

/// How many addresses a range can give: all but the first, and in IPv4 the last.
fn usable(range: Cidr) -> u128 {
    range
        .host_mask()
        .saturating_sub(range.address.is_ipv4().into())
}

pub(super) fn held_by(service: Option<&Value>) -> BTreeSet<IpAddr> {
    service
        .into_iter()
        .flat_map(|service| Service::of(service).spec().cluster_ips().strs())
        .filter_map(parse_ip)
        .collect()
}
