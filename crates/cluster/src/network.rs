//! The default objects of the cluster's network: the ServiceCIDR from which Services get their
//! addresses, and the `kubernetes` Service with its endpoints, at which pods find the API server.
//!
//! `bootstrap` writes what [`Network::repairs`] returns. Where several API servers share an etcd,
//! each holds a lease (`leases`), and `presence` makes the endpoints follow those.

pub(crate) mod leases;
mod presence;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use skeg_allocator::DEFAULT_RANGE;
use skeg_kinds::conditions::{self, Condition};
use skeg_kinds::core::service::Family;
use skeg_kinds::net::{Cidr, routable_ip};
use skeg_object::{Status, Time, Value, value};
use skeg_registry::{Call, DeleteOptions, Registry, WriteOptions};
use skeg_schema::View;
use skeg_schema::api::core::v1::Service;
use skeg_schema::api::discovery::v1::EndpointSlice;
use skeg_schema::api::networking::v1::ServiceCIDR;

pub(crate) use self::presence::Presence;

const API_VERSION: &str = "networking.k8s.io/v1";
/// The condition of the default ServiceCIDR.
const READY: Condition<'static> = Condition {
    kind: "Ready",
    holds: true,
    reason: "",
    message: "Kubernetes default Service CIDR is ready",
};

/// What this API server knows of the cluster's network.
#[derive(Clone, Debug)]
pub(crate) struct Network {
    /// The value of `--service-cluster-ip-range`.
    pub ranges: Vec<Cidr>,
    /// The address at which pods find this API server.
    pub advertised: SocketAddr,
    /// Whether this server keeps the endpoints of the `kubernetes` Service.
    pub publishes_endpoints: bool,
}

/// When the objects are checked. Only at its start does a server warn of flags that are overruled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Occasion {
    Start,
    Upkeep,
}

impl Network {
    /// The group and plural of the resources whose default objects are recreated when deleted.
    pub(crate) const RESOURCES: [(&str, &str); 4] = [
        ("networking.k8s.io", "servicecidrs"),
        ("", "services"),
        ("", "endpoints"),
        ("discovery.k8s.io", "endpointslices"),
    ];

    /// The cluster IP of the `kubernetes` Service in a new cluster.
    pub(crate) fn service_address(&self) -> Option<IpAddr> {
        self.ranges.first().map(|range| range.nth(1))
    }

    /// The objects to write: those that are missing, and those that no longer say where the API
    /// servers are.
    pub(crate) async fn repairs(
        &self,
        registry: &Registry,
        occasion: Occasion,
    ) -> Result<Vec<Value>, Status> {
        let call = registry.system(API_VERSION, "servicecidrs", "", DEFAULT_RANGE)?;
        let (ranges, service_cidr) = self.default_range(call.find().await?, occasion);
        let mut servers = leases::holders(registry.store());
        let port = self.target_port(registry, occasion, &servers).await?;
        let mut repairs = vec![service_cidr, repair_service(registry, &ranges, port).await?];

        if self.keeps_endpoints(registry).await? {
            // In a shared store, only its lease keeps a server among the endpoints after its start.
            if let Some(own) = self.endpoint()
                && (occasion == Occasion::Start || !registry.store().is_shared())
            {
                servers.insert(own);
            }
            repairs.push(repair_endpoints(registry, &servers, port).await?);
            repairs.push(repair_endpoint_slice(registry, &servers, port).await?);
        }
        Ok(repairs.into_iter().flatten().collect())
    }

    /// The port behind the `kubernetes` Service. All servers of a shared store have one port
    /// between them, which only the first to start may change. `servers` are those that hold a
    /// lease.
    async fn target_port(
        &self,
        registry: &Registry,
        occasion: Occasion,
        servers: &BTreeSet<IpAddr>,
    ) -> Result<i64, Status> {
        let own = i64::from(self.advertised.port());
        let is_start = occasion == Occasion::Start;
        let is_first = is_start && servers.iter().all(|&server| server == self.advertised.ip());
        if is_first || !registry.store().is_shared() {
            return Ok(own);
        }
        let Some(service) = kubernetes(registry, "v1", "services")?.find().await? else {
            return Ok(own);
        };
        let stored = Service::of(&service).spec().ports().at(0).target_port();
        let port = stored.int().unwrap_or(own);
        if is_start && self.endpoint().is_some() && port != own {
            tracing::warn!(
                "pods will look for this server at port {port}, \
                 which the other servers on this etcd have"
            );
        }
        Ok(port)
    }

    /// In a shared store, a server that is not among the endpoints leaves them to those that are,
    /// unless they do not exist yet.
    async fn keeps_endpoints(&self, registry: &Registry) -> Result<bool, Status> {
        if !self.publishes_endpoints {
            return Ok(false);
        }
        if !registry.store().is_shared() || self.endpoint().is_some() {
            return Ok(true);
        }
        let endpoints = kubernetes(registry, "v1", "endpoints")?.find().await?;
        Ok(endpoints.is_none())
    }

    /// The address that this server adds to the endpoints. It adds none on loopback, where no pod
    /// could reach it and no endpoint may be.
    fn endpoint(&self) -> Option<IpAddr> {
        let address = self.advertised.ip();
        let is_routable = routable_ip(&address.to_string()).is_ok();
        (self.publishes_endpoints && is_routable).then_some(address)
    }

