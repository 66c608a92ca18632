//! A program that keeps running, and can be killed, paused and started again.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::sleep;

const PATIENCE: Duration = Duration::from_secs(120);

/// Dropping it kills it.
pub struct Process {
    command: Command,
    child: Child,
    log: PathBuf,
}

impl Process {
    /// All its lives write to `log`.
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

    /// Does nothing if it has ended.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        if self.child.try_wait()?.is_none() {
            kill_process(Pid::from_child(&self.child), signal)?;
        }
        Ok(())
    }

    pub fn kill(&mut self) -> Result<()> {
        self.child.kill()?;
        self.wait()
    }

    pub fn wait(&mut self) -> Result<()> {
        Ok(self.child.wait().map(drop)?)
    }

    /// Lets it go on after a pause, or starts it again after its end.
    pub fn revive(&mut self) -> Result<()> {
        if self.child.try_wait()?.is_some() {
            self.child = self.command.spawn()?;
        }
        self.signal(Signal::CONT)
    }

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

/// Tries until it succeeds, and else gives the last failure.
pub async fn eventually<T>(mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt().await {
            Err(_) if started.elapsed() < PATIENCE => sleep(Duration::from_millis(50)).await,
            outcome => return outcome,
        }
    }
}

pub async fn until(holds: impl Fn() -> bool) -> Result<()> {
    eventually(async || {
        holds()
            .then_some(())
            .with_context(|| format!("{PATIENCE:?} have passed"))
    })
    .await
}
