//! Tests of the default ServiceCIDR and the `kubernetes` Service, across restarts and deletions.

use std::sync::Arc;
use std::time::Duration;

use skeg_allocator::{Allocator, Ranges};
use skeg_authn::{Anonymous, Authenticator, ClientCas, FrontProxy, RequestHeaderConfig};
use skeg_authz::rbac::Rbac;
use skeg_pki::Reloading;
use skeg_registry::{Plugins, Store, WriteOptions};

use super::*;
use crate::bootstrap;

fn trusting_nobody() -> Arc<Authenticator> {
    let no_authorities = || Reloading::fixed(ClientCas::default());
    Arc::new(Authenticator {
        front_proxy: FrontProxy {
            authorities: no_authorities(),
            settings: RequestHeaderConfig::default(),
        },
        client_cas: no_authorities(),
        reloads: Arc::default(),
        tokens: Vec::new(),
        anonymous: Anonymous::At(Vec::new()),
        audiences: Vec::new(),
    })
}

/// Does to `store` what a start of the server does.
async fn start(store: &Store, ranges: &str, advertised: &str) -> (Arc<Registry>, Network) {
    let ranges: Vec<_> = ranges
        .split(',')
        .map(|range| Cidr::parse(range).unwrap())
        .collect();
    let allocator = Allocator::new(
        store,
        Ranges {
            cluster_ips: ranges.clone(),
            node_ports: 1..=9,
        },
    );
    let mut plugins = Plugins::new(Arc::new(Rbac::new(store)));
    plugins.hooks.push(("", "services", Arc::new(allocator)));
    let registry = Arc::new(Registry::new(
        store.clone(),
        Default::default(),
        Default::default(),
        plugins,
    ));
    let network = Network {
        ranges,
        advertised: advertised.parse().unwrap(),
        publishes_endpoints: true,
    };
    bootstrap::seed(&registry, &network, &trusting_nobody())
        .await
        .unwrap();
    (registry, network)
}

async fn find(registry: &Registry, api_version: &str, plural: &str) -> Value {
    let namespace = if plural == "servicecidrs" {
        ""
    } else {
        "default"
    };
    registry
        .system(api_version, plural, namespace, "kubernetes")
        .unwrap()
        .find()
        .await
        .unwrap()
        .into()
}

#[tokio::test]
async fn each_start_says_where_the_server_is_and_keeps_the_addresses_that_were_given_out() {
    let store = Store::in_memory(Default::default());
    for (ranges, advertised, endpoint, stored_ranges) in [
        ("10.1.0.0/24", "127.0.0.1:1", "", 1),
        ("10.1.0.0/24", "192.0.2.1:2", "192.0.2.1", 1),
        ("10.2.0.0/24", "[2001:db8::1]:3", "2001:db8::1", 1),
        ("10.1.0.0/24,fd00::/112", "127.0.0.1:4", "", 2),
    ] {
        let (registry, network) = start(&store, ranges, advertised).await;
        let spec = &find(&registry, "v1", "services").await["spec"];
        assert_eq!(spec["clusterIP"], "10.1.0.1");
        assert_eq!(
            spec["ports"][0]["targetPort"],
            Value::from(network.advertised.port())
        );
        assert_eq!(
            find(&registry, "v1", "endpoints").await["subsets"][0]["addresses"][0]["ip"].text(),
            endpoint
        );
        let slice = find(&registry, "discovery.k8s.io/v1", "endpointslices").await;
        assert_eq!(
            (
                slice["endpoints"][0]["addresses"][0].text(),
                slice.is_null()
            ),
            (endpoint, endpoint.is_empty())
        );
        assert_eq!(
            find(&registry, API_VERSION, "servicecidrs").await["spec"]["cidrs"]
                .items()
                .len(),
            stored_ranges
        );
        assert!(
            network
                .repairs(&registry, Occasion::Upkeep)
                .await
                .unwrap()
                .is_empty()
        );
    }
}

#[tokio::test]
async fn the_kubernetes_service_comes_back_and_its_absence_stops_no_start() {
    let store = Store::in_memory(Default::default());
    let (registry, network) = start(&store, "10.1.0.0/24", "192.0.2.1:1").await;
    let services = |name| registry.system("v1", "services", "default", name).unwrap();
    services("kubernetes")
        .delete(&DeleteOptions::default())
        .await
        .unwrap();
    let squatter = value!({
        "metadata": {"name": "other"},
        "spec": {"clusterIP": "10.1.0.1", "ports": [{"port": 1}]},
    });
    services("")
        .create(squatter.into(), &WriteOptions::system())
        .await
        .unwrap();
    start(&store, "10.1.0.0/24", "192.0.2.1:1").await;

    tokio::spawn(bootstrap::keep(registry.clone(), network));
    for name in ["other", "kubernetes"] {
        services(name)
            .delete(&DeleteOptions::default())
            .await
            .unwrap();
        loop {
            let seen = store.revision();
            if !find(&registry, "v1", "endpoints").await.is_null() {
                break;
            }
            tokio::time::timeout(Duration::from_secs(30), store.wait_for(seen + 1))
                .await
                .unwrap();
        }
        assert_eq!(
            find(&registry, "v1", "services").await["spec"]["clusterIP"],
            "10.1.0.1"
        );
    }
}
