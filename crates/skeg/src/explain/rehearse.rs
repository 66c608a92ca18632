//! `skeg rehearse`.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Result, anyhow};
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
        let (replica, _folder) = unless_stopped(self.source.copy(self.source.source(), Motion::Running)).await?;
        let (rehearsal, program) = (Rehearsal::on(replica), &self.command[0]);
        let mut command = rehearsal.command(program);
        command.args(&self.command[1..]);
        if self.source.wants_json() {
            command.stdout(std::io::stderr());
        }
        let failure = match tokio::time::timeout(self.timeout, supervise(command, forwarded_signals()?)).await {
            Ok(Err(error)) => return Err(anyhow!("cannot run {program:?}: {error}")),
            Ok(Ok(status)) => (!status.success()).then(|| format!("It ended with {status}.")),
            Err(_) => Some(format!(
                "It was still running after {:?}, and was stopped; --timeout gives it longer.",
                self.timeout
            )),
        };
        unless_stopped(async { Ok(rehearsal.finish(&program.to_string_lossy(), failure, self.timeout).await) }).await
    }
}
