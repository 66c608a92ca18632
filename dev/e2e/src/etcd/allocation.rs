//! Tests of cluster IPs and node ports that several servers allocate from one etcd.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use http::Method;
use serde_json::{Value, json};
use skeg_testbed::client::{Client, JSON};

use super::watching::Watch;
use super::{create, eventually, expect, version};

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
        Ok((code == 201)
            .then(|| serde_json::from_slice::<Value>(&answer))
            .transpose()?)
    };
    let made = try_join_all(
        clients
            .iter()
            .cycle()
            .take(each * clients.len())
            .enumerate()
            .map(attempt),
    )
    .await?;
    Ok(made.into_iter().flatten().collect())
}

pub(super) async fn none_is_given_out_twice(clients: &[Client]) -> Result<()> {
    let mut all = race(
        clients,
        "address",
        5,
        json!({"clusterIP": "10.96.0.78", "ports": [{"port": 80}]}),
    )
    .await?;
    all.extend(
        race(
            clients,
            "port",
            5,
            json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 30008}]}),
        )
        .await?,
    );
    ensure!(
        all.len() == 2,
        "{} Services have one address and one port between them",
        all.len()
    );
    all.extend(
        race(
            clients,
            "free",
            15,
            json!({"type": "NodePort", "ports": [{"port": 80}]}),
        )
        .await?,
    );
    let distinct = |pointer| {
        BTreeSet::from_iter(
            all.iter()
                .filter_map(|it| it.pointer(pointer))
                .map(Value::to_string),
        )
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
        expect(
            other,
            (Method::DELETE, &format!("{SERVICES}/both")),
            None,
            200,
            "",
        )
        .await?;
    }
    let mut versions = Vec::new();
    while versions.len() < 4 * clients.len() {
        let event = &watch.take(1).await?[0]["object"];
        versions.extend(
            addresses
                .iter()
                .any(|it| event["metadata"]["name"] == *it)
                .then_some(version(event)?),
        );
    }
    ensure!(
        versions.is_sorted_by(|one, next| one < next),
        "the addresses changed at {versions:?}"
    );
    Ok(())
}
