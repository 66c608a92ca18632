//! The flags of `skeg rehearse`, and the running of its command against the copy.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use rustix::process::test_kill_process_group;
use skeg_confine::Confined;
use skeg_explain::{CommandRun, Rehearsal, Report, Role, Scenario};
use tokio::process::Command;

use super::launch::Launcher;
use super::operators::OperatorFlags;
use super::source::SourceFlags;
use crate::child::{forwarded_signals, supervise};
use crate::copy::CallerFlags;
use crate::flags::duration;
use crate::stop::unless_stopped;

/// The flags that have no meaning in a scenario, which runs no program.
const FOR_PROGRAMS: [&str; 5] = ["user", "unconfined", "command", "with", "service"];

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
#[command(group = clap::ArgGroup::new("scenario").conflicts_with_all(FOR_PROGRAMS))]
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
    #[arg(long, value_name = "SELECTOR", groups = ["change", "scenario"])]
    lose: Option<String>,
    /// In place of a command: the nodes with these labels are drained and replaced, one by one
    #[arg(long, value_name = "SELECTOR", groups = ["change", "scenario"])]
    roll: Option<String>,
    /// In place of a command: count the nodes that can go before a pod stays pending
    #[arg(long, groups = ["change", "scenario"], conflicts_with = "diff")]
    spare_nodes: bool,
    #[command(flatten, next_help_heading = "Operators")]
    operators: OperatorFlags,
    /// The command and its arguments
    #[arg(last = true, group = "change", help_heading = None)]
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
        // Many operators take their kubeconfig only as a flag, which is safe while they are confined.
        if self.unconfined {
            for line in self.operators.commands() {
                skeg_explain::check_arguments(std::slice::from_ref(line))?;
            }
        }
        let source = self.source.cluster();
        let settings = self.operators.settings();
        let copy = self.source.running_copy(source, &self.caller, settings);
        let (replica, folder) = unless_stopped(copy).await?;
        let mut rehearsal = Rehearsal::on(replica).await?;
        let launcher = Launcher {
            is_confined: !self.unconfined,
            kubeconfig: self.source.kubeconfig.as_deref(),
        };
        let operators = self
            .operators
            .start(&mut rehearsal, launcher, folder.path(), self.timeout);
        let operators = unless_stopped(operators).await?;

        let mut runs = Vec::new();
        if !self.command.is_empty() {
            rehearsal.note_operators_changes();
            runs.push(self.run_command(&rehearsal, launcher).await?);
        }
        let end_programs = || {
            runs.extend(operators.end()?);
            Ok(runs)
        };
        unless_stopped(rehearsal.finish(self.timeout, end_programs)).await
    }

    async fn run_command(
        &self,
        rehearsal: &Rehearsal,
        launcher: Launcher<'_>,
    ) -> Result<CommandRun> {
        let signals = forwarded_signals()?;
        let prepare = |command: &mut Command| self.prepare(command);
        let mut launched = launcher
            .launch(rehearsal, Role::Command, &self.command, prepare)
            .await?;
        rehearsal.prepare();
        let timeout = self.timeout;
        let ending = tokio::time::timeout(timeout, supervise(&mut launched.child, signals)).await;
        let failure = if let Ok(status) = ending {
            let status = status?;
            (!status.success()).then(|| format!("It ended with {status}."))
        } else {
            launched.kill_group();
            launched.child.kill().await?;
            Some(format!(
                "It was still running after {timeout:?}, and was stopped; --timeout gives it longer."
            ))
        };
        let has_members = |group| test_kill_process_group(group).is_ok();
        Ok(CommandRun {
            role: Role::Command,
            has_left_processes: failure.is_none() && launched.group.is_some_and(has_members),
            program: self.command[0].to_string_lossy().into_owned(),
            failure,
            blocked: launched.confined.map(Confined::close).transpose()?,
        })
    }

    fn prepare(&self, command: &mut Command) {
        // Standard output must hold nothing but the report.
        if self.source.output.is_for_a_program() {
            command.stdout(std::io::stderr());
        }
        // In a process group of its own, everything that the command starts can be killed with it.
        // But there it could not read from a terminal.
        if !std::io::stdin().is_terminal() {
            command.process_group(0);
        }
    }
}
