//! `skeg rehearse`.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, anyhow};
use rustix::process::{Pid, Signal, kill_process_group};
use skeg_explain::{Motion, Rehearsal, Report};

use super::{SourceFlags, unless_stopped};
use crate::run::{forwarded_signals, supervise};

#[derive(clap::Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    pub source: SourceFlags,
    /// How long the command may run, and then how long the copy may take to settle
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = crate::flags::duration)]
    timeout: Duration,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Flags {
    pub(super) async fn run(&self) -> Result<Report> {
        skeg_explain::check_arguments(&self.command)?;
        let (replica, _folder) =
            unless_stopped(self.source.copy(self.source.source(), Motion::Running)).await?;
        let rehearsal = Rehearsal::on(replica);
        let program = &self.command[0];
        let mut command = rehearsal.command(program);
        command.args(&self.command[1..]);
        if self.source.wants_json() {
            command.stdout(std::io::stderr());
        }
        // In a group of its own, all that it starts can be ended; but there it could not read from
        // a terminal.
        if !std::io::stdin().is_terminal() {
            command.process_group(0);
        }
        let signals = forwarded_signals()?;
        let mut child = command
            .spawn()
            .map_err(|error| anyhow!("cannot run {program:?}: {error}"))?;
        rehearsal.prepare();
        let failure = match tokio::time::timeout(self.timeout, supervise(&mut child, signals)).await
        {
            Ok(status) => Some(status?)
                .filter(|status| !status.success())
                .map(|status| format!("It ended with {status}.")),
            Err(_) => {
                let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
                if let Some(group) = group {
                    kill_process_group(group, Signal::KILL).unwrap_or_default();
                }
                child.kill().await?;
                Some(format!(
                    "It was still running after {:?}, and was stopped; --timeout gives it longer.",
                    self.timeout
                ))
            }
        };
        unless_stopped(async {
            Ok(rehearsal
                .finish(&program.to_string_lossy(), failure, self.timeout)
                .await)
        })
        .await
    }
}
