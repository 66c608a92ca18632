//! An object is parsed when it comes in, and whoever reads it soon afterwards shares that tree. These
//! tests count the parses through `/metrics`.

use skeg_object::{Value, value};

use crate::client::{CONFIG_MAPS, Client, holds};
use crate::server::Server;

const PODS: &str = "/api/v1/namespaces/default/pods";

fn parses_so_far(admin: &Client) -> u64 {
    let metrics = admin.get("/metrics").text();
    let mut lines = metrics.lines();
    let count = lines.find_map(|line| line.strip_prefix("skeg_object_parses_total "));
    count.unwrap().parse().unwrap()
}

fn pod(number: u64) -> Value {
    value!({
        "metadata": {"name": (format!("web-{number}")), "labels": {"app": "web"}},
        "spec": {"containers": [{"name": "web", "image": "web:1"}]},
    })
}

/// The fewest parses that one of several calls of `work` costs. Others may include a server's
/// background work, and the first also fills its caches.
fn fewest_parses(admin: &Client, work: impl Fn(u64)) -> u64 {
    let parses_of = |number| {
        let before = parses_so_far(admin);
        work(number);
        parses_so_far(admin) - before
    };
    (0..10).map(parses_of).min().unwrap()
}

#[test]
fn the_api_server_parses_an_object_once_and_serves_it_with_no_parse() {
    let server = Server::start();
    let admin = server.admin();
    let parses = fewest_parses(&admin, |number| {
        let name = format!("web-{number}");
        let metadata = value!({"name": (name.as_str()), "labels": {"app": "web"}});
        admin.create(CONFIG_MAPS, value!({"metadata": metadata}));
        admin.get(&format!("{CONFIG_MAPS}/{name}")).expect(200);
        let list = admin.get(&format!("{CONFIG_MAPS}?labelSelector=app%3Dweb"));
        assert!(!list.expect(200)["items"].items().is_empty());
    });
    assert_eq!(parses, 1);
}

#[test]
fn the_scheduler_the_kubelet_and_the_endpoints_share_the_parse_of_a_pod() {
    let server = Server::whole(&["--nodes", "1"]);
    let admin = server.admin();
    let service = value!({
        "metadata": {"name": "web"},
        "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]},
    });
    admin.create("/api/v1/namespaces/default/services", service);
    let ready_addresses = || {
        let endpoints = admin.get("/api/v1/namespaces/default/endpoints/web");
        endpoints.text().matches(r#""kind":"Pod""#).count() as u64
    };
    let parses = fewest_parses(&admin, |number| {
        admin.create(PODS, pod(number));
        holds(|| ready_addresses() > number).unwrap();
    });
    assert_eq!(parses, 1);
}
