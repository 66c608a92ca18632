//! Recognizes the addresses of simulated nodes, pods, Services and load balancers.
//!
//! No process of the cluster listens there, but an unrelated machine on the host's network might,
//! so they must never be dialled.

use skeg_kinds::net::{Cidr, parse_ip};
use skeg_kinds::simulation::{BALANCER_RANGES, is_reserved, is_simulated};
use skeg_object::{Str, Value};
use skeg_registry::{Cache, Collection, Object, Store, collection_of};
use skeg_schema::View;
use skeg_schema::api::core::v1::{Node, Pod, Service};
use skeg_schema::api::discovery::v1::{Endpoint, EndpointSlice};

use crate::{EgressError, LocalServices, Seal};

/// The view of a cluster that tells simulated addresses from real ones.
pub(crate) struct Simulated {
    /// Every Node: its addresses if it is simulated, and `None` if it is real.
    pub nodes: Cache<Option<SimulatedNode>>,
    /// The stored Services.
    pub services: Collection,
    /// The stored EndpointSlices.
    pub slices: Collection,
    /// The stored pods.
    pub pods: Collection,
    /// With a seal, no address may be dialled.
    pub seal: Option<Seal>,
    /// These may be dialled even then.
    pub local_services: LocalServices,
}

/// The addresses of a simulated node.
pub(crate) struct SimulatedNode {
    name: Str,
    /// IP addresses and host names.
    addresses: Vec<Str>,
    pod_ranges: Vec<Cidr>,
    is_reserved: bool,
}

/// Reads a Node's addresses, if it is simulated.
fn simulated_node(tree: Value) -> Option<SimulatedNode> {
    if !is_simulated(&tree) {
        return None;
    }
    let node = Node::of(&tree);
    Some(SimulatedNode {
        name: tree.name().into(),
        addresses: node
            .status()
            .addresses()
            .iter()
            .map(|address| address.address().get().into())
            .collect(),
        pod_ranges: node
            .spec()
            .pod_cidrs()
            .strs()
            .filter_map(Cidr::parse)
            .collect(),
        is_reserved: is_reserved(&tree),
    })
}

impl Simulated {
    pub(crate) fn new(store: &Store) -> Self {
        Self {
            nodes: Cache::new(store, "", "nodes", simulated_node),
            services: collection_of(store, "", "services"),
            slices: collection_of(store, "discovery.k8s.io", "endpointslices"),
            pods: collection_of(store, "", "pods"),
            seal: None,
            local_services: LocalServices::default(),
        }
    }

    /// Whether the cluster has simulated nodes, and neither has nor has had a real one.
    pub(crate) fn is_whole_cluster(&self) -> bool {
        let nodes = self.nodes.list("");
        !nodes.is_empty()
            && nodes
                .iter()
                .all(|node| node.as_ref().as_ref().is_some_and(|node| !node.is_reserved))
    }

    /// Fails if a host name or an address belongs to something simulated, or if the cluster is
    /// sealed.
    pub(crate) fn check(&self, host: &str) -> Result<(), EgressError> {
        if self.seal.is_some() {
            return Err(EgressError::Sealed);
        }
        if self.nodes.list("").iter().all(|node| node.is_none()) {
            return Ok(());
        }
        match self.identify(host).or_else(|| self.service_at(host)) {
            Some(what) => Err(EgressError::Simulated {
                host: host.to_owned(),
                what,
            }),
            None => Ok(()),
        }
    }

    /// Describes the simulated node, pod or load balancer that has this address, if there is one.
    fn identify(&self, host: &str) -> Option<String> {
        let nodes = self.nodes.list("");
        let address = parse_ip(host).map(|address| address.to_canonical());
        let is_in = |ranges: &[Cidr]| {
            address.is_some_and(|ip| ranges.iter().any(|range| range.offset(ip).is_some()))
        };
        let is_host = |own: &Str| own == host || (address.is_some() && parse_ip(own) == address);
        for node in nodes.iter() {
            let Some(node) = node.as_ref() else {
                continue;
            };
            if node.addresses.iter().any(is_host) {
                return Some(format!("the simulated node {}", node.name));
            }
            if is_in(&node.pod_ranges) {
                return Some(format!(
                    "a pod's address on the simulated node {}",
                    node.name
                ));
            }
        }
        is_in(&BALANCER_RANGES).then(|| "a simulated load balancer".to_owned())
    }

    /// Describes the Service that has this cluster IP, if only simulated pods serve it.
    fn service_at(&self, host: &str) -> Option<String> {
        let snapshot = self.services.snapshot();
        let address = parse_ip(host)?.to_canonical();
        let mut services = snapshot.iter().filter_map(|record| {
            let service = Object::from(&**record).tree();
            if let Err(error) = &service {
                tracing::warn!(key = ?record.key, error = ?error.message, "cannot read a Service");
            }
            service.ok()
        });
        let has_address = |service: &Value| {
            let cluster_ips = Service::of(service).spec().cluster_ips();
            cluster_ips.strs().any(|ip| parse_ip(ip) == Some(address))
        };
        let service = services
            .find(has_address)
            .filter(|service| self.is_simulated_service(service))?;
        Some(format!(
            "the Service {}/{}, which only simulated pods serve",
            service.namespace(),
            service.name()
        ))
    }

