//! `cargo xtask bench`: upstream and Skeg, one after the other, under the same load.
//!
//! To add a row, measure it in [`measure`] and give it a [`Target`].

mod pods;
mod table;
mod usage;
mod watcher;

use std::os::unix::process::CommandExt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::client::{JSON, PROTOBUF};
use crate::programs::{cargo, install_upstream};
use crate::server::{Against, Program, Server};
use pods::Pods;
use table::{Figure, Row, Target};
use usage::Processes;

const STARTS: usize = 3;
/// How long a server is left alone before its memory counts as idle.
const SETTLING_TIME: Duration = Duration::from_secs(2);
const READY: Target = Target::Within(Duration::from_millis(200));
const RATE: Target = Target::TimesTheRate(2.0);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How many pods to create
    #[arg(long, value_name = "N", default_value = "10000")]
    pods: std::num::NonZeroUsize,
    /// The server to set beside upstream
    #[arg(long, value_enum, default_value = "skeg")]
    against: Against,
}

pub(crate) async fn run(options: &Options) -> Result<()> {
    if cfg!(debug_assertions) {
        // An unoptimised client would measure itself.
        let mut optimised = cargo();
        optimised.args(["run", "--release", "--package", "xtask", "--"]).args(std::env::args_os().skip(1));
        return Err(optimised.exec()).context("cannot run cargo");
    }
    install_upstream().await?;
    let candidate = options.against.program(true).await?;
    let reference_rows = measure(&Program::Upstream, options).await.context("measuring upstream")?;
    let candidate_rows =
        measure(&candidate, options).await.with_context(|| format!("measuring {}", candidate.name()))?;
    let missed = table::print(&reference_rows, &candidate_rows, candidate.name());
    ensure!(missed == 0, "{missed} targets were missed");
    Ok(())
}

async fn measure(program: &Program, options: &Options) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let mut add = |name: &'static str, figure: Figure, target: Option<Target>| {
        eprintln!("{}: {name}: {}", program.name(), figure.cells().join(", "));
        rows.push(Row { name, figure, target });
    };
    add("empty folder to ready", Figure::Time(median_start(program).await?), Some(READY));

    let server = Server::start(program).await?;
    let processes = Processes(server.pids()?);
    tokio::time::sleep(SETTLING_TIME).await;
    add("idle memory", processes.resident_memory()?, None);

    let pods = Pods::prepare(&server, &processes, options.pods.get()).await?;
    add("create a pod", pods.create().await?, Some(RATE));
    add("get a pod", pods.get().await?, Some(RATE));
    add("list all pods, JSON", pods.list(JSON).await?, Some(RATE));
    add("list all pods, protobuf", pods.list(PROTOBUF).await?, Some(RATE));
    add("deliver an update to a watcher", pods.watch().await?, Some(RATE));
    add("peak memory", processes.peak_memory()?, None);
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
