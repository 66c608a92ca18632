//! Rehearses a drain on the dump of a large cluster. Upstream has nothing to set beside it.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::programs::run;
use crate::server::{Nodes, Program, Server};

const NODES: u16 = 500;
const DEPLOYMENTS: usize = 500;
const REPLICAS: usize = 30;
const TARGET: Duration = Duration::from_secs(10);
const LIMIT: Duration = Duration::from_secs(600);
const KINDS: &str = "all,nodes,namespaces,configmaps,serviceaccounts";

/// `clients` is the folder of kubectl.
pub(super) async fn measure(skeg: &Path, clients: &Path) -> Result<()> {
    let (folder, kubectl) = (TempDir::with_prefix("skeg-rehearsal-")?, clients.join("kubectl"));
    let server = Server::start_cluster(&Program::Skeg(skeg.into()), skeg, Nodes::usual(NODES)).await?;
    tokio::time::timeout(LIMIT, fill(&server)).await??;
    let dumps = ["json", "yaml"].map(|format| (format, folder.path().join(format)));
    for (format, dump) in &dumps {
        let mut get = Command::new(&kubectl);
        get.args(["get", "-A", KINDS, "-o", format]).env("KUBECONFIG", server.kubeconfig());
        ensure!(get.stdout(File::create(dump)?).status().await?.success(), "kubectl could not make the dump");
    }
    drop(server);

    let mut slowest = Duration::ZERO;
    for (format, dump) in &dumps {
        let mut rehearse = Command::new(skeg);
        rehearse.args(["rehearse", "--from"]).arg(dump).arg("--").arg(&kubectl).args(["drain", "node-1"]);
        let started = Instant::now();
        let (report, time) = (run(&mut rehearse, LIMIT).await?.success()?, started.elapsed());
        let count = |start: &str| report.lines().filter(|line| line.starts_with(start)).count();
        let (moved, size) = (count("moved "), dump.metadata()?.len() >> 20);
        ensure!(moved > 0 && moved == count("evicting pod ") && !report.contains("not at rest"), "{report}");
        println!("rehearse a drain of {moved} pods on {size} MiB of {format}: {:.1} s", time.as_secs_f64());
        slowest = slowest.max(time);
    }
    ensure!(slowest <= TARGET, "the target is {TARGET:?}");
    Ok(())
}

async fn fill(server: &Server) -> Result<()> {
    let (client, pod) = (server.connect().await?, serde_json::from_str::<Value>(include_str!("pod.json"))?);
    client.create_namespace("shop").await?;
    for (plural, name) in [("configmaps", "shop"), ("secrets", "database")] {
        let object = json!({"metadata": {"name": name}, "data": {"password": "YQ=="}});
        client.create(&format!("/api/v1/namespaces/shop/{plural}"), object.to_string()).await?;
    }
    let path = "/apis/apps/v1/namespaces/shop/deployments";
    for name in (0..DEPLOYMENTS).map(|number| format!("web-{number}")) {
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod["spec"]});
        let spec = json!({"replicas": REPLICAS, "selector": {"matchLabels": {"app": name}}, "template": template});
        client.create(path, json!({"metadata": {"name": name}, "spec": spec}).to_string()).await?;
    }
    let is_ready = |deployment: &Value| deployment["status"]["availableReplicas"] == REPLICAS;
    while !client.get_json(path).await?["items"].as_array().is_some_and(|all| all.iter().all(is_ready)) {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}
