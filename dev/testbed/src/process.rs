//! A long-running child process that tests can kill, pause and restart, and helpers that wait for a
//! condition.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::sleep;

/// How long [`eventually`] keeps trying.
const EVENTUALLY_TIMEOUT: Duration = Duration::from_secs(120);

/// A child process. Dropping it kills the process.
pub struct Process {
    command: Command,
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `command`. Its output is appended to `log`, across restarts too.
    pub fn start(mut command: Command, log: PathBuf) -> Result<Self> {
        let file = File::options().create(true).append(true).open(&log)?;
        let child = command
            .stdin(Stdio::null())
            .stdout(file.try_clone()?)
            .stderr(file)
            .spawn();
        Ok(Self {
            child: child.with_context(|| format!("cannot run {:?}", command.get_program()))?,
            command,
            log,
        })
    }

    /// Sends a signal, unless the process has exited.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        if self.child.try_wait()?.is_none() {
            kill_process(Pid::from_child(&self.child), signal)?;
        }
        Ok(())
    }

    /// Kills the process, and waits until it has exited.
    pub fn kill(&mut self) -> Result<()> {
        self.child.kill()?;
        self.wait()
    }

    /// Waits until the process has exited, whatever its status.
    pub fn wait(&mut self) -> Result<()> {
        self.child.wait()?;
        Ok(())
    }

    /// Resumes the process if it is paused, or starts it again if it has exited.
    pub fn revive(&mut self) -> Result<()> {
        if self.child.try_wait()?.is_some() {
            self.child = self.command.spawn()?;
        }
        self.signal(Signal::CONT)
    }

    /// Fails with the last line of the log if the process has exited.
    pub fn ensure_running(&mut self) -> Result<()> {
        let Some(status) = self.child.try_wait()? else {
            return Ok(());
        };
        let log = std::fs::read_to_string(&self.log)?;
        bail!(
            "{:?} ended with {status}: {}",
            self.command.get_program(),
            log.lines().last().unwrap_or_default()
        )
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill().unwrap_or_default();
    }
}

/// Repeats `attempt` until it succeeds. After two minutes, it returns the last error.
pub async fn eventually<T>(mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt().await {
            Err(_) if started.elapsed() < EVENTUALLY_TIMEOUT => {
                sleep(Duration::from_millis(50)).await
            }
            outcome => return outcome,
        }
    }
}

/// Waits until a condition holds, for at most two minutes.
pub async fn until(holds: impl Fn() -> bool) -> Result<()> {
    eventually(async || {
        ensure!(holds(), "{EVENTUALLY_TIMEOUT:?} have passed");
        Ok(())
    })
    .await
}
