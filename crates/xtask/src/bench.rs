//! `cargo xtask bench`: upstream and Skeg, one after the other, under the same load.
//!
//! To add a row, measure it in [`measure`] and give it a [`Target`].

mod flood;
mod pods;
mod rehearsal;
mod table;
mod usage;
mod watcher;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::client::{JSON, PROTOBUF};
use crate::programs::{build_skeg, cargo, install_upstream};
use crate::sandbox;
use crate::server::{Against, Nodes, Program, Server};
use flood::Flood;
use pods::Pods;
use table::{Figure, Row, Target};
use usage::Processes;

const STARTS: usize = 3;
/// How long a server is left alone before its memory counts as idle.
const SETTLING_TIME: Duration = Duration::from_secs(2);
const IDLE_TIME: Duration = Duration::from_secs(20);
const IDLE_NODES: u16 = 3;
const BUSY_NODES: u16 = 500;
const SCHEDULED_PODS: usize = 3000;
const READY: Target = Target::Within(Duration::from_millis(200));
const LEASE_P99: Target = Target::Within(Duration::from_millis(100));
const RATE: Target = Target::TimesTheRate(2.0);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How many pods to create
    #[arg(long, value_name = "N", default_value = "10000")]
    pods: std::num::NonZeroUsize,
    /// The server to set beside upstream
    #[arg(long, value_enum, default_value = "skeg")]
    against: Against,
    /// Leave out the rows on a whole cluster, which need root for a network sandbox
    #[arg(long)]
    api_only: bool,
    /// Measure only the Lease updates under a flood of lists
    #[arg(long)]
    flood_only: bool,
    /// Measure only a rehearsal on the dump of a large cluster
    #[arg(long)]
    rehearsal: bool,
    /// A release build of Skeg to use in place of a fresh one
    #[arg(long, value_name = "PATH")]
    built: Option<PathBuf>,
}

pub(crate) async fn run(options: &Options) -> Result<()> {
    if cfg!(debug_assertions) {
        // An unoptimised client would measure itself.
        let mut optimised = cargo();
        optimised.args(["run", "--release", "--package", "xtask", "--"]).args(std::env::args_os().skip(1));
        return Err(optimised.exec()).context("cannot run cargo");
    }
    let clients = install_upstream().await?;
    let skeg = match &options.built {
        Some(built) => std::path::absolute(built)?,
        None => build_skeg(true).await?,
    };
    if options.rehearsal {
        return rehearsal::measure(&skeg, &clients).await;
    }
    if !options.api_only && !options.flood_only && !sandbox::is_inside() {
        let built = options.built.is_none().then(|| ["--built".into(), skeg.into()]);
        return sandbox::rerun(std::env::args_os().skip(1).chain(built.into_iter().flatten()).collect()).await;
    }
    let candidate = match options.against {
        Against::Skeg => Program::Skeg(skeg.clone()),
        Against::Upstream => Program::Upstream,
    };
    let reference_rows = measure(&Program::Upstream, &skeg, options).await.context("measuring upstream")?;
    let candidate_rows =
        measure(&candidate, &skeg, options).await.with_context(|| format!("measuring {}", candidate.name()))?;
    let missed = table::print(&reference_rows, &candidate_rows, candidate.name());
    ensure!(missed == 0, "{missed} targets were missed");
    Ok(())
}

async fn measure(program: &Program, skeg: &Path, options: &Options) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let mut add = |name: &'static str, figure: Figure, target: Option<Target>| {
        eprintln!("{}: {name}: {}", program.name(), figure.cells().join(", "));
        rows.push(Row { name, figure, target });
    };
    if !options.flood_only {
        add("empty folder to ready", Figure::Time(median_start(program).await?), Some(READY));
    }

    let server = Server::start(program).await?;
    let processes = Processes(server.pids()?);
    tokio::time::sleep(SETTLING_TIME).await;
    add("idle memory", processes.resident_memory()?, None);

    let pods = Pods::prepare(&server, &processes, options.pods.get()).await?;
    add("create a pod", pods.create().await?, Some(RATE));
    if !options.flood_only {
        add("get a pod", pods.get().await?, Some(RATE));
        add("list all pods, JSON", pods.list(JSON).await?, Some(RATE));
        add("list all pods, protobuf", pods.list(PROTOBUF).await?, Some(RATE));
        add("deliver an update to a watcher", pods.watch().await?, Some(RATE));
        add("peak memory", processes.peak_memory()?, None);
    }
    let flood = Flood::run(&server, &processes).await?;
    add("flood: a node's Lease, p99", Figure::Time(flood.node_p99), Some(LEASE_P99));
    add("flood: a user's Lease, p99", Figure::Time(flood.user_p99), Some(LEASE_P99));
    add("flood: lists", flood.lists, None);
    add("flood: peak memory", processes.peak_memory()?, None);
    drop(server);
    if options.api_only || options.flood_only {
        return Ok(rows);
    }

    let server = Server::start_cluster(program, skeg, Nodes::usual(IDLE_NODES)).await?;
    let processes = Processes(server.pids()?);
    tokio::time::sleep(5 * SETTLING_TIME).await;
    add("idle cluster, CPU time in 20 s", processes.idle_time(IDLE_TIME).await?, None);
    add("idle cluster, memory", processes.resident_memory()?, None);
    drop(server);

    let server = Server::start_cluster(program, skeg, Nodes::usual(BUSY_NODES)).await?;
    let processes = Processes(server.pids()?);
    add("create and schedule a pod", Pods::prepare(&server, &processes, SCHEDULED_PODS).await?.schedule().await?, None);
    Ok(rows)
}

async fn median_start(program: &Program) -> Result<Duration> {
    let mut times = Vec::new();
    for _ in 0..STARTS {
        times.push(Server::start(program).await?.time_to_ready);
    }
    times.sort();
    Ok(times[STARTS / 2])
}
