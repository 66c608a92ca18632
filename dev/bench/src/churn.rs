//! A soak test that rolls out Deployments at a steady rate, under which memory and the data file
//! must stay flat.

use std::time::Duration;

use anyhow::{Result, ensure};
use skeg_testbed::server::{Nodes, Server};
use tokio::time::{Instant, interval};

use super::Setting;
use super::shop::Workload;
use super::table::{Measurement, Rows, Target};
use super::usage::Processes;

const NODES: u16 = 100;
const DEPLOYMENTS: usize = 50;
/// The time between two rollouts.
const PAUSE: Duration = Duration::from_secs(1);
/// A short lifetime for Events, which would otherwise accumulate for an hour by design.
const EVENTS_EXPIRE: &str = "--event-ttl=1m";
const FLAT: Target = Target::AtMost(Measurement::Growth(1.1));

/// Runs the rollouts in three equal parts. The first fills the store's history and each
/// Deployment's old ReplicaSets, so growth is measured from its end.
pub(super) async fn measure(setting: &Setting<'_>, rows: &mut Rows) -> Result<()> {
    let flags = vec![EVENTS_EXPIRE.to_owned()];
    let nodes = Nodes::with_default_grace(NODES);
    let server = Server::start_cluster_with(&setting.skeg(), &setting.skeg, nodes, flags).await?;
    let client = server.connect().await?;
    let processes = Processes(server.pids()?);
    let shop = Workload {
        client: &client,
        namespace: "shop".to_owned(),
        deployments: DEPLOYMENTS,
    };
    shop.open().await?;
    shop.settled().await?;

    let mut rollouts = 0;
    let mut ticks = interval(PAUSE);
    let mut thirds = Vec::new();
    for third in 1..=3 {
        let end = Instant::now() + Duration::from_secs(20) * setting.options.minutes;
        while ticks.tick().await < end {
            let number = rollouts % DEPLOYMENTS;
            ensure!(
                shop.is_settled(number).await?,
                "the rollouts do not keep up"
            );
            shop.apply(number, &format!("web:2.{rollouts}")).await?;
            rollouts += 1;
        }
        let memory = processes.peak_memory()?;
        let file = server.data_file().metadata()?.len();
        let file = Measurement::Mebibytes(file as f64 / f64::from(1 << 20));
        rows.add(
            format!("churn: peak memory after {third} of 3 parts"),
            memory,
            &[],
        );
        rows.add(
            format!("churn: data file after {third} of 3 parts"),
            file,
            &[],
        );
        thirds.push((memory, file));
    }
    let (first_memory, first_file) = thirds[0];
    let (last_memory, last_file) = thirds[2];
    rows.add(
        "churn: memory, over the last two parts",
        last_memory.growth_from(first_memory),
        &[FLAT],
    );
    rows.add(
        "churn: data file, over the last two parts",
        last_file.growth_from(first_file),
        &[FLAT],
    );
    Ok(())
}
