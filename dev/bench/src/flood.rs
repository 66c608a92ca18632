//! A benchmark of API Priority and Fairness: one ordinary user lists all pods as fast as the server
//! allows, while a node and another user renew their Leases.

use std::cell::Cell;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use http::Method;
use serde_json::{Value, json};
use skeg_testbed::client::{Client, JSON, PROTOBUF, next_chunk};
use skeg_testbed::server::{Program, Server};
use tokio::sync::oneshot;

use super::clients::{Clients, p99};
use super::pods::Pods;
use super::table::{Measurement, Rows, Target};
use super::usage::Processes;
use super::{PODS, Setting};

const CONNECTIONS: usize = 8;
/// Enough concurrent lists to fill the user's seats and queues, so that some get 429.
const LISTS_AT_ONCE: usize = 400;
const TABLE: &str = "application/json;as=Table;g=meta.k8s.io;v=v1";
const WARM_UP: Duration = Duration::from_secs(2);
const TIME: Duration = Duration::from_secs(30);
/// The memory at which the flood ends early. Upstream would grow until the kernel killed a process,
/// which might be any on the machine.
const MAX_MEBIBYTES: f64 = 12.0 * 1024.0;
const RENEWAL_PAUSE: Duration = Duration::from_millis(20);
const REFUSAL_PAUSE: Duration = Duration::from_millis(100);
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const GROUP: &str = "bench";
const P99: &[Target] = &[Target::within(Duration::from_millis(100))];

pub(super) async fn measure(
    program: &Program,
    setting: &Setting<'_>,
    rows: &mut Rows,
) -> Result<()> {
    let server = Server::start(program).await?;
    let clients = Clients::connect(&server).await?;
    let pods = Pods::prepare(&clients, setting.options.pods.get()).await?;
    pods.create().await?;
    allow(clients.one()).await?;
    // Create the Leases before the flood, during which a creation could stay queued to the end.
    let lease = |name| {
        let lease = json!({"metadata": {"name": name}});
        clients.one().create(LEASES, lease.to_string())
    };
    let (node_lease, user_lease) = tokio::try_join!(lease("node"), lease("user"))?;
    let flooders = clients.all[..CONNECTIONS]
        .iter()
        .map(|client| client.clone().impersonating("flooder", GROUP));
    let flooders = Vec::from_iter(flooders);

    // The renewals run on their own thread, so that they are not delayed while this one reads
    // lists.
    let node = server.connect_later();
    let user = server.connect_later();
    let (report, times) = oneshot::channel();
    let processes = clients.processes.clone();
    let renew_both = async move {
        let node = node
            .await?
            .impersonating("system:node:node", "system:nodes");
        let user = user.await?.impersonating("user", GROUP);
        tokio::try_join!(
            renew(&node, node_lease, &processes),
            renew(&user, user_lease, &processes)
        )
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    std::thread::spawn(move || report.send(runtime.block_on(renew_both)));

    let done = Cell::new(0);
    let readers = flooders
        .iter()
        .cycle()
        .zip([JSON, PROTOBUF, TABLE].into_iter().cycle());
    let flood = try_join_all(
        readers
            .take(LISTS_AT_ONCE)
            .map(|(client, media_type)| list(client, media_type, &done)),
    );
    let started = Instant::now();
    tokio::select! {
        failure = flood => drop(failure?),
        times = times => {
            // Nodes have their own priority level. The user shares a level with the flood.
            let (node, user) = times??;
            rows.add("flood: a node's Lease, p99", node, P99);
            rows.add("flood: a user's Lease, p99", user, P99);
        }
    }
    eprintln!(
        "{}: flood: {} lists were finished in {:.0?}",
        program.name(),
        done.get(),
        started.elapsed()
    );
    // Skeg must not protect the Leases by serving no list at all. Upstream may be too slow to
    // finish one.
    ensure!(
        done.get() > 0 || matches!(program, Program::Upstream),
        "no list was finished"
    );
    rows.add("flood: peak memory", clients.processes.peak_memory()?, &[]);
    Ok(())
}

/// Grants the benchmark's users the permissions to list pods and update Leases.
async fn allow(admin: &Client) -> Result<()> {
    let rules = json!([
        {"verbs": ["list"], "apiGroups": [""], "resources": ["pods"]},
        {"verbs": ["update"], "apiGroups": ["coordination.k8s.io"], "resources": ["leases"]},
    ]);
    let subjects = [GROUP, "system:nodes"].map(|name| json!({"kind": "Group", "name": name}));
    let role = json!({"kind": "ClusterRole", "name": GROUP});
    let metadata = json!({"name": GROUP});
    let objects = [
        (
            "clusterroles",
            json!({"metadata": metadata, "rules": rules}),
        ),
        (
            "clusterrolebindings",
            json!({"metadata": metadata, "roleRef": role, "subjects": subjects}),
        ),
    ];
    for (plural, object) in objects {
        let path = format!("/apis/rbac.authorization.k8s.io/v1/{plural}");
        admin.create(&path, object.to_string()).await?;
    }
    // Upstream's authorizer sees new roles only after a delay.
    tokio::time::sleep(WARM_UP).await;
    Ok(())
}

/// Lists pods forever, ignoring `Retry-After`, and counts the lists that complete.
async fn list(client: &Client, media_type: &'static str, done: &Cell<usize>) -> Result<()> {
    loop {
        let response = client.request(&Method::GET, PODS, media_type, None).await?;
        match (response.status().as_u16(), response.into_body()) {
            (200, mut body) => {
                while next_chunk(&mut body).await?.is_some() {}
                done.set(done.get() + 1);
            }
            (429, _) => tokio::time::sleep(REFUSAL_PAUSE).await,
            (code, _) => bail!("a list was answered with {code}"),
        }
    }
}

/// Renews a Lease repeatedly, and returns the 99th percentile of the latency. An update that is
/// still pending at the end counts with its time so far.
async fn renew(client: &Client, mut stored: Bytes, processes: &Processes) -> Result<Measurement> {
    let outgrown =
        tokio::time::timeout(WARM_UP, processes.wait_until_memory_exceeds(MAX_MEBIBYTES)).await;
    ensure!(
        outgrown.is_err(),
        "the server took too much memory before anything was measured"
    );
    let mut times = Vec::new();
    let mut end = pin!(tokio::time::timeout(
        TIME,
        processes.wait_until_memory_exceeds(MAX_MEBIBYTES)
    ));
    loop {
        let mut lease: Value = serde_json::from_slice(&stored)?;
        lease["spec"]["leaseTransitions"] = (times.len() + 1).into();
        let since = Instant::now();
        let answer = tokio::select! {
            answer = update(client, &lease) => Some(answer?),
            _ = &mut end => None,
        };
        times.push(since.elapsed());
        let Some(answer) = answer else {
            return Ok(p99(times));
        };
        stored = answer;
        tokio::time::sleep(RENEWAL_PAUSE).await;
    }
}

/// Updates a Lease, retrying after each 429.
async fn update(client: &Client, lease: &Value) -> Result<Bytes> {
    let name = lease["metadata"]["name"].as_str();
    let path = format!("{LEASES}/{}", name.context("a Lease has no name")?);
    loop {
        let body = Some((JSON, lease.to_string().into()));
        match client.exchange(Method::PUT, &path, JSON, body).await? {
            (200, answer) => return Ok(answer),
            (429, _) => tokio::time::sleep(RENEWAL_PAUSE).await,
            (code, answer) => bail!("PUT {path}: {code}: {}", String::from_utf8_lossy(&answer)),
        }
    }
}
