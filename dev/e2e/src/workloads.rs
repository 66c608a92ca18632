//! The `workloads` suite: runs the corpus on simulated nodes, once under Skeg's controllers and
//! once under upstream's, and compares the final states.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use skeg_testbed::client::{Client, JSON};
use skeg_testbed::corpus::{Cluster, stacks};
use skeg_testbed::server::{Nodes, Program, Server};
use tokio::time::sleep;

use super::{Report, Setting};

const NODES: u16 = 5;
/// A cluster has settled when no pod and no compared state has changed for this long. It is long
/// because upstream retries slowly.
const QUIET: Duration = Duration::from_secs(60);
const SETTLE_LIMIT: Duration = Duration::from_secs(600);
const BUILT_IN_NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];
/// The compared resources, each with the status fields that show its progress.
const WORKLOADS: [(&str, &[&str]); 7] = [
    (
        "/apis/apps/v1/deployments",
        &["replicas", "updatedReplicas", "readyReplicas"],
    ),
    (
        "/apis/apps/v1/statefulsets",
        &["replicas", "updatedReplicas", "readyReplicas"],
    ),
    (
        "/apis/apps/v1/daemonsets",
        &[
            "desiredNumberScheduled",
            "currentNumberScheduled",
            "numberReady",
        ],
    ),
    ("/apis/batch/v1/jobs", &["active", "succeeded", "failed"]),
    (
        "/apis/policy/v1/poddisruptionbudgets",
        &["expectedPods", "currentHealthy", "disruptionsAllowed"],
    ),
    ("/api/v1/persistentvolumeclaims", &["phase"]),
    ("/api/v1/pods", &["phase"]),
];

/// A summary of each object's state, by its resource and name.
type States = BTreeMap<String, String>;

struct Outcome {
    workloads: States,
    /// The corpus's namespaces that remain after being deleted, each with the messages of its
    /// conditions.
    namespaces: States,
}

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    let corpus = setting.corpus.as_deref().context("it needs --corpus")?;
    let skeg = setting.skeg().await?;
    let ours = play(&Program::Skeg(skeg.clone()), setting, corpus)
        .await
        .context("on skeg")?;
    let theirs = play(&Program::Upstream, setting, corpus)
        .await
        .context("on upstream")?;
    let name = format!(
        "workloads: each of {} is ready or pending as under upstream",
        theirs.workloads.len()
    );
    report
        .test(&name, async { compare(&ours.workloads, &theirs.workloads) })
        .await;
    let name = format!(
        "workloads: all namespaces go but {}, which name their finalizers",
        theirs.namespaces.len()
    );
    let are_held_alike = async {
        let unexplained: Vec<_> = ours
            .namespaces
            .iter()
            .filter(|(_, why)| !why.contains("finalizers"))
            .collect();
        ensure!(unexplained.is_empty(), "{unexplained:#?}");
        compare(&ours.namespaces, &theirs.namespaces)
    };
    report.test(&name, are_held_alike).await;
    Ok(())
}

async fn play(program: &Program, setting: &Setting, corpus: &Path) -> Result<Outcome> {
    let nodes = Nodes::with_default_grace(NODES);
    let server = Server::start_cluster(program, &setting.skeg().await?, nodes).await?;
    let mut cluster = Cluster::new(server, setting.clients.join("kubectl"))?;
    for stack in stacks(corpus)? {
        cluster.store(&corpus.join(stack)).await?;
    }
    let client = cluster.server.connect().await?;
    let labels = json!({"metadata": {"labels": required_labels(&client).await?}});
    for number in 1..=NODES {
        client
            .patch(&format!("/api/v1/nodes/node-{number}"), labels.to_string())
            .await?;
    }
    let workloads = settled(&client, workloads).await?;
    ensure!(!workloads.is_empty(), "the corpus has no workloads");
    for name in namespaces(&client).await?.keys() {
        let path = format!("/api/v1/namespaces/{name}");
        let (code, _) = client
            .exchange(http::Method::DELETE, &path, JSON, None)
            .await?;
        ensure!(code == 200, "deleting the namespace {name} got {code}");
    }
    Ok(Outcome {
        workloads,
        namespaces: settled(&client, namespaces).await?,
    })
}

