//! The flags of `skeg why`, `check`, `doctor` and `rehearse`, and the printing of their reports.
//!
//! The `explain` crate does the work. The exit status is 0 if the report passes, 1 if it does not,
//! and 2 if the command could not run.

mod check;
mod launch;
mod operators;
mod output;
mod rehearse;
mod source;

use std::process::ExitCode;

use anyhow::Result;

pub(crate) use self::launch::confine;
use self::source::SourceFlags;
use crate::stop::unless_stopped;

/// The exit status of a command that could not run.
pub(crate) const COULD_NOT_RUN: u8 = 2;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Explain why an object is pending, not ready, stuck or blocking a drain, in any cluster
    Why {
        /// The objects, such as pod/web-0, deploy/web or node/worker-1; or a kind and names
        #[arg(value_name = "KIND/NAME", required = true)]
        target: Vec<String>,
        #[command(flatten)]
        source: SourceFlags,
    },
    /// Predict what applying manifests or a Helm chart would do, without changing the cluster
    Check(Box<check::Flags>),
    /// Look for problems in a whole cluster, and list the worst first
    Doctor(SourceFlags),
    /// Run a command against a copy of a cluster, or lose or roll its nodes, and report what follows
    Rehearse(Box<rehearse::Flags>),
}

impl Command {
    pub(crate) async fn run(self) -> Result<ExitCode> {
        let output = &self.source().output;
        // A mistake in these flags shows before the cluster is copied.
        let gate = output.gate()?;
        let mut report = match &self {
            Self::Why { target, source } => {
                let (replica, _folder) = unless_stopped(source.frozen_copy()).await?;
                skeg_explain::why(&replica, &with_kinds(target))?
            }
            Self::Doctor(source) => {
                let (replica, _folder) = unless_stopped(source.frozen_copy()).await?;
                skeg_explain::doctor(&replica)
            }
            Self::Check(flags) => unless_stopped(flags.run()).await?,
            Self::Rehearse(flags) => flags.run().await?,
        };
        let passes = gate.pass(&mut report);
        output.print(&report);
        Ok(if passes {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }

    fn source(&self) -> &SourceFlags {
        match self {
            Self::Why { source, .. } | Self::Doctor(source) => source,
            Self::Check(flags) => &flags.source,
            Self::Rehearse(flags) => &flags.source,
        }
    }
}

/// As in kubectl, `pod a b` stands for `pod/a pod/b`.
fn with_kinds(words: &[String]) -> Vec<String> {
    match words {
        [kind, names @ ..] if !kind.contains('/') && !names.is_empty() => {
            names.iter().map(|name| format!("{kind}/{name}")).collect()
        }
        _ => words.to_vec(),
    }
}
