//! Tests of cluster IPs and node ports that several servers allocate from one etcd.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use http::Method;
use serde_json::{Value, json};
use skeg_testbed::client::{Client, JSON};

use super::watching::Watch;
use super::{create, delete, eventually, expect, version};

const SERVICES: &str = "/api/v1/namespaces/default/services";
const ADDRESSES: &str = "/apis/networking.k8s.io/v1/ipaddresses";

fn service(name: &str, spec: &Value) -> Value {
    json!({"metadata": {"name": name}, "spec": spec})
}

/// Has each server create `each` Services, all at once. Returns those that were created.
async fn race(clients: &[Client], prefix: &str, each: usize, spec: Value) -> Result<Vec<Value>> {
    let attempt = async |(number, client): (usize, &Client)| {
        let body = service(&format!("{prefix}-{number}"), &spec).to_string();
        let (code, answer) = client
            .exchange(Method::POST, SERVICES, JSON, Some((JSON, body.into())))
            .await?;
        ensure!(
            matches!(code, 201 | 422),
            "{code}: {}",
            String::from_utf8_lossy(&answer)
        );
        if code != 201 {
            return Ok(None);
        }
        Ok(Some(serde_json::from_slice::<Value>(&answer)?))
    };
    let writers = clients.iter().cycle().take(each * clients.len());
    let created = try_join_all(writers.enumerate().map(attempt)).await?;
    Ok(created.into_iter().flatten().collect())
}

pub(super) async fn none_is_given_out_twice(clients: &[Client]) -> Result<()> {
    let spec = json!({"clusterIP": "10.96.0.78", "ports": [{"port": 80}]});
    let mut services = race(clients, "address", 5, spec).await?;
    let spec = json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 30008}]});
    services.extend(race(clients, "port", 5, spec).await?);
    ensure!(
        services.len() == 2,
        "{} Services have one address and one port between them",
        services.len()
    );
    let spec = json!({"type": "NodePort", "ports": [{"port": 80}]});
    services.extend(race(clients, "free", 15, spec).await?);
    let distinct = |pointer| {
        let values = services
            .iter()
            .filter_map(|service| service.pointer(pointer));
        BTreeSet::from_iter(values.map(Value::to_string))
    };
    let counts = [
        distinct("/spec/clusterIP").len(),
        distinct("/spec/ports/0/nodePort").len(),
    ];
    ensure!(
        counts == [47, 46],
        "47 Services have {counts:?} addresses and ports"
    );
    Ok(())
}

pub(super) async fn what_one_takes_another_frees(clients: &[Client]) -> Result<()> {
    let addresses = ["10.96.0.79", "fd00::79"];
    let both = json!({
        "ipFamilyPolicy": "RequireDualStack",
        "clusterIP": addresses[0],
        "clusterIPs": addresses,
        "type": "NodePort",
        "ports": [{"port": 80, "nodePort": 30009}],
    });
    let port = json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 30009}]});
    let mut watch = Watch::open(&clients[1], ADDRESSES).await?;
    for (taker, other) in clients.iter().zip(clients.iter().cycle().skip(1)) {
        // Retry, because upstream checks a cache that may still show the address as taken.
        eventually(async || create(taker, SERVICES, service("both", &both)).await).await?;
        expect(
            other,
            (Method::POST, SERVICES),
            Some(service("rival", &port)),
            422,
            "already allocated",
        )
        .await?;
        delete(other, &format!("{SERVICES}/both")).await?;
    }
    let mut versions = Vec::new();
    while versions.len() < 4 * clients.len() {
        let event = &watch.take(1).await?[0]["object"];
        let name = &event["metadata"]["name"];
        let version = version(event)?;
        if addresses.iter().any(|address| name == address) {
            versions.push(version);
        }
    }
    ensure!(
        versions.is_sorted_by(|one, next| one < next),
        "the addresses changed at {versions:?}"
    );
    Ok(())
}
