//! `cargo xtask chaos`: a consistency test under faults.
//!
//! Clients write (`writers`) and watch (`watchers`) while servers are killed, paused and
//! partitioned (`faults`). What they saw (`history`) is then checked for linearizability
//! (`porcupine`) and for complete, ordered watches (`checks`).

mod checks;
mod cluster;
mod faults;
mod history;
mod network;
mod porcupine;
mod watchers;
mod writers;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use futures_util::future::join_all;
use skeg_testbed::process::{eventually, until};
use skeg_testbed::programs::build_skeg;

use self::cluster::Cluster;
use self::faults::Fault;
use self::history::{Outcome, Recorder};
use self::network::Party;

const WRITERS: usize = 9;
const WATCHERS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Backend {
    /// One server on its own file
    Embedded,
    /// Three replicas on three etcd members
    Etcd,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Bug {
    /// A kill takes the data file back a moment, as a disk that lies about fsync would; for
    /// embedded
    LostWrites,
    /// Reads take whatever the replica has in memory; for etcd
    StaleReads,
    /// A watch resumes one revision too late
    SkippedEvents,
}

/// The command line of `cargo xtask chaos`.
#[derive(clap::Args)]
pub struct Options {
    #[arg(
        value_name = "BACKEND",
        value_enum,
        default_values_t = [Backend::Embedded, Backend::Etcd]
    )]
    backends: Vec<Backend>,
    /// How many faults each backend gets
    #[arg(long, value_name = "N", default_value_t = 200)]
    faults: usize,
    /// Decides the faults, their targets and their lengths
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Plant a bug, and succeed only if the checks find it
    #[arg(long, value_name = "BUG", value_enum)]
    plant: Option<Bug>,
    /// A skeg to test in place of a fresh build
    #[arg(long, value_name = "PATH")]
    built: Option<PathBuf>,
}

/// Runs the test on each selected backend. After a failure, the logs and the history are kept.
pub async fn run(options: &Options) -> Result<()> {
    let checker = porcupine::build().await?;
    let skeg = match &options.built {
        Some(built) => std::path::absolute(built)?,
        None => build_skeg(false).await?,
    };
    for &backend in &options.backends {
        let started = Instant::now();
        let name = format!("{backend:?}, seed {}", options.seed).to_lowercase();
        let mut cluster = Cluster::start(backend, &skeg).await?;
        let recorder = Recorder::new(options.plant);
        let played = play(&mut cluster, &recorder, options).await;
        let mut evidence = cluster.stop();
        evidence.disable_cleanup(true);
        let failure = || {
            format!(
                "{name}; the logs and the history are in {}",
                evidence.path().display()
            )
        };

        let history = recorder.history.into_inner();
        let order = porcupine::check(&checker, &history, evidence.path())
            .await
            .with_context(failure)?;
        let watches = checks::check(&history).err().map(|error| error.to_string());
        if let Some(bug) = options.plant {
            let found = if bug == Bug::SkippedEvents {
                watches
            } else {
                order
            };
            println!(
                "ok      {name}: {bug:?} is found: {}",
                found.context("the planted bug was not found")?
            );
        } else {
            let findings: Vec<_> = order.into_iter().chain(watches).collect();
            ensure!(
                findings.is_empty(),
                "{}:\n{}",
                failure(),
                findings.join("\n")
            );
            let faults = played.with_context(failure)?;
            println!(
                "ok      {name} ({:.0} s)\n        {faults:?}\n        {history}",
                started.elapsed().as_secs_f64()
            );
        }
        evidence.disable_cleanup(false);
    }
    Ok(())
}

/// Runs the clients while injecting all faults. Returns how often each kind of fault occurred.
async fn play(
    cluster: &mut Cluster,
    recorder: &Recorder,
    options: &Options,
) -> Result<BTreeMap<Fault, usize>> {
    let for_writers = cluster.addresses(Party::Writers).await?;
    let for_watchers = cluster.addresses(Party::Watchers).await?;
    let replicas = for_writers.len();
    let writers = (0..WRITERS)
        .map(|id| writers::work(id, &for_writers[id % replicas], recorder, options.seed));
    let watchers = (0..WATCHERS).map(|id| watchers::follow(id, &for_watchers, recorder));
    let inject = async {
        let mut plan = faults::Plan::new(options, replicas > 1);
        let mut counts = BTreeMap::new();
        recovery(recorder).await?;
        while let Some(faults) = plan.inject_next(cluster, recorder).await? {
            recovery(recorder)
                .await
                .with_context(|| format!("after {faults:?}"))?;
            for fault in faults {
                *counts.entry(fault).or_default() += 1;
            }
            recorder.move_to_next_keys();
        }
        // Finally, a list must still show every acknowledged write, and every watch must catch up.
        let read_all = async || {
            writers::read_all(WRITERS, &for_writers[0], recorder)
                .await
                .context("the last list fails")
        };
        let end = eventually(read_all).await?;
        let have_arrived = || (0..WATCHERS).all(|id| recorder.position(id) >= end);
        until(have_arrived)
            .await
            .context("a watch does not catch up")?;
        Ok(counts)
    };
    let inject = async {
        let counts = inject.await;
        recorder.is_over.set(true);
        counts
    };
    tokio::select! {
            // Let each writer finish its last request, so that the history contains every write.
    (counts, _) = async { tokio::join!(inject, join_all(writers)) } => counts,
            _ = join_all(watchers) => unreachable!("watchers do not stop"),
        }
}

/// Waits until every writer has had a new write acknowledged.
async fn recovery(recorder: &Recorder) -> Result<()> {
    let since = recorder.now();
    let recorded_before = recorder.history.borrow().operations.len();
    let has_written = |id| {
        let history = recorder.history.borrow();
        let mut writes = history.operations[recorded_before..]
            .iter()
            .filter(|operation| operation.client == id && operation.is_write());
        writes.any(|operation| operation.call > since && operation.outcome == Outcome::Done)
    };
    until(|| (0..WRITERS).all(has_written))
        .await
        .context("writes do not resume")
}
