//! The `etcd` suite, which tests Skeg on a real etcd: the store's contract, sharing etcd with
//! kube-apiserver, the proxy to peers, and failures of etcd.

mod allocation;
mod faults;
mod objects;
mod peers;
mod sharing;
mod watching;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use skeg_store::contract::{self, CASES, Place};
use skeg_testbed::client::{Client, JSON};
use skeg_testbed::etcd::Etcd;
use skeg_testbed::process::eventually;
use tokio::time::timeout;

use super::{Report, Setting};

const TIMEOUT: Duration = Duration::from_secs(60);
const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    contract(report).await?;
    sharing::run(setting, report).await?;
    peers::run(setting, report).await?;
    faults::run(setting, report).await
}

/// Runs each case of the store's contract under its own key prefix.
async fn contract(report: &mut Report) -> Result<()> {
    let etcd = Etcd::start(1).await?;
    let endpoints = vec![etcd.endpoint(0)?];
    let place = |name: &str| {
        let endpoints = endpoints.clone();
        let prefix = format!("/{name}");
        Place::Etcd(skeg_store::Etcd {
            endpoints,
            tls: None,
            prefix,
            compaction_interval: None,
        })
    };
    for (name, case) in CASES {
        let test = async { Ok(timeout(TIMEOUT, tokio::spawn(case(place(name)))).await??) };
        report
            .test(&format!("etcd: contract: {}", name.replace('_', " ")), test)
            .await;
    }
    let pause = move |pauses| {
        etcd.signal(0, if pauses { Signal::STOP } else { Signal::CONT })
            .unwrap_or_default()
    };
    let case = contract::a_write_without_an_answer_is_uncertain(place("paused"), pause);
    let test = async { Ok(timeout(TIMEOUT, tokio::spawn(case)).await??) };
    report
        .test(
            "etcd: a write without an answer is reported as uncertain",
            test,
        )
        .await;
    Ok(())
}

fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

async fn create(client: &Client, path: &str, object: Value) -> Result<Value> {
    let answer = client.create(path, object.to_string()).await?;
    Ok(serde_json::from_slice(&answer)?)
}

/// Deletes an object, and checks that the response is a 200.
async fn delete(client: &Client, path: &str) -> Result<()> {
    expect(client, (Method::DELETE, path), None, 200, "").await
}

/// Sends a request, and checks that the response has the status `code` and contains `words`.
async fn expect(
    client: &Client,
    (method, path): (Method, &str),
    body: Option<Value>,
    code: u16,
    words: &str,
) -> Result<()> {
    let body = body.map(|object| (JSON, object.to_string().into()));
    let (status, answer) = client.exchange(method.clone(), path, JSON, body).await?;
    let answer = String::from_utf8_lossy(&answer);
    ensure!(
        status == code && answer.contains(words),
        "{method} {path}: wanted {code} with {words:?}, got {status} {answer}"
    );
    Ok(())
}

fn version(object: &Value) -> Result<u64> {
    let version = object["metadata"]["resourceVersion"].as_str();
    Ok(version.context("it has no resourceVersion")?.parse()?)
}
