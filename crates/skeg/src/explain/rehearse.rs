//! The flags of `skeg rehearse`, and the running of its command against the copy.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use rustix::process::{Signal, kill_process_group, test_kill_process_group};
use skeg_confine::Confined;
use skeg_explain::{CommandRun, Rehearsal, Report, Scenario};
use tokio::process::{Child, Command};

use super::source::SourceFlags;
use crate::child::{forwarded_signals, pid_of, supervise};
use crate::copy::CallerFlags;
use crate::flags::duration;
use crate::stop::unless_stopped;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true))]
pub(crate) struct Flags {
    #[command(flatten)]
    pub source: SourceFlags,
    #[command(flatten)]
    caller: CallerFlags,
    /// How long the command may run; the controllers then get as long again to finish
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = duration)]
    timeout: Duration,
    /// Leave the command its network, where the system cannot confine it; a script that finds
    /// another kubeconfig then changes a real cluster
    #[arg(long)]
    unconfined: bool,
    /// Show every field that the change sets or alters; a Secret's values stay hidden
    #[arg(long)]
    diff: bool,
    /// In place of a command: the nodes with these labels die at once
    #[arg(long, value_name = "SELECTOR", group = "change", conflicts_with_all = ["user", "unconfined"])]
    lose: Option<String>,
    /// In place of a command: the nodes with these labels are drained and replaced, one by one
    #[arg(long, value_name = "SELECTOR", group = "change", conflicts_with_all = ["user", "unconfined"])]
    roll: Option<String>,
    /// In place of a command: count the nodes that can go before a pod stays pending
    #[arg(long, group = "change", conflicts_with_all = ["user", "unconfined", "diff"])]
    spare_nodes: bool,
    /// The command and its arguments
    #[arg(last = true, group = "change")]
    command: Vec<OsString>,
}

impl Flags {
    pub(super) async fn run(&self) -> Result<Report> {
        let mut report = match self.scenario() {
            Some(scenario) => unless_stopped(self.play(&scenario)).await?,
            None => self.rehearse_command().await?,
        };
        report.shows_fields = self.diff;
        Ok(report)
    }

    fn scenario(&self) -> Option<Scenario> {
        let lose = self.lose.clone().map(Scenario::Lose);
        let roll = self.roll.clone().map(Scenario::Roll);
        lose.or(roll)
            .or(self.spare_nodes.then_some(Scenario::SpareNodes))
    }

    async fn play(&self, scenario: &Scenario) -> Result<Report> {
        let (replica, _folder) = self.source.skipping_copy().await?;
        skeg_explain::play(replica, scenario, self.timeout).await
    }

    async fn rehearse_command(&self) -> Result<Report> {
        skeg_explain::check_arguments(&self.command)?;
        let copy = self
            .source
            .running_copy(self.source.cluster(), &self.caller);
        let (replica, _folder) = unless_stopped(copy).await?;
        let rehearsal = Rehearsal::on(replica).await;
        let run = self.run_command(&rehearsal).await?;
        let report = rehearsal.finish(run, self.timeout);
        unless_stopped(async { Ok(report.await) }).await
    }

    fn program(&self) -> &OsStr {
        &self.command[0]
    }

    async fn run_command(&self, rehearsal: &Rehearsal) -> Result<CommandRun> {
        let signals = forwarded_signals()?;
        let (mut child, confined) = if self.unconfined {
            let mut command = rehearsal.command(self.program());
            (self.spawn(command.args(&self.command[1..]))?, None)
        } else {
            let (child, confined) = self.spawn_confined(rehearsal).await?;
            (child, Some(confined))
        };
        let group = pid_of(&child);
        rehearsal.prepare();
        let timeout = self.timeout;
        let ending = tokio::time::timeout(timeout, supervise(&mut child, signals)).await;
        let failure = if let Ok(status) = ending {
            let status = status?;
            (!status.success()).then(|| format!("It ended with {status}."))
        } else {
            kill(&mut child).await?;
            Some(format!(
                "It was still running after {timeout:?}, and was stopped; --timeout gives it longer."
            ))
        };
        Ok(CommandRun {
            has_left_processes: failure.is_none()
                && group.is_some_and(|it| test_kill_process_group(it).is_ok()),
            program: self.program().to_string_lossy().into_owned(),
            failure,
            blocked: confined.map(Confined::close).transpose()?,
        })
    }

    /// Starts `skeg confine`, which leaves the network and then becomes the command.
    async fn spawn_confined(&self, rehearsal: &Rehearsal) -> Result<(Child, Confined)> {
        let confinement = rehearsal.confinement(self.source.kubeconfig.as_deref())?;
        let mut helper = rehearsal.command(std::env::current_exe()?.as_os_str());
        helper.args(["confine", confinement.name(), "--"]);
        let child = self.spawn(helper.args(&self.command))?;
        match confinement.attach(&child).await {
            Ok(confined) => Ok((child, confined)),
            Err(skeg_confine::Error::Execute(why)) => Err(self.cannot_run(why)),
            Err(error) => Err(anyhow!(
                "{error}; with --unconfined it runs anyway, and could then reach the real cluster"
            )),
        }
    }

    fn spawn(&self, command: &mut Command) -> Result<Child> {
        // Standard output must hold nothing but the report.
        if self.source.output.is_for_a_program() {
            command.stdout(std::io::stderr());
        }
        // In a process group of its own, everything that the command starts can be killed with it.
        // But there it could not read from a terminal.
        if !std::io::stdin().is_terminal() {
            command.process_group(0);
        }
        command.spawn().map_err(|error| self.cannot_run(error))
    }

    fn cannot_run(&self, why: impl Display) -> Error {
        anyhow!("cannot run {:?}: {why}", self.program())
    }
}

async fn kill(child: &mut Child) -> std::io::Result<()> {
    // This fails if the command has no group of its own.
    if let Some(group) = pid_of(child) {
        kill_process_group(group, Signal::KILL).unwrap_or_default();
    }
    child.kill().await
}
