//! The command line.

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::flags::ClusterFlags;
use crate::{run, simulate, up};

/// A Kubernetes 1.34 control plane in one binary
#[derive(Parser)]
#[command(name = "skeg", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Log every request, and why a connection or credential was refused
    #[arg(long, global = true)]
    verbose: bool,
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
    /// Simulate nodes in another cluster, until Ctrl-C
    Simulate(simulate::Flags),
}

pub fn command_line() -> ExitCode {
    let Arguments { command, verbose } = Arguments::parse();
    let own_level = if verbose { Level::DEBUG } else { Level::WARN };
    let levels = Targets::new().with_target("skeg", own_level).with_default(Level::ERROR);
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    tracing_subscriber::registry().with(log).with(levels).init();

    execute(command).unwrap_or_else(|error| {
        eprintln!("skeg: {}", error.to_string().replace(char::is_control, " "));
        ExitCode::FAILURE
    })
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    let runtime = crate::runtime()?;
    let outcome = match command {
        Command::Up(flags) => runtime.block_on(up::up(&flags)),
        Command::Run { flags, command } => runtime.block_on(run::run(&flags, &command)),
        Command::Simulate(flags) => runtime.block_on(simulate::simulate(&flags)),
    };
    runtime.shutdown_background();
    outcome
}
