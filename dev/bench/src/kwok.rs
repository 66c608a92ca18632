//! Sets Skeg beside [kwok](https://kwok.sigs.k8s.io), the usual way to get a large cluster without
//! machines: upstream's control plane, with a controller that plays the kubelets.
//!
//! The control plane is that of `tools/upstream`, and not of `kwokctl`. So both sides have flow
//! control, and renew their nodes' Leases as often as a kubelet does.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::json;
use skeg_testbed::client::Client;
use skeg_testbed::programs::{project_path, run};
use skeg_testbed::server::{Nodes, Program, Server};
use tokio::process::{Child, Command};

use super::Setting;
use super::clients::Clients;
use super::shop::{REPLICAS, Workload, list_running_pods};
use super::table::{Measurement, Rows};
use super::usage::{Processes, timed};

const MODULE: &str = "sigs.k8s.io/kwok";
const VERSION: &str = "v0.8.0";
/// kwok's quickest set of stages, in which a pod is ready after one write.
const STAGES: [&str; 3] = [
    "node/fast/node-initialize.yaml",
    "node/heartbeat-with-lease/node-heartbeat-with-lease.yaml",
    "pod/fast/pod-ready.yaml",
];
const BUILD_LIMIT: Duration = Duration::from_secs(1800);
const PODS_PER_NODE: usize = 20;

fn folder() -> PathBuf {
    project_path("target/kwok").join(VERSION)
}

/// Builds kwok from its Go module, unless that has been done. It needs the network, and so must
/// come before the sandbox.
pub async fn install() -> Result<()> {
    let stages_file = folder().join("stages.yaml");
    if stages_file.exists() {
        return Ok(());
    }
    fs::create_dir_all(folder())?;
    let mut build = Command::new("go");
    build.args(["install", &format!("{MODULE}/cmd/kwok@{VERSION}")]);
    build.env("GOBIN", folder().canonicalize()?);
    run(&mut build, BUILD_LIMIT).await?.success()?;

    let mut ask = Command::new("go");
    let cache = run(ask.args(["env", "GOMODCACHE"]), BUILD_LIMIT)
        .await?
        .success()?;
    let source = PathBuf::from(cache.trim()).join(format!("{MODULE}@{VERSION}/kustomize/stage"));
    let mut stages = Vec::new();
    for stage in STAGES {
        stages.push(fs::read_to_string(source.join(stage))?);
    }
    Ok(fs::write(stages_file, stages.join("\n---\n"))?)
}

pub(super) async fn measure(
    program: &Program,
    setting: &Setting<'_>,
    rows: &mut Rows,
) -> Result<()> {
    let least_pods = setting.options.pods.get();
    let node_count = u16::try_from(least_pods.div_ceil(PODS_PER_NODE))?;
    let deployments = least_pods.div_ceil(REPLICAS);
    let pods = deployments * REPLICAS;

    let started = Instant::now();
    let (server, kwok) = match program {
        Program::Skeg(_) => {
            let nodes = Nodes::with_default_grace(node_count);
            (
                Server::start_cluster(program, &setting.skeg, nodes).await?,
                None,
            )
        }
        Program::Upstream => {
            let mut server = Server::start_without_nodes(program, Vec::new()).await?;
            let kwok = start_kwok(&mut server, node_count).await?;
            (server, Some(kwok))
        }
    };
    let start = Measurement::Time(started.elapsed());
    rows.add(
        format!("beside kwok: empty folder to {node_count} ready nodes"),
        start,
        &[],
    );

    let mut processes = Processes(server.pids()?);
    processes.0.extend(kwok.iter().filter_map(Child::id));
    let shop = Workload {
        client: &server.connect().await?,
        namespace: "shop".to_owned(),
        deployments,
    };
    let fill = async {
        shop.open().await?;
        shop.settled().await
    };
    rows.add(
        format!("beside kwok: {pods} pods are running"),
        timed(fill).await?,
        &[],
    );
    rows.add("beside kwok: peak memory", processes.peak_memory()?, &[]);
    // This comes last, as the list would add to the peak memory.
    list_running_pods(shop.client, pods).await
}

/// Starts kwok's controller, creates its nodes, and waits until they can take pods.
async fn start_kwok(server: &mut Server, node_count: u16) -> Result<Child> {
    let log = folder().join("kwok.log");
    let mut command = Command::new(folder().join("kwok"));
    command
        .args(["--manage-all-nodes", "--node-lease-duration-seconds=40"])
        .arg("--config")
        .arg(folder().join("stages.yaml"))
        .arg("--kubeconfig")
        .arg(server.kubeconfig());
    let kwok = command
        .stderr(File::create(&log)?)
        .kill_on_drop(true)
        .spawn()?;

    let resources = json!({"cpu": "32", "memory": "256Gi", "pods": "110"});
    let create = async |client: &Client, number| {
        let name = format!("node-{number}");
        let node = json!({
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
            "status": {"allocatable": resources, "capacity": resources},
        });
        client.create("/api/v1/nodes", node.to_string()).await?;
        Ok(())
    };
    let clients = Clients::connect(server).await?;
    let is_wanted = |number| number < usize::from(node_count);
    clients.run_concurrently(is_wanted, create).await?;
    timed(server.wait_for_nodes(node_count))
        .await
        .with_context(|| format!("kwok's nodes did not become ready; see {}", log.display()))?;
    Ok(kwok)
}
