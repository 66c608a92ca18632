//! Finds, builds and runs external programs.

use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid,
};
use tokio::process::Command;

/// Resolves a path relative to the project's root.
pub fn project_path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(relative)
}

/// Installs upstream's programs if they are missing, and returns their folder. Without `names`,
/// those are the ones that most suites need.
pub async fn install_upstream(names: &[&str]) -> Result<PathBuf> {
    let mut install = Command::new(project_path("tools/upstream"));
    let output = install
        .arg("install")
        .args(names)
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?
        .wait_with_output()
        .await?;
    ensure!(
        output.status.success(),
        "`tools/upstream install` failed; it needs micromamba with access to conda-forge, \
         and either etcd on the PATH \
         or the right to run apt-get"
    );
    Ok(String::from_utf8(output.stdout)?.trim().into())
}

/// Returns a command for the Cargo that built this program, to run at the project's root.
pub fn cargo() -> std::process::Command {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.current_dir(project_path(""));
    // Remove the variables that `cargo run` sets. Build scripts that track them would otherwise
    // rerun after every ordinary build.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    cargo
}

/// Builds the `skeg` binary and returns its path.
pub async fn build_skeg(release: bool) -> Result<PathBuf> {
    let mut build = cargo();
    build.arg("build");
    if release {
        build.arg("--release");
    }
    build_skeg_with(build).await
}

/// Builds `skeg` with a command such as `cargo build --release`, and returns the binary's path.
pub async fn build_skeg_with(build: std::process::Command) -> Result<PathBuf> {
    let mut build = Command::from(build);
    build.args(["--package=skeg", "--message-format=json-render-diagnostics"]);
    let output = build
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?
        .wait_with_output()
        .await?;
    ensure!(output.status.success(), "cannot build skeg");
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<serde_json::Value>()
        .find_map(|message| message.ok()?["executable"].as_str().map(PathBuf::from))
        .context("cargo built no executable for skeg")
}

/// The result of running a program.
pub struct Outcome {
    /// Its exit status.
    pub status: ExitStatus,
    /// Its standard output and standard error, interleaved.
    pub text: String,
}

impl Outcome {
    /// Returns the output or, if the program failed, an error that quotes it.
    pub fn success(self) -> Result<String> {
        ensure!(
            self.status.success(),
            "{}\n{}",
            self.status,
            self.text.trim_end()
        );
        Ok(self.text)
    }
}

/// Runs a program to completion. Its whole process group is killed when it exits, when `limit`
/// passes, or when this future is dropped.
pub async fn run(command: &mut Command, limit: Duration) -> Result<Outcome> {
    let mut log = tempfile::tempfile()?;
    command
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log.try_clone()?)
        .process_group(0);
    let mut child = command
        .spawn()
        .with_context(|| format!("cannot run {}", command.as_std().get_program().display()))?;
    let group = ProcessGroup(pid_of(&child)?);
    let status = tokio::time::timeout(limit, child.wait()).await;
    drop(group);

    let mut bytes = Vec::new();
    log.rewind()?;
    log.read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes).into_owned();
    let status = status
        .with_context(|| format!("still running after {limit:?}, having printed:\n{text}"))??;
    Ok(Outcome { status, text })
}

/// Returns the process ID of a child that has not been waited for.
pub fn pid_of(child: &tokio::process::Child) -> Result<Pid> {
    child
        .id()
        .and_then(|id| Pid::from_raw(id.cast_signed()))
        .context("the process has already ended")
}

/// Sends a signal to a child. For `STOP`, it returns only once the child has stopped.
pub fn signal(child: &tokio::process::Child, signal: Signal) -> Result<()> {
    let pid = pid_of(child)?;
    kill_process(pid, signal)?;
    if signal == Signal::STOP {
        waitid(
            WaitId::Pid(pid),
            WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT,
        )?;
    }
    Ok(())
}

struct ProcessGroup(Pid);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // Fails only when the group is already empty.
        let _ = kill_process_group(self.0, Signal::KILL);
    }
}
