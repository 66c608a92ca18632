//! The command line: parses the arguments, sets up logging, and runs one command.
//!
//! Each command has a module of its own. The doc comments on commands and flags are their `--help`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use rustix::process::{Resource, getrlimit, setrlimit};
use tracing::Level;

use crate::flags::ClusterFlags;
use crate::log::Log;
use crate::{apiserver, control, envtest, explain, flags, help, join, run, simulate, snapshot, up};

/// A Kubernetes control plane in one binary
#[derive(Parser)]
#[command(name = "skeg", version)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    log: Log,
}

#[derive(Subcommand)]
enum Command {
    /// Run a cluster in the foreground, until Ctrl-C
    Up(ClusterFlags),
    /// Run one command against a throwaway cluster, with KUBECONFIG set
    Run(run::Flags),
    #[command(flatten)]
    Control(control::Command),
    #[command(flatten)]
    Explain(explain::Command),
    /// Run only the API server, with the flags and defaults of kube-apiserver
    Apiserver(apiserver::Flags),
    /// Set up a folder with which controller-runtime's envtest runs Skeg, and print the variables
    /// to export
    ///
    /// A suite that sets DownloadBinaryAssets ignores the variables, and tests upstream. For such a
    /// suite, DIR must be the folder that it downloads into, such as bin/1.37.2-linux-amd64.
    Envtest {
        /// The folder for KUBEBUILDER_ASSETS, which is created if it is missing
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Stand in for etcd under envtest
    #[command(hide = true)]
    EnvtestEtcd(envtest::EtcdFlags),
    /// Confine this process for a rehearsal, and become the command
    #[command(hide = true)]
    Confine {
        name: String,
        /// Stay as the command's parent, and let calls in
        #[arg(long)]
        operator: bool,
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    #[command(flatten)]
    Join(join::Command),
    /// Back up the objects of a cluster, or restore them
    #[command(subcommand)]
    Snapshot(snapshot::Command),
    /// Run simulated nodes in another cluster, until Ctrl-C
    Simulate(simulate::Flags),
    /// Print a shell completion script
    Completions {
        /// The shell that the script is for
        shell: clap_complete::Shell,
    },
    /// Write the man pages, for a release
    #[command(hide = true)]
    ManPages { folder: PathBuf },
}

/// The program's commands, with all their help.
pub(crate) fn program() -> clap::Command {
    help::with_examples(Arguments::command()).mut_subcommands(|command| match command.get_name() {
        "up" | "run" => help::with_short_summary(command),
        _ => command,
    })
}

/// Runs the `skeg` program.
pub fn command_line() -> ExitCode {
    let Arguments { command, log } =
        flags::parse_as(program(), words()).unwrap_or_else(|error| error.exit());
    log.start(match command {
        Command::Apiserver(_) => Level::INFO,
        Command::Explain(_) => Level::ERROR,
        _ => Level::WARN,
    });
    let failure = match command {
        Command::Explain(_) => ExitCode::from(explain::COULD_NOT_RUN),
        _ => ExitCode::FAILURE,
    };
    execute(command, log).unwrap_or_else(|error| {
        log.fail(&error.to_string());
        failure
    })
}

/// The program's arguments. Under the name `kube-apiserver`, they are those of `skeg apiserver`.
fn words() -> Vec<OsString> {
    let mut words: Vec<_> = std::env::args_os().collect();
    if words
        .first()
        .is_some_and(|program| Path::new(program).ends_with("kube-apiserver"))
    {
        words.splice(..1, ["skeg".into(), "apiserver".into()]);
    }
    words
}

/// Raises the soft limit on open files. Each connection takes one, and the usual limit of 1,024 is
/// there only for programs that use `select`.
fn raise_file_limit() {
    // It is not raised further, as the command of `skeg run` inherits it, and some programs close
    // every possible descriptor in turn.
    const ENOUGH: u64 = 1 << 18;
    let mut limit = getrlimit(Resource::Nofile);
    let wanted = ENOUGH.min(limit.maximum.unwrap_or(ENOUGH));
    if limit.current.is_some_and(|current| current < wanted) {
        limit.current = Some(wanted);
        if let Err(error) = setrlimit(Resource::Nofile, limit) {
            tracing::debug!(%error, "cannot raise the limit of open files");
        }
    }
}

fn execute(command: Command, log: Log) -> anyhow::Result<ExitCode> {
    raise_file_limit();
    match command {
        Command::Up(flags) => in_runtime(up::up(&flags, log)),
        Command::Run(flags) => in_runtime(run::run(&flags, log)),
        Command::Control(command) => in_runtime(command.run()),
        Command::Explain(command) => in_runtime(command.run()),
        Command::Apiserver(flags) => in_runtime(apiserver::apiserver(flags)),
        Command::Envtest { folder } => envtest::fill(&folder),
        Command::EnvtestEtcd(flags) => in_runtime(envtest::serve_etcd(&flags)),
        Command::Confine {
            name,
            operator,
            command,
        } => explain::confine(&name, operator, &command),
        Command::Join(command) => in_runtime(command.run(log)),
        Command::Snapshot(command) => in_runtime(command.run()),
        Command::Simulate(flags) => in_runtime(simulate::simulate(&flags, log)),
        Command::Completions { shell } => help::print_completions(shell, program()),
        Command::ManPages { folder } => help::write_man_pages(&folder, program()),
    }
}

fn in_runtime(command: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    let runtime = skeg_cluster::runtime()?;
    let outcome = runtime.block_on(command);
    runtime.shutdown_background();
    outcome
}
