//! The command line.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::flags::ClusterFlags;
use crate::{apiserver, envtest, explain, flags, join_config, run, simulate, snapshot, up};

/// A Kubernetes 1.34 control plane in one binary
#[derive(Parser)]
#[command(name = "skeg", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Log every request, and why a connection or credential was refused
    #[arg(long, global = true)]
    verbose: bool,
    /// From 3 up, the same as --verbose
    #[arg(short, long = "v", global = true, value_name = "LEVEL", default_value_t = 0, hide_default_value = true)]
    v: u32,
}

#[derive(Subcommand)]
enum Command {
    /// Run a cluster in the foreground, until Ctrl-C
    Up(ClusterFlags),
    /// Run one command against a throwaway cluster, with KUBECONFIG set
    Run {
        #[command(flatten)]
        flags: ClusterFlags,
        /// The command and its arguments
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    #[command(flatten)]
    Explain(explain::Command),
    /// Run the API server alone, with the flags and defaults of kube-apiserver
    Apiserver(apiserver::Flags),
    /// Fill a folder for KUBEBUILDER_ASSETS, and print the exports that make envtest use it
    Envtest {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// What the etcd in that folder runs
    #[command(hide = true)]
    EnvtestEtcd(envtest::EtcdFlags),
    /// Print a kubeconfig with which a kubelet joins a running cluster as NODE
    JoinConfig(join_config::Flags),
    /// Back up the objects of a cluster, or restore them
    #[command(subcommand)]
    Snapshot(snapshot::Command),
    /// Simulate nodes in another cluster, until Ctrl-C
    Simulate(simulate::Flags),
}

pub fn command_line() -> ExitCode {
    let Arguments { command, verbose, v } = flags::parse(words()).unwrap_or_else(|error| error.exit());
    let own_level = match command {
        _ if verbose || v >= 3 => Level::DEBUG,
        Command::Apiserver(_) => Level::INFO,
        Command::Explain(_) => Level::ERROR,
        _ => Level::WARN,
    };
    let levels = Targets::new().with_target("skeg", own_level).with_default(Level::ERROR);
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    tracing_subscriber::registry().with(log).with(levels).init();

    let failure = if let Command::Explain(_) = command { explain::COULD_NOT_RUN } else { 1 };
    execute(command).unwrap_or_else(|error| {
        eprintln!("skeg: {}", error.to_string().replace(char::is_control, " "));
        ExitCode::from(failure)
    })
}

/// Under the name `kube-apiserver`, the program is `skeg apiserver`.
fn words() -> Vec<OsString> {
    let mut words: Vec<_> = std::env::args_os().collect();
    if words.first().is_some_and(|program| Path::new(program).ends_with("kube-apiserver")) {
        words.splice(..1, ["skeg".into(), "apiserver".into()]);
    }
    words
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    let runtime = skeg_cluster::runtime()?;
    let outcome = match command {
        Command::Up(flags) => runtime.block_on(up::up(&flags)),
        Command::Run { flags, command } => runtime.block_on(run::run(&flags, &command)),
        Command::Explain(command) => runtime.block_on(command.run()),
        Command::Apiserver(flags) => runtime.block_on(apiserver::apiserver(flags)),
        Command::Envtest { folder } => envtest::fill(&folder),
        Command::EnvtestEtcd(flags) => runtime.block_on(envtest::serve_etcd(&flags)),
        Command::JoinConfig(flags) => runtime.block_on(join_config::join_config(flags)),
        Command::Snapshot(command) => runtime.block_on(command.run()),
        Command::Simulate(flags) => runtime.block_on(simulate::simulate(&flags)),
    };
    runtime.shutdown_background();
    outcome
}
