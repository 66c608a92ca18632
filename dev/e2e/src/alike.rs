//! The `alike` suite, for what the parity tool cannot test: concurrent writers, and expired
//! resourceVersions.
//!
//! Each scenario runs against upstream and against Skeg, and must have the same expected outcome on
//! both.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use http::Method;
use serde_json::{Value, json};
use skeg_testbed::client::{Client, JSON};
use skeg_testbed::server::{Program, Server};

use super::{Report, Setting};

const WRITERS: usize = 40;
const TIMEOUT: Duration = Duration::from_secs(30);

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    for program in [&Program::Upstream, &setting.program] {
        let mut server = Server::start(program).await?;
        let client = server.connect().await?;
        let name = |what| format!("alike: on {}, {what}", program.name());
        report
            .test(
                &name("concurrent writers fill a quota exactly"),
                quota(&client),
            )
            .await;
        report
            .test(
                &name("concurrent Services never share an address or a port"),
                allocation(&client),
            )
            .await;
        report
            .test(
                &name("an expired version is gone for lists, pages and watches"),
                expiry(&mut server),
            )
            .await;
    }
    Ok(())
}

fn same(actual: Value, expected: Value) -> Result<()> {
    ensure!(
        actual == expected,
        "--- expected\n{expected}\n--- got\n{actual}"
    );
    Ok(())
}

async fn ask(
    client: &Client,
    method: Method,
    path: &str,
    object: Option<Value>,
) -> Result<(u16, Value)> {
    let body = object.map(|object| (JSON, object.to_string().into()));
    let (code, body) = client.exchange(method, path, JSON, body).await?;
    Ok((code, serde_json::from_slice(&body)?))
}

/// Creates one object for each writer, all at once. Returns how often each status code occurred,
/// and the objects that were created.
async fn race(
    client: &Client,
    path: &str,
    prefix: &str,
    spec: Value,
) -> Result<(Value, Vec<Value>)> {
    let create = |writer| {
        let object = json!({"metadata": {"name": format!("{prefix}-{writer}")}, "spec": spec});
        ask(client, Method::POST, path, Some(object))
    };
    let mut codes = BTreeMap::<u16, usize>::new();
    let mut created = Vec::new();
    for (code, answer) in try_join_all((0..WRITERS).map(create)).await? {
        *codes.entry(code).or_default() += 1;
        if code == 201 {
            created.push(answer);
        }
    }
    Ok((json!(codes), created))
}

async fn quota(client: &Client) -> Result<()> {
    client.create_namespace("quota").await?;
    let quotas = "/api/v1/namespaces/quota/resourcequotas";
    let pods = "/api/v1/namespaces/quota/pods";
    let hard = json!({"pods": "12", "requests.cpu": "1"});
    let quota = json!({"metadata": {"name": "a"}, "spec": {"hard": hard}});
    client.create(quotas, quota.to_string()).await?;
    let status = json!({"status": {"hard": hard, "used": {"pods": "0", "requests.cpu": "0"}}});
    client
        .patch(&format!("{quotas}/a/status"), status.to_string())
        .await?;

    let spec = |cpu| {
        json!({
            "containers": [
                {"name": "app", "image": "app", "resources": {"requests": {"cpu": cpu}}},
            ],
        })
    };
    // Upstream reads quotas from a cache, so wait until it enforces this one.
    let probe = format!("{pods}?dryRun=All");
    let too_large = json!({"metadata": {"name": "a"}, "spec": spec("2")});
    let enforced = async {
        loop {
            let (code, _) = ask(client, Method::POST, &probe, Some(too_large.clone())).await?;
            if code == 403 {
                return anyhow::Ok(());
            }
        }
    };
    tokio::time::timeout(TIMEOUT, enforced).await??;

    let (codes, _) = race(client, pods, "pod", spec("100m")).await?;
    let used = client.get_json(&format!("{quotas}/a")).await?["status"]["used"].take();
    same(
        json!([codes, used]),
        json!([{"201": 10, "403": 30}, {"pods": "10", "requests.cpu": "1"}]),
    )
}

async fn allocation(client: &Client) -> Result<()> {
    client.create_namespace("services").await?;
    let path = "/api/v1/namespaces/services/services";
    let spec = json!({"clusterIP": "10.96.0.77", "ports": [{"port": 80}]});
    let (pinned_address, with_address) = race(client, path, "a", spec).await?;
    let spec = json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 30007}]});
    let (pinned_port, with_port) = race(client, path, "b", spec).await?;
    let spec = json!({"type": "NodePort", "ports": [{"port": 80}]});
    let (free, others) = race(client, path, "c", spec).await?;
    let services = [with_address, with_port, others].concat();

    let distinct = |objects: &[Value], pointer| -> BTreeSet<String> {
        objects
            .iter()
            .filter_map(|object| object.pointer(pointer))
            .map(Value::to_string)
            .collect()
    };
    let addresses = distinct(&services, "/spec/clusterIP");
    let ports = distinct(&services, "/spec/ports/0/nodePort");
    let mut list = client
        .get_json("/apis/networking.k8s.io/v1/ipaddresses")
        .await?;
    let mut claims: Vec<Value> = serde_json::from_value(list["items"].take())?;
    claims.retain(|claim| claim["spec"]["parentRef"]["namespace"] == "services");
    same(json!(distinct(&claims, "/metadata/name")), json!(addresses))?;
    same(
        json!([
            pinned_address,
            pinned_port,
            free,
            addresses.len(),
            ports.len()
        ]),
        json!([{"201": 1, "422": 39}, {"201": 1, "422": 39}, {"201": 40}, 42, 41]),
    )
}

async fn expiry(server: &mut Server) -> Result<()> {
    let client = server.connect().await?;
    let path = "/api/v1/namespaces/default/configmaps";
    let add = async |name: &str| {
        client
            .create(path, json!({"metadata": {"name": name}}).to_string())
            .await
    };
    for name in ["a", "b"] {
        add(name).await?;
    }
    let page = client.get_json(&format!("{path}?limit=1")).await?;
    for name in ["c", "d"] {
        add(name).await?;
    }
    server.compact().await?;

    let client = server.connect().await?;
    let field = |answer: &Value, name: &str| {
        answer["metadata"][name]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    };
    let get =
        async |query: String| ask(&client, Method::GET, &format!("{path}?{query}"), None).await;
    let old = format!("resourceVersion={}", field(&page, "resourceVersion"));
    let (exact_code, exact) = get(format!("{old}&resourceVersionMatch=Exact")).await?;
    let (later_code, later) = get(format!("{old}&resourceVersionMatch=NotOlderThan")).await?;
    let (watch_code, event) = get(format!("{old}&watch=1")).await?;
    let (next_code, next) = get(format!("continue={}", field(&page, "continue"))).await?;
    let (rest_code, rest) = get(format!("continue={}", field(&next, "continue"))).await?;
    let status = &event["object"];
    let count = |list: &Value| list["items"].as_array().map(Vec::len);
    same(
        json!([
            [exact_code, exact["reason"]],
            [later_code, count(&later)],
            [watch_code, event["type"], status["code"], status["reason"]],
            [next_code, next["reason"]],
            [rest_code, count(&rest)],
        ]),
        json!([
            [410, "Expired"],
            [200, 4],
            [200, "ERROR", 410, "Expired"],
            [410, "Expired"],
            [200, 3]
        ]),
    )
}
