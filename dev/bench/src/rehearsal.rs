//! Measures how long `skeg rehearse` takes for a node drain and for a lost zone, on a kubectl dump
//! of a large cluster.

use std::fs::File;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use skeg_testbed::programs::run;
use skeg_testbed::server::{Nodes, Server};
use tempfile::TempDir;
use tokio::process::Command;

use super::Setting;
use super::shop::{REPLICAS, Workload};
use super::table::{Measurement, Rows, Target};
use super::usage::Processes;

const NODES: u16 = 500;
const DEPLOYMENTS: usize = 500;
const TARGET: &[Target] = &[Target::within(Duration::from_secs(10))];
const LOSS_TIME: &[Target] = &[Target::within(Duration::from_secs(5))];
const LOSS_MEMORY: &[Target] = &[Target::AtMost(Measurement::Mebibytes(1024.0))];
const ZONES: u16 = 3;
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
const LIMIT: Duration = Duration::from_secs(600);
const KINDS: &str = "all,nodes,namespaces,configmaps,serviceaccounts";

pub(super) async fn measure(setting: &Setting<'_>, rows: &mut Rows) -> Result<()> {
    let Setting { skeg, kubectl, .. } = setting;
    let folder = TempDir::with_prefix("skeg-rehearsal-")?;
    let server =
        Server::start_cluster(&setting.skeg(), skeg, Nodes::with_default_grace(NODES)).await?;
    let shop = Workload {
        client: &server.connect().await?,
        namespace: "shop".to_owned(),
        deployments: DEPLOYMENTS,
    };
    for number in 1..=NODES {
        let labels = json!({ZONE_LABEL: format!("zone-{}", number % ZONES)});
        let patch = json!({"metadata": {"labels": labels}}).to_string();
        let path = format!("/api/v1/nodes/node-{number}");
        shop.client.patch(&path, patch).await?;
    }
    shop.open().await?;
    tokio::time::timeout(LIMIT, shop.settled()).await??;
    let dumps = ["json", "yaml"].map(|format| (format, folder.path().join(format)));
    for (format, dump) in &dumps {
        let mut get = Command::new(kubectl);
        get.args(["get", "-A", KINDS, "-o", format])
            .env("KUBECONFIG", server.kubeconfig());
        let status = get.stdout(File::create(dump)?).status().await?;
        ensure!(status.success(), "kubectl could not make the dump");
    }
    drop(server);

    for (format, dump) in &dumps {
        let mut rehearse = Command::new(skeg);
        rehearse
            .args(["rehearse", "--from"])
            .arg(dump)
            .arg("--")
            .arg(kubectl)
            .args(["drain", "node-1"]);
        let started = Instant::now();
        let report = run(&mut rehearse, LIMIT).await?.success()?;
        let time = started.elapsed();
        let count = |start: &str| {
            report
                .lines()
                .filter(|line| line.starts_with(start))
                .count()
        };
        let moved = count("moved ");
        let size = dump.metadata()?.len() >> 20;
        ensure!(
            moved > 0 && moved == count("evicting pod ") && !report.contains("not at rest"),
            "{report}"
        );
        rows.add(
            format!("rehearse a drain of {moved} pods on {size} MiB of {format}"),
            Measurement::Time(time),
            TARGET,
        );
    }
    lose_a_zone(skeg, &dumps[0].1, rows).await
}

async fn lose_a_zone(skeg: &Path, dump: &Path, rows: &mut Rows) -> Result<()> {
    let mut rehearse = Command::new(skeg);
    rehearse
        .args(["rehearse", "-o", "json", "--from"])
        .arg(dump);
    rehearse.args(["--lose", &format!("{ZONE_LABEL}=zone-0")]);
    let started = Instant::now();
    let child = rehearse.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let process = Processes(Vec::from_iter(child.id()));
    let (output, peak) = tokio::join!(child.wait_with_output(), process.last_peak_memory());
    let time = started.elapsed();

    let report: Value = serde_json::from_slice(&output?.stdout)?;
    let dips = report["availability"]
        .as_array()
        .context("no availability")?;
    let has_recovered = |dip: &Value| dip["after"] == REPLICAS;
    ensure!(
        dips.len() == DEPLOYMENTS && dips.iter().all(has_recovered),
        "not every Deployment has lost pods, and got them back"
    );
    rows.add("rehearse a lost zone", Measurement::Time(time), LOSS_TIME);
    rows.add("rehearse a lost zone: peak memory", peak?, LOSS_MEMORY);
    Ok(())
}
