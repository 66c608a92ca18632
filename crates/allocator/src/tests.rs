//! Tests of the allocator as a hook of a registry on an in-memory store.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::join_all;
use skeg_authz::rbac::Rbac;
use skeg_object::value;
use skeg_registry::{PatchType, Plugins, RANGES, Registry, WriteOptions, collection_of};
use skeg_schema::yaml;

use super::*;

const V4: &str = "10.0.0.0/29";
const V6: &str = "fd00::/120";
const NODE_PORT: &str = "{type: NodePort, ports: [{port: 80}]}";

struct Cluster(Registry);

impl Cluster {
    fn new(ranges: &[&str]) -> Self {
        Self::on(Store::in_memory(Default::default()), ranges, false)
    }

    fn on(store: Store, ranges: &[&str], is_shared: bool) -> Self {
        let cluster_ips = ranges
            .iter()
            .map(|range| Cidr::parse(range).unwrap())
            .collect();
        let mut plugins = Plugins::new(Arc::new(Rbac::new(&store)));
        plugins.hooks.push((
            "",
            "services",
            Arc::new(Allocator::with(
                &store,
                Ranges {
                    cluster_ips,
                    node_ports: 100..=107,
                },
                PortAllocations::new(&store, is_shared),
            )),
        ));
        Self(Registry::new(
            store,
            Default::default(),
            Default::default(),
            plugins,
        ))
    }

    async fn create_with(&self, name: &str, spec: &str, options: &WriteOptions) -> Result<Value> {
        let object =
            value!({"metadata": {"name": name}, "spec": (yaml::parse(spec.as_bytes()).unwrap())});
        let reply = self
            .0
            .system("v1", "services", "shop", "")?
            .create(object.into(), options)
            .await?;
        Ok(reply.object.tree()?["spec"].clone())
    }

    async fn create(&self, name: &str, spec: &str) -> Result<Value> {
        self.create_with(name, spec, &WriteOptions::system()).await
    }

    async fn patch(&self, name: &str, spec: &str) -> Result<Value> {
        let patch = value!({"spec": (yaml::parse(spec.as_bytes()).unwrap())});
        let call = self.0.system("v1", "services", "shop", name)?;
        Ok(call
            .patch(PatchType::Merge, patch.into(), &WriteOptions::system())
            .await?
            .object
            .tree()?["spec"]
            .clone())
    }

    async fn delete(&self, name: &str) {
        self.0
            .system("v1", "services", "shop", name)
            .unwrap()
            .delete(&DeleteOptions::default())
            .await
            .unwrap();
    }

    /// Counts the allocated addresses and the allocated node ports.
    fn taken(&self) -> [usize; 2] {
        let addresses = collection_of(self.0.store(), "networking.k8s.io", "ipaddresses");
        [addresses, self.0.store().collection(ledger::CLAIMS)]
            .map(|records| records.snapshot().iter().count())
    }
}

/// Returns the fields for which a write was rejected or, if it succeeded, the Service's families.
fn outcome(result: Result<Value>) -> String {
    let parts: Vec<_> = match &result {
        Ok(spec) => spec["ipFamilies"].items().iter().map(Value::text).collect(),
        Err(error) => error
            .details
            .iter()
            .flat_map(|details| &details.causes)
            .map(|cause| &*cause.field)
            .collect(),
    };
    parts.join(" ")
}

#[tokio::test]
async fn families_follow_from_the_policy_the_addresses_and_the_cluster() {
    for (ranges, fields, expected) in [
        (&[V6, V4][..], "", "IPv6"),
        (&[V6, V4], "clusterIP: 10.0.0.1", "IPv4"),
        (&[V6, V4], "ipFamilyPolicy: PreferDualStack", "IPv6 IPv4"),
        (
            &[V6, V4],
            "ipFamilyPolicy: RequireDualStack, ipFamilies: [IPv4]",
            "IPv4 IPv6",
        ),
        (&[V6, V4], "ipFamilies: [IPv4, IPv6]", "spec.ipFamilyPolicy"),
        (&[V4], "ipFamilyPolicy: PreferDualStack", "IPv4"),
        (
            &[V4],
            "ipFamilyPolicy: RequireDualStack",
            "spec.ipFamilyPolicy",
        ),
        (&[V4], "ipFamilies: [IPv6]", "spec.ipFamilies[0]"),
        (&[V4], "clusterIP: 'fd00::1'", "spec.clusterIPs[0]"),
        (&[V4], "clusterIP: 10.0.0.7", "spec.clusterIPs"),
        (&[V4], "clusterIP: None", "IPv4 IPv6"),
        (&[V4], "clusterIP: None, selector: {a: b}", "IPv4"),
    ] {
        let result = Cluster::new(ranges)
            .create("a", &format!("{{ports: [{{port: 80}}], {fields}}}"))
            .await;
        assert_eq!(outcome(result), expected, "{fields} in {ranges:?}");
    }
}