async fn list(client: &Client, path: &str) -> Result<Vec<Value>> {
    let mut list = client.get_json(path).await?;
    Ok(serde_json::from_value(list["items"].take())?)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Collects the labels that the workloads' node selectors require.
async fn required_labels(client: &Client) -> Result<serde_json::Map<String, Value>> {
    let mut labels = serde_json::Map::new();
    for (path, _) in WORKLOADS {
        for object in list(client, path).await? {
            if let Some(selector) = object["spec"]["template"]["spec"]["nodeSelector"].as_object() {
                labels.extend(selector.clone());
            }
        }
    }
    labels.retain(|key, _| !key.starts_with("kubernetes.io/"));
    Ok(labels)
}

/// Reads the state of each workload. Owned objects are left out: their names are generated, and the
/// Jobs of CronJobs depend on the time of day.
async fn workloads(client: &Client) -> Result<States> {
    let mut states = States::new();
    for (path, fields) in WORKLOADS {
        for object in list(client, path).await? {
            let metadata = &object["metadata"];
            if !metadata["ownerReferences"].is_null() {
                continue;
            }
            let status = &object["status"];
            let shown = fields
                .iter()
                .filter(|&&field| !status[field].is_null() && status[field] != 0);
            let state: Vec<_> = shown
                .map(|&field| format!("{field}={}", status[field]))
                .collect();
            let namespace = text(&metadata["namespace"]);
            let name = text(&metadata["name"]);
            states.insert(format!("{path} {namespace}/{name}"), state.join(" "));
        }
    }
    Ok(states)
}

async fn namespaces(client: &Client) -> Result<States> {
    let mut states = States::new();
    for namespace in list(client, "/api/v1/namespaces").await? {
        let conditions = namespace["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten();
        let messages: Vec<_> = conditions
            .filter(|condition| condition["status"] == "True")
            .map(|condition| text(&condition["message"]))
            .collect();
        let name = text(&namespace["metadata"]["name"]);
        states.insert(name.to_owned(), messages.join("; "));
    }
    states.retain(|name, _| !BUILT_IN_NAMESPACES.contains(&name.as_str()));
    Ok(states)
}

/// Waits until the cluster has settled, and returns the final `states`.
async fn settled(
    client: &Client,
    states: impl AsyncFn(&Client) -> Result<States>,
) -> Result<States> {
    // Track the pods too. One may run its init containers for a long time before any workload's
    // status changes.
    let read = async || {
        let pods = list(client, "/api/v1/pods").await?;
        let versions: Vec<_> = pods
            .iter()
            .map(|pod| pod["metadata"]["resourceVersion"].clone())
            .collect();
        anyhow::Ok((states(client).await?, versions))
    };
    let started = Instant::now();
    let mut changed = Instant::now();
    let mut latest = read().await?;
    while changed.elapsed() < QUIET {
        ensure!(
            started.elapsed() < SETTLE_LIMIT,
            "the cluster did not settle within {SETTLE_LIMIT:?}"
        );
        sleep(QUIET / 5).await;
        let now = read().await?;
        if now != latest {
            changed = Instant::now();
            latest = now;
        }
    }
    let (states, _) = latest;
    Ok(states)
}

fn compare(ours: &States, theirs: &States) -> Result<()> {
    let names: BTreeSet<_> = ours
        .keys()
        .chain(theirs.keys())
        .filter(|&name| ours.get(name) != theirs.get(name))
        .collect();
    let describe = |name| {
        format!(
            "{name}\n  skeg:     {:?}\n  upstream: {:?}",
            ours.get(name),
            theirs.get(name)
        )
    };
    let differences: Vec<_> = names.into_iter().map(describe).collect();
    ensure!(differences.is_empty(), "{}", differences.join("\n"));
    Ok(())
}
