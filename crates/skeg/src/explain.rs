//! `skeg why`, `check`, `doctor` and `rehearse`.

mod check;
mod rehearse;
mod source;

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, bail};
use skeg_explain::{Motion, Report};

use self::source::SourceFlags;
pub(crate) use self::source::copy_of;
use crate::stop::StopSignals;

/// The exit status of one that could not run. Findings give 1.
pub(crate) const COULD_NOT_RUN: u8 = 2;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Say why an object is pending, not ready, stuck or in the way, in any cluster
    Why {
        /// Such as pod/web-0, deploy/web or node/worker-1
        #[arg(value_name = "KIND/NAME", required = true, num_args = 1..=2)]
        target: Vec<String>,
        #[command(flatten)]
        source: SourceFlags,
    },
    /// Predict what applying manifests or a chart to a cluster would do
    Check(Box<check::Flags>),
    /// Review a cluster, worst first
    Doctor(SourceFlags),
    /// Run a command against a copy of a cluster, and report what it changed
    Rehearse(rehearse::Flags),
}

impl Command {
    pub(crate) async fn run(self) -> Result<ExitCode> {
        let (report, source) = match &self {
            Self::Why { target, source } => {
                let (replica, _folder) =
                    unless_stopped(source.copy(source.source(), Motion::Frozen)).await?;
                (skeg_explain::why(&replica, &target.join("/"))?, source)
            }
            Self::Doctor(source) => {
                let (replica, _folder) =
                    unless_stopped(source.copy(source.source(), Motion::Frozen)).await?;
                (skeg_explain::doctor(&replica), source)
            }
            Self::Check(flags) => (unless_stopped(flags.run()).await?, &flags.source),
            Self::Rehearse(flags) => (flags.run().await?, &flags.source),
        };
        print(&report, source.wants_json());
        Ok(if report.is_clean() {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}

/// A signal that ended the process would leave the copy's keys behind.
async fn unless_stopped<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut signals = StopSignals::listen()?;
    tokio::select! {
        outcome = work => outcome,
        () = signals.next() => bail!("interrupted"),
    }
}

fn print(report: &Report, as_json: bool) {
    let text = if as_json {
        report.to_json()
    } else {
        report.to_text()
    };
    // The reader may have seen enough, and the exit status still counts.
    anstream::stdout()
        .write_all(text.as_bytes())
        .unwrap_or_default();
}