#[tokio::test]
async fn what_a_service_holds_follows_its_updates_and_goes_with_it() {
    let cluster = Cluster::new(&[V4, V6]);
    let first = cluster.create("a", NODE_PORT).await.unwrap();
    let kept = cluster
        .patch(
            "a",
            "{clusterIP: null, clusterIPs: null, ports: [{port: 80}]}",
        )
        .await
        .unwrap();
    assert_eq!(kept, first);
    for (patch, taken) in [
        ("ipFamilyPolicy: RequireDualStack", [2, 1]),
        ("{type: LoadBalancer, externalTrafficPolicy: Local}", [2, 2]),
        ("ipFamilyPolicy: SingleStack", [1, 2]),
        ("type: ClusterIP", [1, 0]),
        ("{type: ExternalName, externalName: a.b}", [0, 0]),
        ("ports: [{port: 80, nodePort: 100}]", [0, 0]),
        ("type: NodePort", [1, 1]),
    ] {
        cluster.patch("a", patch).await.unwrap();
        assert_eq!(cluster.taken(), taken, "after {patch}");
    }
    let endpoints = value!({
        "apiVersion": "v1",
        "kind": "Endpoints",
        "metadata": {"namespace": "shop", "name": "a"},
    });
    cluster.0.bypass_bootstrap(vec![endpoints]).await.unwrap();
    cluster.delete("a").await;
    assert_eq!(cluster.taken(), [0, 0]);
    assert_eq!(
        cluster
            .0
            .system("v1", "endpoints", "shop", "a")
            .unwrap()
            .find()
            .await
            .unwrap(),
        None
    );
}

#[tokio::test]
async fn a_write_that_is_refused_or_only_tried_takes_nothing() {
    let cluster = Cluster::new(&[V4]);
    cluster
        .create(
            "a",
            "{type: NodePort, clusterIP: 10.0.0.1, ports: [{port: 80, nodePort: 100}]}",
        )
        .await
        .unwrap();
    for (spec, expected) in [
        (
            "{clusterIP: 10.0.0.1, ports: [{port: 80}]}",
            "spec.clusterIPs",
        ),
        (
            "{type: NodePort, ports: [{port: 80, nodePort: 100}]}",
            "spec.ports[0].nodePort",
        ),
        (
            "{type: NodePort, ports: [{port: 80, nodePort: 108}]}",
            "spec.ports[0].nodePort",
        ),
        (
            "{type: NodePort, ports: [{name: a, port: 1, nodePort: 101}, {name: b, port: 2, \
             nodePort: 101}]}",
            "spec.ports[1].nodePort",
        ),
        (
            "{type: NodePort, sessionAffinity: Other, ports: [{port: 80}]}",
            "spec.sessionAffinity",
        ),
    ] {
        assert_eq!(outcome(cluster.create("b", spec).await), expected, "{spec}");
    }
    assert_eq!(cluster.create("a", NODE_PORT).await.unwrap_err().code, 409);
    let dry_run = WriteOptions {
        dry_run: vec!["All".to_owned()],
        ..WriteOptions::system()
    };
    assert!(
        cluster.create_with("b", NODE_PORT, &dry_run).await.unwrap()["ports"][0]["nodePort"]
            .as_int()
            .is_some()
    );
    assert_eq!(cluster.taken(), [1, 1]);
}

#[tokio::test]
async fn the_protocols_of_one_port_share_a_node_port() {
    let ports = "[{name: a, port: 53}, {name: b, port: 53, protocol: UDP, nodePort: 105}, \
        {name: c, port: 80}]";
    let cluster = Cluster::new(&[V4]);
    let spec = cluster
        .create("a", &format!("{{type: NodePort, ports: {ports}}}"))
        .await
        .unwrap();
    assert_eq!(spec["ports"][0]["nodePort"].as_int(), Some(105));
    assert_eq!(cluster.taken(), [1, 2]);
}

