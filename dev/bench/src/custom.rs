//! Benchmarks of a custom resource with CEL validation rules: creating small objects, and updating
//! a large one.

use anyhow::{Result, ensure};
use http::Method;
use serde_json::{Value, json};
use skeg_testbed::client::{Client, JSON};
use skeg_testbed::server::{Program, Server};

use super::clients::{Clients, ensure_stored_object};
use super::shop::POLL_INTERVAL;
use super::table::{Rows, Target};

pub(super) const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const ROUTES: &str = "/apis/example.com/v1/namespaces/default/routes";
const CREATES: usize = 5000;
const SMALL_RULES: usize = 4;
/// The number of rules that makes an object about 400 KB, including its `managedFields`.
const LARGE_RULES: usize = 1400;
const UPDATES: usize = 60;
const TARGET: &[Target] = &[Target::TimesBetter(5.0)];

pub(super) async fn measure(program: &Program, rows: &mut Rows) -> Result<()> {
    let server = Server::start(program).await?;
    let clients = Clients::connect(&server).await?;
    let client = clients.one();
    let crd = skeg_schema::yaml::parse(include_bytes!("route.yaml"))?;
    client.create(CRDS, crd.to_string()).await?;
    while client.exchange(Method::GET, ROUTES, JSON, None).await?.0 != 200 {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    // Make sure that the CEL rules are enforced, before measuring their cost.
    let template = route("$NAME", SMALL_RULES).to_string();
    let broken = template
        .replace("$NAME", "broken")
        .replace("/shop/", "/../");
    let (code, _) = client
        .exchange(Method::POST, ROUTES, JSON, Some((JSON, broken.into())))
        .await?;
    ensure!(
        code == 422,
        "a route that breaks a rule was answered with {code}"
    );

    let create = async |client: &Client, number| {
        let name = format!("route-{number}");
        let route = template.replace("$NAME", &name);
        let answer = client.create(ROUTES, route).await?;
        ensure_stored_object(&answer, &name)
    };
    rows.add(
        "create a custom resource with CEL rules",
        clients.measure(CREATES, create).await?,
        TARGET,
    );

    let mut stored = client
        .create(ROUTES, route("large", LARGE_RULES).to_string())
        .await?;
    ensure!(
        (380_000..440_000).contains(&stored.len()),
        "the large route has {} bytes",
        stored.len()
    );
    let updates = async {
        for number in 0..UPDATES {
            let mut route = serde_json::from_slice::<Value>(&stored)?;
            let path = format!("/moved/{number}");
            route["spec"]["rules"][number]["path"] = path.as_str().into();
            stored = client
                .replace(&format!("{ROUTES}/large"), route.to_string())
                .await?;
            ensure_stored_object(&stored, &path)?;
        }
        Ok(UPDATES)
    };
    rows.add(
        "update one of 400 KB",
        clients.processes.measure(updates).await?,
        TARGET,
    );
    Ok(())
}

fn route(name: &str, rules: usize) -> Value {
    let rule = |number| {
        let backends = ["stable", "canary"]
            .map(|track| json!({"service": format!("web-{track}"), "port": 8080}));
        json!({
            "name": format!("rule-{number}"),
            "path": format!("/shop/{number}"),
            "timeout": "30s",
            "backends": backends,
        })
    };
    let host = "shop.example.com";
    let rules = Vec::from_iter((0..rules).map(rule));
    let spec = json!({"host": host, "tls": {"secret": "shop", "hosts": [host]}, "rules": rules});
    json!({
        "apiVersion": "example.com/v1",
        "kind": "Route",
        "metadata": {"name": name},
        "spec": spec,
    })
}
