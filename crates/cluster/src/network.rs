//! The objects that say where Services get their addresses, and where pods find the API server.

mod presence;
mod replicas;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use skeg_allocator::DEFAULT_RANGE;
use skeg_kinds::conditions::Condition;
use skeg_kinds::core::service::Family;
use skeg_kinds::net::Cidr;
use skeg_object::{Status, Time, Value, value};
use skeg_registry::{Call, DeleteOptions, Registry};
use skeg_schema::api::networking::v1::ServiceCIDR;

pub(crate) use self::presence::Presence;

const API_VERSION: &str = "networking.k8s.io/v1";

#[derive(Clone, Debug)]
pub(crate) struct Network {
    pub ranges: Vec<Cidr>,
    /// Where the API server says that it is.
    pub advertised: SocketAddr,
    pub publishes_endpoints: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Occasion {
    Start,
    Upkeep,
}

impl Network {
    /// The resources whose default objects are made again when they are deleted.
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

    /// The objects that are missing, and those that no longer say where the server is.
    pub(crate) async fn repairs(
        &self,
        registry: &Registry,
        occasion: Occasion,
    ) -> Result<Vec<Value>, Status> {
        let call = registry.system(API_VERSION, "servicecidrs", "", DEFAULT_RANGE)?;
        let (ranges, range) = self.default_range(call.find().await?, occasion);
        let mut objects = Vec::from_iter(range);

        // All servers have one port between them, which only the first to start may change.
        let mut addresses = replicas::live(registry.store());
        let is_first = occasion == Occasion::Start
            && addresses.iter().all(|&other| other == self.advertised.ip());
        let stored = kubernetes(registry, "v1", "services")?
            .find()
            .await?
            .filter(|_| registry.store().is_shared() && !is_first);
        let port = stored.and_then(|service| service["spec"]["ports"][0]["targetPort"].as_int());
        let port = port.unwrap_or(self.advertised.port().into());
        if occasion == Occasion::Start
            && self.endpoint().is_some()
            && port != i64::from(self.advertised.port())
        {
            tracing::warn!(
                "pods will look for this server at port {port}, which the other servers on this etcd have"
            );
        }
        let service = value!({
            "metadata": {"labels": {"component": "apiserver", "provider": "kubernetes"}},
            "spec": {"ports": [{"name": "https", "protocol": "TCP", "port": 443, "targetPort": port}]},
        });
        let first = ranges.first().map(|range| range.nth(1).to_string());
        let fixed = value!({"spec": {"clusterIP": first, "ipFamilyPolicy": "SingleStack"}});
        objects.extend(repair(&kubernetes(registry, "v1", "services")?, service, fixed).await?);
        // In a shared store, a server that is not among the endpoints leaves them to those that
        // are.
        let is_bystander = registry.store().is_shared() && self.endpoint().is_none();
        if !self.publishes_endpoints
            || (is_bystander
                && kubernetes(registry, "v1", "endpoints")?
                    .find()
                    .await?
                    .is_some())
        {
            return Ok(objects);
        }

        addresses.extend(
            self.endpoint()
                .filter(|_| occasion == Occasion::Start || !registry.store().is_shared()),
        );
        let texts = |addresses: &BTreeSet<IpAddr>| {
            BTreeSet::from_iter(addresses.iter().map(IpAddr::to_string))
        };
        let ports = value!([{"name": "https", "port": port, "protocol": "TCP"}]);
        let listed: Value = texts(&addresses)
            .into_iter()
            .map(|ip| value!({"ip": ip}))
            .collect();
        let endpoints = value!({
            "metadata": {"labels": {"endpointslice.kubernetes.io/skip-mirror": "true"}},
            "subsets": ((!addresses.is_empty()).then(|| value!([{"addresses": listed, "ports": (&ports)}]))),
        });
        objects.extend(
            repair(
                &kubernetes(registry, "v1", "endpoints")?,
                endpoints,
                Value::map(),
            )
            .await?,
        );

        let call = kubernetes(registry, "discovery.k8s.io/v1", "endpointslices")?;
        let family = addresses.first().copied().map(Family::of);
        if call
            .find()
            .await?
            .is_some_and(|slice| family.is_none_or(|family| slice["addressType"] != family.name()))
        {
            call.delete(&DeleteOptions::default()).await?;
        }
        // The Python client fails on any list that has a slice without endpoints.
        let Some(family) = family else {
            return Ok(objects);
        };
        addresses.retain(|&address| Family::of(address) == family);
        let listed = texts(&addresses)
            .into_iter()
            .map(|ip| value!({"addresses": [ip], "conditions": {"ready": true}}));
        let slice = value!({
            "metadata": {"labels": {"kubernetes.io/service-name": "kubernetes"}},
            "addressType": (family.name()),
            "endpoints": (listed.collect::<Value>()),
            "ports": ports,
        });
        objects.extend(repair(&call, slice, Value::map()).await?);
        Ok(objects)
    }

    /// The address that it adds to the endpoints. No pod could reach it on loopback, and no
    /// endpoint may be there.
    fn endpoint(&self) -> Option<IpAddr> {
        let is_routable =
            |address: &IpAddr| skeg_kinds::net::routable_ip(&address.to_string()).is_ok();
        Some(self.advertised.ip())
            .filter(|address| self.publishes_endpoints && is_routable(address))
    }

    /// The ranges that count, and the ServiceCIDR if it must be written. A stored one can only gain
    /// a second family.
    fn default_range(
        &self,
        stored: Option<Value>,
        occasion: Occasion,
    ) -> (Vec<Cidr>, Option<Value>) {
        let wanted: Value = self.ranges.iter().map(Cidr::to_string).collect();
        let mut object = stored.unwrap_or_else(|| {
            let mut object =
                value!({"apiVersion": API_VERSION, "kind": "ServiceCIDR", "metadata": {"name": DEFAULT_RANGE}});
            let message = "Kubernetes default Service CIDR is ready";
            Condition { kind: "Ready", holds: true, reason: "", message }.set(&mut object, Time::now());
            object
        });
        let current = ServiceCIDR::of(&object).spec().cidrs();
        if current.len() < self.ranges.len() && wanted.items().starts_with(current.as_slice()) {
            object.entry("spec").set("cidrs", wanted);
            return (self.ranges.clone(), Some(object));
        }
        if current.as_slice() != wanted.items() && occasion == Occasion::Start {
            let stored = &object["spec"]["cidrs"];
            tracing::warn!(%stored, "the ServiceCIDR {DEFAULT_RANGE} overrides --service-cluster-ip-range");
        }
        (current.strs().filter_map(Cidr::parse).collect(), None)
    }
}

fn kubernetes<'a>(
    registry: &'a Registry,
    api_version: &'a str,
    resource: &'a str,
) -> Result<Call<'a>, Status> {
    Ok(registry
        .system(api_version, resource, "default", "kubernetes")?
        .without_admission())
}

/// The object with `wanted` merged in, unless that changes nothing. A new one starts as `initial`.
async fn repair(
    call: &Call<'_>,
    wanted: Value,
    mut initial: Value,
) -> Result<Option<Value>, Status> {
    let stored = call.find().await?;
    let (api_version, kind) = call.kind();
    initial
        .make_map()
        .extend([("apiVersion", api_version), ("kind", kind)]);
    initial.set(
        "metadata",
        value!({"namespace": (call.namespace()), "name": (call.name())}),
    );
    let mut object = skeg_patch::merge_patch(stored.clone().unwrap_or(initial), wanted)?;
    call.complete(&mut object)?;
    Ok(Some(object).filter(|object| Some(object) != stored.as_ref()))
}