    /// The ranges that count, and the default ServiceCIDR if it must be written. A stored one
    /// overrules the flag, and can only gain a range of the second IP family.
    fn default_range(
        &self,
        stored: Option<Value>,
        occasion: Occasion,
    ) -> (Vec<Cidr>, Option<Value>) {
        let wanted: Value = self.ranges.iter().map(Cidr::to_string).collect();
        let mut object = stored.unwrap_or_else(empty_service_cidr);
        let current = ServiceCIDR::of(&object).spec().cidrs();
        if current.len() < self.ranges.len() && wanted.items().starts_with(current.as_slice()) {
            object.entry("spec").set("cidrs", wanted);
            return (self.ranges.clone(), Some(object));
        }
        if current.as_slice() != wanted.items() && occasion == Occasion::Start {
            let stored = current.to_value();
            tracing::warn!(
                %stored,
                "the ServiceCIDR {DEFAULT_RANGE} overrides --service-cluster-ip-range"
            );
        }
        (current.strs().filter_map(Cidr::parse).collect(), None)
    }
}

fn empty_service_cidr() -> Value {
    let mut object = value!({
        "apiVersion": API_VERSION,
        "kind": "ServiceCIDR",
        "metadata": {"name": DEFAULT_RANGE},
    });
    READY.set(&mut object, Time::now());
    object
}

/// Gives the default ServiceCIDR its Ready condition, if it has none. With
/// `ServiceCIDRStatusFieldWiping`, the create that stored it has dropped that.
pub(crate) async fn mark_default_range_ready(registry: &Registry) -> Result<(), Status> {
    let call = registry.system(API_VERSION, "servicecidrs/status", "", DEFAULT_RANGE)?;
    let Some(mut object) = call.find().await? else {
        return Ok(());
    };
    if conditions::find(&object, READY.kind).is_none() {
        READY.set(&mut object, Time::now());
        let call = call.bypass_admission();
        call.update(object.into(), &WriteOptions::system()).await?;
    }
    Ok(())
}

async fn repair_service(
    registry: &Registry,
    ranges: &[Cidr],
    port: i64,
) -> Result<Option<Value>, Status> {
    let wanted = value!({
        "metadata": {"labels": {"component": "apiserver", "provider": "kubernetes"}},
        "spec": {"ports": [{"name": "https", "protocol": "TCP", "port": 443, "targetPort": port}]},
    });
    let cluster_ip = ranges.first().map(|range| range.nth(1).to_string());
    let initial = value!({"spec": {"clusterIP": cluster_ip, "ipFamilyPolicy": "SingleStack"}});
    repair(&kubernetes(registry, "v1", "services")?, wanted, initial).await
}

async fn repair_endpoints(
    registry: &Registry,
    servers: &BTreeSet<IpAddr>,
    port: i64,
) -> Result<Option<Value>, Status> {
    let addresses: Value = sorted_texts(servers).map(|ip| value!({"ip": ip})).collect();
    let subsets = if servers.is_empty() {
        Value::Null
    } else {
        value!([{"addresses": addresses, "ports": (endpoint_ports(port))}])
    };
    let wanted = value!({
        "metadata": {"labels": {"endpointslice.kubernetes.io/skip-mirror": "true"}},
        "subsets": subsets,
    });
    let call = kubernetes(registry, "v1", "endpoints")?;
    repair(&call, wanted, Value::map()).await
}

/// The slice lists the servers of one IP family. Its `addressType` cannot change, so a slice of the
/// wrong family is deleted first.
async fn repair_endpoint_slice(
    registry: &Registry,
    servers: &BTreeSet<IpAddr>,
    port: i64,
) -> Result<Option<Value>, Status> {
    let call = kubernetes(registry, "discovery.k8s.io/v1", "endpointslices")?;
    let family = servers.first().copied().map(Family::of);
    if let Some(slice) = call.find().await?
        && family.is_none_or(|family| EndpointSlice::of(&slice).address_type() != family.name())
    {
        call.delete(&DeleteOptions::default()).await?;
    }
    // Without servers there is no slice: the Python client fails on any list that has an empty one.
    let Some(family) = family else {
        return Ok(None);
    };
    let of_family = servers
        .iter()
        .filter(|&&server| Family::of(server) == family);
    let endpoints: Value = sorted_texts(of_family)
        .map(|ip| value!({"addresses": [ip], "conditions": {"ready": true}}))
        .collect();
    let wanted = value!({
        "metadata": {"labels": {"kubernetes.io/service-name": "kubernetes"}},
        "addressType": (family.name()),
        "endpoints": endpoints,
        "ports": (endpoint_ports(port)),
    });
    repair(&call, wanted, Value::map()).await
}

fn endpoint_ports(port: i64) -> Value {
    value!([{"name": "https", "port": port, "protocol": "TCP"}])
}

/// The addresses as texts, in the order of those texts.
fn sorted_texts<'a>(
    addresses: impl IntoIterator<Item = &'a IpAddr>,
) -> impl Iterator<Item = String> {
    BTreeSet::from_iter(addresses.into_iter().map(IpAddr::to_string)).into_iter()
}

/// A call to the object `default/kubernetes` of a resource.
fn kubernetes<'a>(
    registry: &'a Registry,
    api_version: &'a str,
    resource: &'a str,
) -> Result<Call<'a>, Status> {
    let call = registry.system(api_version, resource, "default", "kubernetes")?;
    Ok(call.bypass_admission())
}

/// The call's object with `wanted` merged in, unless that changes nothing. An object that does not
/// exist starts as `initial`.
async fn repair(
    call: &Call<'_>,
    wanted: Value,
    mut initial: Value,
) -> Result<Option<Value>, Status> {
    let stored = call.find().await?;
    let (api_version, kind) = call.kind();
    initial.set("apiVersion", api_version);
    initial.set("kind", kind);
    initial.set(
        "metadata",
        value!({"namespace": (call.namespace()), "name": (call.name())}),
    );
    let mut object = skeg_patch::merge_patch(stored.clone().unwrap_or(initial), wanted)?;
    call.complete(&mut object)?;
    let has_changed = stored.as_ref() != Some(&object);
    Ok(has_changed.then_some(object))
}
