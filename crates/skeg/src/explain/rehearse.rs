//! The flags of `skeg rehearse`, and the running of its command against the copy.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, anyhow};
use rustix::process::{Signal, kill_process_group};
use skeg_explain::{Motion, Rehearsal, Report};

use super::source::SourceFlags;
use crate::child::{forwarded_signals, pid_of, supervise};
use crate::flags::duration;
use crate::stop::unless_stopped;

#[derive(clap::Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    pub source: SourceFlags,
    /// How long the command may run; the controllers then get as long again to finish
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = duration)]
    timeout: Duration,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Flags {
    pub(super) async fn run(&self) -> Result<Report> {
        skeg_explain::check_arguments(&self.command)?;
        let copy = self.source.copy(self.source.cluster(), Motion::Running);
        let (replica, _folder) = unless_stopped(copy).await?;
        let rehearsal = Rehearsal::on(replica).await;
        let failure = self.run_command(&rehearsal).await?;
        let program = self.command[0].to_string_lossy();
        let report = rehearsal.finish(&program, failure, self.timeout);
        unless_stopped(async { Ok(report.await) }).await
    }

    /// Runs the user's command. Returns a sentence about how it failed, if it did.
    async fn run_command(&self, rehearsal: &Rehearsal) -> Result<Option<String>> {
        let program = &self.command[0];
        let mut command = rehearsal.command(program);
        command.args(&self.command[1..]);
        // Standard output must hold nothing but the report.
        if self.source.wants_json() {
            command.stdout(std::io::stderr());
        }
        // In a process group of its own, everything that the command starts can be killed with it.
        // But there it could not read from a terminal.
        if !std::io::stdin().is_terminal() {
            command.process_group(0);
        }
        let signals = forwarded_signals()?;
        let mut child = command
            .spawn()
            .map_err(|error| anyhow!("cannot run {program:?}: {error}"))?;
        rehearsal.prepare();
        let timeout = self.timeout;
        if let Ok(status) = tokio::time::timeout(timeout, supervise(&mut child, signals)).await {
            let status = status?;
            return Ok((!status.success()).then(|| format!("It ended with {status}.")));
        }
        // This fails if the command has no group of its own.
        if let Some(group) = pid_of(&child) {
            kill_process_group(group, Signal::KILL).unwrap_or_default();
        }
        child.kill().await?;
        Ok(Some(format!(
            "It was still running after {timeout:?}, and was stopped; --timeout gives it longer."
        )))
    }
}
