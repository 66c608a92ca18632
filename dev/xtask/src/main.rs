//! `cargo xtask`: the development tasks that need external programs. Each larger one is a crate in
//! `dev`, and this is their shared command line.

#[cfg(test)]
mod layers;

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

/// Tasks that run Skeg with upstream's programs. `tools/upstream install` fetches those on first
/// use, which needs micromamba, curl, openssl, and either etcd or the right to run apt-get.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Test Skeg with real clients
    E2e(skeg_e2e::Options),
    /// Check what concurrent clients see through kills, pauses, partitions and compaction; needs Go
    Chaos(skeg_chaos::Options),
    /// Measure upstream and Skeg under the same load
    Bench(skeg_bench::Options),
    /// Make a release archive in target/dist
    Dist(skeg_dist::Options),
    /// What the benchmark measures its floors on
    #[command(hide = true)]
    BareServer {
        port: u16,
        kubeconfig: std::path::PathBuf,
    },
}

impl Task {
    async fn run(self) -> Result<()> {
        match self {
            Task::E2e(options) => skeg_e2e::run(&options).await,
            Task::Chaos(options) => skeg_chaos::run(&options).await,
            Task::Bench(options) => skeg_bench::run(&options).await,
            Task::Dist(options) => skeg_dist::run(&options).await,
            Task::BareServer { port, kubeconfig } => {
                skeg_bench::serve_bare(port, &kubeconfig).await
            }
        }
    }
}

/// Runs a task until it ends or a signal arrives. A signal drops the task, which stops its servers
/// and removes its folders.
async fn run_until_signalled(task: Task) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    tokio::select! {
        result = task.run() => result,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
        _ = hangup.recv() => bail!("hung up"),
    }
}

// One thread, so that the benchmark's client leaves the other cores to the server.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run_until_signalled(Task::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
