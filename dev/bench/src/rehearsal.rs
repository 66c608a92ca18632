//! Measures how long `skeg rehearse` takes for a node drain, on a kubectl dump of a large cluster.

use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use skeg_testbed::programs::run;
use skeg_testbed::server::{Nodes, Server};
use tempfile::TempDir;
use tokio::process::Command;

use super::Setting;
use super::shop::Workload;
use super::table::{Measurement, Rows, Target};

const NODES: u16 = 500;
const DEPLOYMENTS: usize = 500;
const TARGET: &[Target] = &[Target::within(Duration::from_secs(10))];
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
    Ok(())
}
