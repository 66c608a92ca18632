//! Starts the programs of a rehearsal, each behind `skeg confine` unless the user opts out.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use rustix::process::{Pid, Signal, kill_process_group};
use skeg_confine::Confined;
use skeg_explain::{Rehearsal, Role};
use tokio::process::{Child, Command};

use crate::child::{exit_code, pid_of};

/// How programs are started.
#[derive(Clone, Copy)]
pub(super) struct Launcher<'a> {
    pub is_confined: bool,
    /// The value of `--kubeconfig`, whose clusters are out of bounds too.
    pub kubeconfig: Option<&'a Path>,
}

/// A program that has been started.
pub(super) struct Launched {
    pub child: Child,
    /// Its process group, if it leads one.
    pub group: Option<Pid>,
    pub confined: Option<Confined>,
}

impl Launcher<'_> {
    /// Starts the program that `words` name. `prepare` sets its streams and variables.
    pub(super) async fn launch(
        self,
        rehearsal: &Rehearsal,
        role: Role,
        words: &[OsString],
        prepare: impl FnOnce(&mut Command),
    ) -> Result<Launched> {
        let cannot_run = |why: &dyn Display| anyhow!("cannot run {:?}: {why}", words[0]);
        let spawn = |command: &mut Command| {
            prepare(command);
            command.spawn().map_err(|error| cannot_run(&error))
        };
        if !self.is_confined {
            let child = spawn(rehearsal.command(role, &words[0]).args(&words[1..]))?;
            return Ok(Launched::new(child, None));
        }
        let confinement = rehearsal
            .confinement(role, self.kubeconfig)
            .map_err(cannot_confine)?;
        let mut helper = rehearsal.command(role, std::env::current_exe()?.as_os_str());
        helper.args(["confine", confinement.name()]);
        if matches!(role, Role::Operator(_)) {
            helper.arg("--operator");
        }
        let child = spawn(helper.arg("--").args(words))?;
        match confinement.attach(&child).await {
            Ok(confined) => Ok(Launched::new(child, Some(confined))),
            Err(skeg_confine::Error::Execute(why)) => Err(cannot_run(&why)),
            Err(error) => Err(cannot_confine(error)),
        }
    }
}

fn cannot_confine(why: impl Display) -> anyhow::Error {
    anyhow!("{why}; with --unconfined it runs anyway, and could then reach the real cluster")
}

impl Launched {
    fn new(child: Child, confined: Option<Confined>) -> Self {
        Self {
            group: pid_of(&child),
            child,
            confined,
        }
    }

    /// Kills the program's process group, with all that it has started.
    pub(super) fn kill_group(&self) {
        // This fails if the program has no group of its own, or if all in it have ended.
        if let Some(group) = self.group {
            kill_process_group(group, Signal::KILL).unwrap_or_default();
        }
    }
}

/// `skeg confine`: the helper process. The rehearsal is told of any failure to start `command`.
pub(crate) fn confine(name: &str, is_operator: bool, command: &[OsString]) -> Result<ExitCode> {
    if is_operator {
        let status = skeg_confine::host(name, command)?;
        return Ok(status.map_or(ExitCode::FAILURE, |status| exit_code(status).into()));
    }
    // This returns only after a failure.
    skeg_confine::enter(name, command)?;
    Ok(ExitCode::FAILURE)
}