#[tokio::test]
async fn concurrent_writers_fill_a_range_without_sharing_until_another_is_added() {
    let cluster = Cluster::new(&[V4]);
    let results = join_all(
        (0..12).map(async |number| cluster.create(&format!("s{number}"), NODE_PORT).await),
    )
    .await;
    let distinct = |field: fn(&Value) -> &Value| {
        results
            .iter()
            .flatten()
            .map(|spec| field(spec).to_string())
            .collect::<BTreeSet<_>>()
            .len()
    };
    assert_eq!(
        [
            distinct(|spec| &spec["clusterIP"]),
            distinct(|spec| &spec["ports"][0]["nodePort"])
        ],
        [6, 6]
    );
    assert_eq!(
        results
            .iter()
            .filter(|result| result.as_ref().is_err_and(|error| error.code == 500))
            .count(),
        6
    );
    assert_eq!(cluster.taken(), [6, 6]);

    let range = value!({
        "apiVersion": "networking.k8s.io/v1", "kind": "ServiceCIDR",
        "metadata": {"name": "more"}, "spec": {"cidrs": ["10.1.0.0/24"]},
    });
    cluster.0.bypass_bootstrap(vec![range]).await.unwrap();
    assert!(
        cluster.create("late", NODE_PORT).await.unwrap()["clusterIP"]
            .text()
            .starts_with("10.1.0.")
    );
}

fn bitmap(store: &Store) -> Vec<i64> {
    ledger::Bitmap::read(&store.collection(RANGES))
        .unwrap()
        .unwrap()
        .ports
        .into_iter()
        .collect()
}

fn with_port(port: u16) -> String {
    format!("{{type: NodePort, ports: [{{port: 80, nodePort: {port}}}]}}")
}

#[tokio::test]
async fn a_port_stays_taken_when_its_cluster_changes_the_ledger() {
    let store = Store::in_memory(Default::default());
    let [alone, shared] =
        [false, true].map(|is_shared| Cluster::on(store.clone(), &[V6], is_shared));
    for (number, (taker, other)) in (100..).zip([(&alone, &shared), (&shared, &alone)]) {
        taker
            .create(&format!("a{number}"), &with_port(number))
            .await
            .unwrap();
        assert_eq!(
            outcome(other.create("b", &with_port(number)).await),
            "spec.ports[0].nodePort"
        );
    }
    assert_eq!(bitmap(&store), [100, 101]);
    shared.delete("a100").await;
    assert_eq!(bitmap(&store), [101]);
}

#[tokio::test]
async fn what_no_service_has_at_two_sweeps_in_a_row_is_freed() {
    let store = Store::in_memory(Default::default());
    let cluster = Cluster::on(store.clone(), &[V6], true);
    for port in [100, 107] {
        cluster
            .create(&format!("a{port}"), &with_port(port))
            .await
            .unwrap();
    }
    let services = collection_of(&store, "", "services");
    let lost = services.snapshot().iter().next().cloned().unwrap();
    skeg_registry::bypass_commit(
        &store,
        vec![StoreWrite::delete(
            &services,
            lost.key.clone(),
            lost.revision,
        )],
    )
    .await
    .unwrap();

    let candidates = repair::sweep(&store, &Default::default()).await.unwrap();
    assert_eq!((cluster.taken()[0], bitmap(&store)), (2, vec![100, 107]));
    repair::sweep(&store, &candidates).await.unwrap();
    assert_eq!((cluster.taken()[0], bitmap(&store)), (1, vec![107]));
}

#[tokio::test]
async fn an_external_name_service_hides_its_internal_traffic_policy_but_keeps_it() {
    let cluster = Cluster::new(&[V4]);
    let local = "{internalTrafficPolicy: Local, ports: [{port: 80}]}";
    cluster.create("a", local).await.unwrap();
    let external = "{type: ExternalName, externalName: a.b}";
    let spec = cluster.patch("a", external).await.unwrap();
    assert!(spec["internalTrafficPolicy"].is_null());
    let spec = cluster.patch("a", "{type: ClusterIP}").await.unwrap();
    assert_eq!(spec["internalTrafficPolicy"], "Local");
}