    /// Whether all of a Service's endpoints are simulated. If it has none, whether every pod that
    /// it could select would be.
    pub(crate) fn is_simulated_service(&self, service: &Value) -> bool {
        let slices = crate::endpoints::slices_of(&self.slices, service);
        let endpoints = slices
            .iter()
            .flat_map(|slice| EndpointSlice::of(slice).endpoints());
        let mut has_endpoints = false;
        for endpoint in endpoints {
            match self.is_simulated_endpoint(endpoint) {
                Some(true) => has_endpoints = true,
                Some(false) => return false,
                None => {}
            }
        }
        let has_selector = !Service::of(service).spec().selector().is_empty();
        has_endpoints || (has_selector && self.is_whole_cluster())
    }

    /// Whether this is a copy, and the endpoint's pod has been deleted. The EndpointSlice says so
    /// only a moment later, and a copy's verdict must not depend on that race.
    pub(crate) fn is_lost_in_copy(&self, endpoint: Endpoint<'_>) -> bool {
        let target = endpoint.target_ref();
        if self.seal.is_none() || target.kind() != "Pod" {
            return false;
        }
        let namespace = target.namespace().get();
        let key = format!("{}/{namespace}/{}", self.pods.prefix(), target.name().get());
        self.pods.get(&key).is_none_or(|record| {
            let pod = Object::from(&*record).tree();
            pod.is_ok_and(|pod| Pod::of(&pod).metadata().deletion_timestamp().is_set())
        })
    }

    /// Whether an endpoint is simulated. Returns `None` if its node no longer exists.
    fn is_simulated_endpoint(&self, endpoint: Endpoint<'_>) -> Option<bool> {
        match endpoint.node_name().opt() {
            Some(name) => self.nodes.get("", name).map(|node| node.is_some()),
            None => Some(
                endpoint
                    .addresses()
                    .strs()
                    .all(|address| self.identify(address).is_some()),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use skeg_registry::{Encoded, StoreWrite};

    use super::*;

    async fn put(store: &Store, group: &str, plural: &str, yaml: &str) {
        let mut object = skeg_schema::yaml::parse(yaml.as_bytes()).unwrap();
        object.entry("metadata").set("uid", "1");
        let collection = collection_of(store, group, plural);
        let key = skeg_client::Key::of(&object);
        let schema = skeg_schema::builtin::by_kind(object.api_version(), object.kind()).unwrap();
        let write = StoreWrite::create(
            &collection,
            format!("{}/{key}", collection.prefix()),
            Encoded::new(schema, &object),
        );
        skeg_registry::bypass_commit(store, vec![write])
            .await
            .unwrap();
    }

    #[tokio::test]
    async fn what_is_simulated_is_named_and_nothing_else_is_refused() {
        let store = Store::in_memory(Default::default());
        let simulated = Simulated::new(&store);
        let verdict = |host| {
            simulated
                .check(host)
                .map_or_else(|error| error.to_string(), |()| "dialled".to_owned())
        };
        for (number, selector, endpoints) in [
            (1, "{a: b}", "[]"),
            (2, "{a: b}", "[{nodeName: fake}]"),
            (3, "{}", "[{addresses: [10.1.0.7]}]"),
            (4, "{a: b}", "[{nodeName: fake}, {addresses: [10.2.0.7]}]"),
            (5, "{}", "[]"),
        ] {
            let metadata = format!(
                "{{namespace: shop, name: s{number}, labels: {{kubernetes.io/service-name: \
                 s{number}}}}}"
            );
            let spec = format!("{{selector: {selector}, clusterIPs: [10.0.0.{number}]}}");
            put(
                &store,
                "",
                "services",
                &format!("{{apiVersion: v1, kind: Service, metadata: {metadata}, spec: {spec}}}"),
            )
            .await;
            let slice = format!(
                "{{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {metadata}, \
                 endpoints: {endpoints}}}"
            );
            put(&store, "discovery.k8s.io", "endpointslices", &slice).await;
        }
        assert_eq!(["10.0.0.1", "203.0.113.1"].map(verdict), ["dialled"; 2]);

        let node = "{apiVersion: v1, kind: Node, metadata: {name: fake, annotations: {sim.skeg.dev/node: 'true'}},
            spec: {podCIDRs: [10.1.0.0/24]}, status: {addresses: [{address: 10.3.0.1}, {address: fake}]}}";
        put(&store, "", "nodes", node).await;
        for (host, outcome) in [
            ("fake", "is the simulated node fake"),
            ("10.3.0.1", "is the simulated node fake"),
            ("10.1.0.9", "a pod's address"),
            ("::ffff:10.1.0.9", "a pod's address"),
            ("203.0.113.1", "load balancer"),
            ("10.0.0.1", "shop/s1"),
            ("10.0.0.2", "shop/s2"),
            ("10.0.0.3", "shop/s3"),
            ("10.0.0.4", "dialled"),
            ("10.0.0.5", "dialled"),
            ("localhost", "dialled"),
        ] {
            assert!(verdict(host).contains(outcome), "{host}: {}", verdict(host));
        }

        put(
            &store,
            "",
            "nodes",
            "{apiVersion: v1, kind: Node, metadata: {name: real}}",
        )
        .await;
        assert_eq!(verdict("10.0.0.1"), "dialled");
        assert!(verdict("10.0.0.2").contains("shop/s2"));
    }
}
